"""A schedule with `every_steps` records each multiple once, or says why it does not."""

from types import SimpleNamespace

import pytest

from tests.sim.harness.virtual_time import S
from xbaton._daemon.api.schedules import ScheduleRoutes


def every(steps, **fields):
    return [{"name": "s", "group": "train", "every_steps": steps, **fields}]


def job_at(world, step, *, state="running", step_ms=100):
    for host in world.hosts.values():
        host.counted, host.state, host.step_ms = (step, world.time.monotonic_ns), state, step_ms
        host.report_now()


def run_to(world, step):
    world.run_for((world.hosts["w0"].time_of_ns(step) - world.time.monotonic_ns) / S)


def recorded(world):
    """The steps that a host recorded, session by session."""
    return [each.steps for each in world.hosts["w0"].recordings.values()]


def outcomes(world):
    """Each firing's first step, or why it was skipped."""
    return [each.skipped or world.get(each.session_id).first_step for each in world.firings("s")]


def routes(world):
    daemon = world.daemon
    return ScheduleRoutes(daemon.context, daemon.sessions, daemon.scheduler, daemon.views)


def view(world):
    (schedule,) = world.call(routes(world).list_schedules(SimpleNamespace(scope=None))).schedules
    return schedule


def run_now(world):
    request = SimpleNamespace(http=SimpleNamespace(headers={}), name="s", caller="me", scope=None)
    return world.call(routes(world).run_schedule(request)).id


@pytest.mark.parametrize(("step_ms", "steps"), [(2, 20_000), (100, 300), (8000, 10)])
def test_each_multiple_is_recorded_once_whatever_the_pace(world, step_ms, steps):
    job_at(world, steps + 1, step_ms=step_ms)
    world.start(schedules=every(steps))
    run_to(world, steps * 7 // 2 + 2)
    assert recorded(world) == [range(n * steps, n * steps + 5) for n in (2, 3)]
    assert outcomes(world) == [2 * steps, 3 * steps]
    assert {each.state for each in world.all_sessions()} == {"complete"}


def test_one_with_a_duration_starts_at_about_the_step(world):
    job_at(world, 1)
    world.start(schedules=every(300, options={"profiler_options": {"duration_ms": "1s"}}))
    run_to(world, 400)
    (recording,) = world.hosts["w0"].recordings.values()
    assert world.hosts["w0"].step_at(recording.start_ns) == pytest.approx(300, abs=10)


def test_one_that_diagnoses_does_so_at_each_multiple(world):
    job_at(world, 1)
    world.start(schedules=every(300, options={"since_ms": "1m"}))
    run_to(world, 700)
    assert [each.policy.since_ms for each in world.all_sessions()] == [60_000] * 2


@pytest.mark.parametrize(
    ("resumed_at", "expected"),
    [(1, [300, 600, 300, 600]), (450, [300, 600, 600]), (610, [300, 600])],
)
@pytest.mark.parametrize("daemon_is_down", [False, True])
def test_a_job_that_goes_back_is_recorded_again_at_the_steps_that_it_repeats(
    world, resumed_at, expected, daemon_is_down
):
    job_at(world, 1)
    world.start(schedules=every(300))
    run_to(world, 700)
    if daemon_is_down:
        world.crash()
    job_at(world, 0, state=None)
    world.run_for(20)
    job_at(world, resumed_at)
    if daemon_is_down:
        world.start()
    run_to(world, 700)
    assert outcomes(world) == expected


def test_a_job_that_resumes_further_on_skips_the_steps_between_at_once(world):
    job_at(world, 1)
    world.start(schedules=every(300))
    run_to(world, 400)
    job_at(world, 0, state=None)
    world.run_for(20)
    job_at(world, 30_100)
    run_to(world, 30_400)
    skipped = "steps 600 to 30000: no rank was reporting its steps then"
    assert outcomes(world) == [300, skipped, 30_300]


@pytest.mark.parametrize("step", [200, 270, 299, 302, 320])
def test_a_restart_of_the_daemon_near_a_slot_neither_repeats_nor_loses_it(world, step):
    job_at(world, 1)
    world.start(schedules=every(300))
    run_to(world, step)
    world.crash()
    world.start()
    run_to(world, 650)
    assert outcomes(world) == [300, 600]
    assert recorded(world) == [range(300, 305), range(600, 605)]


def test_slots_that_pass_while_the_daemon_is_down_are_skipped_together(world):
    job_at(world, 1)
    world.start(schedules=every(300))
    run_to(world, 400)
    world.crash()
    run_to(world, 1000)
    world.start()
    run_to(world, 1250)
    skipped = "steps 600 to 900: the daemon was not watching the job then"
    assert outcomes(world) == [300, skipped, 1200]


def test_a_slot_waits_for_busy_hosts_until_it_is_too_near(world):
    job_at(world, 1)
    world.start(schedules=every(300))
    run_to(world, 230)
    world.submit("3s")
    run_to(world, 530)
    longer = world.submit("10s")
    run_to(world, 700)
    assert outcomes(world) == [300, f"step 600: it would overlap session {longer} on the same host"]


def test_a_job_that_stands_still_before_a_slot_holds_no_host(world):
    job_at(world, 1)
    world.start(schedules=every(300))
    run_to(world, 200)
    job_at(world, 280, state="overdue")
    world.run_for(30)
    assert world.all_sessions() == []
    assert view(world).waiting == "the job stands at step 280"
    job_at(world, 280, step_ms=500)
    run_to(world, 320)
    assert outcomes(world) == [300]


def test_a_fast_job_is_not_recorded_without_a_break(world):
    job_at(world, 1)
    world.start(schedules=every(10))
    world.run_for(35)
    assert len(world.all_sessions()) == 4
    assert outcomes(world)[1].endswith(
        "10 steps take 1 s, and a schedule rests for 10 s after it has fired"
    )


def test_it_fires_only_between_not_before_and_not_after(world):
    job_at(world, 1)
    span = {"not_before": "2030-01-01T00:00:40Z", "not_after": "2030-01-01T00:01:10Z"}
    world.start(schedules=every(300, **span))
    assert view(world).waiting.startswith("it begins at 2030-01-01")
    run_to(world, 1000)
    assert outcomes(world) == [600]
    assert (view(world).next_step, view(world).waiting) == (None, None)


def test_a_reload_changes_the_interval_and_owes_nothing_for_the_past(world):
    job_at(world, 1)
    world.start(schedules=every(5000))
    run_to(world, 700)
    world.configure(schedules=every(300))
    run_to(world, 950)
    assert outcomes(world) == [900]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"state": None}, "no job is attached to the group's agents"),
        ({"state": "starting"}, "the job has counted no steps yet"),
        ({"state": "no_history"}, "the job's hook reports no steps"),
        ({"is_up": False}, "no host reports its steps; w0:7000: cannot connect"),
    ],
)
def test_it_says_why_a_group_counts_no_steps_and_fires_once_it_does(world, change, cause):
    for host in world.hosts.values():
        vars(host).update(change)
    world.start(schedules=every(300))
    world.run_for(10)
    assert view(world).waiting.startswith(cause)
    (warning,) = world.logged("A schedule waits for steps")
    assert warning["cause"].startswith(cause)

    world.hosts["w0"].is_up = world.hosts["w1"].is_up = True
    job_at(world, 1)
    run_to(world, 100)
    assert (view(world).next_step, view(world).waiting) == (300, None)
    assert view(world).next_ns == pytest.approx(world.time.wall_ns() + 20 * S, abs=1.5 * S)


