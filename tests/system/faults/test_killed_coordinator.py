"""The coordinator is killed or frozen, in each phase."""

import signal
import time

import pytest

from tests.support.aftermath import check_aftermath, wait_until_frozen
from tests.support.failpoints import doing_at, dying_at
from tests.support.faults import FakeProfiler
from tests.support.processes import xbaton
from tests.support.waiting import wait_for

TIMEOUT_S = 3
PHASES = {
    "preparing": "link.prepare",
    "recording": "link.armed",
    "fetching": "link.chunk",
    "storing": "trace.stored",
    "merging": "session.merge",
}
# A call that is under way runs out of time while nobody is there to take its answer.
CALLS = {
    "preparing": "agent.prepare",
    "arming": "agent.arm",
    "watching": "agent.watch",
    "fetching": "agent.send",
}


@pytest.mark.parametrize("phase", PHASES)
def test_what_a_killed_one_began_is_finished_by_gather(cluster, healthy, phase):
    capture = cluster.start_capture(healthy, env=dying_at(cluster.folder, PHASES[phase]))
    assert capture.process.wait() == -signal.SIGKILL
    if phase == "preparing":
        done = xbaton("gather", cluster.out)
        assert (done.returncode, "tells no start" in done.stderr) == (2, True)
        check_aftermath(cluster, None, healthy)
    else:
        check_aftermath(cluster, cluster.gather(), healthy)


@pytest.mark.parametrize("phase", CALLS)
def test_one_that_was_frozen_does_not_blame_its_hosts(cluster, healthy, phase):
    pid = cluster.folder / "pid"
    freeze = f"os.kill(int(open({str(pid)!r}).read()), signal.SIGSTOP)"
    agent = cluster.agent(env=doing_at(cluster.folder, CALLS[phase], freeze))
    with cluster.through("sh", "-c", f'echo $$ >{pid} && exec "$@"', "sh"):
        capture = cluster.start_capture(healthy, agent, "--host-timeout", f"{TIMEOUT_S}s")
    wait_until_frozen(capture)
    time.sleep(TIMEOUT_S + 0.5)  # The fault's length.
    wait_for(lambda: not healthy.is_recording())
    capture.process.send_signal(signal.SIGCONT)
    result = capture.result()
    assert result.statuses == ["ok", "ok"], result.hosts
    check_aftermath(cluster, result, healthy, agent)


class Freezing(FakeProfiler):
    """Freezes whoever first asks it for a sign of life."""

    caller = None

    def monitor(self, request, context):
        if caller := self.caller:
            self.caller = None
            caller.process.send_signal(signal.SIGSTOP)
            wait_for(lambda: not context.is_active())
        return b""


def test_one_that_was_frozen_does_not_blame_a_bare_server(cluster, healthy, fake):
    server = fake(Freezing, hold=True)
    capture = cluster.start_capture(healthy, server, "--host-timeout", f"{TIMEOUT_S}s")
    server.caller = capture
    wait_until_frozen(capture)
    time.sleep(TIMEOUT_S + 1)
    capture.process.send_signal(signal.SIGCONT)
    capture.wait_until_it_says(f"{healthy.address}: ok")
    server.release.set()
    result = capture.result()
    assert result.statuses == ["ok", "ok"], result.hosts
    check_aftermath(cluster, result, healthy, server)
