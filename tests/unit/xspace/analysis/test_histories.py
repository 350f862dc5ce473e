"""Who is blamed in a job's histories. test_analyze_dumps.py has more shapes of waiting."""

import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.histories import Rank, S, group, in_collective, job_of, own, report_on
from tests.support.virtual_process import MB, VirtualProcess
from xbaton_protos.history_pb2 import Frame, History, Look
from xbaton_xspace._analysis.history.diagnosis import NamedHistory, diagnose
from xbaton_xspace._analysis.reduce.history.digest import digest_of

KILLED = {"status": -signal.SIGKILL}
LOST_PEER = {"is_orderly": True, "exception": "RuntimeError: Connection closed by peer"}


def only_finding(ranks):
    (found,) = report_on(ranks).findings
    return found


def test_a_job_without_faults_is_healthy():
    assert report_on(job_of(3)).verdict == "healthy"


def test_a_job_with_a_rank_missing_is_not_called_healthy():
    report = report_on(job_of(3)[1:])
    assert (report.verdict, report.notes) == ("unknown", ["there is no history of rank 0"])


def test_the_stacks_of_many_ranks_are_grouped():
    ranks, everyone = job_of(512), range(512)
    for each in ranks:
        if each is ranks[7]:
            each.hang(own("open_shard"), group("default_pg", everyone, 100))
        else:
            each.hang(in_collective(), group("default_pg", everyone, 101, "all_reduce"))
    assert [each.text for each in report_on(ranks).stacks] == [
        "rank 7 is in open_shard, train.py:41",
        "ranks 0-6, 8-511 wait in all_reduce, called from step, train.py:41",
    ]


@settings(max_examples=30)
@given(st.integers(2, 5), st.integers(2, 5), st.data())
def test_blame_passes_through_ranks_that_only_wait_in_another_group(rows, columns, data):
    """Each row reduces, and then each column."""
    ranks = job_of(rows * columns)
    culprit = data.draw(st.integers(0, len(ranks) - 1))
    for rank, each in enumerate(ranks):
        y, x = divmod(rank, columns)
        row = f"row{y}", range(y * columns, (y + 1) * columns)
        column = f"column{x}", range(x, len(ranks), columns)
        if rank == culprit:
            each.hang(own("open_shard"), group(*row, 100), group(*column, 100))
        elif y == culprit // columns:
            each.hang(in_collective(), group(*row, 101, "all_reduce"), group(*column, 100))
        else:
            each.hang(in_collective(), group(*row, 101), group(*column, 101, "all_reduce"))
    assert only_finding(ranks).sources == [f"r{culprit}"]


def test_ranks_whose_later_collective_awaits_a_rank_without_a_history_are_no_cycle():
    first, second, _ = job_of(3)
    groups = group("pair", range(2), 101, "all_reduce"), group("all", range(3), 51, "all_reduce")
    found = only_finding([each.hang(in_collective(), *groups) for each in (first, second)])
    assert found.sources == ["rank2"]


def test_jobs_of_one_size_that_run_side_by_side_are_kept_apart():
    waiter, late = job_of(2, began_ns=1001 * S)
    waiter.name, late.name = "waiter", "late"
    ranks = [*job_of(2), waiter.hang(in_collective()), late.hang(own("open_shard"))]
    assert only_finding(ranks).sources == ["late"]


def test_a_silent_rank_is_named_with_the_way_to_get_its_line():
    first, second = job_of(2)
    first.hang(in_collective(), group("default_pg", range(2), 101, "all_reduce"))
    second.hang([], state=Look.SILENT, why_no_stack="install py-spy")
    found = only_finding([first, second])
    assert (found.sources, found.where) == (["r1"], [])
    assert "install py-spy" in found.advice


def test_ranks_that_all_hang_in_their_own_code_are_not_blamed():
    found = only_finding([each.hang(own("open_shard")) for each in job_of(3)])
    assert (found.sources, found.where[0].function) == ([], "open_shard")


@pytest.mark.parametrize("after_s", [-0.3, 0, 0.3])
def test_a_killed_rank_is_blamed_even_if_its_end_showed_after_the_others(after_s):
    first, killed, last = job_of(3)
    ranks = [first.end(1, **LOST_PEER), killed.end(1 + after_s, **KILLED), last.end(1, **LOST_PEER)]
    found = only_finding(ranks)
    assert (found.kind, found.sources) == ("died", ["r1"])


def test_a_hang_that_a_watchdog_has_ended_is_still_the_finding():
    first, second = job_of(2)
    first.hang(in_collective()).end(status=-signal.SIGABRT)
    second.hang(own("open_shard")).end(1, status=-signal.SIGTERM)
    found = only_finding([first, second])
    assert (found.kind, found.sources) == ("hang", ["r1"])


def test_a_rank_that_timed_out_does_not_clear_the_one_that_it_waited_for():
    first, second = job_of(2)
    first.hang(in_collective(), group("default_pg", range(2), 101, "all_reduce")).end(**LOST_PEER)
    second.hang(own("open_shard"), group("default_pg", range(2), 100))
    found = only_finding([first, second])
    assert (found.kind, found.sources) == ("hang", ["r1"])
    assert "then rank 0 raised RuntimeError" in found.text


