"""Choosing which steps to ask agents for, and making a heat map of their answers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low

from xbaton._daemon.live.job import gaps
from xbaton._daemon.live.model import HeatMap, HeatRow
from xbaton._engine.following import HostFeed, host_names, source_name
from xbaton._model.ranks import STUCK_STATES
from xbaton._session.timing import MS, S
from xbaton_core.history.recent_steps import MEASURES, unpack_cells
from xbaton_core.text import natural_key
from xbaton_protos.agent_pb2 import HostStatus, ProcessStatus, StepGrid

COLUMNS = 80
MAX_ROWS = 256

# Quick steps share a column, so that the map spans a while. An agent keeps 1,000 steps.
_STEPS_PER_COLUMN = (1, 2, 5, 10)
_MIN_SPAN_NS = 20 * S
# Ranks count alike if this share of them are near the same step.
_MIN_SHARE_IN_STEP = 0.75
_ROWS_IN_VIEW, _MIN_ODD_SHARE = 22, 0.05
_DOWN = STUCK_STATES | {"died"}
_TOO_OLD = "its agent is too old to give single steps; upgrade it"


@dataclass(frozen=True, slots=True)
class _Row:
    name: str
    process: ProcessStatus
    series_us: Sequence[Sequence[int]]


def choose_grid(feeds: Sequence[HostFeed]) -> StepGrid | None:
    """Return None if no process has made a step.

    Asking many agents takes seconds, in which the job goes on. So the grid says where it ends.
    """
    processes = [process for feed in feeds for process in feed.processes if process.step]
    if not processes:
        return None
    step_ns = median_low([each.step_ns for each in processes if each.step_ns] or [_MIN_SPAN_NS])
    is_enough = (each for each in _STEPS_PER_COLUMN if COLUMNS * each * step_ns >= _MIN_SPAN_NS)
    grid = StepGrid(columns=COLUMNS, steps_per_column=next(is_enough, _STEPS_PER_COLUMN[-1]))
    steps_in_a_report = max(feed.every_ms for feed in feeds) * MS // step_ns
    reach = COLUMNS * grid.steps_per_column // 2 + steps_in_a_report
    usual = median_low(process.step for process in processes)
    near = [process.step for process in processes if abs(process.step - usual) <= reach]
    if len(near) >= _MIN_SHARE_IN_STEP * len(processes):
        grid.last_column = max(COLUMNS - 1, (max(near) - 1) // grid.steps_per_column)
    return grid


def heat_map(
    feeds: Sequence[HostFeed], answers: dict[str, HostStatus | str], grid: StepGrid, read_ns: int
) -> HeatMap:
    """`answers` has the report of each host that was asked, or why it gave none."""
    rows, missing = [], []
    for feed, host in zip(feeds, host_names(feeds), strict=True):
        if isinstance(answer := answers.get(feed.address), str):
            missing.append((host, answer))
        elif answer and (found := list(_rows(host, answer))):
            rows += found
        elif answer and any(process.step_ns for process in answer.processes):
            missing.append((host, _TOO_OLD))
    first_step = (grid.last_column + 1 - COLUMNS) * grid.steps_per_column
    return HeatMap(
        read_ns=read_ns,
        columns=COLUMNS,
        steps_per_column=grid.steps_per_column,
        first_step=first_step if grid.HasField("last_column") else None,
        rows=[HeatRow(name=row.name, cells_us=_cells_us(row)) for row in _arranged(rows)],
        row_count=len(rows),
        missing=gaps(missing),
    )


def _rows(host: str, status: HostStatus) -> Iterator[_Row]:
    for process in status.processes:
        if series_us := unpack_cells(process.recent_steps, COLUMNS):
            yield _Row(source_name(host, process.suffix), process, series_us)


def _arranged(rows: Sequence[_Row]) -> list[_Row]:
    """Put the rows in order of rank. Of many, keep the least usual, and put the odd ones first."""
    rows = sorted(rows, key=lambda row: (row.process.rank, natural_key(row.name)))
    if len(rows) <= _ROWS_IN_VIEW:
        return rows
    totals_us = [list(map(sum, row.series_us)) for row in rows]
    usual_us: list[int] = list(map(median_low, zip(*totals_us, strict=True)))

    def oddness(row: _Row, own_us: Sequence[int]) -> float:
        """The largest difference from the median rank, as a share of that rank's steps."""
        if row.process.state in _DOWN and not row.process.is_waiting:
            return math.inf
        pairs = zip(own_us, usual_us, strict=True)
        return max(abs(own - usual) for own, usual in pairs) / max(1, usual_us[0])

    shares = list(map(oddness, rows, totals_us))
    kept = sorted(range(len(rows)), key=lambda index: -shares[index])[:MAX_ROWS]
    return [rows[each] for each in sorted(kept, key=lambda it: (shares[it] < _MIN_ODD_SHARE, it))]


def _cells_us(row: _Row) -> dict[str, list[int]]:
    pairs = zip(MEASURES, row.series_us, strict=True)
    return {measure: list(cells) for measure, cells in pairs if measure == "step" or any(cells)}
