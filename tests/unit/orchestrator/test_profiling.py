"""When `xbaton profile` captures and diagnoses, on virtual time."""

import signal
from types import SimpleNamespace

import pytest

from xbaton._cli.profiling.captures import CaptureDecisions, Order, Wishes
from xbaton._cli.profiling.suspicions import Suspicions
from xbaton._session.timing import MS, S
from xbaton_protos.agent_pb2 import ProcessStatus


def rank(state, step, step_ms=50, age_s=0, pid=1):
    return ProcessStatus(
        state=state, step=step, step_ns=step_ms * MS, step_age_ns=age_s * S, pid=pid
    )


def report(*kinds, steps=40, function="augment"):
    lines = [SimpleNamespace(ms=40, place=SimpleNamespace(function=function))]
    findings = [SimpleNamespace(kind=kind) for kind in kinds]
    return SimpleNamespace(
        findings=findings, sources=[SimpleNamespace(step_count=steps, lines=lines)]
    )


def trials(decisions, framework, gives, until_s=3000):
    """Return the second of each trial of a job that counts no steps."""
    seconds = []
    for second in range(until_s):
        if order := decisions.next_order([], {framework}, second * S):
            seconds.append(second)
            decisions.settle(order, gives, second * S)
    return seconds


@pytest.mark.parametrize(
    ("wishes", "step_ms", "steps"),
    [
        (Wishes(), 50, 40),
        (Wishes(), 1, 2000),
        (Wishes(), 5000, 8),
        (Wishes(steps=3), 50, 3),
        (Wishes(duration_ms=500), 50, 10),
        (Wishes(duration_ms=500), 5000, 1),
    ],
)
def test_a_held_job_is_captured_from_its_next_step(wishes, step_ms, steps):
    ranks = [rank("held", 9, step_ms), rank("running", 8, step_ms)]
    assert CaptureDecisions(wishes).next_order(ranks, {"torch"}, 0) == Order(steps, 10)


def test_a_job_that_warms_up_is_left_alone_however_long_that_takes():
    decisions = CaptureDecisions(Wishes())
    assert not any(decisions.next_order([rank("running", 3)], {"torch"}, s * S) for s in range(99))


def test_a_capture_without_a_report_is_tried_once_more():
    decisions = CaptureDecisions(Wishes())
    first = decisions.next_order([rank("held", 9)], {"torch"}, 0)
    assert not decisions.settle(first, None, S)
    second = decisions.next_order([rank("running", 30)], {"torch"}, 2 * S)
    assert second == Order(40, 0)
    assert decisions.settle(second, None, 3 * S)


def test_other_steps_never_stand_in_for_those_that_were_named():
    decisions = CaptureDecisions(Wishes(first_step=100))
    assert decisions.settle(decisions.next_order([rank("held", 99)], {"torch"}, 0), None, S)


def test_a_job_without_steps_is_tried_ever_more_seldom_and_then_left():
    assert trials(CaptureDecisions(Wishes()), "jax", None) == [1, 3, 7, 15, 31, 63]


def test_three_more_trials_follow_the_first_that_shows_steady_steps():
    assert trials(CaptureDecisions(Wishes()), "jax", report()) == [1, 5, 35, 275]


def test_a_later_trial_is_shown_only_if_the_job_has_gone_on_to_other_work():
    decisions, trial = CaptureDecisions(Wishes()), Order(is_trial=True)
    gives = [report(function="read_shard"), report(), report(), None]
    assert [decisions.settle(trial, each, 0) for each in gives] == [True, True, False, False]
    assert not decisions.infers_steps


@pytest.mark.parametrize("gives", [report("recompiling"), report(steps=2)])
def test_a_trial_of_compiling_or_of_few_steps_is_not_the_last(gives):
    assert len(trials(CaptureDecisions(Wishes()), "jax", gives)) == 6


def test_a_step_is_suspected_by_its_own_usual_length():
    def is_due(step_ms, age_s):
        suspicions = Suspicions(0)
        suspicions.observe([rank("overdue", 30, step_ms, age_s)], 100 * S)
        return suspicions.is_due(100 * S)

    assert [is_due(50, 5), is_due(50, 7), is_due(10_000, 30), is_due(10_000, 40)] == [0, 1, 0, 1]


def test_a_hang_is_shown_once_and_taken_back_when_the_job_moves():
    suspicions, stuck = Suspicions(0), [rank("overdue", 30, age_s=8)]
    suspicions.observe(stuck, 10 * S)
    suspicions.begin(stuck, 10 * S)
    assert [suspicions.settle(report("hang")), suspicions.settle(report("hang"))] == [True, False]
    assert not suspicions.observe([rank("overdue", 30, age_s=500)], 502 * S)
    assert not suspicions.is_due(502 * S)
    assert suspicions.observe([rank("running", 31)], 503 * S)


@pytest.mark.parametrize(("last_step", "has_resumed"), [(30, False), (60, True)])
def test_a_hang_is_taken_back_also_if_the_job_ends_right_after_it(last_step, has_resumed):
    suspicions = Suspicions(0)
    suspicions.observe([rank("overdue", 30, age_s=8)], 10 * S)
    suspicions.settle(report("hang"))
    assert not suspicions.observe(ended := [rank("exited", last_step)], 11 * S)
    assert suspicions.has_resumed_and_ended(ended) is has_resumed


def test_a_death_is_diagnosed_once_the_others_have_had_time_to_follow():
    suspicions = Suspicions(0)
    suspicions.observe([rank("running", 5), rank("died", 5, pid=2)], 5 * S)
    assert [suspicions.is_due(6 * S), suspicions.is_due(7 * S)] == [False, True]


@pytest.mark.parametrize(
    ("status", "is_due"),
    [(0, False), (1, True), (-signal.SIGKILL, True), (-signal.SIGINT, False), (143, False)],
)
def test_an_exit_is_diagnosed_unless_it_is_clean_or_was_asked_for(status, is_due):
    assert Suspicions(0).is_due_at_exit(status) is is_due


def test_a_job_that_is_interrupted_while_it_stands_still_is_diagnosed():
    suspicions = Suspicions(0)
    suspicions.observe([rank("overdue", 30, age_s=2)], 10 * S)
    suspicions.note_request_to_end(10 * S)
    assert suspicions.is_due_at_exit(-signal.SIGINT)


def test_a_job_that_is_slow_to_obey_ctrl_c_does_not_hang():
    suspicions = Suspicions(0)
    suspicions.observe([rank("running", 30)], 10 * S)
    suspicions.note_request_to_end(10 * S)
    suspicions.observe([rank("overdue", 31, age_s=50), rank("died", 31, pid=2)], 60 * S)
    assert not suspicions.is_due(70 * S)
    assert not suspicions.is_due_at_exit(1)


def test_a_job_that_declines_to_end_is_watched_again():
    suspicions = Suspicions(0)
    suspicions.note_request_to_end(10 * S)
    suspicions.observe([rank("running", 900)], 50 * S)
    assert suspicions.is_due_at_exit(1)
