"""The Helm chart on a real control plane, with its pods run as processes: see pods.py.

tests/system/deploy/conftest.py has the fixtures. With the webhook, a test reads like this:

    team = installed.new_namespace()                  # labelled xbaton/inject=true
    pod = team.run(team.create(pod_of(WORKER)))       # with its sidecar, and the team's token
    wait_for(lambda: installed.coordinator.api("jobs").json["jobs"])
"""

import base64
import json
import ssl
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from itertools import count

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.pods import DEPLOY, LocalPod, injected, named, pod_of
from tests.support.processes import HERE, Reply
from tests.support.waiting import PATIENCE_S, wait_for
from xbaton_core.rpc.tenants import SECRET_PREFIX

CHART = DEPLOY / "helm/xbaton"
OPTED_IN = {"xbaton/inject": "true"}
ENFORCING = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
WORKER = {"command": [sys.executable, str(HERE / "worker.py"), "python"]}
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_numbers = count()


class Namespace:
    """By default it enforces the restricted Pod Security level."""

    def __init__(self, plane, helm, cluster, labels=ENFORCING):
        self.name = f"ml{next(_numbers)}"
        self.plane, self.cluster, self._helm = plane, cluster, helm
        plane.call(
            "POST", "/api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}}
        )

    def sibling(self, labels=ENFORCING, cluster=None):
        return Namespace(self.plane, self._helm, cluster or self.cluster, labels)

    def helm(self, verb, values=None):
        folder = self.cluster.folder
        config = self.plane.kubeconfig(folder / "admin.yaml")
        config.chmod(0o600)
        command = [self._helm, *verb.split(), "xbaton", "-n", self.name]
        command += [] if values is None else [CHART, "--values=-"]
        return subprocess.run(
            command,
            input=json.dumps(values),
            env={"KUBECONFIG": str(config), "HOME": str(folder)},
            capture_output=True,
            text=True,
            check=False,
        )

    def render(self, values):
        done = self.helm("template", values)
        assert done.returncode == 0, done.stderr
        return list(filter(None, yaml.safe_load_all(done.stdout)))

    def install(self, values):
        done = self.helm("upgrade --install", values)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def path_of(self, kind, version="v1", namespace=None):
        plural = f"{kind.lower()}s".replace("policys", "policies")
        root = "apis" if "/" in version else "api"
        is_global = kind.startswith(("Cluster", "MutatingWebhook"))
        within = "" if is_global else f"/namespaces/{namespace or self.name}"
        return f"/{root}/{version}{within}/{plural}"

    def submit(self, manifest, query=""):
        own = manifest["metadata"].get("namespace")
        path = self.path_of(manifest["kind"], manifest["apiVersion"], own)
        return self.plane.http("POST", f"{path}?fieldValidation=Strict{query}", manifest)

    def create(self, manifest, query=""):
        """A workload whose pods would be refused gets only a warning, so none is allowed."""
        reply = self.submit(manifest, query)
        assert (reply.status, reply.headers.get("Warning")) == (201, None), reply.content
        return reply.json

    def check(self, manifest):
        return self.create(manifest, "&dryRun=All")

    def listed(self, kind, query=""):
        items = self.plane.call("GET", self.path_of(kind) + query)["items"]
        return [{"kind": kind, **item} for item in items]

    def token(self, secret, key="token"):
        data = self.plane.call("GET", f"{self.path_of('Secret')}/{secret}")["data"]
        return base64.b64decode(data[key]).decode()

    def own_token(self):
        """Wait for the Secret that the webhook gives this namespace, and return its token."""
        (secret,) = wait_for(self.tenant_secrets)
        return self.token(secret["metadata"]["name"])

    def tenant_secrets(self):
        return [s for s in self.listed("Secret") if s["metadata"]["name"].startswith(SECRET_PREFIX)]

    def mountable(self):
        return [*self.listed("Secret"), *self.listed("ConfigMap")]

    def pods(self, selector, number):
        def made():
            pods = self.listed("Pod", f"?labelSelector={selector}")
            return len(pods) == number and pods

        return wait_for(made)

    def place(self, pod, replacements=None):
        local = LocalPod(self.cluster, pod, self.mountable(), replacements)
        status = {"phase": "Running", "podIP": local.ip, "podIPs": [{"ip": local.ip}]}
        path = f"{self.path_of('Pod')}/{pod['metadata']['name']}/status"
        self.plane.call("PATCH", path, {"status": status})
        return local

    def run(self, pod, replacements=None):
        """Start a stored pod that has the webhook's sidecar: that, and then its first container."""
        self.own_token()
        local = self.place(pod, replacements).initialise()
        local.start(pod["spec"]["containers"][0]["name"])
        return local.wait_for_agent()

    def coordinators(self, number=1, replacements=None):
        pods = self.pods("app.kubernetes.io/name=xbaton", number)
        return [Coordinator(self, self.place(pod, replacements)) for pod in pods]

    def worker(self, name, *flags):
        manifest = injected(pod_of(WORKER | {"securityContext": RESTRICTED}, name), *flags)
        pod = self.place(self.create(manifest)).initialise()
        pod.start("trainer").wait_until_ready()
        return pod.wait_for_agent()


