"""Moving a trace in time by rewriting headers. Event bytes are only ever copied."""

from dataclasses import dataclass, replace

from xbaton_protos.xplane_pb2 import XLine, XPlane, XSpace
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.environment import CLOCK_BOUND, START, STOP, environment_plane
from xbaton_xspace._format.lines import Line
from xbaton_xspace._format.outline import Outline, Plane, is_unix_time
from xbaton_xspace._format.pieces import Piece, size_of
from xbaton_xspace._format.wire import delimited_header, varint_field

# Viewers count picoseconds in 63 bits, which last 106 days.
MAX_SPAN_NS = 100 * 86_400 * 10**9


@dataclass(frozen=True, slots=True)
class Shift:
    """Maps a trace's line timestamps onto a new time axis."""

    start_ns: int
    """The Unix time from which the trace's timestamps count."""
    zero_ns: int
    """The Unix time, on the trace's own clock, that becomes 0."""

    def apply(self, timestamp_ns: int) -> int:
        unix_ns = timestamp_ns if is_unix_time(timestamp_ns) else self.start_ns + timestamp_ns
        shifted_ns = unix_ns - self.zero_ns
        if abs(shifted_ns) <= MAX_SPAN_NS:
            return shifted_ns
        days = abs(shifted_ns) // (86_400 * 10**9)
        raise TraceError(f"it has events {days:,} days away from the rest, past the limit of 100")


@dataclass(frozen=True, slots=True)
class Alignment:
    """How one source's clock relates to its session's time axis."""

    offset_ns: int
    """The source's clock minus the coordinator's."""
    bound_ns: int
    origin_ns: int
    """The zero of the axis, on the coordinator's clock."""


def aligned(outline: Outline, alignment: Alignment) -> list[Piece]:
    """Return the pieces of the trace on the session's time axis. The bytes are deterministic."""
    shift, environment = _shift_and_environment(outline, alignment)
    return [
        *(piece for plane in outline.planes for piece in plane_pieces(plane, shift)),
        XSpace(planes=[environment]).SerializeToString(deterministic=True),
        outline.header.SerializeToString(deterministic=True),
    ]


def aligned_outline(outline: Outline, alignment: Alignment) -> Outline:
    """Return an outline through which the unchanged bytes read as `aligned` would write them."""
    shift, environment = _shift_and_environment(outline, alignment)

    def shifted(plane: Plane) -> Plane:
        lines = (replace(line, timestamp_ns=_timestamp_ns(line, shift)) for line in plane.lines)
        return replace(plane, lines=tuple(lines))

    return Outline(outline.header, tuple(map(shifted, outline.planes)), environment)


def plane_pieces(plane: Plane, shift: Shift) -> list[Piece]:
    """Return the pieces of one entry of `XSpace.planes`, with its lines shifted."""
    body: list[Piece] = [plane.header.SerializeToString(deterministic=True)]
    for line in plane.lines:
        body += _line_pieces(line, shift)
    body += plane.event_metadata
    return [delimited_header(XSpace.PLANES_FIELD_NUMBER, size_of(body)), *body]


def _shift_and_environment(outline: Outline, alignment: Alignment) -> tuple[Shift, XPlane]:
    zero_ns = alignment.origin_ns + alignment.offset_ns
    stop_ns = outline.environment.stop_ns
    stop_ns = stop_ns and stop_ns - alignment.offset_ns
    stats = {START: alignment.origin_ns, STOP: stop_ns, CLOCK_BOUND: alignment.bound_ns}
    environment = environment_plane(outline.environment_plane, stats)
    return Shift(outline.start_ns or zero_ns, zero_ns), environment


def _timestamp_ns(line: Line, shift: Shift) -> int:
    return shift.apply(line.timestamp_ns) if line.has_events else 0


def _line_pieces(line: Line, shift: Shift) -> list[Piece]:
    timestamp_ns = _timestamp_ns(line, shift)
    body: list[Piece] = [line.body]
    if timestamp_ns != line.timestamp_ns:
        # When a protobuf field occurs twice the last value wins, so the old one can stay.
        body.append(varint_field(XLine.TIMESTAMP_NS_FIELD_NUMBER, timestamp_ns))
    return [delimited_header(XPlane.LINES_FIELD_NUMBER, size_of(body)), *body]
