"""What the agent keeps of a process's steps and samples, on virtual time."""

import pickle
from array import array
from itertools import accumulate, count, pairwise

import pytest

from tests.support.virtual_process import HOUR_NS, S, VirtualProcess
from xbaton_agent._history.logs.samples import SampleLog
from xbaton_agent._history.logs.step_grid import recent_steps
from xbaton_agent._history.logs.steps import StepLog
from xbaton_agent._history.logs.table import Table
from xbaton_core.history.recent_steps import MEASURES, unpack_cells
from xbaton_protos.agent_pb2 import StepGrid
from xbaton_protos.history_pb2 import Frame, Look, ProcessHistory

MS = S // 1000


def logged(*batches):
    """Each batch holds records: a step's number, its end, and running totals."""
    log, seen = StepLog(HOUR_NS), 0
    for batch in batches:
        seen += len(batch)
        cells = array("q", [cell for record in batch for cell in (*record, 0, 0, 0, 0)[:6]])
        log.add(cells, seen, is_captured=False)
    return log


@pytest.fixture(scope="module")
def thinned():
    """The history of 6,001 steps of 10 ms, of which step 500 took 300 ms."""
    process = VirtualProcess()
    process.steps(500, 0.01)
    process.steps(1, 0.3)
    process.steps(5500, 0.01)
    process.spend(0.5)
    return process.history()


def test_an_odd_step_stays_whole_when_its_neighbours_are_thinned(thinned):
    old = [(each.first, each.median_ns) for each in thinned.steps if each.first < 4000]
    assert old == [(500, 300_000_000)]


def test_the_latest_steps_are_kept_one_by_one(thinned):
    assert [each.first for each in thinned.steps[-1000:]] == list(range(5001, 6001))


def test_runs_hold_each_step_once_but_the_first_whose_start_is_unknown(thinned):
    numbers = [run.first + index for run in thinned.runs for index in range(run.count)]
    assert numbers == list(range(1, 6001))


def test_runs_leave_no_time_out(thinned):
    assert all(a.end_at_ns == b.start_at_ns for a, b in pairwise(thinned.runs))


