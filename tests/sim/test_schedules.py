"""Each slot of a schedule starts one session, or is skipped with the reason."""

from itertools import pairwise

import pytest

from tests.sim.harness.virtual_time import MIDNIGHT_NS, S

YEAR_S = 365 * 86400
NOT_RUNNING = "missed, as the daemon was not running"


def every(interval, name="s", duration="300ms", **fields):
    options = {"profiler_options": {"duration_ms": duration}}
    return {"name": name, "group": "train", "every": interval, "options": options, **fields}


def outcomes(world):
    """What came of each slot, by its seconds after midnight."""
    return {
        (each.slot_ns - MIDNIGHT_NS) / S: each.skipped or "fired" for each in world.firings("s")
    }


def test_a_schedule_captures_a_fresh_sample_each_time(world):
    everyone = {"train": world.group("w0", "w1", "w2", "w3", "w4")}
    world.start(groups=everyone, schedules=[every("1s", sample=2, labels={"a": "b"})])

    def samples():
        return {tuple(host.address for host in each.hosts) for each in world.all_sessions()}

    while len(samples()) < 2:
        world.run_for(1)
    world.wait_until_closed()
    assert {len(sample) for sample in samples()} == {2}
    assert {(each.state, each.schedule, each.labels["a"]) for each in world.all_sessions()} == {
        ("complete", "s", "b")
    }


def test_a_slot_fires_at_its_time_plus_a_jitter_that_a_restart_does_not_change(world):
    world.start(schedules=[every("10s", jitter="5s")])
    (schedule,) = world.daemon.context.settings.config.schedules
    due_ns = world.daemon.scheduler.next_firing(schedule).due_ns
    world.run_for(5)
    world.crash()
    world.start()
    world.run_for(11)
    (session,) = world.all_sessions()
    assert 10 * S < due_ns - MIDNIGHT_NS <= 15 * S
    assert session.created_ns == pytest.approx(due_ns, abs=10**6)


def test_a_firing_that_would_overlap_is_skipped_and_a_manual_session_queues(world):
    world.hosts["w1"].holds_export = True
    world.start(schedules=[every("1s")])
    world.run_for(3.5)
    overlap = f"it would overlap session {world.firings('s')[0].session_id} on the same host"
    assert outcomes(world) == {1: "fired", 2: overlap, 3: overlap}
    assert world.metric("firings_total", schedule="s", outcome="skipped") == 2
    manual = world.submit()
    world.hosts["w1"].holds_export = False
    assert world.wait(manual).state == "complete"


def test_firings_missed_while_down_are_recorded_and_not_made_up(world):
    world.start(schedules=[every("2s")])
    world.run_for(3)
    world.crash()
    world.run_for(4)
    world.start()
    world.run_for(2)
    assert outcomes(world) == {2: "fired", 4: NOT_RUNNING, 6: NOT_RUNNING, 8: "fired"}


def test_a_long_outage_is_summed_up_at_once(world):
    world.start(schedules=[every("1s")])
    world.run_for(0.5)
    world.crash()
    world.time.step_wall_clock(YEAR_S)
    world.start()
    world.run_for(1)
    summary, *rest = world.firings("s")
    assert summary.skipped.startswith(f"{NOT_RUNNING}; so were all since 2030-01-01")
    assert [each.skipped for each in rest] == [NOT_RUNNING] * 5 + [None]
    assert {b.slot_ns - a.slot_ns for a, b in pairwise([summary, *rest])} == {S}


def test_a_daemon_that_stalled_fires_only_if_it_is_not_too_late(world):
    world.start(schedules=[every("10s")])
    world.run_for(1)
    world.time.freeze(23)
    world.run_for(1)
    stalled = "missed, as the daemon was stalled, its database failed or its clock stepped"
    assert outcomes(world) == {10: stalled, 20: "fired"}


def test_a_schedule_goes_on_after_an_outage_of_the_database(world):
    world.start(schedules=[every("3s")])
    world.run_for(1)
    world.database.is_down = True
    world.run_for(3)
    world.database.is_down = False
    world.run_for(9)
    assert world.logged("Schedules cannot fire")
    assert list(outcomes(world)) == [3, 6, 9, 12]
    assert outcomes(world)[12] == "fired"


def test_where_slots_coincide_the_rarer_schedules_go_first_and_take_turns(world):
    world.start(schedules=[every("1s", "often"), every("2s", "rare"), every("2s", "twin")])
    world.run_for(4.5)
    assert [each.schedule for each in world.all_sessions()] == ["often", "rare", "often", "twin"]


def test_a_small_step_back_of_the_clock_fires_no_slot_twice(world):
    world.start(schedules=[every("2s")])
    world.run_for(3)
    world.time.step_wall_clock(-2.5)
    world.run_for(4)
    assert outcomes(world) == {2: "fired", 4: "fired"}
    assert len(world.all_sessions()) == 2


def test_a_clock_that_was_once_far_ahead_does_not_stop_a_schedule(world):
    world.time.step_wall_clock(YEAR_S)
    world.start(schedules=[every("2s")])
    world.run_for(3)
    world.crash()
    world.time.step_wall_clock(-YEAR_S)
    world.start()
    world.run_for(2)
    assert world.logged("clock went far back")
    assert outcomes(world) == {4: "fired"}


def test_a_reload_retimes_a_schedule_and_owes_nothing_for_the_past(world):
    world.start(schedules=[every("1h")])
    world.run_for(5)
    world.configure(schedules=[every("4s")])
    world.run_for(4)
    assert outcomes(world) == {8: "fired"}
