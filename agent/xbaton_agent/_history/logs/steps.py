"""A process's steps: the latest one by one, the odd ones for longer, and all of them in runs."""

from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import sub
from statistics import median_low
from typing import NamedTuple

from xbaton_agent._history.logs.table import Table
from xbaton_agent._hook.wire import RING_FIELDS
from xbaton_core.history.trends import WARM_UP_STEPS, Change, trace_back
from xbaton_protos.history_pb2 import Steps

S = 10**9

_LATEST_STEPS, _ODD_STEPS = 1000, 1000
_MIN_RUN_NS, _MIN_RUN_STEPS = S, 5
_PACE_STEPS, _MIN_PACE_STEPS = 64, 3
_MIN_ODD_NS, _MIN_OVERDUE_NS = S // 20, S
_THROUGHPUT_NS = 60 * S


class Record(NamedTuple):
    """One record of the hook's ring. All but the first two fields are running totals."""

    step: int
    end_ns: int
    loader_ns: int
    gc_ns: int
    compile_ns: int
    collectives: int


_END = Record._fields.index("end_ns")
# A row of a table holds these fields of Steps.
_ROW = [field.name for field in Steps.DESCRIPTOR.fields]
_COUNT, _START_AT, _END_AT, _MEDIAN = map(
    _ROW.index, ("count", "start_at_ns", "end_at_ns", "median_ns")
)


