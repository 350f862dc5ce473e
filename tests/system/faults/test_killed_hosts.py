"""An agent or a job is killed or frozen, in each phase."""

import signal

import pytest

from tests.support.aftermath import (
    Host,
    capture_with_short_timeout,
    check_aftermath,
    check_manifest,
    wait_until_frozen,
)
from tests.support.failpoints import dying_at
from tests.support.faults import Meddler
from tests.support.waiting import wait_for

SIGNALS = pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["kill", "stop"])

# Where it is struck, the status that it gets, and whether its trace has reached the spool.
AGENT_PHASES = {
    "preparing": ("agent.prepare", "unreachable", False),
    "arming": ("agent.arm", "lost", False),
    "recording": ("agent.sample", "lost", False),
    "spooling": ("agent.spool", "lost", False),
    "sending": ("agent.send", "lost", True),
    "releasing": ("agent.release", "ok", True),
}
JOB_PHASES = {
    "preparing": "hook.check",
    "arming": "hook.arm",
    "recording": "hook.recording",
    "exporting": "hook.stop",
}


@SIGNALS
@pytest.mark.parametrize("phase", AGENT_PHASES)
def test_an_agent(cluster, healthy, phase, number):
    place, status, is_spooled = AGENT_PHASES[phase]
    victim = Host.start(cluster, "victim", agent_env=dying_at(cluster.folder, place, number))
    result = capture_with_short_timeout(cluster, healthy, victim, victims=[victim])
    assert result.statuses == ["ok", status]
    if number == signal.SIGKILL:
        victim.restart_agent(cluster)
    else:
        wait_until_frozen(victim.agent)
        victim.agent.process.send_signal(signal.SIGCONT)
    if is_spooled or (phase, number) == ("spooling", signal.SIGSTOP):
        check_manifest(result)
        result = cluster.gather()
        assert result.statuses == ["ok", "ok"]
    check_aftermath(cluster, result, healthy, victim)


@pytest.mark.parametrize("is_older", [False, True], ids=["this release", "an older one"])
def test_an_agent_that_is_back_at_once_ends_an_open_ended_session(cluster, fake, is_older):
    revisions = []

    def without_a_new_revision(reports):
        """An older agent ends a capture after its restart under the revision that it had."""
        for report in reports:
            if report.finished:
                report.revision = revisions[-1]
            revisions.append(report.revision)
            yield report

    way = victim = Host.start(cluster, "victim")
    if is_older:
        way = fake(Meddler, agent=victim, methods=["Arm", "Watch"], change=without_a_new_revision)
    capture = cluster.start_capture(way, "--host-timeout", "5m", duration="0")
    wait_for(lambda: victim.is_recording() and list(victim.agent.spool.glob("*/report.pb")))
    victim.agent.process.kill()
    victim.restart_agent(cluster)
    (host,) = capture.result().hosts
    assert (host["status"], "was restarted" in host["errors"][0]) == ("lost", True)


@SIGNALS
@pytest.mark.parametrize("phase", JOB_PHASES)
def test_a_job(cluster, healthy, phase, number):
    fault = dying_at(cluster.folder, JOB_PHASES[phase], number)
    victim = Host.start(cluster, "victim", job_env=fault)
    result = cluster.capture(healthy, victim)
    assert result.statuses[1] in ("lost", "unreachable")
    if number == signal.SIGKILL:
        assert "the process ended" in result.hosts[1]["errors"][0]
        victim.restart_job(cluster)
    else:
        assert "frozen" in result.hosts[1]["errors"][0]
        victim.job.process.send_signal(signal.SIGCONT)
    check_aftermath(cluster, result, healthy, victim)
