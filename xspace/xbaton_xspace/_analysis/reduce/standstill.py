"""How long one source did nothing new at the end of its trace, and where it stood."""

from dataclasses import dataclass

from xbaton_core.text import printable
from xbaton_xspace._analysis.reduce.roles import IDLE_SPAN
from xbaton_xspace._analysis.stretches import Stretches

_MAX_NAME_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Ending:
    """When a source stopped recording, counted as its events are."""

    stamp_ns: int = 0
    """The trace's own end, if it has one. Profilers stamp it after they collected their events."""
    stopping_ns: int = 0
    """The longest that the collecting may have taken."""
    closed_ns: int | None = None
    """The true end, where a session tells it."""


@dataclass(frozen=True, slots=True)
class Standstill:
    """The time from the start of a source's last event to the end of its recording."""

    ns: int = 0
    longest_ns: int = 0
    """If the recording went on for as long as it may have."""
    place: str = ""
    """As in "in load" or "after load"."""
    is_waiting: bool = False


def find_standstill(
    layers: list[tuple[Stretches, list[str]]], steps: Stretches, ending: Ending
) -> Standstill:
    """Each layer is in order and comes with its names. The last one is the waiting."""
    lasts = [(int(each.starts_ns[-1]), row) for row, (each, _) in enumerate(layers) if len(each)]
    if not lasts:
        return Standstill()
    start_ns, row = max(lasts)
    layer, names = layers[row]
    end_ns, name = int(layer.ends_ns[-1]), printable(names[layer.labels[-1]][:_MAX_NAME_LENGTH])
    moved_ns = int(steps.ends_ns.max(initial=start_ns))
    if ending.closed_ns is None:
        longest_ns = max(end_ns, ending.stamp_ns) - moved_ns
        still_ns = max(0, longest_ns - ending.stopping_ns)
    else:
        still_ns = longest_ns = max(0, ending.closed_ns - moved_ns)
    # A framework records nothing of an event that never ended, but the hook keeps open spans.
    if end_ns - moved_ns < still_ns / 2:
        return Standstill(still_ns, longest_ns, f"after {name}")
    if name == IDLE_SPAN:
        return Standstill()
    return Standstill(still_ns, longest_ns, f"in {name}", is_waiting=row == len(layers) - 1)
