"""Whatever happens to the daemon, the next one accounts for every session."""

import random
from itertools import pairwise

import pytest

from tests.sim.harness.virtual_time import S
from tests.support.traces import load
from xbaton._daemon.sessions.service import DrainingError

BEFORE_ARMING = ["daemon.dequeue", "session.run", "link.prepare", "session.choose_start"]
AFTER_ARMING = [
    "link.arm",
    "link.armed",
    "trace.store",
    "link.chunk",
    "trace.stored",
    "session.merge",
    "daemon.archive",
    "daemon.analyse",
    "daemon.announce",
]
SCHEDULE = {
    "name": "s",
    "group": "train",
    "every": "3s",
    "options": {"profiler_options": {"duration_ms": 500}},
}


def restart_after_crash(world, **changes):
    world.run_until(lambda: not world.is_up)
    world.start(**changes)


def assert_finished(world, manifest):
    assert (manifest.state, manifest.summary is not None) == ("complete", True), manifest
    assert load(world.data / manifest.merged[0]).hostnames == [each.name for each in manifest.hosts]
    assert manifest.id in world.webhook.session_ids


@pytest.mark.parametrize("place", BEFORE_ARMING + AFTER_ARMING)
def test_a_session_is_finished_after_a_crash_at_any_point_and_recorded_once(world, place):
    world.start()
    session_id = world.submit(delay_ms="11s" if place == "daemon.dequeue" else 0)
    world.crash_at(place)
    restart_after_crash(world)
    world.wait_until_closed()
    assert_finished(world, world.get(session_id))
    assert world.webhook.session_ids == [session_id]
    assert (list(world.hosts["w0"].recordings), world.hosts["w0"].spooled) == ([session_id], [])
    assert not list(world.data.rglob("*.part"))


@pytest.mark.parametrize("place", ["daemon.dequeue", "link.prepare"])
def test_a_scheduled_session_that_was_not_armed_is_cancelled_rather_than_run_late(world, place):
    world.start(schedules=[SCHEDULE])
    world.crash_at(place)
    restart_after_crash(world)
    (firing,) = world.firings("s")
    manifest = world.wait(firing.session_id)
    assert (manifest.state, world.hosts["w0"].recordings) == ("cancelled", {})
    assert "went down before" in manifest.errors[0]


def test_a_session_on_a_slow_disk_survives_a_crash_right_after_the_first_host_is_armed(world):
    world.start()
    world.at("manifest.write", lambda: world.time.freeze(0.5), times=100)
    world.crash_at("link.armed")
    session_id = world.submit(hosts=["w0"])
    restart_after_crash(world)
    manifest = world.wait(session_id)
    assert (manifest.state, manifest.recorded_ns) == ("complete", S)


def test_after_a_crash_a_bare_server_is_lost_and_an_open_ended_agent_goes_on(world):
    world.start()
    world.wait_until_recording(session_id := world.submit(0, hosts=["w0", "bare"]))
    world.crash()
    world.start()
    world.run_for(2)
    assert world.get(session_id).state == "running"
    world.stop(session_id)
    manifest = world.wait(session_id)
    assert ([host.status for host in manifest.hosts], manifest.warnings) == (["ok", "lost"], [])
    assert "a bare server keeps nothing" in manifest.hosts[1].errors[0]


@pytest.mark.parametrize("abandon", [False, True], ids=["stop", "abandon"])
def test_a_stop_that_was_accepted_outlives_the_daemon(world, monkeypatch, abandon):
    world.start()
    ids = [world.submit("9m"), world.submit()]
    world.wait_until_recording(ids[0])
    # This daemon never acts on the stops, so only the database can tell the next one of them.
    monkeypatch.setattr(world.daemon.queue, "stop", lambda *_, **__: None)
    for each in ids:
        world.stop(each, abandon=abandon)
    world.crash()
    world.start()
    stopped, cancelled = map(world.wait, ids)
    assert (stopped.state, cancelled.state) == ("complete", "cancelled")
    assert stopped.recorded_ns < S
    assert list(world.hosts["w0"].recordings) == ids[:1]


def test_a_drain_finishes_what_is_running_and_leaves_the_queue_for_the_next_start(world):
    world.hosts["w1"].holds_export, world.hosts["w2"].is_up = True, False
    world.start()
    running, queued = world.submit(0), world.submit()
    preparing = world.submit(hosts=["w2"], wait_ms="5m")
    world.wait_until_recording(running)
    world.request_exit()
    world.run_for(1)
    with pytest.raises(DrainingError):
        world.submit()
    world.stop(preparing)
    world.hosts["w1"].holds_export = False
    world.run_until(lambda: not world.is_up)
    assert list(world.hosts["w0"].recordings) == [running]
    assert sorted(world.webhook.session_ids) == sorted([running, preparing])
    world.start()
    states = [world.wait(each).state for each in (running, queued, preparing)]
    assert states == ["complete", "complete", "cancelled"]


def test_what_outlasts_the_drain_is_finished_by_the_next_daemon(world):
    world.hosts["w1"].holds_export = True
    world.start(drain_timeout="2s")
    world.wait_until_recording(session_id := world.submit())
    world.shut_down()
    assert world.webhook.posts == []
    world.hosts["w1"].holds_export = False
    world.start()
    assert world.wait(session_id).state == "complete"


def test_a_session_that_ends_while_the_database_is_down_is_recorded_later(world):
    world.start()
    world.wait_until_recording(session_id := world.submit())
    world.database.is_down = True
    world.run_for(8)
    assert (len(world.logged("not recorded yet")), world.webhook.posts) == (2, [])
    world.database.is_down = False
    world.wait_until_closed()
    assert_finished(world, world.get(session_id))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.heavy) for n in range(1, 25))]
)
def test_through_random_requests_and_crashes_every_slot_and_session_is_accounted_for(world, seed):
    chance, asked, stopped = random.Random(seed), set(), set()
    world.start(schedules=[SCHEDULE])
    for _ in range(10):
        match chance.choice(["submit", "submit", "stop", "crash", "crash at", "shut down"]):
            case "submit":
                asked.add(world.submit(hosts=chance.sample(["w0", "w1", "w2"], 2)))
            case "stop" if asked:
                stopped.add(session_id := chance.choice(sorted(asked)))
                world.stop(session_id)
            case "crash":
                world.crash()
            case "crash at":
                world.crash_at(chance.choice(BEFORE_ARMING + AFTER_ARMING[2:]))
                world.run_until(lambda: not world.is_up)
            case "shut down":
                world.shut_down()
        world.run_for(chance.expovariate(1.5))
        if not world.is_up:
            world.start()
    firings = world.firings("s")
    world.crash()
    world.start(schedules=[])
    world.wait_until_closed()

    sessions = world.all_sessions()
    assert {b.slot_ns - a.slot_ns for a, b in pairwise(firings)} <= {3 * S}
    assert {each.id for each in sessions} == asked | {each.session_id for each in firings} - {None}
    assert {each.id for each in sessions} == set(world.webhook.session_ids)
    for manifest in sessions:
        if manifest.state != "cancelled" or not (manifest.schedule or manifest.id in stopped):
            assert_finished(world, manifest)