def test_runs_do_not_depend_on_how_steps_were_batched():
    records = [(n, n * S // 7, 3 * n, 2 * n, n, 4 * n) for n in range(100)]
    singly = logged(*([each] for each in records))
    assert list(singly.runs(0)) == list(logged(records).runs(0))


def test_a_history_leaves_out_steps_that_ended_before_its_start():
    log = logged([(n, n * S) for n in range(100)])
    assert [each.first for each in log.singles(97 * S)] == [97, 98, 99]


@pytest.mark.parametrize(("total_ns", "kept_ns"), [(1500, 500), (0, 0), (9 * S, 0)])
def test_a_meter_counts_only_if_it_fits_into_its_step(total_ns, kept_ns):
    (step,) = logged([(0, S, 1000), (1, 2 * S, total_ns)]).singles(0)
    assert step.loader_ns == kept_ns


def test_the_log_stops_growing_even_if_many_steps_are_odd():
    process, sizes = VirtualProcess(keep_ns=30 * S), []
    for _ in range(3):
        for _ in range(1200):
            process.steps(3, 0.001)
            process.steps(1, 0.06)
        sizes.append(len(pickle.dumps(process.log.steps)))
    assert sizes[2] < 1.15 * sizes[0]


def test_all_of_the_time_to_keep_is_kept():
    process = VirtualProcess(keep_ns=100 * S)
    process.steps(2000)
    history = process.history()
    assert max(history.runs[0].start_at_ns, history.samples[0].at_ns) <= process.now_ns - 100 * S


@pytest.fixture(scope="module")
def overflowed():
    """The agent was stopped while the job made more steps than its ring holds."""
    process = VirtualProcess()
    process.steps(1000, 0.002)
    process.steps(10_000, 0.002, is_watched=False)
    process.steps(1000, 0.002)
    process.spend(0.5)
    return process


def test_steps_that_the_ring_lost_are_still_counted(overflowed):
    assert overflowed.history().steps_seen == 12_000


def test_steps_that_the_ring_lost_are_not_taken_for_one_long_step(overflowed):
    history = overflowed.history()
    assert {each.median_ns for each in [*history.runs, *history.steps]} == {2_000_000}


def test_steps_that_the_ring_lost_are_no_incident(overflowed):
    assert overflowed.kinds == []


def test_steps_that_the_ring_lost_count_towards_the_throughput(overflowed):
    assert overflowed.log.steps.per_second(overflowed.now_ns) == pytest.approx(500, rel=0.02)


@pytest.mark.parametrize(
    ("step_s", "silent_s", "per_second"),
    [(0.2, 0.25, 5), (0.2, 30, 2.5), (0.2, 90, 0), (100, 50, 0.01)],
)
def test_throughput_falls_only_once_a_step_is_overdue(step_s, silent_s, per_second):
    log = logged([(n, round(n * step_s * S)) for n in range(600)])
    now_ns = log.last.end_ns + round(silent_s * S)
    assert log.per_second(now_ns) == pytest.approx(per_second, rel=0.03)


def test_a_table_keeps_its_last_rows_and_few_more():
    table = Table(2, 80)
    for row in range(1000):
        table.extend((row, -row))
        assert min(row + 1, 80) <= len(table) <= 90
    assert list(table)[-80:] == [(row, -row) for row in range(920, 1000)]


def sampled(lines, keep_ns=HOUR_NS, every_ns=S):
    """Return the history of a process that is found at these lines."""
    log, history = SampleLog(keep_ns), ProcessHistory()
    for index, line in enumerate(lines):
        log.add(Look(at_ns=index * every_ns, stack=[Frame(file="/job/train.py", line=line)]), 0)
    log.add_to(history, 0)
    return history


def test_samples_name_their_places():
    history = sampled([7, 9, 7])
    assert [history.places[each.place - 1].line for each in history.samples] == [7, 9, 7]


def test_the_places_of_generated_code_are_bounded():
    assert len(sampled(range(3000)).places) == 2000


def test_a_long_history_keeps_all_its_samples_at_the_quickest_usual_pace():
    every_ns, keep_ns = 9 * S // 10, 4 * HOUR_NS
    samples = sampled([7] * 18_000, keep_ns, every_ns).samples
    assert samples[-1].at_ns - samples[0].at_ns >= keep_ns


def on_grid(log, columns, **grid):
    """Return each measure's cells, in milliseconds."""
    series_us = unpack_cells(recent_steps(log, StepGrid(columns=columns, **grid)), columns)
    return {name: [us // 1000 for us in row] for name, row in zip(MEASURES, series_us, strict=True)}


def steps_of(*lengths_ms, numbers=None, loader_ms=0):
    """The first step is number 10, and each spends `loader_ms` in the data loader."""
    ends_ns = accumulate((each * MS for each in lengths_ms), initial=S)
    records = enumerate(zip(numbers or count(9), ends_ns, strict=False))
    return logged([(number, end_ns, index * loader_ms * MS) for index, (number, end_ns) in records])


def test_a_grid_ends_at_the_last_step_and_is_empty_before_the_first():
    cells = on_grid(steps_of(5, 6, 7, loader_ms=2), 4)
    assert cells == {
        "step": [0, 5, 6, 7],
        "loader": [0, 2, 2, 2],
        "gc": [0] * 4,
        "compile": [0] * 4,
    }


def test_steps_that_share_a_column_show_their_longest():
    assert on_grid(steps_of(5, 9, 7, 6, 8), 3, steps_per_column=2)["step"] == [9, 7, 8]


@pytest.mark.parametrize(
    ("last_column", "expected"),
    [(11, [0, 5, 6]), (14, [7, 8, 0]), (0, [0, 0, 0]), (2**64 - 1, [0, 0, 0])],
)
def test_a_grid_may_end_at_any_step(last_column, expected):
    assert on_grid(steps_of(5, 6, 7, 8), 3, last_column=last_column)["step"] == expected


def test_a_grid_holds_only_the_steps_since_their_numbers_began_again():
    log = steps_of(5, 6, 7, 8, numbers=[0, 1, 2, 0, 1])
    assert on_grid(log, 3, last_column=2)["step"] == [7, 8, 0]


def test_a_grid_has_a_bounded_size():
    packed = recent_steps(steps_of(5), StepGrid(columns=2**32 - 1, steps_per_column=2**32 - 1))
    assert len(packed) == 4096
