"""A stretch of a timeline, as the daemon serves it and the one-file report embeds it.

All times are in ms from the report's `origin_ns`, as the report's own are. This module loads no
NumPy, so that the daemon can describe the reply.
"""

from dataclasses import dataclass, field
from typing import Literal

# The most rows that a window shows of one source.
MAX_ROWS = 400
# A window that would have more marks gets wider pixels. This many are about 5 MB of JSON.
MAX_MARKS = 100_000

TrackKind = Literal["activity", "steps", "stream", "thread", "stack"]


@dataclass(frozen=True, slots=True)
class TimelineRow:
    """The marks of one nesting depth, in columns. They are sorted, and do not overlap.

    A mark is one event, with its true start and length even if it reaches out of the window. Or it
    is a block of events that are each shorter than `pixel_ms`, and that begin in the same pixel.
    """

    start_ms: list[float]
    ms: list[float]
    name: list[int]
    """An index into the source's `names`. A block is named for the event in the middle of its busy
    time, and so for any event that takes more than half of that."""
    kinds: str
    """A letter for each mark: `c` compute, `w` a collective, `s` a scope, `p` a Python frame, or
    `t` a step. A block has the letter of the event for which it is named."""
    count: list[int]
    """How many events the mark stands for. More than 1 makes it a block."""
    busy_ms: list[float]
    """The time that its events cover. For one event, that is `ms`."""
    compute_ms: list[float]
    """The part of `busy_ms` in events of kind `c`."""
    wait_ms: list[float]
    """The part of `busy_ms` in events of kind `w`."""


@dataclass(frozen=True, slots=True)
class TimelineTrack:
    name: str
    kind: TrackKind
    """`activity` has one row, in which each instant counts once, as in the report's figures: there
    a collective is waiting only while nothing computes. `steps` has the report's steps. The others
    are a device's stream, a host's thread, and a thread's sampled Python stacks."""
    depth: int
    """How many rows the track has. If `rows` is shorter, the deepest are left out."""
    rows: list[TimelineRow]
    """Outermost first."""


@dataclass(frozen=True, slots=True)
class TimelineSource:
    name: str
    absence: str | None = None
    """Why there are no tracks, and what to do about it."""
    extent_ms: tuple[float, float] | None = None
    """When its first event begins and its last one ends, in the whole trace."""
    names: list[str] = field(default_factory=list)
    tracks: list[TimelineTrack] = field(default_factory=list)
    """The most useful first. Every window of a source has the same tracks and rows."""
    notes: list[str] = field(default_factory=list)
    """What is left out."""


@dataclass(frozen=True, slots=True)
class TimelineWindow:
    from_ms: float
    to_ms: float
    pixel_ms: float
    """Every event that lasts this long is a mark of its own. It is the window's length over the
    width that was asked for, or more if the reply would otherwise be too large."""
    sources: list[TimelineSource]
    """In the order in which they were asked for."""
    title: str | None = None
    """In a one-file report: what the window shows, such as "Step 12"."""
    step: int | None = None
    """In a one-file report: the step around which the window was cut."""
    findings: list[int] = field(default_factory=list)
    """In a one-file report: the positions among the report's `findings` of those that it shows."""
