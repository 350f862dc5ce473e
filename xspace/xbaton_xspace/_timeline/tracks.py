"""Reading a source's tracks, with each event classed as the analysis classes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xbaton_core.text import natural_key
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import chunks
from xbaton_xspace._analysis.reduce.events import Metadata, SourceEvents
from xbaton_xspace._analysis.reduce.profile import Division
from xbaton_xspace._analysis.reduce.roles import LAUNCH, Role
from xbaton_xspace._format.allocations import ALLOCATIONS_LINE
from xbaton_xspace._format.builder import COUNTERS_LINE, HOST_PLANE
from xbaton_xspace._format.counters import COUNTERS_PLANE
from xbaton_xspace._format.lines import Line
from xbaton_xspace._format.samples import SAMPLE_TIMES_LINE, SAMPLES_SUFFIX
from xbaton_xspace._timeline.model import TrackKind

COMPUTE, WAIT, SCOPE, FRAME, STEP = "cwspt"

_KIND_OF_ROLE = {Role.OP: COMPUTE, Role.COLLECTIVE: WAIT, Role.SCOPE: SCOPE, Role.STEP: STEP}
# These lines hold measurements, not work.
_NOT_SHOWN = COUNTERS_LINE, SAMPLE_TIMES_LINE, ALLOCATIONS_LINE
# The order of the tracks.
_ACTIVITY, _STEPS, _DEVICE, _MAIN_THREAD, _MAIN_STACK, _WORKING, _OTHER_DEVICE, _OTHER = range(8)


class Symbol(NamedTuple):
    name: str
    kind: str


@dataclass(frozen=True, slots=True)
class Track:
    name: str
    kind: TrackKind
    order: tuple[object, ...]
    """Sorts the useful tracks to the front."""
    events: Intervals
    """Labelled with their symbols' numbers."""


class TrackReader:
    def __init__(self, events: SourceEvents, division: Division) -> None:
        self._events, self._division = events, division
        self._counted = {id(each.line) for each in events.lines()}
        self._has_main_stack = False
        self.symbols: dict[Symbol, int] = {}
        """Numbers all that the tracks so far have used."""
        self.kinds = bytearray()
        """The letter of each symbol, by its number."""

    def tracks(self) -> Iterator[Track]:
        """Read one track at a time, in no particular order."""
        yield self._activity()
        steps = self._division.steps.intervals
        numbers = [self._number(f"Step {each}", STEP) for each in steps.labels.tolist()]
        yield Track("Steps", "steps", (_STEPS,), steps.relabelled(np.array(numbers, np.int64)))
        known = {id(each.plane): each.metadata for each in self._events.lines()}
        for reader in self._events.readers:
            if not reader.plane.name.startswith(COUNTERS_PLANE):
                meta = known.get(id(reader.plane)) or Metadata(reader)
                lines = (it for it in meta.plane.lines if it.has_events)
                yield from (self._line(meta, it) for it in lines if it.name not in _NOT_SHOWN)

    def _number(self, name: str, kind: str) -> int:
        if (symbol := Symbol(name, kind)) not in self.symbols:
            self.symbols[symbol] = len(self.symbols)
            self.kinds.append(ord(kind))
        return self.symbols[symbol]

    def _activity(self) -> Track:
        layers, parts = self._division.layers, []
        kinds = COMPUTE, WAIT, SCOPE, FRAME
        for layer, kind in zip(layers[:4], kinds, strict=True):
            used = np.flatnonzero(np.bincount(layer.intervals.labels))
            numbers = np.zeros(len(layer.names), np.int64)
            numbers[used] = [self._number(layer.names[label], kind) for label in used.tolist()]
            pieces = layer.intervals.relabelled(numbers[layer.intervals.labels])
            parts.append(_rejoined(pieces) if kind == FRAME else pieces)
        return Track("Activity", "activity", (_ACTIVITY,), Intervals.joined(parts))

    def _line(self, meta: Metadata, line: Line) -> Track:
        collector, symbols = chunks.Collector(), dict[int, Symbol]()
        for run in meta.reader.runs(line):
            self._events.classify(meta, line, run)
            keys, which = run.names
            symbols |= {key: self._symbol(meta, line, key) for key in keys if key not in symbols}
            numbers = np.array([self._number(*symbols[key]) for key in keys], np.int64)
            collector.add(run.events.relabelled(numbers[which])[run.timed])
        events, kinds = collector.finish(), {each.kind for each in symbols.values()}
        # A merge appends the source's name to each plane's.
        plane, name = meta.plane.name.partition(" [")[0], line.display_name or line.name
        if meta.plane.is_device:
            place = _DEVICE if plane == self._division.device else _OTHER_DEVICE
            order = place if id(line) in self._counted else _OTHER, natural_key(plane), -len(events)
            return Track(f"{plane.removeprefix('/device:')} {name}", "stream", order, events)
        if line.name.endswith(SAMPLES_SUFFIX):
            # The hook writes the main thread's samples first.
            place, self._has_main_stack = _OTHER if self._has_main_stack else _MAIN_STACK, True
            return Track(name, "stack", (place, [], -len(events)), events)
        launches = any(LAUNCH.match(each.name) for each in symbols.values())
        place = _WORKING if launches or kinds & {COMPUTE, WAIT, FRAME} else _OTHER
        place = _MAIN_THREAD if STEP in kinds else place
        name = name if plane.startswith(HOST_PLANE) else f"{plane} {name}"
        return Track(name, "thread", (place, [], -len(events)), events)

    def _symbol(self, meta: Metadata, line: Line, key: int) -> Symbol:
        label, role = meta.labels_and_roles[key]
        if label in self._events.python.places:
            return Symbol(meta.name(key), FRAME)
        # A line that sums up others, such as a device's "XLA Modules", does no work of its own.
        return Symbol(meta.name(key), _KIND_OF_ROLE[role] if id(line) in self._counted else SCOPE)


def _rejoined(pieces: Intervals) -> Intervals:
    """Join touching pieces with one label. A line is cut wherever the frames below it change."""
    if not len(pieces := pieces.in_order()):
        return pieces
    breaks = (pieces.starts_ns[1:] > pieces.ends_ns[:-1]) | (np.diff(pieces.labels) != 0)
    firsts, lasts = pieces[np.append(True, breaks)], pieces[np.append(breaks, True)]
    return Intervals(firsts.starts_ns, lasts.ends_ns, firsts.labels)
