"""How long one source did nothing new at the end of its trace, and where it stood."""

from dataclasses import dataclass

from xbaton_xspace._analysis.reduce.breakdown import Layer
from xbaton_xspace._analysis.reduce.roles import IDLE_SPAN
from xbaton_xspace._analysis.stretches import Intervals


@dataclass(frozen=True, slots=True)
class RecordingEnd:
    """When a source stopped recording, counted as its events are."""

    stamp_ns: int = 0
    """The trace's own end, if it has one. Profilers stamp it after they collected their events."""
    stopping_ns: int = 0
    """The longest that the collecting may have taken."""
    closed_ns: int | None = None
    """The true end, where a session tells it."""


@dataclass(frozen=True, slots=True)
class Inactivity:
    """The time from the start of a source's last event to the end of its recording."""

    ns: int = 0
    longest_ns: int = 0
    """If the recording went on for as long as it may have."""
    place: str = ""
    """As in "in load" or "after load"."""
    is_waiting: bool = False


def find_inactivity(layers: list[Layer], steps: Intervals, end: RecordingEnd) -> Inactivity:
    """Each layer is in order and comes with its names. The last one is the waiting."""
    if not (layers := [layer for layer in layers if len(layer.intervals)]):
        return Inactivity()
    last = max(layers, key=lambda layer: layer.intervals.starts_ns[-1])
    start_ns, end_ns = int(last.intervals.starts_ns[-1]), int(last.intervals.ends_ns[-1])
    name = last.display_name(last.intervals.labels[-1])
    moved_ns = int(steps.ends_ns.max(initial=start_ns))
    if end.closed_ns is None:
        longest_ns = max(end_ns, end.stamp_ns) - moved_ns
        still_ns = max(0, longest_ns - end.stopping_ns)
    else:
        still_ns = longest_ns = max(0, end.closed_ns - moved_ns)
    # A framework records nothing of an event that never ended, but the hook keeps open spans.
    if end_ns - moved_ns < still_ns / 2:
        return Inactivity(still_ns, longest_ns, f"after {name}")
    if name == IDLE_SPAN:
        return Inactivity()
    return Inactivity(still_ns, longest_ns, f"in {name}", is_waiting=last.kind == "wait")
