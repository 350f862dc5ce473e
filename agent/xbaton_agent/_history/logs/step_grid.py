"""Boiling a process's latest steps down to one row of a heat map."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from operator import sub

from xbaton_agent._history.logs.steps import StepLog
from xbaton_core.history.recent_steps import MEASURES, pack_cells
from xbaton_protos.agent_pb2 import StepGrid

_MAX_COLUMNS = 256
_TOTALS = "end_ns", "loader_ns", "gc_ns", "compile_ns"


def recent_steps(log: StepLog, grid: StepGrid) -> bytes:
    columns, width = min(grid.columns, _MAX_COLUMNS), max(1, grid.steps_per_column)
    numbers = log.latest("step")[1:]  # A step's times are the differences from the record before.
    own_last = max(0, numbers[-1]) // width if numbers else 0
    end = 1 + (grid.last_column if grid.HasField("last_column") else own_last)
    starts, restart = range((end - columns) * width, (end + 1) * width, width), _restart(numbers)
    bounds = [bisect_left(numbers, start, restart) for start in starts]
    first, totals_ns = bounds[0], (log.latest(name)[bounds[0] : bounds[-1] + 1] for name in _TOTALS)
    lengths_ns, *parts_ns = (list(map(sub, each[1:], each)) for each in totals_ns)
    series_us = [[0] * columns for _ in MEASURES]
    for column, (start, stop) in enumerate(pairwise(each - first for each in bounds)):
        if start < stop:
            longest_ns = max(lengths_ns[start:stop])
            series_us[0][column] = max(1, longest_ns // 1000)
            for series, times_ns in zip(series_us[1:], parts_ns, strict=True):
                series[column] = _most_ns(times_ns[start:stop], longest_ns) // 1000
    return pack_cells(series_us)


def _restart(numbers: Sequence[int]) -> int:
    """The index from which the steps' numbers only rise. Some jobs count each epoch from 0."""
    backwards = range(len(numbers) - 1, 0, -1)
    return next((index for index in backwards if numbers[index] < numbers[index - 1]), 0)


def _most_ns(times_ns: Sequence[int], longest_ns: int) -> int:
    """A total is out of range if it was reset, or read while another thread collected garbage."""
    return max((each for each in times_ns if 0 <= each <= longest_ns), default=0)
