"""A pod's containers as local processes, in place of a kubelet.

Commands, arguments, variables and mounted files are the manifest's own. Only two things in them are
changed: a mount's path becomes a temporary folder, and 0.0.0.0 the pod's loopback address.
"""

import base64
import json
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from click.testing import CliRunner

from tests.support.cli import invoke
from tests.support.paths import ROOT
from tests.support.processes import Worker, environment, is_listening
from tests.support.waiting import wait_for
from xbaton._cli.commands.inject import inject
from xbaton._inject.admitting import review_pod
from xbaton._inject.sidecar import Sidecar

DEPLOY = ROOT / "deploy"


def run_inject(text, *flags):
    result = CliRunner().invoke(inject, ["-", *flags], input=text, catch_exceptions=False)
    assert "Traceback" not in result.stderr
    return result


def injected(manifest, *flags):
    return injected_all([manifest], *flags)[0]


def injected_all(manifests, *flags):
    listing = {"apiVersion": "v1", "kind": "List", "items": manifests}
    result = run_inject(json.dumps(listing), "--image=xbaton:test", *flags)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["items"]


def pod_of(container=None, name="w0", **spec):
    trainer = {"name": "trainer", "image": "trainer", "command": ["python"], **(container or {})}
    metadata = {"name": name, "labels": {"app": "train"}}
    spec = {"containers": [trainer], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def reviewed(pod, *, allow_outside_stacks=False):
    """The webhook's review of a pod, with the chart's defaults."""
    sidecar = Sidecar("xbaton:test", 8471, (), "xbaton-agent", None, 4 * 10**9, 2 << 30)
    return review_pod(pod, sidecar, allow_outside_stacks=allow_outside_stacks)


def annotated(pod, **annotations):
    """Add annotations of xbaton's. `outside_stacks` stands for xbaton/outside-stacks."""
    added = {f"xbaton/{name.replace('_', '-')}": value for name, value in annotations.items()}
    metadata = pod.get("metadata", {})
    return pod | {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | added}}


def sidecar_of(pod):
    return named(pod["spec"]["initContainers"], "xbaton-agent")


def flags_of(pod):
    return dict(flag.split("=", 1) for flag in sidecar_of(pod)["args"])


def variables_of(container):
    return {each["name"]: each.get("value") for each in container.get("env", [])}


def secret_of(name, values):
    data = {key: base64.b64encode(value).decode() for key, value in values.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}


def tls_secret_of(name, authority, *identities):
    leaf = authority.issue_cert(*identities)
    pems = {"ca.crt": authority.cert_pem, "tls.crt": leaf.cert_chain_pems[0]}
    pems["tls.key"] = leaf.private_key_pem
    return secret_of(name, {file: pem.bytes() for file, pem in pems.items()})


def loopback_address():
    """Every pod has its manifest's ports, so each needs an address that no other test has."""
    return "127." + ".".join(str(1 + secrets.randbelow(250)) for _ in range(3))


def named(entries, name):
    (entry,) = (each for each in entries if each["name"] == name)
    return entry


