"""Turning one plane's lines into batches of slices, and of points for its counters."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from xbaton_xspace._errors import TraceError
from xbaton_xspace._exporting.arguments import Arguments, Categorical
from xbaton_xspace._exporting.batches import (
    Lane,
    Points,
    Slices,
    Track,
    split_by_cost,
)
from xbaton_xspace._exporting.counters import points_of
from xbaton_xspace._exporting.decoding import decode_events
from xbaton_xspace._exporting.flows import find_flows
from xbaton_xspace._exporting.naming import CATEGORY_CODE, EMPTY_CODE, UNNAMED, Names
from xbaton_xspace._exporting.ordering import Run, batches, order_of
from xbaton_xspace._exporting.placing import LinePlacer
from xbaton_xspace._format.builder import COUNTERS_LINE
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
    placer: LinePlacer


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
                yield from map(points_of, slices) if are_counters else slices

    def _slices(self, runs: list[Run]) -> Iterator[Slices]:
        events = decode_events([run.encoded for run in runs])
        lines = [self._open(run.line) for run in runs]
        line_numbers = np.arange(len(runs)).repeat([len(run.encoded.events) for run in runs])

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
            is_whole = np.array_equal(rows, np.arange(len(kinds)))
            own = arguments if is_whole else arguments.of_events(rows)
            on_lines = Categorical(line_numbers[rows], lines)
            yield self._assemble(on_lines, starts_ns[rows], ends_ns[rows], kinds[rows], own)

    def _open(self, line: Line) -> _OpenLine:
        if not self._last_line or self._last_line.line is not line:
            zero_ns = line.timestamp_ns + (0 if is_unix_time(line.timestamp_ns) else self._start_ns)
            name = line.display_name or line.name or UNNAMED
            times_ns = zero_ns, self._start_ns, zero_ns - self._start_ns
            if max(map(abs, times_ns)) > _MAX_TIMESTAMP_NS:
                raise TraceError(f"the line {name[:80]!r} has an impossible timestamp")
            self._last_line = _OpenLine(line, Track(name), zero_ns, LinePlacer())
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
        stated, categories = arguments[is_category].as_texts(), np.full(len(kinds), EMPTY_CODE)
        categories[arguments.owners[is_category]] = stated.codes
        return Slices(
            Categorical(lines.codes, [line.track for line in lines.values]),
            _lanes(lines, starts_ns, ends_ns),
            starts_ns,
            ends_ns,
            Categorical(self._names.kind_names[kinds], arguments.texts),
            Categorical(categories, stated.values),
            arguments[is_shown].one_for_each_name(),
            flows,
        )


def _lanes(lines: Categorical[_OpenLine], starts_ns: Ints, ends_ns: Ints) -> Categorical[Lane]:
    bounds = lines.codes.searchsorted(np.arange(len(lines.values) + 1)).tolist()
    codes, lanes = np.empty_like(starts_ns), list[Lane]()
    for line, (first, last) in zip(lines.values, pairwise(bounds), strict=True):
        if first < last:
            numbers = line.placer.place(starts_ns[first:last], ends_ns[first:last])
            codes[first:last] = numbers + len(lanes)
            lanes += [Lane(line.track, number) for number in range(numbers.max() + 1)]
    return Categorical(codes, lanes)