class Coordinator:
    """It has the pod's service account, and no other credentials."""

    def __init__(self, namespace, pod):
        self.pod, self._namespace = pod, namespace
        token = namespace.plane.token_of(namespace.name, pod.spec["serviceAccountName"])
        self._kubeconfig = namespace.plane.kubeconfig(self.pod.folder / "kubeconfig", token)
        self.start()

    def start(self):
        self.child = self.pod.start("coordinator", {"KUBECONFIG": str(self._kubeconfig)})
        self.url = self.child.next_line().split()[-1]

    def refresh_volumes(self):
        """Do what the kubelet does a while after a Secret or ConfigMap has changed."""
        self.pod.objects = self._namespace.mountable()
        self.pod.fill_volumes("coordinator")

    def capture(self, *flags, group="train"):
        env = {"XBATON_API_TOKEN": self._namespace.token("xbaton-api")}
        words = ["--coordinator", self.url, f"--group={group}", "--wait=60s", *flags]
        return self._namespace.cluster.capture(*words, duration="1s", env=env)

    def http(self, scheme, port_name, path, headers=None, body=None):
        """GET, or POST if there is a body."""
        port = named(self.pod.container("coordinator")["ports"], port_name)["containerPort"]
        trusting = ssl.create_default_context()
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE  # As a kubelet does.
        connection = HTTPConnection(self.pod.ip, port, PATIENCE_S)
        if scheme.lower() == "https":
            connection = HTTPSConnection(self.pod.ip, port, timeout=PATIENCE_S, context=trusting)
        with closing(connection):
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, dict(response.headers), response.read())

    def get(self, scheme, port_name, path, headers=None):
        reply = self.http(scheme, port_name, path, headers)
        assert reply.status == 200, reply.content
        return reply.content.decode()

    def api(self, path, key="token"):
        """GET with the token under this key of the API's Secret, such as `token-NAME`."""
        headers = {"Authorization": f"Bearer {self._namespace.token('xbaton-api', key)}"}
        path = path if path.startswith("/") else f"/api/v1/{path}"
        return self.http(self.url.partition(":")[0], "api", path, headers)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.api("/metrics").content.decode())
        samples = (each for family in families for each in family.samples if each.name == name)
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    def pass_probes(self):
        for kind in "startupProbe", "livenessProbe", "readinessProbe":
            probe = self.pod.container("coordinator")[kind]["httpGet"]
            self.get(probe["scheme"], probe["port"], probe["path"])


class Installation:
    """The chart with its webhook registered, and its coordinator running.

    The coordinator has its Service's address, so the API server calls it as the manifests say.
    """

    def __init__(self, namespace, values=None):
        self.namespace = namespace
        self.upgrade(values)
        service = namespace.plane.call("GET", f"{namespace.path_of('Service')}/xbaton")
        (self.coordinator,) = namespace.coordinators(1, {"0.0.0.0": service["spec"]["clusterIP"]})
        self._probed = self.new_namespace()
        wait_for(self.injects)

    def upgrade(self, values=None):
        """The coordinator sees changed files only after `coordinator.refresh_volumes()`."""
        values = values or {}
        # The longest time-out, or a busy machine would leave a pod without its sidecar.
        injector = {"enabled": True, "timeoutSeconds": 30, **values.get("injector", {})}
        return self.namespace.install(values | {"injector": injector})

    def new_namespace(self, labels=OPTED_IN, cluster=None):
        """Its pods' processes end with `cluster`, or else with the installation."""
        return self.namespace.sibling(labels, cluster)

    def injects(self):
        return has_sidecar(self._probed.check(pod_of()))

    def uninstall(self):
        done = self.namespace.helm("uninstall")
        assert done.returncode == 0, done.stderr


def has_sidecar(pod):
    return any(each["name"] == "xbaton-agent" for each in pod["spec"].get("initContainers", []))


def rights_of(role):
    rules = role["rules"]
    return {f"{verb} {what}" for r in rules for verb in r["verbs"] for what in r["resources"]}
