"""Turning one plane's lines into batches of slices, and of points for its counters."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from xbaton_xspace._errors import TraceError
from xbaton_xspace._exporting.batches import (
    TEXT,
    Arguments,
    Categorical,
    Graph,
    Lane,
    Points,
    Slices,
    Track,
    split_by_cost,
)
from xbaton_xspace._exporting.decoding import decode_events
from xbaton_xspace._exporting.flows import find_flows
from xbaton_xspace._exporting.naming import CATEGORY_CODE, EMPTY_CODE, UNNAMED, Names, arguments_of
from xbaton_xspace._exporting.ordering import Run, batches, order_of
from xbaton_xspace._format.builder import COUNTERS_LINE
from xbaton_xspace._format.lanes import Lanes
from xbaton_xspace._format.lines import Line
from xbaton_xspace._format.outline import Plane, is_unix_time
from xbaton_xspace._format.wire import Data
from xbaton_xspace._format.wire_columns import Ints

# An event lies within 2**54 ns of its line's timestamp, and times must fit in 64 bits.
_MAX_TIMESTAMP_NS = 2**63 - 2**55
_MAX_SHARED_IN_BATCH = 200_000


class _OpenLine(NamedTuple):
    """What the batches of one line have in common."""

    line: Line
    track: Track
    zero_ns: int
    lanes: Lanes


class PlaneReader:
    def __init__(self, data: Data, plane: Plane, source_number: int, start_ns: int) -> None:
        self._data, self._plane = data, plane
        self._source_number, self._start_ns = source_number, start_ns
        self._names = Names(data, plane)
        self._last_line: _OpenLine | None = None
        self.events = self.untimed = 0

    def batches(self) -> Iterator[Slices | Points]:
        lines = (line for line in self._plane.lines if line.has_events)
        for are_counters, alike in groupby(lines, lambda line: line.name == COUNTERS_LINE):
            for runs in batches(self._data, alike):
                slices = self._slices(runs)
                yield from map(_points, slices) if are_counters else slices

    def _slices(self, runs: list[Run]) -> Iterator[Slices]:
        events = decode_events([run.encoded for run in runs])
        lines = [self._open(run.line) for run in runs]
        numbers = np.cumsum([0, *(first is not second for first, second in pairwise(lines))])
        line_numbers = numbers.repeat([len(run.encoded.events) for run in runs])
        lines = [next(same) for _, same in groupby(lines, id)]

        starts_ns, rest_ps = np.divmod(events.offsets_ps, 1000)
        lengths_ns, more_ps = np.divmod(np.maximum(events.durations_ps, 0), 1000)
        starts_ns += np.array([line.zero_ns for line in lines])[line_numbers]
        ends_ns = starts_ns + lengths_ns + (rest_ps + more_ps >= 1000)
        kinds = self._names.kinds_of(events.metadata_ids)
        arguments = self._names.arguments(events.stats)

        order = order_of(events, line_numbers)
        self.events += len(order)
        self.untimed += len(kinds) - len(order)
        for piece in split_by_cost(self._names.shared_counts[kinds[order]], _MAX_SHARED_IN_BATCH):
            rows = order[piece]
            yield self._assemble(
                Categorical(line_numbers[rows], lines),
                starts_ns[rows],
                ends_ns[rows],
                kinds[rows],
                arguments
                if np.array_equal(rows, np.arange(len(kinds)))
                else arguments_of(arguments, rows),
            )

    def _open(self, line: Line) -> _OpenLine:
        if not self._last_line or self._last_line.line is not line:
            zero_ns = line.timestamp_ns + (0 if is_unix_time(line.timestamp_ns) else self._start_ns)
            name = line.display_name or line.name or UNNAMED
            if (
                max(map(abs, (zero_ns, self._start_ns, zero_ns - self._start_ns)))
                > _MAX_TIMESTAMP_NS
            ):
                raise TraceError(f"the line {name[:80]!r} has an impossible timestamp")
            self._last_line = _OpenLine(line, Track(name), zero_ns, Lanes())
        return self._last_line

    def _assemble(
        self,
        lines: Categorical[_OpenLine],
        starts_ns: Ints,
        ends_ns: Ints,
        kinds: Ints,
        own: Arguments,
    ) -> Slices:
        arguments, is_own = self._names.with_shared(own, kinds)
        flows, replaced = find_flows(
            arguments, is_own, self._source_number, is_device=self._plane.is_device
        )
        is_category = arguments.name_codes == CATEGORY_CODE
        is_shown = ~is_category
        is_shown[replaced] = False
        return Slices(
            Categorical(lines.codes, [line.track for line in lines.values]),
            _lanes(lines, starts_ns, ends_ns),
            starts_ns,
            ends_ns,
            Categorical(self._names.kind_names[kinds], arguments.texts),
            _categories(arguments[is_category.nonzero()[0]], len(kinds)),
            _one_for_each_name(arguments[is_shown.nonzero()[0]]),
            flows,
        )


def _lanes(lines: Categorical[_OpenLine], starts_ns: Ints, ends_ns: Ints) -> Categorical[Lane]:
    bounds = lines.codes.searchsorted(np.arange(len(lines.values) + 1)).tolist()
    starts, ends = starts_ns.tolist(), ends_ns.tolist()
    codes, lanes = np.empty_like(starts_ns), list[Lane]()
    for line, (first, last) in zip(lines.values, pairwise(bounds), strict=True):
        numbers = list(map(line.lanes.place, starts[first:last], ends[first:last]))
        codes[first:last] = numbers
        codes[first:last] += len(lanes)
        lanes += [Lane(line.track, number) for number in range(max(numbers, default=-1) + 1)]
    return Categorical(codes, lanes)


def _categories(stated: Arguments, events: int) -> Categorical[str]:
    codes, texts = stated.bits.copy(), stated.texts
    if len(rows := (stated.types != TEXT).nonzero()[0]):
        codes[rows] = len(texts) + np.arange(len(rows))
        views = stated.bits, stated.bits.view(np.uint64), stated.bits.view(np.float64)
        texts = [*texts, *(str(views[stated.types[row]][row].item()) for row in rows)]
    categories = np.full(events, EMPTY_CODE)
    categories[stated.owners] = codes
    return Categorical(categories, texts)


def _one_for_each_name(arguments: Arguments) -> Arguments:
    """Where an event repeats a name, keep the last value in the first place, as a dict would."""
    keys = arguments.owners * len(arguments.texts) + arguments.name_codes
    ascending = np.sort(keys)
    if (ascending[1:] != ascending[:-1]).all():
        return arguments
    _, firsts = np.unique(keys, return_index=True)
    _, from_end = np.unique(keys[::-1], return_index=True)
    return arguments[(len(keys) - 1 - from_end)[firsts.argsort()]]


def _points(events: Slices) -> Points:
    """Make a point of each finite number. An event with several feeds a graph for each."""
    numbers = events.arguments[events.arguments.types != TEXT]
    has_several = np.bincount(numbers.owners, minlength=len(events)) > 1
    numbers = numbers[np.isfinite(numbers.as_doubles())]
    owners, texts = numbers.owners, numbers.texts
    traits = events.tracks.codes[owners], events.names.codes[owners], numbers.name_codes
    keys = np.ravel_multi_index(
        (*traits, has_several[owners]), (len(events.tracks.values), len(texts), len(texts), 2)
    )
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    # Graphs are shown in the order of their first points.
    order = firsts.argsort()
    graphs = []
    for row in firsts[order].tolist():
        track, name, unit = (int(column[row]) for column in traits)
        title = f"{texts[name]} {texts[unit]}" if has_several[owners[row]] else texts[name]
        graphs.append(Graph(events.tracks.values[track], title, texts[unit]))
    return Points(Categorical(order.argsort()[codes], graphs), events.starts_ns[owners], numbers)
