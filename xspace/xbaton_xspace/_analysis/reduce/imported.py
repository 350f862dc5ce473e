"""Reading an imported trace straight from its table, as it would read once written as an XSpace."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from xbaton_protos.xplane_pb2 import XEvent, XPlane
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.reading import PlaneReader, Run
from xbaton_xspace._format.builder import PlaneBuilder, TraceBuilder, lane_name, valid_utf8
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.event_table import EventTable
from xbaton_xspace._format.lines import Line
from xbaton_xspace._format.outline import Outline, Plane
from xbaton_xspace._format.stat_columns import ABSENT, read_integers, read_texts
from xbaton_xspace._format.stats import Stats, StatValue, read_stats
from xbaton_xspace._format.table_lines import TableLine
from xbaton_xspace._format.wire import Span

RUN_EVENTS = 32_768


def open_imported(trace: TraceBuilder) -> tuple[Outline, Sequence[PlaneReader]]:
    """Return the outline that the trace's XSpace would have, and a reader for each plane."""
    zero_ns = trace.span_ns()[0]
    readers = [_ImportedPlane(plane, zero_ns) for plane in trace.planes.values()]
    planes = tuple(reader.plane for reader in readers)
    return Outline(trace.header(), planes, trace.environment()), readers


class _ImportedPlane(PlaneReader):
    def __init__(self, built: PlaneBuilder, zero_ns: int) -> None:
        self.zero_ns = zero_ns
        self._event_names = ["", *map(valid_utf8, built.event_ids)]
        self._lanes: dict[Line, tuple[EventTable, Ints]] = {}
        for line in built.lines.values():
            assert isinstance(line, TableLine)
            for number, lane in enumerate(line.split(), start=1):
                # No bytes exist. The empty range only tells apart lines of the same name.
                body, name = Span(len(self._lanes), len(self._lanes)), lane_name(line.name, number)
                outlined = Line(body, timestamp_ns=0, has_events=True, name=name, display_name="")
                self._lanes[outlined] = line.table, lane.rows
        header = XPlane(name=built.name)
        for name, key in built.stat_ids.items():
            header.stat_metadata[key].name = valid_utf8(name)
        super().__init__(Plane(header, tuple(self._lanes), ()))

    def event_name(self, key: int) -> str:
        return self._event_names[key]

    def runs(self, line: Line) -> Iterator[Run]:
        table, rows = self._lanes[line]
        for start in range(0, len(rows), RUN_EVENTS):
            yield _ImportedRun(self, table, rows[start : start + RUN_EVENTS])


class _ImportedRun(Run):
    def __init__(self, plane: _ImportedPlane, table: EventTable, rows: Ints) -> None:
        starts_ns, ends_ns = table.starts_ns[rows], table.ends_ns[rows]
        zero_ns = plane.zero_ns
        super().__init__(Intervals(starts_ns - zero_ns, ends_ns - zero_ns, table.name_ids(rows)))
        self._plane, self._table, self._rows = plane, table, rows
        self._constants: dict[int, Stats] = {}

    def stats(self, index: int) -> Stats:
        stats: dict[str, StatValue] = {}
        names = self._plane.stat_names
        for form, first in self._table.records_of(int(self._rows[index])):
            if form not in self._constants:
                encoded = XEvent.FromString(self._table.constants_of(form))
                self._constants[form] = read_stats(encoded.stats, names)
            stats |= self._constants[form]
            stats |= {names[key]: value for key, value in self._table.values_of(form, first)}
        return stats

    def integers(self, stat: str, indexes: Ints) -> Ints:
        return self._read(stat, indexes, read_integers, lambda numbers: numbers)

    def texts(self, stat: str, indexes: Ints, codes: dict[str, int]) -> Ints:
        def coded(numbers: Ints) -> Ints:
            return np.array([codes.setdefault(str(n), len(codes)) for n in numbers.tolist()], int)

        read = partial(read_texts, names=self._plane.stat_names, codes=codes)
        return self._read(stat, indexes, read, coded)

    def _read(
        self,
        stat: str,
        indexes: Ints,
        from_constants: Callable[[list[bytes], int], Ints],
        from_numbers: Callable[[Ints], Ints],
    ) -> Ints:
        """Look a stat up once in each distinct form, and then among the events' own numbers."""
        results = np.full(len(indexes), ABSENT)
        if (key := self._plane.stat_key(stat)) is None or not len(indexes):
            return results
        table = self._table
        records = table.records(self._rows[indexes])
        forms, firsts, which = np.unique(records.forms, return_index=True, return_inverse=True)
        order, by_form = np.argsort(firsts), np.empty_like(forms)
        by_form[order] = from_constants(table.constants(forms[order]).tolist(), key)
        found, slots = by_form[which], table.slots_for(forms, key)[which]
        own = np.flatnonzero(slots >= 0)
        found[own] = from_numbers(table.numbers[records.firsts[own] + slots[own]])
        if records.counts is None:
            return found
        at = np.flatnonzero(found != ABSENT)
        events, earliest = np.unique(np.arange(len(indexes)).repeat(records.counts)[at], True)
        results[events] = found[at[earliest]]
        return results
