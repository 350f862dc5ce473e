"""Writing an XSpace from events that arrive in any order.

Each event is encoded as it is added and kept as bytes, a tenth of the size of a Python object. On
writing, a line's events are sorted, and those that overlap without nesting, which an XLine forbids,
move to further lanes.
"""

import struct
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache, partial
from typing import BinaryIO

from xbaton_protos.xplane_pb2 import XLine, XPlane, XSpace
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.arrows import CORRELATION
from xbaton_xspace._format.environment import RANK, START, STOP, WORLD_SIZE, environment_plane
from xbaton_xspace._format.lanes import Lanes
from xbaton_xspace._format.outline import is_unix_time
from xbaton_xspace._format.rewrite import MAX_SPAN_NS
from xbaton_xspace._format.stats import Stats, StatValue
from xbaton_xspace._format.ties import delays_ps
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES, delimited_header, encode_varint

HOST_PLANE = "/host:CPU"
# XProf draws the events of a line with this name as graphs.
COUNTERS_LINE = "_counters_"
# The stat that holds an event's category, for input formats that have categories.
CATEGORY = "category"
TOO_LARGE = "as an XSpace it would pass 2 GiB; capture for less time"

# Strings up to this length tend to repeat, so each plane stores them once.
_MAX_SHARED_LENGTH = 200
_MAX_SHARED_STRINGS = 100_000
_CACHED_STATS = 8192
_pack_double = struct.Struct("<d").pack


def step_stats(number: int) -> Stats:
    """Return the stats that tell XProf that an event is one step of a job."""
    return {"_r": 1, "step_num": number}


class LineBuilder:
    """Collects the events of one thread or stream. `name` may change until the trace is written."""

    def __init__(self, plane: "PlaneBuilder", name: str) -> None:
        self.name = name
        self.breaks_ties = False
        """Whether to keep events from ending together, which XProf needs to count host ops."""
        self._plane = plane
        self.starts_ns = array("q")
        self.ends_ns = array("q")
        self._encoded = bytearray()
        self._bounds = array("q", [0])
        self._name_ids = array("I")
        self._added_later: dict[int, bytes] = {}

    @property
    def size_bytes(self) -> int:
        """A lower bound on the size of the events in the file."""
        return len(self._encoded) + 8 * len(self.starts_ns)

    def add(
        self, name: str, start_ns: int, duration_ns: int = 0, stats: Stats | None = None
    ) -> None:
        if not 0 <= start_ns <= start_ns + duration_ns < 2**63:
            raise TraceError(f"the event {name[:80]!r} has an impossible time or duration")
        self.starts_ns.append(start_ns)
        self.ends_ns.append(start_ns + duration_ns)
        event_ids = self._plane.event_ids
        self._name_ids.append(event_ids.setdefault(name, len(event_ids) + 1))
        if stats:
            self._encoded += self._plane.encode_stats(stats)
        self._bounds.append(len(self._encoded))

    def annotate(self, index: int, stats: Stats) -> None:
        """Add stats to the event at `index`."""
        earlier = self._added_later.get(index, b"")
        self._added_later[index] = earlier + self._plane.encode_stats(stats)

    def retain(self, indexes: Sequence[int]) -> None:
        """Keep only the events at `indexes`, and renumber them."""
        encoded, bounds = bytearray(), array("q", [0])
        for index in indexes:
            encoded += self._encoded[self._bounds[index] : self._bounds[index + 1]]
            encoded += self._added_later.get(index, b"")
            bounds.append(len(encoded))
        self._encoded, self._bounds, self._added_later = encoded, bounds, {}
        self.starts_ns = array("q", map(self.starts_ns.__getitem__, indexes))
        self.ends_ns = array("q", map(self.ends_ns.__getitem__, indexes))
        self._name_ids = array("I", map(self._name_ids.__getitem__, indexes))

    def shift(self, later_ns: int) -> None:
        self.starts_ns = array("q", map(later_ns.__add__, self.starts_ns))
        self.ends_ns = array("q", map(later_ns.__add__, self.ends_ns))

    def in_order(self) -> Sequence[int]:
        """Return the events' indexes by start time, with an enclosing event before its children."""
        order = sorted(range(len(self.starts_ns)), key=self.ends_ns.__getitem__, reverse=True)
        order.sort(key=self.starts_ns.__getitem__)
        return array("I", order)

    def lanes(self, zero_ns: int) -> list[bytearray]:
        """Encode the events, each in the first lane where it nests. Call once: stats are freed."""
        lanes = Lanes()
        encoded: dict[int, bytearray] = defaultdict(bytearray)
        starts_ns, ends_ns, bounds = self.starts_ns, self.ends_ns, self._bounds
        order = self.in_order()
        delays = delays_ps(starts_ns, ends_ns, order) if self.breaks_ties else {}
        for index in order:
            start_ns, end_ns = starts_ns[index], ends_ns[index]
            name_id = encode_varint(self._name_ids[index])
            start_ps, end_ps = delays.get(index, (0, 0))
            offset_ps = encode_varint((start_ns - zero_ns) * 1000 + start_ps)
            duration_ps = encode_varint((end_ns - start_ns) * 1000 + end_ps - start_ps)
            event = bytearray(b"\x08%b\x10%b\x18%b" % (name_id, offset_ps, duration_ps))
            event += self._encoded[bounds[index] : bounds[index + 1]]
            event += self._added_later.get(index, b"")
            lane = encoded[lanes.place(start_ns, end_ns)]
            lane += b"\x22" + encode_varint(len(event))
            lane += event
        self._encoded = bytearray()
        return list(encoded.values())


