"""Summarising a trace's planes, events and messages, for `xbaton inspect`."""

from dataclasses import dataclass
from pathlib import Path

from xbaton_xspace._format.file_types import explaining_damage
from xbaton_xspace._format.lines import count_events
from xbaton_xspace._format.numerics import DebuggedProcess, has_debugger_plane, read_watched
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.verify import verify
from xbaton_xspace._format.wire import open_data
from xbaton_xspace._importing.recognition import as_xspaces


@dataclass(frozen=True, slots=True)
class PlaneSummary:
    name: str
    lines: int
    events: int


@dataclass(frozen=True, slots=True)
class TraceSummary:
    source: str
    size_bytes: int
    """The size once unpacked or converted to a plain XSpace."""
    start_ns: int | None
    stop_ns: int | None
    clock_bound_ns: int | None
    merged_part: int | None
    events: int
    hostnames: list[str]
    errors: list[str]
    warnings: list[str]
    planes: list[PlaneSummary]
    watched: list[DebuggedProcess]


def summarise(path: Path, *, parse_all: bool = False) -> list[TraceSummary]:
    with as_xspaces(path) as sources:
        return [_summarise(name, plain, parse_all=parse_all) for name, plain in sources.items()]


def watched_in(path: Path, source: str) -> list[DebuggedProcess]:
    """Return the debugger's findings in a plain XSpace, without scanning other kinds of trace."""
    with explaining_damage(path), open_data(path) as data:
        if not has_debugger_plane(data):
            return []
        return list(read_watched(data, read_outline(data), source))


def _summarise(source: str, plain: Path, *, parse_all: bool) -> TraceSummary:
    with explaining_damage(plain), open_data(plain) as data:
        outline = read_outline(data)
        if parse_all:
            verify(data, outline)
        planes = []
        for plane in outline.planes:
            events = sum(count_events(data, line) for line in plane.lines)
            planes.append(PlaneSummary(plane.name, len(plane.lines), events))
        watched = list(read_watched(data, outline, source))
    environment = outline.environment
    return TraceSummary(
        source=source,
        size_bytes=data.size,
        start_ns=outline.start_ns,
        stop_ns=environment.stop_ns,
        clock_bound_ns=environment.clock_bound_ns,
        merged_part=environment.merged_part,
        events=sum(plane.events for plane in planes),
        hostnames=list(outline.header.hostnames),
        errors=list(outline.header.errors),
        warnings=list(outline.header.warnings),
        planes=planes,
        watched=watched,
    )
