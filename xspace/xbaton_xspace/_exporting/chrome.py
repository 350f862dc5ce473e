"""Writing Chrome's trace JSON: a process for each source, and a thread for each lane."""

import json
import math
from collections.abc import Iterator
from itertools import count

import msgspec
import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._exporting.arguments import Arguments
from xbaton_xspace._exporting.batches import (
    Graph,
    Lane,
    Points,
    Slices,
    split_by_cost,
)
from xbaton_xspace._exporting.timeline import Group, Timeline
from xbaton_xspace._format.wire_columns import (
    ByteColumn,
    Integers,
    Ints,
    Part,
    join,
    join_runs,
    sizes_of,
)
from xbaton_xspace._importing.trace_json import EVENTS, EXPORT_MARK

# By Direction.
_FLOW_PHASES = ByteColumn.of([b"", b'"f","bp":"e"', b'"s"', b'"t"'])
_INSTANT_OR_SPAN = ByteColumn.of([b',\n{"ph":"i","s":"t"', b',\n{"ph":"X","dur":'])
_FRACTIONS = ByteColumn.of([b"", *(b".%03d" % ns for ns in range(1, 1000))])
_SIGNS = ByteColumn.of([b"", b"-"])
# JSON repeats a text wherever it is used, so a batch with long ones is joined in several pieces.
_PIECE_BYTES = 4_000_000
_as_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


def encode(timeline: Timeline) -> Iterator[bytes]:
    """Yield the JSON. Times count from `baseTimeNanoseconds`, so that they fit in a float."""
    base = f'"baseTimeNanoseconds":{timeline.start_ns},' if timeline.start_ns else ""
    yield f'{{"{EXPORT_MARK}":1,"displayTimeUnit":"ns",{base}"{EVENTS}":['.encode()
    events = _JsonWriter(timeline).events()
    yield next(events, b"").removeprefix(b",")
    yield from events
    messages = timeline.messages()
    ending = _as_json({"errors": messages.errors, "warnings": messages.warnings})
    yield f"\n],{ending[1:]}\n".encode()


