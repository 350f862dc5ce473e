"""Joining what Chrome's format spreads over several events: begins with ends, and flow points.

Events may come in any order, so their forms are noted, and their rows joined once all are read.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from xbaton_xspace._format import arrows
from xbaton_xspace._format.arrays import groups
from xbaton_xspace._format.arrows import Direction, flow_value
from xbaton_xspace._format.builder import PlaneBuilder
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.event_table import EventTable, FormStats, Slot
from xbaton_xspace._format.nesting import NO_SPAN, innermost_at
from xbaton_xspace._format.stats import Stats
from xbaton_xspace._format.table_lines import TableLine
from xbaton_xspace._importing.selections import Selection

UNFINISHED: Stats = {"finished": "false"}

_END = -1
_FLOW_STATS: tuple[FormStats, ...] = (
    {arrows.FLOW: Slot(0)},
    {arrows.PRODUCER_TYPE: 0, arrows.PRODUCER: Slot(0)},
    {arrows.CONSUMER_TYPE: 0, arrows.CONSUMER: Slot(0)},
)


class BeginEndPairs:
    """Joins begins and ends. A begin is added with no duration, and extended to its end later."""

    def __init__(self, table: EventTable) -> None:
        self._table = table
        self._stacks: dict[Hashable, int] = {}
        self._planes: dict[PlaneBuilder, int] = {}
        self._marks = Selection(table, 2)  # The stack, and a begin's plane or else _END.
        self._end_stats: dict[int, FormStats] = {}

    def begin(self, form: int, stack: Hashable, plane: PlaneBuilder) -> None:
        number = self._planes.setdefault(plane, len(self._planes))
        self._marks.add(form, self._stacks.setdefault(stack, len(self._stacks)), number)

    def end(self, form: int, stack: Hashable, stats: FormStats) -> None:
        self._marks.add(form, self._stacks.setdefault(stack, len(self._stacks)), _END)
        if stats:
            self._end_stats[form] = stats

    def join(self) -> tuple[dict[PlaneBuilder, Ints], int]:
        """Return the rows of the begins without an end, and the number of ends without a begin."""
        table, (rows, stacks, numbers) = self._table, self._marks.read()
        order = np.lexsort((table.starts_ns[rows], stacks))
        rows, numbers, planes = rows[order], numbers[order], list(self._planes)
        ends = _matching_ends(stacks[order], numbers)
        ended, unended = np.flatnonzero(ends >= 0), np.flatnonzero((ends < 0) & (numbers != _END))
        table.ends_ns[rows[ended]] = table.starts_ns[rows[ends[ended]]]
        for number, at in groups(numbers[ended]):
            self._add_end_stats(planes[number], rows[ended[at]], rows[ends[ended[at]]])
        unfinished = {planes[number]: rows[unended[at]] for number, at in groups(numbers[unended])}
        return unfinished, len(rows) - 2 * len(ended) - len(unended)

    def _add_end_stats(self, plane: PlaneBuilder, begins: Ints, ends: Ints) -> None:
        table = self._table
        chosen = np.flatnonzero(np.isin(table.forms[ends], list(self._end_stats)))
        known, which = np.unique(table.forms[ends[chosen]], return_inverse=True)
        forms = [table.add_form(plane, None, self._end_stats[form]) for form in known.tolist()]
        table.annotate(begins[chosen], np.array(forms, int)[which], table.firsts[ends[chosen]])


def _matching_ends(stacks: Ints, planes: Ints) -> Ints:
    """For marks in order of stack and time, return the index of each begin's end, or else -1."""
    ends = np.full(len(stacks), -1)
    begun: list[int] = []
    previous = None
    for index, (stack, plane) in enumerate(zip(stacks.data, planes.data, strict=True)):
        if stack != previous:
            begun, previous = [], stack
        if plane != _END:
            begun.append(index)
        elif begun:
            ends[begun.pop()] = index
    return ends


