"""XSpaces as sources, groups and tracks of events, read a window at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from xbaton_core.text import plural
from xbaton_protos.xplane_pb2 import XEvent, XLine, XPlane, XStat
from xbaton_xspace._format import links as _links
from xbaton_xspace._format.builder import CATEGORY, COUNTERS_LINE
from xbaton_xspace._format.lanes import Lanes
from xbaton_xspace._format.lines import Line, windows
from xbaton_xspace._format.links import LOCAL_PREFIX, Direction
from xbaton_xspace._format.outline import Plane, is_unix_time, read_outline
from xbaton_xspace._format.wire import Data, open_data, parse
from xbaton_xspace._merge.merge import Messages

Value = int | float | str

_LINKS = frozenset({_links.CORRELATION, _links.PRODUCER, _links.CONSUMER, _links.FLOW})
_LINK_TYPES = frozenset({_links.PRODUCER_TYPE, _links.CONSUMER_TYPE})


class Event(NamedTuple):
    name: str
    category: str
    start_ns: int
    end_ns: int
    arguments: dict[str, Value]
    flows: Sequence[tuple[int, Direction]]
    """Their ids are unique across sources."""


@dataclass(frozen=True, slots=True)
class Track:
    source: str
    group: str
    name: str
    is_counters: bool
    events: Iterator[tuple[int, Event]]
    """By start, each with the number of a lane in which it nests."""


class Timeline:
    """One source's XSpace, or the parts of a merged one. Times are Unix times if they are known."""

    def __init__(self, paths: Sequence[Path], name: str, messages: Messages | None = None) -> None:
        self._paths = paths
        self._name = name
        self._source_numbers: dict[str, int] = {}
        self._untimed = 0
        self.events = 0
        with open_data(paths[0]) as data:
            outline = read_outline(data)
        self.start_ns = outline.start_ns or 0
        self._is_merged = bool(outline.environment.merged_part)
        header = outline.header
        self._messages = messages or Messages(list(header.errors), list(header.warnings))

    @property
    def sources(self) -> int:
        return len(self._source_numbers)

    def messages(self) -> Messages:
        """These are complete once the tracks have been read."""
        untimed = [f"left out {plural(self._untimed, 'event')} with a count but no time"]
        return Messages(self._messages.errors, self._messages.warnings + untimed[: self._untimed])

    def tracks(self) -> Iterator[Track]:
        """Each track's events must be read before the next track is asked for."""
        for path in self._paths:
            with open_data(path) as data:
                for plane in read_outline(data).planes:
                    if plane.has_events:
                        yield from self._tracks_of(data, plane)

    def _tracks_of(self, data: Data, plane: Plane) -> Iterator[Track]:
        group, source = plane.name, self._name
        if self._is_merged and group.endswith("]"):
            group, _, source = group[:-1].partition(" [")
        number = self._source_numbers.setdefault(source, len(self._source_numbers))
        decoder = _Decoder(data, plane, number)
        for line in plane.lines:
            if line.has_events:
                zero_ns = line.timestamp_ns
                zero_ns += 0 if is_unix_time(zero_ns) else self.start_ns
                events = (decoder.decode(each, zero_ns) for each in self._timed(data, line))
                name = line.display_name or line.name or "(unnamed)"
                yield Track(source, group, name, line.name == COUNTERS_LINE, _in_lanes(events))

    def _timed(self, data: Data, line: Line) -> Iterator[XEvent]:
        for event in _in_order(data, line):
            if event.HasField("num_occurrences"):
                self._untimed += 1
            else:
                self.events += 1
                yield event


def points_of(event: Event) -> Iterator[tuple[str, str, float]]:
    """For an event of a track of counters: each graph's name, its unit and the value."""
    numbers = {key: value for key, value in event.arguments.items() if not isinstance(value, str)}
    for unit, value in numbers.items():
        if math.isfinite(value):
            yield f"{event.name} {unit}" if len(numbers) > 1 else event.name, unit, value


