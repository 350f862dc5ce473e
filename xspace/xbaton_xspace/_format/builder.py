"""Writing an XSpace from events that arrive in any order.

On writing, a line's events are sorted, and those that overlap without nesting, which an XLine
forbids, move to further lanes. This module takes events one at a time and needs no NumPy, so the
agent can use it. A trace of millions of events gets its lines from table_lines.py instead.
"""

import struct
from abc import ABC, abstractmethod
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import BinaryIO, NamedTuple

from xbaton_protos.xplane_pb2 import XLine, XPlane, XSpace
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.arrows import CORRELATION
from xbaton_xspace._format.environment import RANK, START, STOP, WORLD_SIZE, environment_plane
from xbaton_xspace._format.lanes import Lanes
from xbaton_xspace._format.outline import is_unix_time
from xbaton_xspace._format.rewrite import MAX_SPAN_NS
from xbaton_xspace._format.stats import Stats, StatValue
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


def validate_times(name: str, start_ns: int, duration_ns: int) -> None:
    if not 0 <= start_ns <= start_ns + duration_ns < 2**63:
        raise TraceError(f"the event {name[:80]!r} has an impossible time or duration")


def lane_name(line: str, number: int) -> str:
    """Name a line's lane. They count from 1."""
    return valid_utf8(line if number == 1 else f"{line} ({number})")


class Encoded(NamedTuple):
    """Bytes of a known size, which may be made only as they are written."""

    size_bytes: int
    chunks: Iterable[bytes | bytearray | memoryview]

    @classmethod
    def of(cls, content: bytes | bytearray) -> "Encoded":
        return cls(len(content), [content])


class LineBuilder(ABC):
    """Collects the events of one thread or stream. `name` may change until the trace is written."""

    def __init__(self, plane: "PlaneBuilder", name: str) -> None:
        self.plane, self.name = plane, name

    @property
    @abstractmethod
    def events(self) -> int: ...

    @abstractmethod
    def add(
        self, name: str, start_ns: int, duration_ns: int = 0, stats: Stats | None = None
    ) -> None: ...

    @abstractmethod
    def span_ns(self) -> tuple[int, int]:
        """Return the first start and the last end. The line must have events."""

    @abstractmethod
    def spans_near(self, instants_ns: Sequence[int]) -> Iterable[tuple[int, int]]:
        """Return the start and end of at least those events that hold one of the instants."""

    @abstractmethod
    def lanes(self, zero_ns: int) -> list[Encoded]:
        """Encode the events, each in the first lane where it nests. Call this only once."""

    @abstractmethod
    def close(self) -> None: ...


class _EncodedLine(LineBuilder):
    """Encodes each event's stats as it is added. Bytes are a tenth of a Python object's size."""

    def __init__(self, plane: "PlaneBuilder", name: str) -> None:
        super().__init__(plane, name)
        self._starts_ns, self._ends_ns, self._name_ids = array("q"), array("q"), array("I")
        self._encoded, self._bounds = bytearray(), array("q", [0])

    @property
    def events(self) -> int:
        return len(self._starts_ns)

    def add(
        self, name: str, start_ns: int, duration_ns: int = 0, stats: Stats | None = None
    ) -> None:
        validate_times(name, start_ns, duration_ns)
        self._starts_ns.append(start_ns)
        self._ends_ns.append(start_ns + duration_ns)
        self._name_ids.append(self.plane.event_id(name))
        if stats:
            self._encoded += self.plane.encode_stats(stats)
        self._bounds.append(len(self._encoded))

    def span_ns(self) -> tuple[int, int]:
        return min(self._starts_ns), max(self._ends_ns)

    def spans_near(self, instants_ns: Sequence[int]) -> Iterable[tuple[int, int]]:
        return zip(self._starts_ns, self._ends_ns, strict=True) if instants_ns else ()

    def lanes(self, zero_ns: int) -> list[Encoded]:
        lanes = Lanes()
        encoded: dict[int, bytearray] = defaultdict(bytearray)
        starts_ns, ends_ns, bounds = self._starts_ns, self._ends_ns, self._bounds
        order = sorted(range(len(starts_ns)), key=ends_ns.__getitem__, reverse=True)
        order.sort(key=starts_ns.__getitem__)
        for index in order:
            start_ns, end_ns = starts_ns[index], ends_ns[index]
            name_id = encode_varint(self._name_ids[index])
            offset_ps = encode_varint((start_ns - zero_ns) * 1000)
            duration_ps = encode_varint((end_ns - start_ns) * 1000)
            event = bytearray(b"\x08%b\x10%b\x18%b" % (name_id, offset_ps, duration_ps))
            event += self._encoded[bounds[index] : bounds[index + 1]]
            lane = encoded[lanes.place(start_ns, end_ns)]
            lane += b"\x22" + encode_varint(len(event))
            lane += event
        self.close()
        return list(map(Encoded.of, encoded.values()))

    def close(self) -> None:
        self._encoded = bytearray()


