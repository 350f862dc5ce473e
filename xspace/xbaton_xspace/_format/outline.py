"""An XSpace's outline: its parsed headers, and the byte ranges of everything else."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from xbaton_protos.xplane_pb2 import XPlane, XSpace
from xbaton_xspace._errors import FramingError, TraceError
from xbaton_xspace._format.environment import ENVIRONMENT_PLANE, Environment, read_environment
from xbaton_xspace._format.lines import Line, scan_line
from xbaton_xspace._format.wire import Data, Field, Span, fields, parse

GPU_PREFIX = "/device:GPU:"
TPU_PREFIX = "/device:TPU:"
CUSTOM_PREFIX = "/device:CUSTOM:"

# Line timestamps past this (March 1973, or a trace three years long) are Unix times.
_UNIX_TIME_NS = 10**17
# The environment plane takes a few hundred bytes.
_MAX_ENVIRONMENT_BYTES = 1 << 20
# An empty plane or line takes two bytes in a file, but costs us a Python object, so we limit them.
# A merge of thousands of sources stays far below both limits.
_MAX_PLANES_AND_MESSAGES = 200_000
_MAX_LINES_IN_PLANE = 200_000


@dataclass(frozen=True, slots=True)
class Plane:
    header: XPlane
    """The plane without its lines and event metadata."""
    lines: tuple[Line, ...]
    event_metadata: tuple[Span, ...]
    """Byte ranges, each of which holds whole entries of the map."""

    @property
    def name(self) -> str:
        return self.header.name

    @property
    def has_events(self) -> bool:
        return any(line.has_events for line in self.lines)

    @property
    def is_device(self) -> bool:
        return self.name.startswith((GPU_PREFIX, TPU_PREFIX))

    @property
    def is_environment(self) -> bool:
        return self.name == ENVIRONMENT_PLANE and not self.lines


@dataclass(frozen=True, slots=True)
class Outline:
    header: XSpace
    """The XSpace without its planes."""
    planes: tuple[Plane, ...]
    """Every plane except the environment plane."""
    environment_plane: XPlane | None

    @property
    def environment(self) -> Environment:
        return read_environment(self.environment_plane or XPlane())

    @property
    def has_events(self) -> bool:
        return any(plane.has_events for plane in self.planes)

    @property
    def active_planes(self) -> int:
        return sum(plane.has_events for plane in self.planes)

    @property
    def active_devices(self) -> int:
        return sum(plane.is_device and plane.has_events for plane in self.planes)

    @property
    def start_ns(self) -> int | None:
        """The Unix time at which the trace begins, or None if the file does not record it."""
        stamps = (line.timestamp_ns for plane in self.planes for line in plane.lines)
        return self.environment.start_ns or min(filter(is_unix_time, stamps), default=None)


def read_event_metadata(data: Data, plane: Plane) -> XPlane:
    """Return a plane that holds only the event metadata, which an outline leaves unparsed."""
    parsed = XPlane()
    for run in plane.event_metadata:
        parsed.MergeFrom(parse(XPlane, data.read(*run), run.start))
    return parsed


def is_unix_time(timestamp_ns: int) -> bool:
    return timestamp_ns >= _UNIX_TIME_NS


def read_outline(data: Data, *, allow_empty: bool = False) -> Outline:
    """Outline a trace, checking its framing down to each event's length."""
    outline = extend_outline(Outline(XSpace(), (), None), data, 0)
    if not (outline.planes or outline.environment_plane or allow_empty):
        raise FramingError("it holds no planes")
    return outline


def extend_outline(known: Outline, data: Data, known_bytes: int) -> Outline:
    """Outline two joined traces. `known` outlines the first, which is not scanned again."""
    header = XSpace()
    header.CopyFrom(known.header)
    planes = [_read_plane(data, body) for body in _plane_bodies(data, header, known_bytes)]
    environment = next((plane.header for plane in planes if plane.is_environment), None)
    others = tuple(plane for plane in planes if not plane.is_environment)
    return Outline(header, known.planes + others, known.environment_plane or environment)


def peek_environment(data: Data) -> Environment:
    """Find the environment without scanning the other planes."""
    name = ENVIRONMENT_PLANE.encode()
    for body in list(_plane_bodies(data, XSpace())):
        if body.size <= _MAX_ENVIRONMENT_BYTES and name in data.read(*body):
            plane = _read_plane(data, body)
            if plane.is_environment:
                return read_environment(plane.header)
    return Environment()


def top_level_fields(data: Data, start: int = 0) -> list[Field]:
    """Locate the planes, errors, warnings and host names. Refuse an absurd number of them."""
    found = list(islice(fields(data, Span(start, data.size)), _MAX_PLANES_AND_MESSAGES + 1))
    if len(found) > _MAX_PLANES_AND_MESSAGES:
        raise _too_many(_MAX_PLANES_AND_MESSAGES, "planes and messages")
    return found


def _too_many(limit: int, what: str) -> TraceError:
    return TraceError(f"it has more than {limit:,} {what}, which no real trace does")


def _plane_bodies(data: Data, header: XSpace, start: int = 0) -> Iterator[Span]:
    """Yield each plane's byte range, and merge the other fields into `header`."""
    for field in top_level_fields(data, start):
        if field.number == XSpace.PLANES_FIELD_NUMBER:
            yield field.body
        else:
            header.MergeFrom(parse(XSpace, data.read(*field.whole), field.start))


def _read_plane(data: Data, body: Span) -> Plane:
    line_bodies: list[Span] = []
    event_metadata: list[Span] = []
    rest: list[Span] = []
    for field in fields(data, body):
        if field.number == XPlane.LINES_FIELD_NUMBER:
            line_bodies.append(field.body)
            if len(line_bodies) > _MAX_LINES_IN_PLANE:
                raise _too_many(_MAX_LINES_IN_PLANE, "lines in one plane")
            continue
        runs = event_metadata if field.number == XPlane.EVENT_METADATA_FIELD_NUMBER else rest
        if runs and runs[-1].end == field.start:
            runs[-1] = Span(runs[-1].start, field.end)
        else:
            runs.append(field.whole)
    lines = tuple(scan_line(data, each) for each in line_bodies)
    header = parse(XPlane, b"".join(data.read(*run) for run in rest), body.start)
    return Plane(header, lines, tuple(event_metadata))
