"""Joining what Chrome's format spreads over several events: begins with ends, and flow points.

Events may come in any order, so these are collected, and joined once all have been read.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import count
from operator import itemgetter
from typing import NamedTuple

from xbaton_xspace._format import arrows
from xbaton_xspace._format.arrows import Direction, flow_value
from xbaton_xspace._format.builder import LineBuilder
from xbaton_xspace._format.stats import Stats

UNFINISHED: Stats = {"finished": "false"}


class BeginEndPairs:
    """Joins begins and ends. A begin is added with no duration, and extended to its end later."""

    def __init__(self) -> None:
        self._marks: dict[Hashable, list[tuple[int, LineBuilder | None, int | Stats | None]]]
        self._marks = defaultdict(list)

    def begin(self, stack: Hashable, line: LineBuilder) -> None:
        """Record the line's last event as a begin."""
        self._marks[stack].append((line.starts_ns[-1], line, len(line.starts_ns) - 1))

    def end(self, stack: Hashable, at_ns: int, stats: Stats) -> None:
        self._marks[stack].append((at_ns, None, stats or None))

    def join(self) -> tuple[list[tuple[LineBuilder, int]], int]:
        """Return the begins without an end, and the number of ends without a begin."""
        unfinished, orphan_ends = [], 0
        while self._marks:
            begun: list[tuple[LineBuilder, int]] = []
            for at_ns, line, detail in sorted(self._marks.popitem()[1], key=itemgetter(0)):
                if line and isinstance(detail, int):
                    begun.append((line, detail))
                elif begun:
                    ended, index = begun.pop()
                    ended.ends_ns[index] = at_ns
                    if isinstance(detail, Mapping):
                        ended.annotate(index, detail)
                else:
                    orphan_ends += 1
            unfinished += begun
        return unfinished, orphan_ends


class FlowPoint(NamedTuple):
    at_ns: int
    thread: Hashable
    direction: Direction
    is_enclosed: bool
    """Whether the point attaches to the span around it, and not to the next span."""


class Flows:
    def __init__(self) -> None:
        self._points: dict[tuple[Hashable, bool], list[FlowPoint]] = defaultdict(list)
        self._ids = count(1)
        self._bound_ids: dict[Hashable, int] = defaultdict(self._ids.__next__)

    def bound(self, key: Hashable, direction: Direction) -> Stats:
        """Return the stats for a span that names its flow itself, with `bind_id`."""
        return {arrows.FLOW: flow_value(self._bound_ids[key], direction)}

    def add(self, key: Hashable, point: FlowPoint, *, joins_step: bool) -> None:
        self._points[key, joins_step].append(point)

    def join(self, lines: Mapping[Hashable, LineBuilder]) -> int:
        """Add flow stats to the span at each point. Return how many points have no span."""
        stats_at: dict[Hashable, list[tuple[FlowPoint, str, int]]] = defaultdict(list)
        while self._points:
            (_, joins_step), points = self._points.popitem()
            for point, flow_id in self._numbered(points):
                if not joins_step:
                    stat = arrows.FLOW, flow_value(flow_id, point.direction)
                elif point.direction is Direction.OUT:
                    stat = arrows.PRODUCER, flow_id
                else:
                    stat = arrows.CONSUMER, flow_id
                stats_at[point.thread].append((point, *stat))
        return sum(_bind(lines.get(thread), stats) for thread, stats in stats_at.items())

    def _numbered(self, points: list[FlowPoint]) -> Iterator[tuple[FlowPoint, int]]:
        """Give the points a flow id. Files reuse ids, so a second start begins a new flow."""
        flow_id, has_started = next(self._ids), False
        for point in sorted(points, key=itemgetter(0)):
            if point.direction is Direction.OUT:
                flow_id, has_started = next(self._ids) if has_started else flow_id, True
            yield point, flow_id


def _bind(line: LineBuilder | None, stats: list[tuple[FlowPoint, str, int]]) -> int:
    if line is None:
        return len(stats)
    stats.sort(key=lambda each: each[0].at_ns)
    unbound = 0
    spans = _spans_at(line, [point for point, _, _ in stats])
    for index, (_, name, value) in zip(spans, stats, strict=True):
        if index is None:
            unbound += 1
        elif name == arrows.FLOW:
            line.annotate(index, {name: value})
        else:
            kind = arrows.PRODUCER_TYPE if name == arrows.PRODUCER else arrows.CONSUMER_TYPE
            line.annotate(index, {kind: 0, name: value})
    return unbound


def _spans_at(line: LineBuilder, points: Sequence[FlowPoint]) -> Iterator[int | None]:
    """For points sorted by time, yield the index of the innermost or the next span, if any."""
    order = line.in_order()
    starts_ns, ends_ns = array("q", map(line.starts_ns.__getitem__, order)), line.ends_ns
    begun: list[int] = []
    passed = 0
    for point in points:
        if not point.is_enclosed:
            following = bisect_left(starts_ns, point.at_ns)
            yield order[following] if following < len(order) else None
            continue
        reached = bisect_left(starts_ns, point.at_ns + 1)
        begun += order[passed:reached]
        passed = reached
        while begun and ends_ns[begun[-1]] < point.at_ns:
            begun.pop()
        yield begun[-1] if begun else None
