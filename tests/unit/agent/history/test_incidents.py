"""Which of the things that befall a process are incidents, on virtual time."""

import random
import signal

import pytest

from tests.support.healthy_job import HealthyJob
from tests.support.virtual_process import MB, S, VirtualProcess, stack_in
from xbaton_protos.history_pb2 import Ending, Look

SEEDS = pytest.mark.parametrize("seed", range(3))
KILLED = {"status": -signal.SIGKILL}


@pytest.fixture
def process():
    """A process that has warmed up, with steps of 0.2 s."""
    process = VirtualProcess()
    process.steps(50)
    return process


def end(process, **ending):
    process.spend(0.5)
    process.log.end(Ending(at_ns=process.now_ns, **ending))


@pytest.mark.parametrize(("seconds", "kinds"), [(0.8, []), (2, ["stall"]), (60, ["stall"])])
def test_a_first_pause_that_ends_is_a_stall(process, seconds, kinds):
    process.pause(seconds)
    assert process.kinds == kinds


@pytest.mark.parametrize(("seconds", "kinds"), [(5, []), (7, ["hang"]), (600, ["hang"])])
def test_a_first_pause_that_goes_on_is_one_hang(process, seconds, kinds):
    process.spend(seconds, "save")
    assert process.kinds == kinds


def test_an_incident_spans_its_step(process):
    start_ns = process.now_ns
    process.pause(30)
    (incident,) = process.log.incidents
    assert (incident.start_ns, incident.end_ns) == (start_ns, start_ns + 30_200_000_000)


def test_a_long_pause_keeps_only_a_few_looks(process):
    process.spend(600, "save")
    assert len(process.history().pauses[0].looks) == 5


def test_a_pause_that_recurs_is_learnt(process):
    for seconds in 20, 25, 12, 35, 20:
        process.pause(seconds)
    assert process.kinds == ["stall"]


def test_a_pause_that_is_learnt_stays_in_the_history(process):
    for _ in range(3):
        process.pause(20)
    assert [each.step for each in process.history().pauses] == [50, 60, 70]


@pytest.mark.parametrize(("seconds", "function"), [(70, "save"), (20, "upload")])
def test_a_pause_is_news_again_if_much_longer_or_elsewhere(process, seconds, function):
    process.pause(20, "save")
    process.spend(seconds, function)
    assert process.kinds == ["stall", "hang"]


def test_the_ordinary_end_of_a_long_step_does_not_excuse_a_hang(process):
    for seconds in range(80, 88):  # One of these is looked at just as it does its ordinary work.
        process.pause(seconds / 4)
    process.spend(7)
    assert process.kinds == ["stall", "hang"]


def test_a_long_step_of_the_warm_up_does_not_excuse_a_hang():
    process = VirtualProcess()
    process.steps(10)
    process.steps(1, 30)
    process.steps(30)
    process.spend(7)
    assert process.kinds == ["hang"]


def test_being_stopped_by_a_signal_is_not_learnt(process):
    process.spend(0.5)
    process.spend(30, is_watched=False)
    process.log.advance(process.now_ns - 20 * S)
    stopped = Look(at_ns=process.now_ns - 20 * S, state=Look.STOPPED, stack=stack_in("step"))
    process.log.pauses.add_look(stopped)
    process.steps(10)
    process.spend(7)
    assert process.kinds == ["stall", "hang"]


@pytest.mark.parametrize(("step_s", "pauses_s"), [(0.2, (1.45, 2)), (2, (3, 4.6, 7))])
def test_a_pause_is_learnt_though_it_was_at_first_too_short_to_announce(step_s, pauses_s):
    process = VirtualProcess()
    for seconds in pauses_s:
        process.steps(30, step_s)
        process.spend(seconds, "load")
    process.steps(3, step_s)
    assert process.kinds == []


@pytest.mark.parametrize("step_s", [0.02, 0.49])
def test_a_hang_is_noticed_within_7_seconds(step_s):
    process = VirtualProcess()
    process.steps(30, step_s)
    process.spend(7)
    assert process.kinds == ["hang"]


