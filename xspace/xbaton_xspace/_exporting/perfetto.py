"""Writing Perfetto's native format: a process for each source, with a group for each plane.

A trace is a plain sequence of packets, of which we need some twenty fields. We write their bytes
for thousands of events at once, which is many times quicker than building messages. The tests read
the result with Perfetto's own schema.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._exporting.batches import (
    Flows,
    Graph,
    Lane,
    Points,
    Slices,
    Track,
)
from xbaton_xspace._exporting.timeline import Group, Timeline
from xbaton_xspace._format.arrows import Direction
from xbaton_xspace._format.wire import delimited_header, varint_field
from xbaton_xspace._format.wire_columns import (
    ByteColumn,
    Ints,
    Part,
    delimited_fields,
    fixed64_fields,
    join,
    join_runs,
    stack,
    varint_fields,
)

# Field numbers from Perfetto's schema, grouped by message.
_PACKET = 1


class _Packet:
    TIMESTAMP, SEQUENCE_ID, TRACK_EVENT, INTERNED_DATA, SEQUENCE_FLAGS = 8, 10, 11, 12, 13
    TRACK_DESCRIPTOR = 60


class _Descriptor:
    UUID, NAME, PROCESS, PARENT_UUID, COUNTER, CHILD_ORDERING, RANK = 1, 2, 3, 5, 8, 11, 12
    MERGE_BEHAVIOR, MERGE_KEY = 15, 16


class _Event:
    CATEGORY_ID, ANNOTATION, TYPE, NAME_ID, TRACK_UUID = 3, 4, 9, 10, 11
    COUNTER_VALUE, FLOW_ID, TERMINATING_FLOW_ID = 44, 47, 48


class _Annotation:
    NAME_ID, UINT, INT, DOUBLE, STRING_ID = 1, 3, 4, 5, 17


class _Interned:
    CATEGORIES, EVENT_NAMES, ANNOTATION_NAMES, STRINGS = 1, 2, 3, 29


_PID, _PROCESS_NAME, _UNIT_NAME, _INTERNED_ID, _INTERNED_TEXT = 1, 6, 6, 1, 2

_BEGIN, _END, _INSTANT, _COUNTER = (varint_field(_Event.TYPE, kind) for kind in (1, 2, 3, 4))
_SEQUENCE = varint_field(_Packet.SEQUENCE_ID, 1)
_CLEARS_INTERNED = _SEQUENCE + varint_field(_Packet.SEQUENCE_FLAGS, 1)
_NEEDS_INTERNED = _SEQUENCE + varint_field(_Packet.SEQUENCE_FLAGS, 2)
_ORDERED_BY_RANK = varint_field(_Descriptor.CHILD_ORDERING, 3)
_MERGED_BY_KEY = varint_field(_Descriptor.MERGE_BEHAVIOR, 3)
_ANNOTATION_HEADER = delimited_header(_Event.ANNOTATION, 0)
_INSTANT_OR_BEGIN = ByteColumn.of([_INSTANT, _BEGIN])

_MAX_REMEMBERED_TEXTS = 30_000


def encode(timeline: Timeline) -> Iterator[bytes]:
    yield _nested(_PACKET, _CLEARS_INTERNED)
    tracks, texts = _Tracks(), _Texts()
    for group in timeline.groups():
        tracks.begin(group)
        for batch in group.batches:
            packets = (
                _slices(batch, tracks, texts)
                if isinstance(batch, Slices)
                else _points(batch, tracks)
            )
            yield from (tracks.new_packets(), texts.new_packets(), packets)
    messages = timeline.messages()
    for label, lines in ("Errors", messages.errors), ("Warnings", messages.warnings):
        if lines:
            on_track = tracks.add(_text(_Descriptor.NAME, label))
            times_ns = np.full(len(lines), min(max(timeline.start_ns, 0), 2**63 - 1))
            packets = _packets(times_ns, _INSTANT + on_track, texts.event_names(lines))
            yield from (tracks.new_packets(), texts.new_packets(), packets)
    yield tracks.new_packets()


class _Tracks:
    """Gives a track to each process, group, lane and graph. `new_packets` describes them."""

    def __init__(self) -> None:
        self._uuids = count(1)
        self._parents: dict[tuple[str, ...], int] = {}
        self._group = 0
        self._ranks: dict[Track, int] = {}
        self._children: dict[tuple[Track, int | str], bytes] = {}
        self._new: list[bytes] = []

    def new_packets(self) -> bytes:
        packets, self._new = b"".join(self._new), []
        return packets

    def begin(self, group: Group) -> None:
        if (process := self._parents.get((group.source,))) is None:
            process = self._parents[group.source,] = next(self._uuids)
            details = varint_field(_PID, process) + _text(_PROCESS_NAME, group.source)
            self._describe(process, _nested(_Descriptor.PROCESS, details))
        if (uuid := self._parents.get((group.source, group.name))) is None:
            uuid = self._parents[group.source, group.name] = next(self._uuids)
            self._describe(uuid, _child(process, group.name, uuid) + _ORDERED_BY_RANK)
        self._group, self._ranks, self._children = uuid, {}, {}

    def add(self, details: bytes) -> bytes:
        """Describe a new track, and return the field that puts an event on it."""
        self._describe(uuid := next(self._uuids), details)
        return varint_field(_Event.TRACK_UUID, uuid)

    def of_lanes(self, lanes: list[Lane]) -> ByteColumn:
        for lane in lanes:
            if lane not in self._children:
                rank = self._ranks.setdefault(lane.track, next(self._uuids))
                # With this key the viewer joins a line's lanes, but not two lines of the same name.
                merging = _MERGED_BY_KEY + _text(_Descriptor.MERGE_KEY, str(rank))
                self._children[lane] = self.add(
                    _child(self._group, lane.track.name, rank) + merging
                )
        return ByteColumn.of([self._children[lane] for lane in lanes])

    def of_graphs(self, graphs: list[Graph]) -> ByteColumn:
        for track, name, unit in graphs:
            if (track, name) not in self._children:
                counter = _nested(_Descriptor.COUNTER, _text(_UNIT_NAME, unit))
                place = _child(self._group, name, next(self._uuids))
                self._children[track, name] = self.add(place + counter)
        return ByteColumn.of([self._children[track, name] for track, name, _ in graphs])

    def _describe(self, uuid: int, details: bytes) -> None:
        track = _nested(_Packet.TRACK_DESCRIPTOR, varint_field(_Descriptor.UUID, uuid) + details)
        self._new.append(_nested(_PACKET, _SEQUENCE + track))


class _Texts:
    """Interns texts, and returns the fields that refer to them. `new_packets` defines the ids."""

    def __init__(self) -> None:
        self._ids: defaultdict[int, dict[str, int]] = defaultdict(dict)
        self._last_ids: defaultdict[int, int] = defaultdict(int)
        self._new: list[bytes] = []

    def new_packets(self) -> bytes:
        entries, self._new = b"".join(self._new), []
        interned = _NEEDS_INTERNED + _nested(_Packet.INTERNED_DATA, entries)
        return _nested(_PACKET, interned) if entries else b""

    def event_names(self, texts: list[str]) -> ByteColumn:
        return varint_fields(_Event.NAME_ID, self._intern(_Interned.EVENT_NAMES, texts))

    def categories(self, texts: list[str]) -> ByteColumn:
        fields = varint_fields(_Event.CATEGORY_ID, self._intern(_Interned.CATEGORIES, texts))
        return fields.only_where(np.array(list(map(bool, texts))))

    def annotation_names(self, texts: list[str]) -> ByteColumn:
        return varint_fields(_Annotation.NAME_ID, self._intern(_Interned.ANNOTATION_NAMES, texts))

    def strings(self, texts: list[str]) -> ByteColumn:
        return varint_fields(_Annotation.STRING_ID, self._intern(_Interned.STRINGS, texts))

    def _intern(self, table: int, texts: list[str]) -> Ints:
        ids = self._ids[table]
        if len(ids) > _MAX_REMEMBERED_TEXTS:
            ids.clear()
        if new := [text for text in dict.fromkeys(texts) if text not in ids]:
            first = self._last_ids[table] + 1
            self._last_ids[table] += len(new)
            ids.update(zip(new, count(first)))
            keys = varint_fields(_INTERNED_ID, np.arange(first, first + len(new)))
            encoded = ByteColumn.of([text.encode(errors="replace") for text in new])
            entries = delimited_fields(table, keys, *delimited_fields(_INTERNED_TEXT, encoded))
            self._new.append(join(*entries).tobytes())
        return np.fromiter(map(ids.__getitem__, texts), np.int64, len(texts))


def _slices(slices: Slices, tracks: _Tracks, texts: _Texts) -> bytes:
    """Encode a packet for each instant, and one for each end of each span."""
    is_span = slices.ends_ns > slices.starts_ns
    spans = is_span.nonzero()[0]
    on_lanes = slices.lanes.encode(tracks.of_lanes)
    ends = join(_END, on_lanes[spans])
    starts = join(
        _INSTANT_OR_BEGIN[is_span.astype(np.int64)],
        on_lanes,
        slices.names.encode(texts.event_names),
        slices.categories.encode(texts.categories),
        _annotations(slices, texts),
        _flows(slices.flows, len(slices)),
    )
    # Perfetto sorts packets by time, and nests those of equal time in the order written. So a span
    # must end before another starts at that time, but may be ended ahead of later batches.
    times_ns = np.append(slices.ends_ns[spans], slices.starts_ns)
    order = np.lexsort((times_ns, np.append(slices.tracks.codes[spans], slices.tracks.codes)))
    return _packets(times_ns[order], stack([ends, starts])[order])


def _annotations(slices: Slices, texts: _Texts) -> ByteColumn:
    arguments = slices.arguments
    values = arguments.encode_values(_integers, _doubles, texts.strings)
    annotations = join(_ANNOTATION_HEADER, values, arguments.names.encode(texts.annotation_names))
    # An annotation is so short that its length is one byte, which is quicker to fill in afterwards.
    annotations.octets[annotations.starts + 1] = annotations.sizes - len(_ANNOTATION_HEADER)
    return join_runs(annotations, np.bincount(arguments.owners, minlength=len(slices)))


def _doubles(values: NDArray[np.float64]) -> ByteColumn:
    return fixed64_fields(_Annotation.DOUBLE, values)


def _integers(values: Ints | NDArray[np.uint64]) -> ByteColumn:
    return varint_fields(_Annotation.UINT if values.dtype == np.uint64 else _Annotation.INT, values)


def _flows(flows: Flows, events: int) -> Part:
    if not len(flows.ids):
        return b""
    kinds = [
        fixed64_fields(field, flows.ids) for field in (_Event.FLOW_ID, _Event.TERMINATING_FLOW_ID)
    ]
    rows = np.arange(len(flows.ids)) + len(flows.ids) * (flows.directions == Direction.IN.value)
    return join_runs(stack(kinds)[rows], np.bincount(flows.owners, minlength=events))


def _points(points: Points, tracks: _Tracks) -> bytes:
    values = fixed64_fields(_Event.COUNTER_VALUE, points.values.as_doubles())
    return _packets(points.times_ns, _COUNTER, points.graphs.encode(tracks.of_graphs), values)


def _packets(times_ns: Ints, *event: Part) -> bytes:
    stamps = varint_fields(_Packet.TIMESTAMP, np.maximum(times_ns, 0))
    events = delimited_fields(_Packet.TRACK_EVENT, *event)
    return join(*delimited_fields(_PACKET, _NEEDS_INTERNED, stamps, *events)).tobytes()


def _child(parent: int, name: str, rank: int) -> bytes:
    place = varint_field(_Descriptor.PARENT_UUID, parent) + varint_field(_Descriptor.RANK, rank)
    return place + _text(_Descriptor.NAME, name)


def _nested(number: int, body: bytes) -> bytes:
    return delimited_header(number, len(body)) + body


def _text(number: int, text: str) -> bytes:
    return _nested(number, text.encode(errors="replace"))
