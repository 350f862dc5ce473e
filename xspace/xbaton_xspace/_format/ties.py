"""Moving events by picoseconds, so that no event ends at the same time as one around it.

When XProf sums up host ops, it closes two that end together in the wrong order, and then leaves
out the inner one and all those around both. Traces in whole microseconds are full of such ties.
Every start, end and duration stays within its nanosecond.
"""

from collections.abc import Sequence
from itertools import islice
from operator import eq

_MAX_DELAY_PS = 999


def delays_ps(
    starts_ns: Sequence[int], ends_ns: Sequence[int], order: Sequence[int]
) -> dict[int, tuple[int, int]]:
    """Return the delays of start and end, by index. In `order`, an event precedes its children."""
    ascending_ns = sorted(ends_ns)
    if not any(map(eq, ascending_ns, islice(ascending_ns, 1, None))):
        return {}
    delays: dict[int, tuple[int, int]] = {}
    # By time: the delay of the last end there, for which an event that starts there must wait.
    latest_ps: dict[int, int] = {}
    previous_end_ns = None
    for index in sorted(order, key=ends_ns.__getitem__, reverse=True)[::-1]:
        start_ns, end_ns = starts_ns[index], ends_ns[index]
        if start_ns == end_ns:
            continue
        start_ps = end_ps = latest_ps.get(start_ns, 0)
        if end_ns == previous_end_ns:
            end_ps = min(max(end_ps, latest_ps.get(end_ns, 0) + 1), _MAX_DELAY_PS)
        if end_ps:
            delays[index], latest_ps[end_ns] = (start_ps, end_ps), end_ps
        previous_end_ns = end_ns
    for index in order:
        if starts_ns[index] == ends_ns[index] and (delay_ps := latest_ps.get(starts_ns[index])):
            delays[index] = delay_ps, delay_ps
    return delays