@pytest.mark.parametrize(
    ("stack", "kind", "blamed"), [(own("upload"), "stall", "r0"), (in_collective(), "hang", "r1")]
)
def test_a_rank_that_has_exited_is_blamed_only_if_it_is_waited_for(stack, kind, blamed):
    first, second = job_of(2)
    found = only_finding([first.hang(stack), second.end(is_orderly=True)])
    assert (found.kind, found.sources) == (kind, [blamed])


@pytest.mark.parametrize(
    ("stacks", "cpu_share", "age_s", "blamed"),
    [
        ([own("mount"), in_collective("init_process_group")], 0, 60, [["r0"]]),
        ([own("mount"), in_collective("init_process_group")], 0, 5, []),
        ([own("load"), own("step"), own("step")], 0, 60, [["r0"]]),
        ([own("load"), own("step"), own("step")], 0.1, 60, []),
        ([own("serve"), own("serve")], 0, 60, []),
    ],
)
def test_a_job_without_steps_hangs_if_its_ranks_stand_still_at_different_places(
    stacks, cpu_share, age_s, blamed
):
    ranks = job_of(len(stacks), steps=0)
    for each, stack in zip(ranks, stacks, strict=True):
        each.now_ns += age_s * S
        for second in range(2):
            at_ns, cpu_ns = each.now_ns + (second - 1) * S, round(cpu_share * second * S)
            each.process.present.add(at_ns=at_ns, cpu_ns=cpu_ns, stack=stack)
    assert [each.sources for each in report_on(ranks).findings] == blamed


@pytest.mark.parametrize(("shares", "verdict"), [((60, 0, 65), "unknown"), ((9, 0, 20), "healthy")])
def test_a_job_is_not_called_healthy_if_one_rank_waits_far_less_than_the_rest(shares, verdict):
    ranks = job_of(3)
    for each, share in zip(ranks, shares, strict=True):
        each.process.settled_at_ns = each.process.attached_at_ns
        for index in range(100):
            each.process.samples.add(at_ns=each.now_ns - index, is_waiting=index < share)
    report = report_on(ranks)
    assert (report.verdict, "r1 may hold" in report.headline) == (verdict, verdict == "unknown")


def evaluating(position, *, waits):
    stack = in_collective(caller="evaluate") if waits else own("evaluate")
    groups = [group("default_pg", range(2), position + waits, "all_reduce" if waits else None)]
    return Look(stack=stack, groups=groups if position else [])


@pytest.mark.parametrize(
    ("positions", "waiters", "collectives", "blamed"),
    [
        ([200, 300, 400], [0, 0, 0], 500, []),
        ([200, 200, 200], [0, 0, 0], 500, ["r1"]),
        ([200, 200, 400], [0, 0, 0], 500, ["r1"]),
        ([200, 0, 0, 400], [0, 0, 0, 0], 500, []),
        ([200, 0], [0, 0], 3, ["r1"]),
        ([200], [0], 500, []),
        ([200], [0], 3, ["r1"]),
        ([0, 0, 0], [0, 1, 0], 0, []),
        ([0, 0, 0], [0, 0, 0], 0, ["r1"]),
    ],
)
def test_a_rank_is_blamed_for_an_evaluation_only_if_the_others_kept_waiting_for_it(
    positions, waiters, collectives, blamed
):
    ranks = job_of(2)
    for rank, each in enumerate(ranks):
        moments = zip(positions, waiters, strict=True)
        looks = [evaluating(position, waits=waiter == rank) for position, waiter in moments]
        each.stall(*looks, collectives=collectives)
    found = only_finding(ranks)
    assert (found.kind, found.sources, found.where[0].function) == ("stall", blamed, "evaluate")


def test_nobody_is_blamed_for_an_evaluation_that_a_busy_agent_saw_only_once():
    first, second = job_of(2)
    first.stall(evaluating(200, waits=True), evaluating(300, waits=True))
    second.stall(evaluating(200, waits=False))
    assert only_finding([first, second]).sources == []


def test_nobody_is_blamed_for_an_evaluation_that_halted_between_two_close_looks():
    ranks = job_of(2)
    for rank, each in enumerate(ranks):
        each.stall(*(evaluating(position, waits=rank == 0) for position in (200, 200, 400)))
        each.process.pauses[0].looks[1].at_ns -= S // 2
    assert only_finding(ranks).sources == []


def test_a_pause_in_a_librarys_loop_says_what_the_library_does():
    file = "/venv/site-packages/transformers/trainer.py"
    inner = [Frame(function=each, file=file, line=5) for each in ("dump", "save_model", "train")]
    found = only_finding([Rank(0, 1).hang(own("run", *inner))])
    assert "run, train.py:41 (in save_model, at dump, transformers/trainer.py:5)" in found.text