class PlaneBuilder:
    """Collects the lines of one process or device."""

    def __init__(self, name: str, plane_id: int) -> None:
        self.name = name
        self.id = plane_id
        self.stats: dict[str, StatValue] = {}
        self.lines: dict[Hashable, LineBuilder] = {}
        self.event_ids: dict[str, int] = {}
        self._stat_ids: dict[str, bytes] = {}
        cached = lru_cache(_CACHED_STATS, typed=True)
        self._encode_event_stat = cached(partial(self._encode_stat, b"\x22"))

    def line(self, key: Hashable, name: str | None = None) -> LineBuilder:
        """Get or create the line with this key. Lines are written in order of creation."""
        if (line := self.lines.get(key)) is None:
            line = self.lines[key] = LineBuilder(self, str(key) if name is None else name)
        return line

    def count(self, name: str, at_ns: int, value: float, unit: str = "value") -> None:
        """Add a point to the counter called `name`."""
        self.line(COUNTERS_LINE).add(name, at_ns, 0, {unit: float(value)})

    def encode_stats(self, stats: Stats) -> bytes:
        return b"".join(map(self._encode_event_stat, stats, stats.values()))

    def pieces(self, start_ns: int, origin_ns: int) -> Iterator[bytes | bytearray]:
        yield from (self._encode_stat(b"\x32", *item) for item in self.stats.items())
        line_id = 0
        for line in self.lines.values():
            for number, events in enumerate(line.lanes(start_ns), start=1):
                line_id += 1
                name = line.name if number == 1 else f"{line.name} ({number})"
                header = XLine(id=line_id, display_id=line_id, name=_valid_utf8(name))
                header.timestamp_ns = start_ns - origin_ns
                encoded = header.SerializeToString()
                yield delimited_header(XPlane.LINES_FIELD_NUMBER, len(encoded) + len(events))
                yield from (encoded, events)
        plane = XPlane(id=self.id, name=_valid_utf8(self.name))
        for name, key in self.event_ids.items():
            plane.event_metadata[key].id, plane.event_metadata[key].name = key, _valid_utf8(name)
        for key, name in enumerate(self._stat_ids, start=1):
            plane.stat_metadata[key].id, plane.stat_metadata[key].name = key, _valid_utf8(name)
        yield plane.SerializeToString(deterministic=True)

    def _encode_stat(self, tag: bytes, name: str, value: StatValue) -> bytes:
        stat = b"\x08" + self._stat_id(name)
        if name == CORRELATION and isinstance(value, int):
            stat += b"\x18" + encode_varint(value % 2**64)  # As uint64_value.
        else:
            stat += self._encode_value(value)
        return tag + encode_varint(len(stat)) + stat

    def _stat_id(self, name: str) -> bytes:
        if (key := self._stat_ids.get(name)) is None:
            key = self._stat_ids[name] = encode_varint(len(self._stat_ids) + 1)
        return key

    def _encode_value(self, value: StatValue) -> bytes:
        if isinstance(value, int):
            if -(2**63) <= value < 2**64:
                return (b"\x20" if value < 2**63 else b"\x18") + encode_varint(value % 2**64)
            value = str(value) if value.bit_length() < 1000 else "(too large)"
        if isinstance(value, float):
            return b"\x11" + _pack_double(value)
        if isinstance(value, bytes):
            return b"\x32%b%b" % (encode_varint(len(value)), value)
        has_room = len(self._stat_ids) < _MAX_SHARED_STRINGS
        if value in self._stat_ids or (has_room and 0 < len(value) <= _MAX_SHARED_LENGTH):
            return b"\x38" + self._stat_id(value)
        text = value.encode(errors="replace")
        return b"\x2a%b%b" % (encode_varint(len(text)), text)


