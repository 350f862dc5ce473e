"""What one trace file holds."""

from dataclasses import dataclass
from pathlib import Path

from xbaton_xspace._formats import explaining_damage, readable
from xbaton_xspace._lines import count_events
from xbaton_xspace._outline import read_outline
from xbaton_xspace._verify import verify
from xbaton_xspace._wire import open_data


@dataclass(frozen=True, slots=True)
class PlaneSummary:
    name: str
    lines: int
    events: int


@dataclass(frozen=True, slots=True)
class Summary:
    size_bytes: int
    start_ns: int | None
    stop_ns: int | None
    clock_bound_ns: int | None
    merged_part: int | None
    events: int
    hostnames: list[str]
    errors: list[str]
    warnings: list[str]
    planes: list[PlaneSummary]


def summarise(path: Path, *, parse_all: bool = False) -> Summary:
    with readable(path) as plain, explaining_damage(plain), open_data(plain) as data:
        outline = read_outline(data)
        if parse_all:
            verify(data, outline)
        planes = [
            PlaneSummary(
                plane.name, len(plane.lines), sum(count_events(data, line) for line in plane.lines)
            )
            for plane in outline.planes
        ]
    environment = outline.environment
    return Summary(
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
    )
