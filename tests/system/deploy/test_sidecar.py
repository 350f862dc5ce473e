"""The containers that are added to a pod, run as processes. test_hooking.py runs the job's."""

import os
import stat
import sys
from pathlib import Path

import psutil
import pytest
import trustme

from tests.support.pods import LocalPod, injected, pod_of, secret_of, tls_secret_of
from tests.support.processes import HERE, XBATON
from tests.support.traces import events_of, load
from tests.support.waiting import wait_for

AGENT = "xbaton-agent"
TOKEN = secret_of("xbaton-agent", {"token": b"sesame"})
WORKER = {"command": [sys.executable, str(HERE / "worker.py")], "args": ["python"]}
PAUSE = "#!/bin/sh\nuntil rm $0.end 2>/dev/null; do /bin/sleep 0.02; done\n"


def running(cluster, *flags, secrets=(TOKEN,), image_env=None):
    pod = LocalPod(cluster, injected(pod_of(WORKER), *flags), list(secrets)).initialise(image_env)
    pod.start("trainer").wait_until_ready()
    return pod


def with_token(cluster, pod):
    """The arguments of a capture of this pod."""
    (token := cluster.folder / "token").write_text("sesame")
    return pod.agent_address, f"--token-file={token}"


def capture(cluster, pod, *flags):
    result = cluster.capture(*with_token(cluster, pod), "--wait=30s", *flags)
    return result.status, [source["name"] for source in result.sources]


@pytest.mark.parametrize("trainer", ["goes on", "exits first", "is killed first"])
def test_a_sidecar_stopped_mid_capture_hands_over_what_it_has(cluster, trainer):
    pod = running(cluster).wait_for_agent()
    session = cluster.start_capture(*with_token(cluster, pod), "--wait=30s", duration="9m")
    job = pod.containers["trainer"]
    wait_for(lambda: job.tell("__import__('xbaton_agent').is_recording()") == "True")
    job.tell("job.scope('last words').__enter__()")
    if trainer == "exits first":
        assert job.exit() == 0
    elif trainer == "is killed first":
        pod.stop("trainer")

    assert pod.stop(AGENT) == 0
    result = session.result()
    (host,) = result.hosts
    assert "the agent was told to exit" in host["warnings"][0]
    if trainer == "is killed first":
        statuses = {source["name"]: source["status"] for source in result.sources}
        statuses.pop("w0-history", None)  # It is there if the agent had begun to keep one.
        assert (result.status, statuses) == (3, {"w0": "lost", "w0-counters": "ok"})
    else:
        assert (result.status, host["status"]) == (0, "ok")
        assert b"last words" in result.merged.read_bytes()
        assert events_of(load(result.merged))
    assert not list((pod.folder / "xbaton-spool").iterdir())


def test_the_container_outlives_a_missing_secret_and_a_crash(cluster, tmp_path):
    # The container pauses before each restart. This `sleep` ends when the test says so.
    (sleep := tmp_path / "sleep").write_text(PAUSE)
    sleep.chmod(0o755)
    end_pause = (tmp_path / "sleep.end").touch
    path = os.pathsep.join([str(tmp_path), str(Path(XBATON).parent), os.environ["PATH"]])
    pod = running(cluster, secrets=[], image_env={"PATH": path})
    sidecar = pod.containers[AGENT]
    wait_for(lambda: "cannot read the token" in sidecar.log.read_text())
    pod.objects.append(TOKEN)
    pod.fill_volumes(AGENT)
    end_pause()
    sidecar.next_line()
    (agent,) = psutil.Process(sidecar.process.pid).children()
    agent.kill()
    end_pause()
    sidecar.next_line()

    assert capture(cluster, pod) == (0, ["w0"])
    assert sidecar.process.poll() is None
    assert stat.S_IMODE((pod.folder / "xbaton/agent.sock").stat().st_mode) == 0o666


@pytest.mark.parametrize("starter", [[], ["sh", "-c", 'exec "$@"', "sh"], ["env"]], ids=str)
def test_the_job_starts_with_its_own_pythonpath_though_xbaton_cannot_run_at_all(
    cluster, tmp_path, starter
):
    (broken := tmp_path / "xbaton").write_text("#!/bin/sh\necho broken >&2; exit 1\n")
    broken.chmod(0o755)
    (tmp_path / "from_the_image.py").write_text("import sys; print(sys.argv[1:])")
    command = [*starter, sys.executable, "-m", "from_the_image"]
    job = {"command": command, "args": ["a b", "$HOME", ""]}
    pod = LocalPod(cluster, injected(pod_of(job)), [TOKEN])
    pod.initialise({"PATH": f"{tmp_path}:/usr/bin:/bin"})
    trainer = pod.start("trainer", {"PYTHONPATH": str(tmp_path)})

    assert (trainer.next_line(), trainer.process.wait()) == ("['a b', '$HOME', '']", 0)
    wait_for(lambda: "broken" in pod.containers[AGENT].log.read_text())
    assert pod.containers[AGENT].process.poll() is None
    assert pod.stop(AGENT) == 0


def test_a_job_whose_command_is_left_alone_is_captured_over_mutual_tls(cluster):
    tls = tls_secret_of("tls", trustme.CA(), "xbaton-agent")
    pod = running(
        cluster, "--pythonpath=", "--tls-secret=tls", secrets=[TOKEN, tls]
    ).wait_for_agent()
    files = pod.folder / "xbaton-tls"
    trusting = [f"--tls-ca={files}/ca.crt", "--tls-server-name=xbaton-agent"]
    identity = [f"--tls-cert={files}/tls.crt", f"--tls-key={files}/tls.key"]

    assert pod.container("trainer")["command"] == WORKER["command"]
    assert capture(cluster, pod, *trusting, *identity) == (0, ["w0"])
    assert cluster.capture(*with_token(cluster, pod), *trusting).status == 1
