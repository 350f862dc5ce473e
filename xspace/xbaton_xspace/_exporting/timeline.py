"""Reading XSpaces for export, as tracks of decoded events, one window at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from xbaton_core.text import plural
from xbaton_protos.xplane_pb2 import XEvent, XLine, XStat
from xbaton_xspace._format import arrows
from xbaton_xspace._format.arrows import LOCAL_PREFIX, Direction
from xbaton_xspace._format.builder import CATEGORY, COUNTERS_LINE
from xbaton_xspace._format.lanes import Lanes
from xbaton_xspace._format.lines import Line, windows
from xbaton_xspace._format.outline import Plane, is_unix_time, read_event_metadata, read_outline
from xbaton_xspace._format.stats import stat_names, stat_value
from xbaton_xspace._format.wire import Data, open_data
from xbaton_xspace._merge.messages import Messages

Value = int | float | str
Flow = tuple[int, Direction]

_ARROW_IDS = frozenset({arrows.CORRELATION, arrows.PRODUCER, arrows.CONSUMER, arrows.FLOW})
_ARROW_TYPES = frozenset({arrows.PRODUCER_TYPE, arrows.CONSUMER_TYPE})


class TrackEvent(NamedTuple):
    name: str
    category: str
    start_ns: int
    end_ns: int
    arguments: dict[str, Value]
    flows: Sequence[Flow]
    """The arrows that touch this event. Their ids are unique across sources."""


LanedEvents = Iterator[tuple[int, TrackEvent]]
"""Events in order of start, each with the number of a lane in which it nests."""


@dataclass(frozen=True, slots=True)
class Track:
    source: str
    group: str
    name: str
    is_counters: bool
    events: LanedEvents


class Timeline:
    """One source's XSpace, or all parts of a merged file. Times are Unix times where known."""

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
        """Return the errors and warnings. They are complete only once all tracks were read."""
        untimed = [f"left out {plural(self._untimed, 'event')} with a count but no time"]
        return Messages(self._messages.errors, self._messages.warnings + untimed[: self._untimed])

    def tracks(self) -> Iterator[Track]:
        """Yield each track. Consume its events before asking for the next track."""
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
                events = self._events(_in_order(data, line), decoder, zero_ns)
                name = line.display_name or line.name or "(unnamed)"
                yield Track(source, group, name, line.name == COUNTERS_LINE, events)

    def _events(self, events: Iterable[XEvent], decoder: "_Decoder", zero_ns: int) -> LanedEvents:
        """Decode events and assign lanes, since viewers garble overlaps that do not nest."""
        lanes = Lanes()
        for encoded in events:
            if encoded.HasField("num_occurrences"):
                self._untimed += 1
            else:
                self.events += 1
                event = decoder.decode(encoded, zero_ns)
                yield lanes.place(event.start_ns, event.end_ns), event


def points_of(event: TrackEvent) -> Iterator[tuple[str, str, float]]:
    """Yield the name, unit and value of each counter that a counter event holds."""
    numbers = {key: value for key, value in event.arguments.items() if not isinstance(value, str)}
    for unit, value in numbers.items():
        if math.isfinite(value):
            yield f"{event.name} {unit}" if len(numbers) > 1 else event.name, unit, value


def _in_order(data: Data, line: Line) -> Iterable[XEvent]:
    """Return a line's events by start time. Only the rare unsorted line is held in memory."""

    def events() -> Iterator[XEvent]:
        return (event for window in windows(data, line.body, XLine) for event in window.events)

    def sort_key(event: XEvent) -> tuple[int, int]:
        return event.offset_ps, -event.duration_ps

    if all(first <= second for first, second in pairwise(map(sort_key, events()))):
        return events()
    return sorted(events(), key=sort_key)


class _Decoder:
    """Decodes one plane's events, whose names and stats refer to the plane's metadata."""

    def __init__(self, data: Data, plane: Plane, source_number: int) -> None:
        self._source_number = source_number
        self._direction = Direction.IN if plane.is_device else Direction.OUT
        self._names = stat_names(plane.header)
        # Most stats repeat, and a look-up by their bytes is quicker than decoding them.
        self._cached_argument = lru_cache(8192)(lambda stat: self._argument(XStat.FromString(stat)))
        self._kinds: dict[int, tuple[str, dict[str, Value]]] = {}
        for key, kind in read_event_metadata(data, plane).event_metadata.items():
            arguments = dict(map(self._argument, kind.stats))
            if kind.display_name and kind.display_name != kind.name:
                arguments["long_name"] = kind.name
            self._kinds[key] = kind.display_name or kind.name, arguments

    def decode(self, event: XEvent, zero_ns: int) -> TrackEvent:
        name, shared = self._kinds.get(event.metadata_id) or ("(unnamed)", {})
        stats = list(map(self._cached_argument, map(XStat.SerializeToString, event.stats)))
        arguments = shared | dict(stats)
        flows = () if _ARROW_IDS.isdisjoint(arguments) else self._flows(stats, arguments)
        category, offset_ps = str(arguments.pop(CATEGORY, "")), event.offset_ps
        start_ns = zero_ns + offset_ps // 1000
        end_ns = zero_ns + (offset_ps + max(event.duration_ps, 0)) // 1000
        return TrackEvent(name, category, start_ns, end_ns, arguments, flows)

    def _argument(self, stat: XStat) -> tuple[str, Value]:
        name = self._names.get(stat.metadata_id, "(unnamed)").removeprefix(LOCAL_PREFIX)
        value = stat_value(stat, self._names)
        return name, f"({plural(len(value), 'byte')})" if isinstance(value, bytes) else value

    def _flows(self, stats: list[tuple[str, Value]], arguments: dict[str, Value]) -> list[Flow]:
        """Return the event's arrows, and remove their stats from `arguments`. `flow` may repeat."""
        flows = []
        for name, value in stats:
            if name not in _ARROW_IDS or not isinstance(value, int):
                continue
            if name == arrows.CORRELATION:
                flows.append((self._id(0, value), self._direction))
            elif name == arrows.FLOW:
                flows.append((self._id(1, value >> 2), Direction(value & 3 or 3)))
            else:
                is_producer = name == arrows.PRODUCER
                kind = arguments.get(arrows.PRODUCER_TYPE if is_producer else arrows.CONSUMER_TYPE)
                if kind != arrows.LAUNCH_TYPE or (arrows.CORRELATION, value) not in stats:
                    flow_id = self._id(2, value, kind if isinstance(kind, int) else 0)
                    flows.append((flow_id, Direction.OUT if is_producer else Direction.IN))
            arguments.pop(name, None)
        for name in _ARROW_TYPES:
            arguments.pop(name, None)
        return flows

    def _id(self, *key: int) -> int:
        """Make an arrow id unique across sources. Hashing needs no memory, unlike a table."""
        digest = blake2b(repr((self._source_number, key)).encode(), digest_size=8).digest()
        return int.from_bytes(digest) >> 1