@pytest.mark.parametrize("step", [200, 270, 302])
def test_replicas_record_a_slot_once_even_if_its_owner_dies_near_it(replicas, step):
    job_at(replicas, 1)
    replicas.configure(schedules=every(300))
    owner, _ = replicas.join(), replicas.join()
    run_to(replicas, step)
    replicas.kill(owner)
    run_to(replicas, 650)
    assert outcomes(replicas) == [300, 600]
    assert recorded(replicas) == [range(300, 305), range(600, 605)]


def test_a_replica_that_does_not_own_the_group_knows_the_next_step(replicas):
    job_at(replicas, 1)
    replicas.configure(schedules=every(300))
    _, other = replicas.join(), replicas.join()
    run_to(replicas, 400)
    assert not other.groups
    assert view(replicas.through(other)).next_step == 600


def test_running_it_now_records_the_next_steps_and_moves_no_slot(world):
    job_at(world, 1)
    world.start(schedules=every(300, labels={"run": "7"}))
    run_to(world, 100)
    session = world.wait(run_now(world))
    assert (session.schedule, session.labels, session.state) == ("s", {"run": "7"}, "complete")
    assert 100 < session.first_step < 120
    run_to(world, 350)
    assert outcomes(world) == [300]


def test_a_run_on_request_queues_and_survives_a_restart_like_any_request(world):
    job_at(world, 1)
    world.start(schedules=every(5000))
    world.wait_until_recording(world.submit("3s"))
    session_id = run_now(world)
    world.crash()
    world.start()
    assert world.wait(session_id).state == "complete"


def test_a_request_waits_for_its_first_step(world):
    job_at(world, 1)
    world.start()
    assert world.capture(0, steps=3, first_step=700).state == "complete"
    assert recorded(world) == [range(700, 703)]