class TraceBuilder:
    """Collects one source's planes. Times are Unix nanoseconds, or count from an unknown zero."""

    def __init__(self) -> None:
        self.hostnames: list[str] = []
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self.rank: int | None = None
        self.world_size: int | None = None
        self.window_ns: tuple[int, int] | None = None
        """The start and stop of recording, if known. Otherwise the events' times are used."""
        self.planes: dict[str, PlaneBuilder] = {}

    def plane(self, name: str = HOST_PLANE) -> PlaneBuilder:
        """Get or create a plane. XProf shows only /host:CPU* and /device:{GPU,TPU,CUSTOM}*."""
        if (plane := self.planes.get(name)) is None:
            plane = self.planes[name] = PlaneBuilder(name, len(self.planes))
        return plane

    @property
    def events(self) -> int:
        return sum(len(line.starts_ns) for line in self.lines())

    def span_ns(self) -> tuple[int, int]:
        """Return the earliest and the latest time among the window and all events."""
        spans = [(min(each.starts_ns), max(each.ends_ns)) for each in self.lines() if each.ends_ns]
        if self.window_ns:
            spans.append(self.window_ns)
        return min((start for start, _ in spans), default=0), max((e for _, e in spans), default=0)

    def write(self, output: BinaryIO) -> None:
        """Write the XSpace. The builder cannot be used afterwards."""
        start_ns, stop_ns = self.span_ns()
        times = {START: start_ns, STOP: stop_ns} if is_unix_time(start_ns) else {}
        stats = {**times, RANK: self.rank, WORLD_SIZE: self.world_size}
        tail = XSpace(
            planes=[environment_plane(None, stats)],
            errors=map(_valid_utf8, self.errors),
            warnings=map(_valid_utf8, self.warnings),
            hostnames=map(_valid_utf8, self.hostnames),
        ).SerializeToString(deterministic=True)
        self.write_planes(output, start_ns, room_bytes=MAX_MESSAGE_BYTES - len(tail))
        output.write(tail)

    def write_planes(
        self, output: BinaryIO, origin_ns: int, room_bytes: int = MAX_MESSAGE_BYTES
    ) -> None:
        """Write only the planes, for appending to a trace that started at `origin_ns`."""
        start_ns, stop_ns = self.span_ns()
        if self.events and max(stop_ns, origin_ns) - min(start_ns, origin_ns) > MAX_SPAN_NS:
            raise TraceError("its events span more than 100 days, too long for one timeline")
        for plane in self.planes.values():
            pieces = list(plane.pieces(start_ns, origin_ns))
            size = sum(map(len, pieces))
            if (room_bytes := room_bytes - size - 8) < 0:
                raise TraceError(TOO_LARGE)
            output.write(delimited_header(XSpace.PLANES_FIELD_NUMBER, size))
            output.writelines(pieces)

    def lines(self) -> Iterator[LineBuilder]:
        return (line for plane in self.planes.values() for line in plane.lines.values())


def _valid_utf8(text: str) -> str:
    """Replace lone surrogates, which JSON and Python allow but protobuf refuses."""
    return text if text.isascii() else text.encode(errors="replace").decode()