class PlaneBuilder:
    """Collects the lines of one process or device."""

    def __init__(self, name: str, plane_id: int) -> None:
        self.name = name
        self.id = plane_id
        self.stats: dict[str, StatValue] = {}
        self.lines: dict[Hashable, LineBuilder] = {}
        self.event_ids: dict[str, int] = {}
        self.stat_ids: dict[str, int] = {}
        """The ids of the stats' names, and of the texts that stats share."""
        cached = lru_cache(_CACHED_STATS, typed=True)
        self._encode_event_stat = cached(partial(self._encode_stat, b"\x22"))

    def line(self, key: Hashable, name: str | None = None) -> LineBuilder:
        """Get or create the line with this key. Lines are written in order of creation."""
        if (line := self.lines.get(key)) is None:
            line = self.lines[key] = _EncodedLine(self, str(key) if name is None else name)
        return line

    def count(self, name: str, at_ns: int, value: float, unit: str = "value") -> None:
        """Add a point to the counter called `name`."""
        self.line(COUNTERS_LINE).add(name, at_ns, 0, {unit: float(value)})

    def event_id(self, name: str) -> int:
        return self.event_ids.setdefault(name, len(self.event_ids) + 1)

    def stat_id(self, name: str) -> int:
        return self.stat_ids.setdefault(name, len(self.stat_ids) + 1)

    def encode_stats(self, stats: Stats) -> bytes:
        return b"".join(map(self._encode_event_stat, stats, stats.values()))

    def pieces(self, start_ns: int, origin_ns: int) -> Iterator[Encoded]:
        yield Encoded.of(b"".join(self._encode_stat(b"\x32", *it) for it in self.stats.items()))
        line_id = 0
        for line in self.lines.values():
            for number, events in enumerate(line.lanes(start_ns), start=1):
                line_id += 1
                header = XLine(id=line_id, display_id=line_id, name=lane_name(line.name, number))
                header.timestamp_ns = start_ns - origin_ns
                encoded = header.SerializeToString()
                size_bytes = len(encoded) + events.size_bytes
                yield Encoded.of(delimited_header(XPlane.LINES_FIELD_NUMBER, size_bytes) + encoded)
                yield events
        plane = XPlane(id=self.id, name=valid_utf8(self.name))
        for name, key in self.event_ids.items():
            plane.event_metadata[key].id, plane.event_metadata[key].name = key, valid_utf8(name)
        for name, key in self.stat_ids.items():
            plane.stat_metadata[key].id, plane.stat_metadata[key].name = key, valid_utf8(name)
        yield Encoded.of(plane.SerializeToString(deterministic=True))

    def _encode_stat(self, tag: bytes, name: str, value: StatValue) -> bytes:
        stat = b"\x08" + encode_varint(self.stat_id(name))
        if name == CORRELATION and isinstance(value, int):
            stat += b"\x18" + encode_varint(value % 2**64)  # As uint64_value.
        else:
            stat += self._encode_value(value)
        return tag + encode_varint(len(stat)) + stat

    def _encode_value(self, value: StatValue) -> bytes:
        if isinstance(value, int):
            if -(2**63) <= value < 2**64:
                return (b"\x20" if value < 2**63 else b"\x18") + encode_varint(value % 2**64)
            value = str(value) if value.bit_length() < 1000 else "(too large)"
        if isinstance(value, float):
            return b"\x11" + _pack_double(value)
        if isinstance(value, bytes):
            return b"\x32%b%b" % (encode_varint(len(value)), value)
        has_room = len(self.stat_ids) < _MAX_SHARED_STRINGS
        if value in self.stat_ids or (has_room and 0 < len(value) <= _MAX_SHARED_LENGTH):
            return b"\x38" + encode_varint(self.stat_id(value))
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
        return sum(line.events for line in self.lines())

    def span_ns(self) -> tuple[int, int]:
        """Return the earliest and the latest time among the window and all events."""
        spans = [line.span_ns() for line in self.lines() if line.events]
        if self.window_ns:
            spans.append(self.window_ns)
        return min((start for start, _ in spans), default=0), max((e for _, e in spans), default=0)

    def environment(self) -> XPlane:
        start_ns, stop_ns = self.span_ns()
        times = {START: start_ns, STOP: stop_ns} if is_unix_time(start_ns) else {}
        return environment_plane(None, {**times, RANK: self.rank, WORLD_SIZE: self.world_size})

    def header(self) -> XSpace:
        """Return the XSpace without its planes."""
        return XSpace(
            errors=map(valid_utf8, self.errors),
            warnings=map(valid_utf8, self.warnings),
            hostnames=map(valid_utf8, self.hostnames),
        )

    def write(self, output: BinaryIO) -> None:
        """Write the XSpace. The builder cannot be used afterwards."""
        space = self.header()
        space.planes.append(self.environment())
        tail = space.SerializeToString(deterministic=True)
        self.write_planes(output, self.span_ns()[0], room_bytes=MAX_MESSAGE_BYTES - len(tail))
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
            size = sum(piece.size_bytes for piece in pieces)
            if (room_bytes := room_bytes - size - 8) < 0:
                raise TraceError(TOO_LARGE)
            output.write(delimited_header(XSpace.PLANES_FIELD_NUMBER, size))
            output.writelines(chunk for piece in pieces for chunk in piece.chunks)

    def close(self) -> None:
        """Free the events now. Lines and planes form cycles, which Python collects only later."""
        for line in self.lines():
            line.close()

    def lines(self) -> Iterator[LineBuilder]:
        return (line for plane in self.planes.values() for line in plane.lines.values())


def valid_utf8(text: str) -> str:
    """Replace lone surrogates, which JSON and Python allow but protobuf refuses."""
    return text if text.isascii() else text.encode(errors="replace").decode()
