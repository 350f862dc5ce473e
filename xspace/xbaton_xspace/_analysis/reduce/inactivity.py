"""Measuring how long one source made no progress at the end of its trace, and where."""

from dataclasses import dataclass

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.breakdown import Layer
from xbaton_xspace._analysis.reduce.roles import IDLE_SPAN


@dataclass(frozen=True, slots=True)
class RecordingEnd:
    """When a source stopped recording, on the same time axis as its events."""

    stamp_ns: int = 0
    """The trace's stop time, or 0. Profilers stamp it after they have collected their events."""
    stopping_ns: int = 0
    """An upper bound on how long the collecting took."""
    closed_ns: int | None = None
    """The true end of recording, if the session's manifest gives it."""


@dataclass(frozen=True, slots=True)
class Inactivity:
    """The time from a source's last progress (an event's start or a step's end) to its stop."""

    min_ns: int = 0
    max_ns: int = 0
    """An upper bound, which assumes that the profiler stopped at once."""
    place: str = ""
    """Where the source was, such as "in load" or "after load"."""
    is_waiting: bool = False


def find_inactivity(layers: list[Layer], steps: Intervals, end: RecordingEnd) -> Inactivity:
    """Find the last event to start in the sorted layers, and the time since the last progress."""
    if not (layers := [layer for layer in layers if len(layer.intervals)]):
        return Inactivity()
    last = max(layers, key=lambda layer: layer.intervals.starts_ns[-1])
    start_ns, end_ns = int(last.intervals.starts_ns[-1]), int(last.intervals.ends_ns[-1])
    name = last.display_name(last.intervals.labels[-1])
    progress_ns = int(steps.ends_ns.max(initial=start_ns))
    if end.closed_ns is None:
        max_ns = max(end_ns, end.stamp_ns) - progress_ns
        min_ns = max(0, max_ns - end.stopping_ns)
    else:
        min_ns = max_ns = max(0, end.closed_ns - progress_ns)
    # A framework records nothing of an event that never ended, but the hook keeps open spans.
    if end_ns - progress_ns < min_ns / 2:
        return Inactivity(min_ns, max_ns, f"after {name}")
    if name == IDLE_SPAN:
        return Inactivity()
    return Inactivity(min_ns, max_ns, f"in {name}", is_waiting=last.kind == "wait")