class _JsonWriter:
    """Writes each event after a comma and a line break."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._pids: dict[str, int] = {}
        # Perfetto treats a tid as a system thread id, so no two processes may share one.
        self._tids = count(100_001)

    def events(self) -> Iterator[bytes]:
        for group in self._timeline.groups():
            if (pid := self._pids.get(group.source)) is None:
                pid = self._pids[group.source] = len(self._pids) + 1
                yield _name_and_order("process", group.source, pid, pid=pid)
            yield from self._group(group, pid)
        messages = self._timeline.messages()
        for label, texts in ("error", messages.errors), ("warning", messages.warnings):
            for text in texts:
                yield _event({"ph": "i", "s": "g", "name": f"{label}: {text}", "pid": 1, "ts": 0})

    def _group(self, group: Group, pid: int) -> Iterator[bytes]:
        threads: dict[Lane, bytes] = {}
        for batch in group.batches:
            if isinstance(batch, Points):
                yield from self._points(batch, group.name, pid)
                continue
            for lane in batch.lanes.values:
                if lane not in threads:
                    tid, more = next(self._tids), f" ({lane.number + 1})" if lane.number else ""
                    threads[lane] = b',"pid":%d,"tid":%d,"ts":' % (pid, tid)
                    name = f"{group.name} {lane.track.name}{more}"
                    yield _name_and_order("thread", name, tid, pid=pid, tid=tid)
            on_threads = batch.lanes.encode(lambda used: ByteColumn.of([threads[n] for n in used]))
            yield from self._slices(batch, on_threads)

    def _slices(self, slices: Slices, on_threads: ByteColumn) -> Iterator[bytes]:
        places = join(on_threads, *_microseconds(slices.starts_ns - self._timeline.start_ns))
        lengths_ns, flows = slices.ends_ns - slices.starts_ns, slices.flows
        flow_counts = np.bincount(flows.owners, minlength=len(slices))
        # Only a span can be the end of an arrow.
        is_span = (lengths_ns > 0) | (flow_counts > 0)
        heads = (
            _INSTANT_OR_SPAN[is_span.astype(np.int64)],
            join(*_microseconds(lengths_ns)).only_where(is_span),
            slices.names.encode(lambda names: _strings(names, ',"name":')),
            slices.categories.encode(_categories),
            places,
            b',"args":{',
        )
        arrows = join(
            b',\n{"ph":',
            _FLOW_PHASES[flows.directions],
            b',"name":"flow","cat":"flow"',
            places[flows.owners],
            ByteColumn.of([b',"id":"%#x"}' % flow_id for flow_id in flows.ids.tolist()]),
        )
        tails = b"}}", join_runs(arrows, flow_counts)
        owners, members = slices.arguments.owners, _members(slices.arguments)
        counts = np.bincount(owners, minlength=len(slices))
        sizes = sizes_of(heads) + np.bincount(owners, sizes_of(members), len(slices)).astype(int)
        for rows in split_by_cost(sizes, _PIECE_BYTES):
            theirs = slice(*owners.searchsorted([rows.start, rows.stop]))
            arguments = join_runs(join(*_rows(members, theirs)), counts[rows])
            yield join(*_rows(heads, rows), arguments, *_rows(tails, rows)).tobytes()

    def _points(self, points: Points, group_name: str, pid: int) -> Iterator[bytes]:
        def titles(graphs: list[Graph]) -> ByteColumn:
            return _strings([f"{group_name} {graph.name}" for graph in graphs])

        parts = (
            b',\n{"ph":"C","name":',
            points.graphs.encode(titles),
            b',"pid":%d,"ts":' % pid,
            *_microseconds(points.times_ns - self._timeline.start_ns),
            points.values.names.encode(lambda units: _strings(units, ',"args":{', ":")),
            points.values.encode_values(_integers, _doubles, _strings),
            b"}}",
        )
        for rows in split_by_cost(sizes_of(parts), _PIECE_BYTES):
            yield join(*_rows(parts, rows)).tobytes()


def _rows(parts: tuple[Part, ...], rows: slice) -> list[Part]:
    return [part if isinstance(part, bytes) else part[rows] for part in parts]


def _members(arguments: Arguments) -> tuple[Part, ...]:
    """Return the parts of each `"name":value`, after a comma unless it is its event's first."""
    names = arguments.names.encode(lambda names: _strings(names, ",", ":"))
    is_first = np.diff(arguments.owners, prepend=-1) > 0
    names = ByteColumn(names.octets, names.starts + is_first, names.sizes - is_first)
    return names, arguments.encode_values(_integers, _doubles, _strings)


def _microseconds(times_ns: Ints) -> tuple[Part, ...]:
    """Return the parts of each time as exact microseconds."""
    wholes, fractions = np.divmod(np.abs(times_ns), 1000)
    return _SIGNS[(times_ns < 0).astype(np.int64)], _integers(wholes), _FRACTIONS[fractions]


def _integers(values: Integers) -> ByteColumn:
    return _items(msgspec.json.encode(values.tolist()), len(values))


def _doubles(values: NDArray[np.float64]) -> ByteColumn:
    """Write Inf and NaN, which JSON lacks, as strings."""
    items = [value if math.isfinite(value) else str(value) for value in values.tolist()]
    return _items(msgspec.json.encode(items), len(values))


def _items(array: bytes, length: int) -> ByteColumn:
    """Split a JSON array whose items hold no comma."""
    octets = np.frombuffer(array, np.uint8)
    bounds = np.concatenate(([0], (octets == ord(",")).nonzero()[0], [len(octets) - 1]))
    return ByteColumn(octets, bounds[:-1] + 1, np.diff(bounds) - 1)[:length]


def _strings(texts: list[str], before: str = "", after: str = "") -> ByteColumn:
    return ByteColumn.of([f"{before}{_as_json(text)}{after}".encode() for text in texts])


def _categories(texts: list[str]) -> ByteColumn:
    return _strings(texts, ',"cat":').only_where(np.array(list(map(bool, texts))))


def _event(members: dict[str, object]) -> bytes:
    return f",\n{_as_json(members)}".encode()


def _name_and_order(kind: str, name: str, rank: int, **owner: int) -> bytes:
    naming = _event({"ph": "M", "name": f"{kind}_name", **owner, "args": {"name": name}})
    order = {"ph": "M", "name": f"{kind}_sort_index", **owner, "args": {"sort_index": rank}}
    return naming + _event(order)
