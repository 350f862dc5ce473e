"""How a debugger's findings about Inf and NaN are stored in an XSpace, and read back.

The importer puts totals in the plane's stats, and the first bad tensor in a marker event on its own
line. Aligning and merging move the marker like any event, and reading it parses no other event.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, get_type_hints

from xbaton_protos.xplane_pb2 import XLine, XPlane, XSpace
from xbaton_xspace._format.lines import windows
from xbaton_xspace._format.outline import Outline, Plane, top_level_fields
from xbaton_xspace._format.stats import Stats, read_stats, stat_names
from xbaton_xspace._format.wire import Data, fields

PLANE_NAME = "/host:CPU debugger"
MARKER = "First Inf or NaN"

_PREFIX = "tfdbg_"


@dataclass(frozen=True, slots=True)
class DebuggerCoverage:
    """How much of one process's run the debugger recorded."""

    host: str = ""
    modes: str = ""
    checked_tensors: int = 0
    bad_tensors: int = 0
    is_windowed: bool = False
    is_damaged: bool = False
    """Whether records were lost. A cut-off end after the first bad tensor does not count."""
    has_dropped_earlier: bool = False
    """Whether the circular buffer dropped records from before the first bad tensor."""

    def as_stats(self) -> dict[str, int | str]:
        return {_PREFIX + name: value for name, value in asdict(self).items()}


@dataclass(frozen=True, slots=True)
class BadOp:
    """An op that produced Inf or NaN. Fields that the dump did not record are None."""

    time_ns: int
    op_name: str | None = None
    op_type: str | None = None
    output_slot: int | None = None
    inputs: str | None = None
    device: str | None = None
    graph: str | None = None
    source_line: str | None = None
    function: str | None = None
    code: str | None = None
    dtype: str | None = None
    shape: str | None = None
    elements: int | None = None
    negative_inf: int | None = None
    positive_inf: int | None = None
    nan: int | None = None


@dataclass(frozen=True, slots=True)
class DebuggedProcess:
    """The debugger's findings for one process."""

    source: str
    host: str
    clock_bound_ns: int | None
    coverage: DebuggerCoverage
    first: BadOp | None


def has_debugger_plane(data: Data) -> bool:
    """Check only the planes' names, which is far quicker than outlining the trace."""
    wanted = PLANE_NAME.encode()
    for plane in top_level_fields(data):
        if plane.number == XSpace.PLANES_FIELD_NUMBER:
            names = (f for f in fields(data, plane.body) if f.number == XPlane.NAME_FIELD_NUMBER)
            if (name := next(names, None)) and data.read(*name.body).startswith(wanted):
                return True
    return False


def read_watched(data: Data, outline: Outline, source: str) -> Iterator[DebuggedProcess]:
    """Yield each debugged process. It is named `source`, unless a merge has named its plane."""
    for plane in outline.planes:
        if not plane.name.startswith(PLANE_NAME):
            continue
        name = plane.name.removeprefix(PLANE_NAME).strip().removeprefix("[").removesuffix("]")
        stats = read_stats(plane.header.stats, stat_names(plane.header))
        coverage = DebuggerCoverage(**_field_values(DebuggerCoverage, stats, _PREFIX))
        first = _read_marker(data, plane, outline.environment.start_ns or 0)
        bound_ns = outline.environment.clock_bound_ns
        host = coverage.host or name or source
        yield DebuggedProcess(name or source, host, bound_ns, coverage, first)


def _read_marker(data: Data, plane: Plane, origin_ns: int) -> BadOp | None:
    for line in plane.lines[:1]:
        parsed = next(windows(data, line.body, XLine), XLine())
        if parsed.name == MARKER and parsed.events:
            event = parsed.events[0]
            stats = read_stats(event.stats, stat_names(plane.header))
            stats["time_ns"] = origin_ns + line.timestamp_ns + event.offset_ps // 1000
            return BadOp(**_field_values(BadOp, stats))
    return None


def _field_values(kind: type, stats: Stats, prefix: str = "") -> dict[str, Any]:
    """Select the stats whose name and type match a field of the dataclass `kind`."""
    values = {}
    for name, expected in get_type_hints(kind).items():
        value = stats.get(prefix + name)
        if isinstance(value := bool(value) if expected is bool else value, expected):
            values[name] = value
    return values
