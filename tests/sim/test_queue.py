"""Sessions take turns on their hosts, and can be stopped at any point."""

import pytest
import sqlalchemy as sa

from tests.sim.harness.virtual_time import S
from xbaton._daemon.sessions.service import QueueFullError


def test_sessions_queue_for_a_host_in_order_and_one_on_other_hosts_goes_ahead(world):
    world.start()
    first, second = world.submit("5s", hosts=["w0"]), world.submit(hosts=["w0", "w1"])
    third, elsewhere = world.submit(hosts=["w1"]), world.submit(hosts=["w2"])
    world.wait_until_closed()
    assert world.webhook.session_ids == [elsewhere, first, second, third]
    assert {each.state for each in world.all_sessions()} == {"complete"}


def test_a_session_with_a_long_delay_does_not_hold_its_hosts(world):
    world.start()
    delayed = world.submit(delay_ms="20s")
    assert (world.capture().state, world.get(delayed).state) == ("complete", "pending")
    manifest = world.wait(delayed)
    assert manifest.start_ns - manifest.created_ns == pytest.approx(20 * S, abs=S // 2)


def test_a_fixed_start_is_not_run_over_by_a_later_request(world):
    world.start()
    fixed, long, short = (
        world.submit(start_in_s=20),
        world.submit("15s"),
        world.submit(hosts=["w2"]),
    )
    world.wait_until_closed()
    assert world.webhook.session_ids == [short, fixed, long]


def test_a_session_whose_fixed_start_passes_in_the_queue_fails_without_recording(world):
    world.start()
    world.submit("5s")
    late = world.wait(world.submit(start_in_s=2))
    assert (late.state, late.id in world.hosts["w0"].recordings) == ("failed", False)
    assert "start_timestamp_ns passed" in late.errors[0]


def test_a_queued_session_is_not_run_on_a_host_that_is_no_longer_allowed(world):
    world.start()
    world.submit("3s", hosts=["w2"])
    queued = world.submit(hosts=["w2"])
    world.configure(allowed_addresses=[])
    assert "no longer allows w2:7000" in world.wait(queued).errors[0]


def test_a_group_is_looked_up_again_when_its_session_starts(world):
    (hosts := world.folder / "hosts").write_text("w0:7000\n")
    world.start(groups={"train": {"file": "hosts"}})
    first, second = world.submit("2s"), world.submit()
    world.wait_until_recording(first)
    hosts.write_text("w2:7000\nw3:7000\n")
    assert [host.name for host in world.wait(second).hosts] == ["w2", "w3"]
    assert world.get(second).start_ns > world.get(first).stop_ns


def test_a_queued_session_fails_if_its_group_is_no_longer_looked_up(world):
    world.start(groups={"train": {"file": "hosts-that-are-not-written-yet"}})
    queued = world.submit(delay_ms="15s")
    world.configure(groups={})
    assert "its group is no longer looked up" in world.wait(queued).errors[0]


def test_a_full_queue_refuses_more(world):
    world.start(limits={"max_queued": 1})
    world.wait_until_recording(world.submit(0))
    world.submit()
    with pytest.raises(QueueFullError):
        world.submit()


def test_a_stop_ends_an_open_window_and_cancels_a_queued_session(world):
    world.start()
    running, queued = world.submit(0), world.submit()
    world.run_for(3)
    world.stop(queued)
    world.stop(running)
    assert world.wait(queued).state == "cancelled"
    manifest = world.wait(running)
    assert (manifest.state, manifest.recorded_ns) == ("complete", pytest.approx(3 * S, abs=S // 4))


def test_a_hung_export_holds_only_its_own_host_and_can_be_abandoned_and_gathered_later(world):
    world.hosts["w1"].holds_export = True
    world.start()
    hung = world.submit()
    assert world.capture(hosts=["w0"]).state == "complete"
    world.stop(hung, abandon=True)
    assert [host.status for host in world.wait(hung).hosts] == ["ok", "lost"]
    world.hosts["w1"].holds_export = False
    world.call(world.sessions.gather_again(hung, merge=True, merge_only=()))
    assert world.wait(hung).state == "complete"


def test_a_session_can_be_stopped_while_the_database_cannot_be_written(world):
    def fail():
        raise sa.exc.OperationalError("UPDATE", (), OSError("broken"))

    world.start()
    world.wait_until_recording(session_id := world.submit(0))
    world.at("database.ask_to_stop", fail)
    world.stop(session_id)
    assert world.wait(session_id).recorded_ns < S
    assert world.logged("would not survive a restart")


def test_a_host_is_checked_except_while_it_is_captured(world):
    world.start(agents={"track_every": "1s"})
    world.wait_until_recording(world.submit(0, hosts=["w0"]))
    captured, other = world.hosts["w0"], world.hosts["w1"]
    captured.checks = other.checks = 0
    world.run_for(3)
    assert (captured.checks, other.checks > 0) == (0, True)


def test_a_failed_look_up_keeps_its_code_in_the_session(world):
    world.start(groups={"train": {"file": "absent"}})
    (error,) = world.capture().problems
    assert (error.code, error.values["query"].endswith("absent")) == ("lookup_failed", True)