class LocalPod:
    def __init__(self, cluster, pod, objects, replacements=None):
        """`objects` is a list of the Secrets and ConfigMaps in its namespace."""
        self.metadata, self.spec, self.objects = pod["metadata"], pod["spec"], objects
        self.ip = (replacements or {}).get("0.0.0.0") or loopback_address()
        self.containers = {}
        self._cluster = cluster
        self._replacements = {"0.0.0.0": self.ip, **(replacements or {})}
        # Not in the test's own folder, whose path can be too long for a socket.
        self.folder = Path(cluster.enter_context(tempfile.TemporaryDirectory()))
        for volume in self.spec.get("volumes", []):
            (self.folder / volume["name"]).mkdir()

    @property
    def agent_address(self):
        return flags_of({"spec": self.spec})["--listen"].replace("0.0.0.0", self.ip)

    def initialise(self, image_env=None):
        for container in self.spec.get("initContainers", []):
            child = self.start(container["name"], image_env)
            if container.get("restartPolicy") != "Always":
                assert child.process.wait() == 0, child.log.read_text()
        return self

    def wait_for_agent(self):
        wait_for(lambda: is_listening(self.agent_address))
        return self

    def ask_agent(self, command, *flags):
        """Return the JSON that a command such as `top` prints for this pod."""
        token = f"--token-file={self.folder}/xbaton-token/token"
        return json.loads(invoke(command, self.agent_address, token, "--json", *flags).stdout)

    def wait_for_state(self, state):
        self.wait_for_agent()
        wait_for(lambda: [each["state"] for each in self.ask_agent("top")["ranks"]] == [state])

    def start(self, name, image_env=None, prefix=()):
        container = self.container(name)
        self.fill_volumes(name)
        variables = self._variables(container)

        def expand(match):
            return variables.get(match[1], match[0]) if match[1] else "$"

        words = [*container["command"], *container.get("args", [])]
        words = [self._localise(re.sub(r"\$\$|\$\((\w+)\)", expand, w), container) for w in words]
        image = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **(image_env or {})}
        own = {key: self._localise(value, container) for key, value in variables.items()}
        log = self.folder / f"{name}.log"
        with log.open("w") as errors:
            process = subprocess.Popen(
                [*prefix, *words],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=environment(image | own),
                cwd=self.folder,
                start_new_session=True,
            )
        self._cluster.enter_context(process)
        self._cluster.callback(_kill_group, process)
        self.containers[name] = Worker(process, log)
        return self.containers[name]

    def stop(self, name):
        """Send SIGTERM to the container's first process only, and return its exit status."""
        process = self.containers[name].process
        process.terminate()
        return process.wait(self.spec.get("terminationGracePeriodSeconds", 30))

    def container(self, name):
        return named([*self.spec.get("initContainers", []), *self.spec["containers"]], name)

    def fill_volumes(self, name):
        container = self.container(name)
        for mount in container.get("volumeMounts", []):
            volume, files = named(self.spec["volumes"], mount["name"]), {}
            if source := volume.get("secret"):
                files = self._data("Secret", source["secretName"], source.get("optional"))
            elif source := volume.get("configMap"):
                found = self._data("ConfigMap", source["name"])
                files = {key: self._localise(text, container) for key, text in found.items()}
            for key, text in files.items():
                (hidden := self.folder / "part").write_text(text)
                hidden.replace(self.folder / volume["name"] / key)

    def _data(self, kind, name, is_optional=False):
        found = [o for o in self.objects if (o["kind"], o["metadata"]["name"]) == (kind, name)]
        assert found or is_optional, f"the kubelet would wait for the {kind} {name}"
        data = found[0]["data"] if found else {}
        if kind == "Secret":
            return {key: base64.b64decode(value).decode() for key, value in data.items()}
        return data

    def _variables(self, container):
        variables = {}
        for source in container.get("envFrom", []):
            variables |= self._data("Secret", source["secretRef"]["name"])
        for each in container.get("env", []):
            source, value = each.get("valueFrom", {}), each.get("value", "")
            if reference := source.get("secretKeyRef"):
                value = self._data("Secret", reference["name"])[reference["key"]]
            elif reference := source.get("fieldRef"):
                field, _, key = reference["fieldPath"].removeprefix("metadata.").partition("['")
                value = self.metadata[field][key[:-2]] if key else self.metadata[field]
            variables[each["name"]] = value
        return variables

    def _localise(self, text, container):
        mounts = container.get("volumeMounts", [])
        changes = self._replacements | {m["mountPath"]: self.folder / m["name"] for m in mounts}
        pattern = rf"(?<![\w./-])({'|'.join(map(re.escape, changes))})(?![\w-])"
        return re.sub(pattern, lambda match: str(changes[match[1]]), text)


def _kill_group(process):
    process.terminate()  # Only torchrun can end its workers, which are in groups of their own.
    if "torchrun" in str(process.args):
        process.wait()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def private_network(cluster, program):
    """Return a command prefix that isolates a program which listens on every interface."""
    set_up = f"{program('ip')} link set lo up && hostname localhost && echo up && exec cat"
    unshare = [program("unshare"), "--map-root-user", "--net", "--uts", "sh", "-c", set_up]
    holder = cluster.start(Worker, unshare, None)
    assert holder.next_line() == "up"
    spaces = ["--user", "--net", "--uts", "--preserve-credentials"]
    return [program("nsenter"), f"--target={holder.process.pid}", *spaces]
