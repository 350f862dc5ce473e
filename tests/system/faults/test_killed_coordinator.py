"""The coordinator is killed or frozen, in each phase."""

import os
import signal
import time

import pytest

from tests.support.aftermath import (
    Host,
    check_aftermath,
    check_manifest,
    wait_until_frozen,
)
from tests.support.cli import invoke
from tests.support.failpoints import doing_at, dying_at
from tests.support.faults import FakeProfiler
from tests.support.short_timeout import SHORT_TIMEOUT_S
from tests.support.waiting import wait_for

SHORT_TIMEOUT = "--host-timeout", f"{SHORT_TIMEOUT_S}s"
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
        done = invoke("gather", cluster.out)
        assert (done.returncode, "tells no start" in done.stderr) == (2, True)
        check_aftermath(cluster, None, healthy)
    else:
        check_aftermath(cluster, cluster.gather(), healthy)


@pytest.mark.parametrize("phase", CALLS)
def test_one_that_was_frozen_does_not_blame_its_hosts(cluster, phase):
    os.mkfifo(pid := cluster.folder / "pid")
    freeze = f"os.kill(int(open({str(pid)!r}).read()), signal.SIGSTOP)"
    host = Host.start(cluster, "w0", agent_env=doing_at(cluster.folder, CALLS[phase], freeze))
    capture = cluster.start_capture(host, *SHORT_TIMEOUT)
    pid.write_text(str(capture.process.pid))
    wait_until_frozen(capture)
    time.sleep(SHORT_TIMEOUT_S + 0.5)  # The fault's length.
    wait_for(lambda: not host.is_recording())
    capture.process.send_signal(signal.SIGCONT)
    check_aftermath(cluster, capture.result(), host)


class Freezing(FakeProfiler):
    """Freezes its caller at a heartbeat, and counts the heartbeats after that one."""

    caller = None
    later_heartbeats = 0

    def monitor(self, request, context):
        self.later_heartbeats += 1
        if caller := self.caller:
            self.caller, self.later_heartbeats = None, 0
            caller.process.send_signal(signal.SIGSTOP)
            wait_for(lambda: not context.is_active())
        return b""


def test_one_that_was_frozen_does_not_blame_a_bare_server(cluster, healthy, fake):
    server = fake(Freezing, hold=True)
    capture = server.caller = cluster.start_capture(server, *SHORT_TIMEOUT)
    wait_until_frozen(capture)
    time.sleep(SHORT_TIMEOUT_S + 1)
    capture.process.send_signal(signal.SIGCONT)
    wait_for(lambda: server.later_heartbeats, needs=capture)
    server.release.set()
    result = capture.result()
    assert result.statuses == ["ok"], result.hosts
    check_manifest(result)
    check_aftermath(cluster, None, healthy, server)