@pytest.mark.parametrize(("stalls", "kinds"), [(1, ["stall", "died"]), (2, ["died", "stall"])])
def test_an_earlier_jobs_death_comes_first_only_beside_routine_pauses(stalls, kinds):
    restarted = Rank(0, 1, began_ns=1100 * S)
    for _ in range(stalls):
        restarted.stall(Look(stack=own("save")))
    findings = report_on([Rank(0, 1).end(**KILLED), restarted]).findings
    assert [each.kind for each in findings] == kinds
    assert findings[kinds.index("died")].text.startswith("In an earlier job")


def test_a_death_costs_the_time_until_the_next_jobs_steps():
    first = Rank(0, 1).end(**KILLED)
    second = Rank(0, 1, began_ns=first.now_ns + 20 * S).end(**KILLED)
    third = Rank(0, 1, began_ns=second.now_ns + 50 * S, steps=3000)
    findings = report_on([first, second, third]).findings
    assert [each.cost_ms for each in findings] == [50_000, 20_000]


def test_how_closely_ranks_ended_allows_for_their_clocks():
    killed, other = job_of(2)
    ranks = [killed.end(1, **KILLED), other.end(1.004, **LOST_PEER)]
    assert "rank 1 ended within 564 ms" in report_on(ranks, 280 * 10**6).headline


@pytest.mark.parametrize("peers", [[], [Rank(1, 2, began_ns=1100 * S)]])
def test_a_stall_is_not_put_on_a_rank_whose_peer_has_no_history_of_it(peers):
    found = only_finding([Rank(0, 2).stall(Look(stack=own("step"))), *peers])
    assert (found.kind, found.sources) == ("stall", [])


def slowed_rank(rank, size, lengths_ms, began_s=1000, collectives=0):
    """It makes a run of ten steps of each length."""
    made = Rank(rank, size, began_ns=began_s * S, steps=0)
    made.process.settled_at_ns = made.now_ns
    for length_ms in lengths_ms:
        made.steps(10, length_ms * 10**6).process.runs[-1].collectives = collectives
    return made


@pytest.mark.parametrize("collectives", [0, 10])
@pytest.mark.parametrize("peer_began_s", [None, 1028, 1040])
def test_a_slowdown_is_not_put_on_a_rank_whose_peer_has_no_history_of_it(peer_began_s, collectives):
    ranks = [slowed_rank(0, 2, [100] * 30 + [180] * 30, collectives=collectives)]
    if peer_began_s:
        ranks.append(slowed_rank(1, 2, [180] * 25, peer_began_s, collectives))
    found = only_finding(ranks)
    assert (found.kind, found.sources) == ("slowdown", [])
    assert found.text.endswith("; no history shows rank 1 then, which may be the cause.")


def test_a_rank_that_slows_down_beside_a_steady_peer_is_named():
    ranks = [slowed_rank(0, 2, [100] * 30 + [180] * 30), slowed_rank(1, 2, [100] * 84)]
    assert only_finding(ranks).sources == ["r0"]


def findings_of(process):
    history = History(taken_at_ns=process.now_ns, process=process.history())
    return diagnose([NamedHistory("w0", "w0", 0, digest_of(history, 1))]).findings


@pytest.fixture
def process():
    process = VirtualProcess()
    process.steps(400)
    return process


def test_a_pause_that_is_learnt_is_still_listed_with_its_share(process):
    for _ in range(4):
        process.pause(10)
        process.steps(90)
    (found,) = findings_of(process)
    assert "4 times at the same place, for 40 s in all or 20." in found.text


def test_a_pause_that_was_overdue_between_two_readings_has_its_place_from_a_sample(process):
    for _ in range(20):
        process.pause(1.02)
        process.steps(70)
    assert [(len(each.steps), each.where[0].function) for each in findings_of(process)] == [
        (20, "save")
    ]


def test_a_slowdown_names_the_function_that_is_new(process):
    for _ in range(200):
        process.spend(0.04, "upload")
        process.steps(1)
    (found,) = findings_of(process)
    assert (found.kind, found.where[0].function) == ("slowdown", "upload")
    assert "240 ms instead of 200 ms" in found.text


@pytest.mark.parametrize("is_captured", [False, True])
def test_the_agent_and_the_diagnosis_agree_on_when_a_slowdown_began(process, is_captured):
    process.log.is_captured = is_captured
    process.steps(200)
    began_ns = process.now_ns
    process.steps(100, 0.36)
    process.log.is_captured = False
    process.steps(200, 0.36)
    (found,), (incident,) = findings_of(process), process.log.incidents
    assert (incident.start_ns - began_ns) / S == pytest.approx(0, abs=1)
    assert found.steps[0] == pytest.approx(600, abs=3)
    assert ("during a capture" in found.text) == is_captured


def test_a_capture_does_not_make_a_brief_slowdown_an_incident(process):
    process.log.is_captured = True
    process.steps(200, 0.36)
    process.log.is_captured = False
    process.steps(55, 0.36)
    process.steps(200)
    assert process.kinds == []


def test_a_leak_is_given_with_its_rate(process):
    for _ in range(400):
        process.memory_bytes += MB
        process.steps(1)
    (found,) = findings_of(process)
    assert (found.kind, found.sources) == ("memory_growth", ["w0"])
