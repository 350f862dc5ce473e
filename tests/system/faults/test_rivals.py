"""Two coordinators ask one agent at once."""

import signal
import threading

from tests.support.aftermath import Host, check_aftermath, wait_until_frozen
from tests.support.failpoints import dying_at
from tests.support.faults import FakeProfiler
from tests.support.waiting import wait_for


def paused_at(cluster, place, *hosts, duration):
    fault = dying_at(cluster.folder, place, signal.SIGSTOP)
    capture = cluster.start_capture(*hosts, duration=duration, env=fault)
    wait_until_frozen(capture)
    return capture


def test_when_both_have_prepared_it_the_first_to_arm_has_it(cluster, healthy):
    prize = Host.start(cluster, "prize")
    loser = paused_at(cluster, "session.choose_start", healthy, prize, duration="0")
    winner = cluster.start_capture(prize, duration="0")
    wait_for(prize.is_recording)
    loser.process.send_signal(signal.SIGCONT)
    loser.wait_until_it_says(f"{prize.address}: busy")
    wait_for(healthy.is_recording)
    assert healthy.is_recording()  # It answers between steps, so one is recorded by now.
    loser.process.terminate()
    lost = loser.result()
    assert (lost.statuses, prize.is_recording()) == (["ok", "busy"], True)
    winner.process.terminate()
    won = winner.result()
    assert won.manifest["id"] in lost.hosts[1]["errors"][0]
    check_aftermath(cluster, lost, healthy)
    check_aftermath(cluster, won, prize)


class SlowToProbe(FakeProfiler):
    """Once told to, it keeps one probe waiting for as long as the caller stays."""

    is_slow = False

    def __init__(self):
        self.is_probed, self.was_probed_while_recording = threading.Event(), False
        super().__init__()

    def profile(self, request, context):
        if self.is_slow and not request.opts.duration_ms:
            self.is_slow = False
            self.is_probed.set()
            wait_for(lambda: self.recording.is_set() or not context.is_active())
            self.was_probed_while_recording |= context.is_active()
        return super().profile(request, context)


def test_one_that_is_still_preparing_does_not_probe_into_the_others_window(cluster, healthy, fake):
    server = fake(SlowToProbe)
    prize = cluster.agent(server)
    winner = paused_at(cluster, "session.event", prize, duration="400ms")
    server.is_slow = True
    loser = cluster.start_capture(healthy, prize)
    server.is_probed.wait()
    winner.process.send_signal(signal.SIGCONT)
    assert (winner.result().statuses, server.was_probed_while_recording) == (["ok"], False)
    lost = loser.result()
    assert lost.statuses == ["ok", "busy"]
    check_aftermath(cluster, lost, healthy, prize)
