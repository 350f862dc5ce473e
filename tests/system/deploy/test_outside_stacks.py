"""With exactly the rights of its security context, the sidecar reads a job that holds the GIL."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.pods import LocalPod, injected, pod_of, secret_of, sidecar_of
from tests.support.processes import HERE
from tests.support.waiting import wait_for
from xbaton_agent._attach.pyspy import find_py_spy

pytestmark = pytest.mark.heavy

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
USER = {"runAsUser": 1000, "runAsGroup": 100}
JOB = {"command": [sys.executable, str(HERE / "obedient_job.py")], "securityContext": USER}


def confined(program, security):
    """Return a command prefix that applies a security context, as a container's runtime would."""
    user, group = security.get("runAsUser", 65532), security.get("runAsGroup", 65532)
    added = [f"+{each.lower()}" for each in security.get("capabilities", {}).get("add", [])]
    flags = [f"--reuid={user}", f"--regid={group}", "--clear-groups", "--no-new-privs"]
    if user:  # This Python may lie in root's home. An image's is open to all.
        added = ["+dac_read_search"]
        flags += [f"--inh-caps={added[0]}", f"--ambient-caps={added[0]}"]
    return [program("setpriv"), *flags, f"--bounding-set={','.join(['-all', *added])}"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can start processes as other users")
@pytest.mark.parametrize("way", [None, "same-user", "ptrace"])
def test_the_line_that_holds_the_gil_is_named_only_with_outside_stacks(cluster, program, way):
    if way == "same-user" and YAMA.exists() and int(YAMA.read_text()):
        pytest.skip("Yama forbids it")
    manifest = injected(pod_of(JOB), *([f"--outside-stacks={way}"] if way else []))
    pod = LocalPod(cluster, manifest, [secret_of("xbaton-agent", {"token": b"sesame"})])
    for folder in pod.folder, *pod.folder.iterdir():
        folder.chmod(0o777)  # As an emptyDir is.
    assert pod.start("xbaton-hook").process.wait() == 0
    # The agent looks for py-spy with its user's rights alone, which may not reach this checkout.
    shutil.copy(find_py_spy(), pod.folder)
    path = os.pathsep.join([str(pod.folder), str(Path(sys.executable).parent), os.environ["PATH"]])
    rights = confined(program, sidecar_of(manifest)["securityContext"])
    pod.start("xbaton-agent", {"PATH": path}, prefix=rights)
    job = pod.start("trainer", prefix=confined(program, USER))
    pod.wait_for_agent()
    wait_for(lambda: any((rank["step"] or 0) > 100 for rank in pod.ask_agent("top")["ranks"]))
    print("tokenize()", file=job.process.stdin, flush=True)
    pod.wait_for_state("silent")

    (hang, *_) = pod.ask_agent("diagnose", "--out", cluster.out)["findings"]
    assert ("tokenize" in [each["function"] for each in hang["where"]]) == bool(way)
    assert ("SYS_PTRACE" in hang["advice"]) == (not way)
