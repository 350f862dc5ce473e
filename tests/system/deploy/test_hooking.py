"""Each way of getting the hook into a job attaches a real process, and keeps its PYTHONPATH."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.operators import manifests_of, pods_of
from tests.support.pods import (
    DEPLOY,
    LocalPod,
    annotated,
    injected_all,
    pod_of,
    reviewed,
    secret_of,
)
from tests.support.processes import HERE, Worker, is_listening
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

TOKEN = secret_of("xbaton-agent", {"token": b"sesame"})
JOB = [sys.executable, "-m", "from_the_image"]
MODULE = f"""\
import runpy, sys
assert "xbaton_agent" in sys.modules, "the hook was not loaded"
runpy.run_path({str(HERE / "obedient_job.py")!r})
"""


@pytest.fixture(scope="module")
def static_exec(program, tmp_path_factory):
    """xbaton-exec, built with the Dockerfile's command."""
    folder = tmp_path_factory.mktemp("exec")
    shutil.copy(DEPLOY / "xbaton-exec.c", folder)
    (flags,) = re.findall(r"(?m)^RUN cc (.*)", (DEPLOY / "Dockerfile").read_text())
    subprocess.run([program("cc"), "-Wall", "-Werror", *flags.split()], cwd=folder, check=True)
    return folder / "xbaton-exec"


@pytest.fixture
def image(tmp_path):
    """A folder that the job's image has on its PYTHONPATH and its PATH, and that is its home."""
    (folder := tmp_path / "image").mkdir()
    (folder / "from_the_image.py").write_text(MODULE)
    (folder / ".bash_profile").write_text(f"PATH={folder}:$PATH")
    for name in "torchrun", "ray":
        (folder / name).write_text(f"#!{sys.executable}\nimport from_the_image")
        (folder / name).chmod(0o755)
    return folder


def initialised(cluster, pod, static_exec=None):
    folders = [Path(sys.executable).parent, *([static_exec.parent] if static_exec else [])]
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    return LocalPod(cluster, pod, [TOKEN]).initialise({"PATH": path})


def start_job(pod, image, **variables):
    own = {"PYTHONPATH": image, "HOME": image, "PATH": f"{image}:{os.environ['PATH']}"}
    return pod.start(pod.spec["containers"][0]["name"], own | variables)


def environment_of(job):
    return ast.literal_eval(job.tell("dict(os.environ)"))


def check_hooked(pod, job, image):
    assert environment_of(job)["PYTHONPATH"] == f"{pod.folder}/xbaton/hook:{image}"
    pod.wait_for_state("running")


@pytest.mark.parametrize(
    "command", [JOB, ["sh", "-c", f"exec {' '.join(JOB)}"], ["torchrun"]], ids=lambda c: c[0][-8:]
)
def test_a_wrapped_command_is_hooked_and_stays_the_first_process(
    cluster, image, static_exec, command
):
    pod = initialised(cluster, reviewed(pod_of({"command": command})).patched, static_exec)
    job = start_job(pod, image)

    check_hooked(pod, job, image)
    assert job.tell("os.getpid()") == str(job.process.pid)
    assert (pod.folder / "xbaton-exec/exec").read_bytes() == static_exec.read_bytes()


def test_an_annotation_hooks_a_container_that_starts_by_its_entry_point(cluster, image):
    pod = reviewed(annotated(pod_of({"command": None}), pythonpath=str(image))).patched
    pod["spec"]["containers"][0]["command"] = JOB  # As the container's runtime would.
    pod = initialised(cluster, pod)
    check_hooked(pod, start_job(pod, image), image)


def test_a_ray_node_is_hooked_by_the_script_that_its_operator_builds(cluster, image):
    (head,) = pods_of(injected_all(manifests_of("RayCluster", replicas=1, command=())))
    pod = initialised(cluster, head)
    check_hooked(pod, start_job(pod, image), image)


def test_a_rank_that_starts_through_sshd_is_hooked(cluster, image, program):
    key, config, passwd = image / "key", image / "sshd_config", image / "passwd"
    (job,) = manifests_of("MPIJob", replicas=1)
    (worker,) = job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"]
    worker |= {"command": [program("sshd")], "args": ["-De", "-f", str(config)]}
    pod = initialised(cluster, reviewed(pods_of([job])[-1]).patched)
    subprocess.run([program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", key], check=True)
    settings = f"ListenAddress {pod.ip}:2222", f"HostKey {key}", f"AuthorizedKeysFile {key}.pub"
    config.write_text("\n".join([*settings, "StrictModes no", "PidFile none"]))
    (image / ".bashrc").write_text(f"export PYTHONPATH={image}")
    # In namespaces of its own, sshd has one user, who is not root.
    passwd.write_text(f"mpiuser:x:1000:1000::{image}:/bin/bash\n")
    become = f'mount --bind {passwd} /etc/passwd && exec unshare --map-user=1000 "$@"'
    pod.start("worker", prefix=[program("unshare"), "-rm", "sh", "-c", become, "sh"])
    wait_for(lambda: is_listening(f"{pod.ip}:2222"), needs=pod.containers["worker"])
    options = "BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"
    ssh = [program("ssh"), "-F/dev/null", "-p2222", f"-i{key}", *(f"-o{o}" for o in options)]
    ssh.append(f"mpiuser@{pod.ip}")

    check_hooked(pod, cluster.start(Worker, [*ssh, "true; " + " ".join(JOB)], None), image)
    for words, typed in (["exit 7"], ""), (["-T"], "exit 7"):
        assert subprocess.run([*ssh, *words], input=typed, text=True, check=False).returncode == 7


@pytest.mark.parametrize("starter", ["bash", "python", "static", "script"])
def test_a_job_notices_nothing_else(cluster, tmp_path, static_exec, starter):
    show = "import os, sys; print([sys.argv, {**os.environ}, os.getcwd()])"
    first = {"bash": ["bash", "-c", 'exec "$@"', "bash"], "python": []}.get(starter, ["env"])
    job = {"command": [*first, sys.executable, "-Pc", show], "args": ["a b", "$HOME", "", "'"]}
    (start_up := tmp_path / "start-up").write_text("export TIMES=$((TIMES + 1))")
    variables = {"BASH_ENV": start_up, "PYTHONPATH": ""}
    variables |= {} if starter == "script" else {"odd.name": "1"}
    after = reviewed(pod_of(job)).patched
    del after["spec"]["initContainers"][1:]
    pod = initialised(cluster, after, None if starter == "script" else static_exec)
    (pod.folder / "os.py").write_text("raise SystemExit('this file hides a module')")
    hooked = ast.literal_eval(pod.start("trainer", variables).next_line())
    pod.spec = pod_of(job)["spec"]
    plain = ast.literal_eval(pod.start("trainer", variables).next_line())

    for seen in hooked, plain:
        seen[1].pop("PWD", None)  # Any shell sets it.
    assert hooked[1].pop("XBATON_SOCKET")
    plain[1]["PYTHONPATH"] = f"{pod.folder}/xbaton/hook"
    assert hooked == plain


def test_the_static_program_runs_where_there_is_no_other_file(static_exec, program):
    alone = [program("unshare"), "-r", f"--root={static_exec.parent}", "/xbaton-exec", "/hook"]
    done = subprocess.run([*alone, "missing"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (127, "missing: No such file or directory\n")