def _in_order(data: Data, line: Line) -> Iterable[XEvent]:
    """Only a line that is out of order, as few are, is held in memory."""

    def events() -> Iterator[XEvent]:
        return (event for window in windows(data, line.body, XLine) for event in window.events)

    def place(event: XEvent) -> tuple[int, int]:
        return event.offset_ps, -event.duration_ps

    if all(first <= second for first, second in pairwise(map(place, events()))):
        return events()
    return sorted(events(), key=place)


def _in_lanes(events: Iterable[Event]) -> Iterator[tuple[int, Event]]:
    """Viewers drop or garble a span that overlaps another on its track without nesting."""
    lanes = Lanes()
    for event in events:
        yield lanes.place(event.start_ns, event.end_ns), event


class _Decoder:
    """Looks up the names that one plane's events refer to by number."""

    def __init__(self, data: Data, plane: Plane, source_number: int) -> None:
        self._source_number = source_number
        self._direction = Direction.IN if plane.is_device else Direction.OUT
        self._strings = {key: each.name for key, each in plane.header.stat_metadata.items()}
        self._stat_names = {
            key: name.removeprefix(LOCAL_PREFIX) for key, name in self._strings.items()
        }
        # Most stats repeat, and their bytes are quicker to look up than their fields are to read.
        self._recent_argument = lru_cache(8192)(lambda stat: self._argument(XStat.FromString(stat)))
        self._kinds: dict[int, tuple[str, dict[str, Value]]] = {}
        for run in plane.event_metadata:
            for key, kind in parse(XPlane, data.read(*run), run.start).event_metadata.items():
                arguments = dict(map(self._argument, kind.stats))
                if kind.display_name and kind.display_name != kind.name:
                    arguments["long_name"] = kind.name
                self._kinds[key] = kind.display_name or kind.name, arguments

    def decode(self, event: XEvent, zero_ns: int) -> Event:
        name, shared = self._kinds.get(event.metadata_id) or ("(unnamed)", {})
        stats = list(map(self._recent_argument, map(XStat.SerializeToString, event.stats)))
        arguments = shared | dict(stats)
        flows = () if _LINKS.isdisjoint(arguments) else self._flows(stats, arguments)
        offset_ps = event.offset_ps
        return Event(
            name,
            str(arguments.pop(CATEGORY, "")),
            zero_ns + offset_ps // 1000,
            zero_ns + (offset_ps + max(event.duration_ps, 0)) // 1000,
            arguments,
            flows,
        )

    def _argument(self, stat: XStat) -> tuple[str, Value]:
        kind = stat.WhichOneof("value")
        value = getattr(stat, kind) if kind else ""
        if kind == "ref_value":
            value = self._strings.get(stat.ref_value, "")
        elif kind == "bytes_value":
            value = f"({plural(len(value), 'byte')})"
        return self._stat_names.get(stat.metadata_id, "(unnamed)"), value

    def _flows(
        self, stats: list[tuple[str, Value]], arguments: dict[str, Value]
    ) -> list[tuple[int, Direction]]:
        """Take the links out of the arguments. An event may have the stat `flow` several times."""
        flows = []
        for name, value in stats:
            if name not in _LINKS or not isinstance(value, int):
                continue
            if name == _links.CORRELATION:
                flows.append((self._id(0, value), self._direction))
            elif name == _links.FLOW:
                flows.append((self._id(1, value >> 2), Direction(value & 3 or 3)))
            else:
                is_producer = name == _links.PRODUCER
                kind = arguments.get(_links.PRODUCER_TYPE if is_producer else _links.CONSUMER_TYPE)
                if kind != _links.LAUNCH_TYPE or (_links.CORRELATION, value) not in stats:
                    flow_id = self._id(2, value, kind if isinstance(kind, int) else 0)
                    flows.append((flow_id, Direction.OUT if is_producer else Direction.IN))
            arguments.pop(name, None)
        for name in _LINK_TYPES:
            arguments.pop(name, None)
        return flows

    def _id(self, *key: int) -> int:
        """A hash, unlike a table of ids, takes no memory."""
        digest = blake2b(repr((self._source_number, key)).encode(), digest_size=8).digest()
        return int.from_bytes(digest) >> 1