@pytest.mark.parametrize("step_s", [0.02, 0.49])
def test_a_stall_of_2_seconds_is_noticed(step_s):
    process = VirtualProcess()
    process.steps(30, step_s)
    process.spend(2, "upload")
    process.steps(30, step_s)
    assert process.kinds == ["stall"]


def test_a_stall_is_noticed_even_if_the_agent_was_stopped_throughout(process):
    process.steps(1, 3, is_watched=False)
    process.steps(5)
    assert process.kinds == ["stall"]


@pytest.mark.parametrize("first_step", [0, 5000])
@pytest.mark.parametrize("is_watched", [True, False])
@pytest.mark.parametrize(("earlier", "kinds"), [(0, []), (5, []), (19, []), (20, ["stall"])])
def test_the_first_20_steps_are_no_incident(earlier, kinds, is_watched, first_step):
    process = VirtualProcess(first_step=first_step)
    process.steps(earlier)
    process.steps(1, 30, is_watched=is_watched)
    process.steps(10)
    assert process.kinds == kinds


def test_a_job_that_says_it_is_idle_does_not_hang(process):
    process.is_idle = True
    process.pause(60)
    assert process.kinds == []


def test_a_pause_during_a_capture_is_no_incident(process):
    process.log.is_captured = True
    process.pause(30)
    assert process.kinds == []


def test_a_capture_does_not_excuse_a_pause_for_ever(process):
    process.log.is_captured = True
    process.spend(70, "save")
    assert process.kinds == ["hang"]


@pytest.mark.parametrize(
    ("ending", "kinds"),
    [
        ({"is_orderly": True}, []),
        ({"status": -signal.SIGTERM}, []),
        ({"is_orderly": True, "exception": "KeyboardInterrupt"}, []),
        (KILLED, ["died"]),
        ({"is_orderly": True, "status": 1}, ["died"]),
        ({"is_orderly": True, "exception": "ValueError: nan"}, ["died"]),
    ],
)
def test_only_an_end_that_nobody_asked_for_is_a_death(process, ending, kinds):
    end(process, **ending)
    process.spend(30)
    assert process.kinds == kinds


def test_a_death_is_one_incident_though_more_becomes_known_of_it(process):
    end(process)
    end(process, **KILLED)
    assert process.kinds == ["died"]


def test_a_death_in_the_first_20_steps_is_no_incident():
    process = VirtualProcess()
    process.steps(10)
    end(process, **KILLED)
    assert process.kinds == []


@pytest.mark.parametrize(
    ("ending", "kinds"), [({"is_orderly": True}, ["stall"]), (KILLED, ["hang", "died"])]
)
def test_a_last_pause_was_a_hang_unless_the_process_then_exited(process, ending, kinds):
    process.spend(30, "save")
    end(process, **ending)
    assert process.kinds == kinds


def run(seed, *, seconds=300, factor=lambda _: 1, megabytes=lambda _: 0, jitter=0.03, step_s=0.5):
    """Make noisy steps. The two functions are given the seconds since the start."""
    chance, process = random.Random(seed), VirtualProcess()
    began_ns = process.now_ns
    while (now_s := (process.now_ns - began_ns) / S) < seconds:
        process.memory_bytes = round((2000 + megabytes(now_s) + chance.gauss(0, 10)) * MB)
        process.steps(1, step_s * factor(now_s) * chance.lognormvariate(0, jitter))
    return process


@SEEDS
def test_steps_that_become_15_percent_slower_are_noticed_within_a_minute(seed):
    assert run(seed, factor=lambda s: 1.15 if s > 240 else 1).kinds == ["slowdown"]


@SEEDS
@pytest.mark.parametrize("step_s", [0.05, 0.45])
def test_15_seconds_of_past_are_enough_to_notice_a_slowdown(seed, step_s):
    began_s = 20 * step_s + 15
    process = run(
        seed, seconds=began_s + 45, factor=lambda s: 1.15 if s > began_s else 1, step_s=step_s
    )
    assert process.kinds == ["slowdown"]


