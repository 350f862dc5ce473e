"""A line whose events are rows of an EventTable, and how it is written as an XLine.

A message's length comes before its content. Only so many encoded events may wait in memory for
that. We go over the others twice: once for their sizes alone, and once to write them in chunks.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xbaton_protos.xplane_pb2 import XEvent, XLine, XStat
from xbaton_xspace._format import wire_columns
from xbaton_xspace._format.arrays import groups
from xbaton_xspace._format.arrows import CORRELATION
from xbaton_xspace._format.builder import Encoded, LineBuilder, PlaneBuilder, validate_times
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.event_table import EventTable, Kind, Records, Values, Variable
from xbaton_xspace._format.nesting import lanes_of, order_of
from xbaton_xspace._format.stats import Stats
from xbaton_xspace._format.ties import delays_ps
from xbaton_xspace._format.wire import FIXED64, VARINT, delimited_header, varint_field
from xbaton_xspace._format.wire_columns import ByteColumn, join, join_runs, varint_sizes
from xbaton_xspace._workers import in_threads

CHUNK_EVENTS = 16_384
MAX_HELD_BYTES = 24 << 20
_VALUE_SIZES = 11  # From none to the ten bytes of the longest varint.
_HEAD_FIELDS = (
    XEvent.METADATA_ID_FIELD_NUMBER,
    XEvent.OFFSET_PS_FIELD_NUMBER,
    XEvent.DURATION_PS_FIELD_NUMBER,
)


class Lane(NamedTuple):
    """Events that nest, in order."""

    rows: Ints
    delays_ps: NDArray[np.int16] | None = None


class TableLine(LineBuilder):
    def __init__(self, writer: "TableWriter", plane: PlaneBuilder, name: str) -> None:
        super().__init__(plane, name)
        self.table = writer.table
        self.breaks_ties = False
        """Whether to keep events from ending together, which XProf needs to count host ops."""
        self._writer = writer
        self._rows = np.zeros(0, np.int64)
        self._added: list[Ints] = []

    @property
    def rows(self) -> Ints:
        """The events by start time, with an enclosing event before its children."""
        if self._added:
            rows, self._added = np.concatenate([self._rows, *self._added]), []
            self._rows = rows[order_of(*self.times_ns(rows))]
        return self._rows

    @property
    def events(self) -> int:
        return len(self._rows) + sum(map(len, self._added))

    def times_ns(self, rows: Ints | None = None) -> tuple[Ints, Ints]:
        """Return the starts and the ends of these rows, or else of all."""
        rows = self.rows if rows is None else rows
        return self.table.starts_ns[rows], self.table.ends_ns[rows]

    def add(
        self, name: str, start_ns: int, duration_ns: int = 0, stats: Stats | None = None
    ) -> None:
        validate_times(name, start_ns, duration_ns)
        form = self.table.add_form(self.plane, name, stats or {})
        self.extend(self.table.add_rows(form, start_ns, start_ns + duration_ns, 0))

    def extend(self, rows: Ints) -> None:
        self._added.append(rows)

    def retain(self, is_kept: NDArray[np.bool_]) -> None:
        self._rows = self.rows[is_kept]

    def span_ns(self) -> tuple[int, int]:
        return int(self.table.starts_ns[self.rows[0]]), int(self.table.ends_ns[self.rows].max())

    def spans_near(self, instants_ns: Sequence[int]) -> Iterable[tuple[int, int]]:
        (starts_ns, ends_ns), ascending_ns = self.times_ns(), np.sort(instants_ns)
        holds = np.searchsorted(ascending_ns, starts_ns) < np.searchsorted(ascending_ns, ends_ns)
        return zip(starts_ns[holds].tolist(), ends_ns[holds].tolist(), strict=True)

    def split(self, *, breaks_ties: bool = False) -> list[Lane]:
        """Put each event in the first lane where it nests."""
        rows, times_ns = self.rows, self.times_ns()
        delays = delays_ps(*times_ns) if breaks_ties else None
        if (lanes := lanes_of(*times_ns)) is None:
            return [Lane(rows, delays)] if len(rows) else []
        return [
            Lane(rows[at], None if delays is None else delays[:, at]) for _, at in groups(lanes)
        ]

    def lanes(self, zero_ns: int) -> list[Encoded]:
        lanes = self.split(breaks_ties=self.breaks_ties)
        return [self._writer.encode(lane, zero_ns) for lane in lanes]

    def close(self) -> None:
        self._rows = np.zeros(0, np.int64)
        self.table.clear()


class TableWriter:
    """Encodes a table's rows as the `events` of an XLine, on up to `threads` threads."""

    def __init__(self, table: EventTable, threads: int = 1) -> None:
        self.table, self._threads = table, threads
        self._held_bytes = 0
        self._prefixes = ByteColumn.of([])
        """For each variable and each size of its value, all of the stat but that value."""
        self._kinds = np.zeros(0, np.uint8)

    def encode(self, lane: Lane, zero_ns: int) -> Encoded:
        self._prepare()
        size = partial(self._size_bytes, lane, zero_ns=zero_ns)
        encode = partial(self._encoded, lane, zero_ns=zero_ns)
        later = [slice(at, at + CHUNK_EVENTS) for at in range(0, len(lane.rows), CHUNK_EVENTS)]
        held, threads = [], min(self._threads, len(later))
        while later and self._held_bytes < MAX_HELD_BYTES:
            held.append(encode(later.pop(0)))
            self._held_bytes += len(held[-1])
        size_bytes = sum(map(len, held)) + sum(in_threads(size, later, threads))
        return Encoded(size_bytes, chain(held, in_threads(encode, later, threads)))

    def _prepare(self) -> None:
        self.table.settle()
        if len(variables := self.table.variables) > len(self._kinds):
            self._prefixes = ByteColumn.of([bytes(8), *chain(*map(_prefixes, variables))])[1:]
            self._kinds = np.array([each.kind for each in variables], np.uint8)

    def _size_bytes(self, lane: Lane, chunk: slice, zero_ns: int) -> int:
        records = self.table.records(lane.rows[chunk])
        values = self.table.values(records)
        is_integer = self._kinds[values.variables] == Kind.INTEGER.value
        value_sizes = np.where(is_integer, varint_sizes(values.numbers), 8)
        value_sizes += self._prefixes.sizes[values.variables * _VALUE_SIZES + value_sizes]
        sizes = self.table.constants(records.forms).sizes + _run_sums(value_sizes, values.counts)
        sizes = sizes if records.counts is None else _run_sums(sizes, records.counts)
        for numbers in self._heads(lane, chunk, zero_ns):
            sizes += 1 + varint_sizes(numbers)
        return int((1 + varint_sizes(sizes) + sizes).sum())

    def _encoded(self, lane: Lane, chunk: slice, zero_ns: int) -> memoryview:
        heads = map(wire_columns.varint_fields, _HEAD_FIELDS, self._heads(lane, chunk, zero_ns))
        stats = self._stats(self.table.records(lane.rows[chunk]))
        parts = wire_columns.delimited_fields(XLine.EVENTS_FIELD_NUMBER, *heads, *stats)
        return join(*parts).octets.data

    def _heads(self, lane: Lane, chunk: slice, zero_ns: int) -> tuple[Ints, Ints, Ints]:
        """Return each event's name id, offset and duration."""
        table, rows = self.table, lane.rows[chunk]
        times_ps = (np.array([table.starts_ns[rows], table.ends_ns[rows]]) - zero_ns) * 1000
        if lane.delays_ps is not None:
            times_ps += lane.delays_ps[:, chunk]
        return table.name_ids(rows), times_ps[0], times_ps[1] - times_ps[0]

    def _stats(self, records: Records) -> list[ByteColumn]:
        values = self.table.values(records)
        parts = [self.table.constants(records.forms)]
        if len(values.numbers):
            parts.append(join_runs(self._variable_stats(values), values.counts))
        return parts if records.counts is None else [join_runs(join(*parts), records.counts)]

    def _variable_stats(self, values: Values) -> ByteColumn:
        encoded, kinds = wire_columns.varints(values.numbers), self._kinds[values.variables]
        for kind, layout in (Kind.AS_DOUBLE, "<f8"), (Kind.BITS_OF_DOUBLE, "<i8"):
            at = np.flatnonzero(kinds == kind.value)  # Each takes the place of its varint.
            encoded.octets.view(layout)[encoded.starts[at] // 8] = values.numbers[at]
            encoded.sizes[at] = 8
        prefixes = self._prefixes[values.variables * _VALUE_SIZES + encoded.sizes]
        return wire_columns.prefix_each(encoded, prefixes)


def _prefixes(variable: Variable) -> Iterator[bytes]:
    if variable.kind is not Kind.INTEGER:
        tag = XStat.DOUBLE_VALUE_FIELD_NUMBER << 3 | FIXED64
    elif variable.name == CORRELATION:
        tag = XStat.UINT64_VALUE_FIELD_NUMBER << 3 | VARINT
    else:
        tag = XStat.INT64_VALUE_FIELD_NUMBER << 3 | VARINT
    head = varint_field(XStat.METADATA_ID_FIELD_NUMBER, variable.key) + bytes([tag])
    for size in range(_VALUE_SIZES):
        yield delimited_header(XEvent.STATS_FIELD_NUMBER, len(head) + size) + head


def _run_sums(values: Ints, counts: Ints) -> Ints:
    """Add up each run of `counts[i]` consecutive values."""
    totals: Ints = np.append(0, values.cumsum())[counts.cumsum()]
    return np.diff(totals, prepend=0)
