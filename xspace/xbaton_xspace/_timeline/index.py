"""An index of one source's events, from which any window is cut without reading its events.

Adding up the events under each pixel takes time in proportion to the trace, and totals that are
binned in advance are wrong at every other zoom. But the events of one nesting depth never overlap.
So a row keeps their starts in order, with running totals of their time, and the totals under a
pixel are the difference between two entries, which a binary search finds.

The rows lie in a nameless file that is mapped into memory. So only the pages that a search touches
need memory, and nothing is left to clean up.
"""

import errno
import mmap
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from xbaton_core.text import printable
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.events import SourceEvents
from xbaton_xspace._analysis.reduce.profile import divide
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, open_trace
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.nesting import lanes_of
from xbaton_xspace._timeline.model import MAX_ROWS, TrackKind
from xbaton_xspace._timeline.tracks import COMPUTE, WAIT, Symbol, Track, TrackReader

# A templated kernel's name can run to several thousand characters.
_MAX_NAME_CHARS = 300
# Looking at a trace must leave room for the next capture's manifest, and for a database.
SPARE_BYTES = 50 * 10**6


class _WriteError(Exception):
    """Carries an OSError past `open_trace`, which would take it for a failure to read."""


class Row(NamedTuple):
    """Events that are sorted and do not overlap."""

    starts_ns: Ints
    symbols: Ints
    busy_ns: Ints
    """The time in all earlier events. Like the next two, it ends with the time in all events."""
    compute_ns: Ints
    wait_ns: Ints

    @property
    def end_ns(self) -> int:
        return int(self.starts_ns[-1] + self.busy_ns[-1] - self.busy_ns[-2])


@dataclass(frozen=True, slots=True)
class IndexedTrack:
    name: str
    kind: TrackKind
    depth: int
    rows: list[Row]
    """At most MAX_ROWS."""


@dataclass(frozen=True, slots=True)
class Index:
    start_ns: int | None
    """The Unix time from which its times count."""
    tracks: list[IndexedTrack]
    """The most useful first."""
    symbols: list[Symbol]
    steps: Intervals
    extent_ns: tuple[int, int]
    size_bytes: int

    @property
    def events(self) -> int:
        return sum(len(row.starts_ns) for track in self.tracks for row in track.rows)

    def zero_ns(self, origin_ns: int | None) -> int:
        """Return where its times begin on the axis of a report with this origin."""
        return self.start_ns - origin_ns if self.start_ns and origin_ns else 0


@dataclass(slots=True)
class _WrittenTrack:
    """A track without its events, whose rows are in the file."""

    track: Track
    depth: int
    places: list[list[tuple[int, int]]] = field(default_factory=list)
    """For each column of each row: its length, and its offset in bytes."""


def build_index(subject: AnalysisInput, scratch: Path | None = None) -> Index:
    """Index a trace, in a file in the folder `scratch`.

    Raise TraceError if the trace is at fault, and OSError if the index cannot be written.
    """
    with tempfile.TemporaryFile(dir=scratch) as file:
        try:
            with open_trace(subject) as trace:
                if trace.history:
                    raise TraceError("it is a history, with step times and stacks but no events")
                events = SourceEvents(trace.planes)
                division = divide(events)
                reader = TrackReader(events, division)
                written = [
                    _write(it, reader.kinds, file) for it in reader.tracks() if len(it.events)
                ]
        except _WriteError as error:
            raise error.args[0] from None
        if not written:
            raise TraceError("it has no events with a time, other than counters")
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    tracks = [_mapped(each, mapped) for each in sorted(written, key=lambda it: it.track.order)]
    rows = [row for track in tracks for row in track.rows]
    return Index(
        start_ns=trace.outline.start_ns,
        tracks=tracks,
        symbols=[Symbol(_shortened(name), kind) for name, kind in reader.symbols],
        steps=division.steps.intervals,
        extent_ns=(min(int(it.starts_ns[0]) for it in rows), max(it.end_ns for it in rows)),
        size_bytes=len(mapped),
    )


def _write(track: Track, kinds: bytearray, file: BinaryIO) -> _WrittenTrack:
    """`kinds` has the letter of each symbol."""
    events = track.events.in_order()
    rows = _grouped(_depths(events))
    written = _WrittenTrack(replace(track, events=Intervals.joined([])), len(rows))
    for row in rows[:MAX_ROWS]:
        columns = _columns(events[row], kinds)
        written.places.append([(len(each), _append(each, file)) for each in columns])
    return written


def _append(column: Ints, file: BinaryIO) -> int:
    """Write a column, and return its offset."""
    try:
        disk, offset = os.fstatvfs(file.fileno()), file.tell()
        if disk.f_bavail * disk.f_frsize < column.nbytes + SPARE_BYTES:
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        file.write(np.ascontiguousarray(column, np.int64).data)
        file.flush()
    except OSError as error:
        raise _WriteError(error) from None
    return offset


def _grouped(keys: Ints) -> list[Ints]:
    """Return the indexes that have each key, from the lowest key up."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, 1 + np.flatnonzero(np.diff(keys[order])))


def _columns(events: Intervals, kinds: bytearray) -> Iterator[Ints]:
    """Yield the fields of a Row."""
    yield from (events.starts_ns, events.labels)
    lengths_ns, letters = events.lengths_ns, np.frombuffer(kinds, np.uint8)[events.labels]
    for counts in True, letters == ord(COMPUTE), letters == ord(WAIT):
        yield np.append(0, np.cumsum(lengths_ns * counts))


def _depths(events: Intervals) -> Ints:
    """Return each event's row. Those that overlap without nesting continue below the others."""
    lanes = lanes_of(events.starts_ns, events.ends_ns)
    if lanes is None:
        return _nesting_depths(events)
    depths, taken = np.zeros(len(events), np.int64), 0
    for lane in _grouped(lanes):
        depths[lane] = own = taken + _nesting_depths(events[lane])
        taken = int(own.max()) + 1
    return depths


def _nesting_depths(events: Intervals) -> Ints:
    """Count the earlier events that are still under way. An event of no length never is."""
    lasts = events.lengths_ns > 0
    ended = np.searchsorted(np.sort(events.ends_ns[lasts]), events.starts_ns, "right")
    return np.asarray(np.cumsum(lasts) - lasts - ended, np.int64)


def _mapped(written: _WrittenTrack, file: mmap.mmap) -> IndexedTrack:
    rows = [Row(*(np.frombuffer(file, np.int64, *at) for at in row)) for row in written.places]
    return IndexedTrack(_shortened(written.track.name), written.track.kind, written.depth, rows)


def _shortened(name: str) -> str:
    return printable(name[:_MAX_NAME_CHARS]) + "…" * (len(name) > _MAX_NAME_CHARS)