@pytest.mark.parametrize(
    ("factor", "lasts_s", "kinds"),
    [(1.6, 500, []), (1.15, 630, ["slowdown"]), (2.5, 45, ["slowdown"])],
)
def test_after_a_burst_only_a_long_or_grave_slowdown_is_news(factor, lasts_s, kinds):
    def factor_at(now_s):
        return 1.2 if 100 < now_s < 112 else factor if now_s > 200 else 1

    assert run(0, seconds=200 + lasts_s, factor=factor_at).kinds == kinds


def test_a_burst_is_forgotten_after_a_day():
    process = run(0, seconds=200, factor=lambda s: 1.2 if 50 < s < 62 else 1)
    process.spend(86400, is_watched=False)
    process.steps(200, 0.5)
    process.steps(100, 0.6)
    assert "slowdown" in process.kinds


def test_a_slowdown_ends_when_steps_recover():
    (incident,) = run(0, factor=lambda s: 1.3 if 100 < s < 200 else 1).log.incidents
    assert (incident.end_ns - incident.start_ns) / S == pytest.approx(100, abs=20)


def test_a_slowdown_that_recurs_is_learnt():
    process = run(0, seconds=900, factor=lambda s: 1.3 if s % 300 > 200 else 1)
    assert process.kinds == ["slowdown"]


@SEEDS
@pytest.mark.parametrize("per_second", [1, 20])
def test_a_leak_is_one_incident(seed, per_second):
    process = run(seed, megabytes=lambda s: per_second * max(0, s - 100))
    assert process.kinds == ["memory_growth"]


def test_a_leak_is_noticed_soon_after_a_rise_that_was_reported():
    process = run(0, seconds=400, megabytes=lambda s: 5 * (min(s, 60) + max(0, s - 240)))
    assert process.kinds == ["memory_growth"] * 2


HARMLESS = {
    "noisy steps": {"jitter": 0.25},
    "slightly slower steps": {"factor": lambda s: 1.05 if s > 150 else 1},
    "faster steps": {"factor": lambda s: 0.7 if s > 150 else 1},
    "a brief slowdown": {"factor": lambda s: 1.5 if 150 < s < 165 else 1},
    "a jump in memory": {"megabytes": lambda s: 1000 * (s > 150)},
    "a sawtooth in memory": {"megabytes": lambda s: 25 * (s % 20)},
}


@SEEDS
@pytest.mark.parametrize("what", HARMLESS)
def test_what_is_harmless_is_no_incident(seed, what):
    assert run(seed, **HARMLESS[what]).kinds == []


def test_a_slow_sawtooth_in_memory_is_an_incident_only_in_its_first_rise():
    assert run(0, seconds=900, megabytes=lambda s: 5 * (s % 150)).kinds == ["memory_growth"]


@pytest.fixture(scope="module")
def healthy():
    """The first hours of what benchmarks/week.py runs for a week, and what came of them."""
    job = HealthyJob(seed=0, step_s=0.45)
    return job, job.run(hours=1.6)


def test_a_healthy_job_raises_no_alarm_once_each_disturbance_has_occurred(healthy):
    assert healthy[1].late_alarms == []


def test_the_log_of_a_healthy_job_stays_under_a_megabyte(healthy):
    assert max(healthy[1].sizes_bytes) < MB


def test_the_log_of_a_healthy_job_reaches_back_an_hour(healthy):
    assert healthy[0].kept_s >= 3600


@pytest.mark.parametrize(
    ("kind", "within_s"), [("hang", 7), ("stall", 4), ("slowdown", 660), ("memory_growth", 420)]
)
def test_a_job_that_has_learnt_its_disturbances_still_notices_a_fault(healthy, kind, within_s):
    assert healthy[0].seconds_to_notice(kind) <= within_s
