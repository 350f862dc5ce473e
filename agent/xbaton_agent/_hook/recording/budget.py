"""Forecasting the memory that a recording will cost the process, so that it can end in time.

Most of the cost comes at the stop, when a profiler turns its compact records into a trace. That
takes several times their memory, and stalls the job in proportion. No profiler says how much it
holds, so we watch the heap grow, and multiply by what that framework's export was measured to need.

The job's own memory changes too, often by far more. So a job that makes steps is measured between
them, when its activations are freed, and a jump too large for any recording is not counted.
"""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic_ns, process_time_ns, thread_time_ns

# How far ahead an early end is proposed, so that the proposal reaches every rank in time.
NOTICE_NS = 500_000_000

_MIN_INTERVAL_NS = 20_000_000
# Reading a fragmented heap blocks the job's allocations for milliseconds, so leave long gaps.
_INTERVALS_PER_READING = 20
# The fastest that a recording grows: 400 MB a second for one busy thread.
_MAX_BYTES_PER_EFFORT_NS = 0.2
_MAX_JUMPS_IN_A_ROW = 25


def _effort_ns() -> int:
    """Wall time plus CPU time: a recording grows with a device's work and with every thread's."""
    return monotonic_ns() + process_time_ns()


class HeapGrowth:
    """Estimates, in `bytes`, how much of the heap's growth belongs to the recording."""

    def __init__(self, heap_bytes: int, effort_ns: int) -> None:
        self.bytes = 0.0
        self._heap_bytes = self._lowest_bytes = heap_bytes
        self._effort_ns = self._first_effort_ns = effort_ns
        self._jumps_up = 0

    def update(self, heap_bytes: int, effort_ns: int) -> None:
        change: float = heap_bytes - self._heap_bytes
        spent_ns, earlier_ns = effort_ns - self._effort_ns, self._effort_ns - self._first_effort_ns
        max_change = _MAX_BYTES_PER_EFFORT_NS * spent_ns
        self._jumps_up = self._jumps_up + 1 if change > max_change else 0
        if abs(change) > max_change and self._jumps_up < _MAX_JUMPS_IN_A_ROW:
            # The job took or freed memory itself. Assume that the recording kept its mean rate.
            change = self.bytes * spent_ns / earlier_ns if earlier_ns else 0
            if heap_bytes < self._lowest_bytes:
                self._lowest_bytes = heap_bytes - round(self.bytes + change)
        self._heap_bytes, self._effort_ns = heap_bytes, effort_ns
        self._lowest_bytes = min(self._lowest_bytes, heap_bytes)
        self.bytes = max(0, min(self.bytes + change, heap_bytes - self._lowest_bytes))


class MemoryBudget:
    """Tracks how much of `max_bytes` a recording has used. Create it as the recording starts."""

    def __init__(
        self,
        max_bytes: int,
        export_factor: float,
        read_heap: Callable[[], int],
        read_others: Callable[[], int],
        effort_ns: Callable[[], int] = _effort_ns,
    ) -> None:
        self.interval_ns = _MIN_INTERVAL_NS
        """The time to leave between two readings."""
        self._max_bytes, self._export_factor = max_bytes, export_factor
        self._read_heap, self._read_others, self._effort_ns = read_heap, read_others, effort_ns
        self._between_steps = HeapGrowth(*self._read())
        self._within_step: HeapGrowth | None = None
        """The growth since the current step became overdue, which excludes its activations."""
        self._last_share = 0.0

    def share_between_steps(self) -> float:
        """The share of the budget that stopping now would use. Call this at the end of a step."""
        self._between_steps.update(*self._read())
        self._within_step = None
        return self._share(self._between_steps.bytes)

    def is_nearly_spent(self) -> bool:
        """Whether the budget will be spent by the next call. Call this while no step ends."""
        if growth := self._within_step:
            growth.update(*self._read())
        else:
            growth = self._within_step = HeapGrowth(*self._read())
            self._last_share = 1.0
        share = self._share(self._between_steps.bytes + growth.bytes)
        last_share, self._last_share = self._last_share, share
        return share + max(0, share - last_share) >= 1

    def _share(self, recorded_bytes: float) -> float:
        return (self._export_factor * recorded_bytes + self._read_others()) / self._max_bytes

    def _read(self) -> tuple[int, int]:
        began_ns = thread_time_ns()
        heap_bytes = self._read_heap()
        reading_ns = thread_time_ns() - began_ns
        self.interval_ns = max(_MIN_INTERVAL_NS, _INTERVALS_PER_READING * reading_ns)
        return heap_bytes, self._effort_ns()


def steps_left(share: float, steps_made: int, step_ns: int) -> int | None:
    """How many more steps the budget allows, or None if it is too soon to propose an end.

    The later a forecast is made, the less the job's own memory can mislead it.
    """
    if share < 0.5:
        return None
    steps = max(0, int((1 - share) * steps_made / share))
    return steps if steps <= 1 or steps * step_ns <= NOTICE_NS else None