class StepLog:
    def __init__(self, keep_ns: int) -> None:
        self.seen = 0
        """How many steps the process has made."""
        self.last: Record | None = None
        self.usual_ns = 0
        """The median of the latest steps, or 0 while too few are known."""
        self.overdue_ns = 0
        """How long a step lasts before it is overdue, or 0 likewise."""
        self._lengths_ns: deque[int] = deque(maxlen=_PACE_STEPS)
        self._latest = Table(RING_FIELDS, _LATEST_STEPS + 1)
        self._odd = Table(len(_ROW), _ODD_STEPS)
        self._runs = Table(len(_ROW), keep_ns // _MIN_RUN_NS + 1)
        self._settled = Table(2, keep_ns // _MIN_RUN_NS + 1)
        """The start and median of each run that neither a warm-up nor a capture has slowed."""
        self._run = _OpenRun(Record(0, 0, 0, 0, 0, 0))
        self._counts: deque[tuple[int, int]] = deque(maxlen=_THROUGHPUT_NS // _MIN_RUN_NS + 2)
        """When each of the latest runs began, and `seen` then, which includes lost records."""

    def add(self, cells: "array[int]", seen: int, *, is_captured: bool) -> list[Steps]:
        """Take the records that bring the count of steps to `seen`. Return the odd steps.

        A job can make thousands of steps a second, so no loop here runs once for each.
        """
        if not self.last or seen - len(cells) // RING_FIELDS != self.seen:  # The ring overflowed.
            self.last, cells = Record(*cells[:RING_FIELDS]), cells[RING_FIELDS:]
            self._run, self._latest = _OpenRun(self.last), Table(RING_FIELDS, _LATEST_STEPS + 1)
            self._latest.extend(self.last)
            self._counts.append((self.last.end_ns, seen - len(cells) // RING_FIELDS))
        self._latest.extend(cells)
        cells = array("q", self.last) + cells
        ends_ns = cells[_END::RING_FIELDS]
        lengths_ns = list(map(sub, ends_ns[1:], ends_ns))
        self.seen, self.last = seen, _record(cells, len(lengths_ns))
        self._learn_pace(lengths_ns)
        done = 0
        while done < len(lengths_ns):
            due = bisect_left(ends_ns, self._run.before.end_ns + _MIN_RUN_NS)
            due = max(due, done + max(1, _MIN_RUN_STEPS - len(self._run.lengths_ns)))
            self._run.lengths_ns += lengths_ns[done:due]
            self._run.is_captured |= is_captured
            if (done := due) <= len(lengths_ns):
                self._close_run(_record(cells, done), seen - len(lengths_ns) + done)
        return self._keep_odd(cells, lengths_ns)

    def settled_runs(self) -> tuple[Sequence[int], Sequence[int]]:
        """The start and the median of each run that shows the job's own pace."""
        return self._settled.column(0), self._settled.column(1)

    def slow_since_ns(self, change: Change, slow_ns: int) -> int:
        """When steps became slow, given the start of a slow run. That may be during a capture."""
        starts_ns = self._runs.column(_START_AT)
        first = trace_back(change, self._runs.column(_MEDIAN), bisect_left(starts_ns, slow_ns))
        return min(slow_ns, starts_ns[first])

    def latest(self, field: str) -> Sequence[int]:
        """One field of the latest records."""
        return self._latest.column(Record._fields.index(field))

    def per_second(self, now_ns: int) -> float:
        """The throughput over the last minute or so, pauses included."""
        if not self.last or self.last.end_ns < now_ns - max(_THROUGHPUT_NS, self.overdue_ns):
            return 0
        first = min(bisect_left(self._counts, (now_ns - _THROUGHPUT_NS,)), len(self._counts) - 2)
        since_ns, seen = self._counts[max(0, first)]
        # A step that is not overdue is not yet lost time.
        until_ns = now_ns if now_ns - self.last.end_ns > self.overdue_ns else self.last.end_ns
        return (self.seen - seen) * S / max(1, until_ns - since_ns)

    def runs(self, since_ns: int) -> Iterator[Steps]:
        unfinished = [self._run.row(self.last)] if self.last and self._run.lengths_ns else []
        return (_steps(row) for row in [*self._runs, *unfinished] if row[_END_AT] >= since_ns)

    def singles(self, since_ns: int) -> Iterator[Steps]:
        latest = [_row(*pair) for pair in pairwise(map(Record._make, self._latest))]
        older = (row for row in self._odd if not latest or row[_END_AT] <= latest[0][_START_AT])
        return (_steps(row) for row in [*older, *latest] if row[_END_AT] >= since_ns)

    def _learn_pace(self, lengths_ns: list[int]) -> None:
        self._lengths_ns.extend(lengths_ns[-_PACE_STEPS:])
        if len(ordered := sorted(self._lengths_ns)) >= _MIN_PACE_STEPS:
            last = len(ordered) - 1
            self.usual_ns, long_ns = max(1, ordered[last // 2]), ordered[last * 9 // 10]
            self.overdue_ns = max(3 * self.usual_ns, 2 * long_ns, self.usual_ns + _MIN_OVERDUE_NS)

    def _close_run(self, end: Record, seen: int) -> None:
        self._runs.extend(row := self._run.row(end))
        if not self._run.is_captured and seen - row[_COUNT] >= WARM_UP_STEPS:
            self._settled.extend((row[_START_AT], row[_MEDIAN]))
        self._run = _OpenRun(end)
        self._counts.append((end.end_ns, seen))

    def _keep_odd(self, cells: "array[int]", lengths_ns: list[int]) -> list[Steps]:
        odd_ns = max(2 * self.usual_ns, self.usual_ns + _MIN_ODD_NS)
        if not self.usual_ns or max(lengths_ns, default=0) < odd_ns:
            return []
        odd = (index for index, length_ns in enumerate(lengths_ns) if length_ns >= odd_ns)
        rows = [_row(_record(cells, index), _record(cells, index + 1)) for index in odd]
        self._odd.extend(cell for row in rows for cell in row)
        return list(map(_steps, rows))


class _OpenRun:
    def __init__(self, before: Record) -> None:
        self.before = before
        self.lengths_ns: list[int] = []
        self.is_captured = False

    def row(self, end: Record) -> tuple[int, ...]:
        return _row(self.before, end, self.lengths_ns, is_captured=self.is_captured)


def _record(cells: "array[int]", index: int) -> Record:
    return Record(*cells[index * RING_FIELDS : (index + 1) * RING_FIELDS])


def _row(
    before: Record, end: Record, lengths_ns: Sequence[int] = (), *, is_captured: bool = False
) -> tuple[int, ...]:
    """Describe the steps between two records. Without `lengths_ns`, that is one step."""
    total_ns, count = max(0, end.end_ns - before.end_ns), len(lengths_ns) or 1
    *times_ns, collectives = map(sub, end[2:], before[2:])
    # A total is out of range if it was reset, or was read while another thread collected garbage.
    times_ns = [each if 0 <= each <= total_ns else 0 for each in times_ns]
    first, median_ns = max(0, end.step - count + 1), median_low(lengths_ns or [total_ns])
    times_ns = [before.end_ns, end.end_ns, median_ns, *times_ns]
    return first, count, *times_ns, max(0, collectives), is_captured


def _steps(row: Sequence[int]) -> Steps:
    return Steps(**dict(zip(_ROW, row, strict=True)))  # type: ignore[arg-type]