class FlowPoint(NamedTuple):
    kind: Hashable
    id: Hashable
    """Points of the same kind and id belong together."""
    thread: Hashable
    direction: Direction
    is_enclosed: bool
    """Whether the point attaches to the span around it, and not to the next span."""
    joins_step: bool


class Flows:
    def __init__(self, table: EventTable) -> None:
        self._table = table
        self._kinds: dict[Hashable, int] = {}
        self._threads: dict[Hashable, int] = {}
        self._points = Selection(table, len(FlowPoint._fields))
        self._bound_ids: dict[Hashable, int] = defaultdict(lambda: len(self._bound_ids) + 1)

    def bound(self, key: Hashable, direction: Direction) -> Stats:
        """Return the stats for a span that names its flow itself, with `bind_id`."""
        return {arrows.FLOW: flow_value(self._bound_ids[key], direction)}

    def add(self, form: int, point: FlowPoint) -> None:
        key: Hashable = point.kind, point.id
        number: int | Slot = 0
        if isinstance(point.id, Slot) or (isinstance(point.id, int) and abs(point.id) < 2**63):
            key, number = (point.kind,), point.id
        kind = self._kinds.setdefault(key, len(self._kinds))
        thread = self._threads.setdefault(point.thread, len(self._threads))
        self._points.add(form, kind, number, thread, *point[3:])

    def join(self, lines: Mapping[Hashable, TableLine]) -> int:
        """Add flow stats to the span at each point. Return how many points have no span."""
        table, threads = self._table, list(self._threads)
        rows, kinds, ids, thread_of, directions, is_enclosed, joins_step = self._points.read()
        times_ns, is_start = table.starts_ns[rows], directions == Direction.OUT
        order, ids = _numbered(kinds, ids, times_ns, is_start)
        ids += len(self._bound_ids)
        first = table.add_numbers(np.where(joins_step, ids, ids << 2 | directions))
        stats_of = joins_step * (2 - is_start)
        unbound = len(rows)
        for thread, at in groups(thread_of[order]):
            if line := lines.get(threads[thread]):
                points = order[at][np.argsort(times_ns[order[at]], kind="stable")]
                spans = _spans_at(line, times_ns[points], is_enclosed[points])
                points, spans = points[spans != NO_SPAN], spans[spans != NO_SPAN]
                forms = np.zeros(len(_FLOW_STATS), np.int64)
                for used in np.unique(stats_of[points]).tolist():
                    forms[used] = table.add_form(line.plane, None, _FLOW_STATS[used])
                table.annotate(line.rows[spans], forms[stats_of[points]], first + points)
                unbound -= len(points)
        return unbound


def _numbered(kinds: Ints, ids: Ints, times_ns: Ints, is_start: Ints) -> tuple[Ints, Ints]:
    """Return the points' order by flow and time, and each point's flow, counting from 1.

    Files reuse ids, so a second start begins a new flow.
    """
    order = np.lexsort((ids, kinds))
    is_first = (np.diff(ids[order], prepend=0) != 0) | (np.diff(kinds[order], prepend=-1) != 0)
    leaders = np.empty_like(order)
    leaders[order] = order[is_first][is_first.cumsum() - 1]
    order = np.lexsort((times_ns, -leaders))
    is_first, is_start = np.diff(leaders[order], prepend=-1) != 0, is_start[order]
    started = is_start.cumsum() - is_start
    restarts = is_start & (started > np.maximum.accumulate(started * is_first))
    flows = np.empty_like(order)
    flows[order] = (is_first | restarts).cumsum()
    return order, flows


def _spans_at(line: TableLine, times_ns: Ints, is_enclosed: Ints) -> Ints:
    """Return the index of the innermost span at each time, or else of the next span."""
    starts_ns, ends_ns = line.times_ns()
    following = np.searchsorted(starts_ns, times_ns)
    following[following == len(starts_ns)] = NO_SPAN
    ends_ns += 1  # A point at a span's very end is still inside it.
    return np.where(is_enclosed, innermost_at(starts_ns, ends_ns, times_ns), following)
