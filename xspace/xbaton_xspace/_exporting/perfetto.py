"""Writing Perfetto's native format: a process for each source, with a group for each plane.

A trace is a plain sequence of packets, of which we need some twenty fields. Writing their bytes
here needs no library, and is quicker than building messages. The tests read the result with
Perfetto's own schema.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import count

from xbaton_xspace._exporting.timeline import Timeline, Track, TrackEvent, Value, points_of
from xbaton_xspace._format import wire
from xbaton_xspace._format.arrows import Direction
from xbaton_xspace._format.wire import delimited_header, encode_varint, varint_field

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

_PACKET_TAG = encode_varint(_PACKET << 3 | wire.DELIMITED)
_TIMESTAMP_TAG = _NEEDS_INTERNED + encode_varint(_Packet.TIMESTAMP << 3 | wire.VARINT)
_EVENT_TAG = encode_varint(_Packet.TRACK_EVENT << 3 | wire.DELIMITED)

_MAX_CACHED = 30_000


def encode(timeline: Timeline) -> Iterator[bytes]:
    writer = _PacketWriter()
    yield _nested(_PACKET, _CLEARS_INTERNED)
    for track in timeline.tracks():
        yield from writer.track(track)
    yield from writer.messages(timeline)


class _PacketWriter:
    def __init__(self) -> None:
        self._uuids = count(1)
        self._parents: dict[tuple[str, ...], int] = {}
        self._ids = count(1)
        self._newly_interned = b""
        self._intern = lru_cache(_MAX_CACHED)(self._define_text)
        self._cached_title = lru_cache(_MAX_CACHED)(self._title)
        self._cached_annotation = lru_cache(_MAX_CACHED, typed=True)(self._annotation)

    def track(self, track: Track) -> Iterator[bytes]:
        if (process := self._parents.get((track.source,))) is None:
            process = self._parents[track.source,] = next(self._uuids)
            details = varint_field(_PID, process) + _text(_PROCESS_NAME, track.source)
            yield _descriptor(process, _nested(_Descriptor.PROCESS, details))
        if (group := self._parents.get((track.source, track.group))) is None:
            group = self._parents[track.source, track.group] = next(self._uuids)
            yield _descriptor(group, _child(process, track.group, group) + _ORDERED_BY_RANK)
        yield from self._counters(track, group) if track.is_counters else self._spans(track, group)

    def messages(self, timeline: Timeline) -> Iterator[bytes]:
        messages = timeline.messages()
        for label, texts in ("Errors", messages.errors), ("Warnings", messages.warnings):
            if texts:
                yield _descriptor(uuid := next(self._uuids), _text(_Descriptor.NAME, label))
                for text in texts:
                    event = _INSTANT + _on_track(uuid) + self._title(text)
                    yield self._packet(timeline.start_ns, event)

    def _spans(self, track: Track, group: int) -> Iterator[bytes]:
        """Yield a track's packets. Perfetto nests events of equal time in the order written."""
        lanes: list[tuple[bytes, list[int]]] = []
        rank = next(self._uuids)
        # With this key the viewer joins a line's lanes, but not two lines of the same name.
        details = _child(group, track.name, rank) + _MERGED_BY_KEY
        details += _text(_Descriptor.MERGE_KEY, str(rank))
        for lane, event in track.events:
            if lane == len(lanes):
                yield _descriptor(uuid := next(self._uuids), details)
                lanes.append((_on_track(uuid), []))
            on_lane, open_ends_ns = lanes[lane]
            while open_ends_ns and open_ends_ns[-1] <= event.start_ns:
                yield self._packet(open_ends_ns.pop(), _END + on_lane)
            if is_span := event.end_ns > event.start_ns:
                open_ends_ns.append(event.end_ns)
            kind = _BEGIN if is_span else _INSTANT
            yield self._packet(event.start_ns, kind + on_lane + self._details(event))
        for on_lane, open_ends_ns in lanes:
            yield from (self._packet(end_ns, _END + on_lane) for end_ns in reversed(open_ends_ns))

    def _counters(self, track: Track, group: int) -> Iterator[bytes]:
        graphs: dict[str, bytes] = {}
        for _, event in track.events:
            for name, unit, value in points_of(event):
                if name not in graphs:
                    graphs[name] = _on_track(uuid := next(self._uuids))
                    counter = _nested(_Descriptor.COUNTER, _text(_UNIT_NAME, unit))
                    yield _descriptor(uuid, _child(group, name, uuid) + counter)
                point = _COUNTER + graphs[name] + _fixed(_Event.COUNTER_VALUE, "<d", value)
                yield self._packet(event.start_ns, point)

    def _details(self, event: TrackEvent) -> bytes:
        parts = [self._cached_title(event.name, event.category)]
        parts += map(self._cached_annotation, event.arguments, event.arguments.values())
        for flow_id, direction in event.flows:
            field = _Event.TERMINATING_FLOW_ID if direction is Direction.IN else _Event.FLOW_ID
            parts.append(_fixed(field, "<Q", flow_id))
        return b"".join(parts)

    def _title(self, name: str, category: str = "") -> bytes:
        title = varint_field(_Event.NAME_ID, self._intern(_Interned.EVENT_NAMES, name))
        if category:
            title += varint_field(_Event.CATEGORY_ID, self._intern(_Interned.CATEGORIES, category))
        return title

    def _annotation(self, name: str, value: Value) -> bytes:
        if isinstance(value, str):
            encoded = varint_field(_Annotation.STRING_ID, self._intern(_Interned.STRINGS, value))
        elif isinstance(value, float):
            encoded = _fixed(_Annotation.DOUBLE, "<d", value)
        else:
            encoded = varint_field(_Annotation.INT if value < 2**63 else _Annotation.UINT, value)
        key = varint_field(_Annotation.NAME_ID, self._intern(_Interned.ANNOTATION_NAMES, name))
        return _nested(_Event.ANNOTATION, key + encoded)

    def _define_text(self, table: int, text: str) -> int:
        """Give the text a new interned id, and queue its definition for the next packet."""
        key = next(self._ids)
        entry = varint_field(_INTERNED_ID, key) + _text(_INTERNED_TEXT, text)
        self._newly_interned += _nested(table, entry)
        return key

    def _packet(self, at_ns: int, event: bytes) -> bytes:
        body = _TIMESTAMP_TAG + encode_varint(max(at_ns, 0))
        body += _EVENT_TAG + encode_varint(len(event)) + event
        if self._newly_interned:
            body += _nested(_Packet.INTERNED_DATA, self._newly_interned)
            self._newly_interned = b""
        return _PACKET_TAG + encode_varint(len(body)) + body


def _descriptor(uuid: int, details: bytes) -> bytes:
    track = _nested(_Packet.TRACK_DESCRIPTOR, varint_field(_Descriptor.UUID, uuid) + details)
    return _nested(_PACKET, _SEQUENCE + track)


def _child(parent: int, name: str, rank: int) -> bytes:
    place = varint_field(_Descriptor.PARENT_UUID, parent) + varint_field(_Descriptor.RANK, rank)
    return place + _text(_Descriptor.NAME, name)


def _on_track(uuid: int) -> bytes:
    return varint_field(_Event.TRACK_UUID, uuid)


def _nested(number: int, body: bytes) -> bytes:
    return delimited_header(number, len(body)) + body


def _text(number: int, text: str) -> bytes:
    return _nested(number, text.encode(errors="replace"))


def _fixed(number: int, layout: str, value: float) -> bytes:
    return encode_varint(number << 3 | wire.FIXED64) + struct.pack(layout, value)
