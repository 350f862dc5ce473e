"""Moving events by picoseconds, so that no event ends at the same time as one around it.

When XProf sums up host ops, it closes two that end together in the wrong order, and then leaves
out the inner one and all those around both. Traces in whole microseconds are full of such ties.
Every start, end and duration stays within its nanosecond.
"""

from array import array

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._format.columns import Ints

_MAX_DELAY_PS = 999


def delays_ps(starts_ns: Ints, ends_ns: Ints) -> NDArray[np.int16] | None:
    """Return two rows, the delays of starts and of ends, or None. Events precede their children."""
    lasts = ends_ns > starts_ns
    ascending_ns = np.sort(ends_ns[lasts])
    tied_ns = ascending_ns[1:][ascending_ns[1:] == ascending_ns[:-1]]
    if not len(tied_ns):
        return None
    # Only two kinds of event move: those in a tie, and those that start as another ends.
    follows = _places(starts_ns, ascending_ns)
    moved = np.flatnonzero(lasts & ((follows >= 0) | (_places(ends_ns, tied_ns) >= 0)))[::-1]
    moved = moved[np.argsort(ends_ns[moved], kind="stable")]
    ends = _places(ends_ns[moved], ascending_ns)
    # For each of `ascending_ns`: the delay of the last end there, which a start there must wait
    # for. The last entry stays zero, for all other times.
    latest_ps, moved_ps = array("h", [0]) * (len(ascending_ns) + 1), array("h")
    previous_end = None
    for start, end in zip(follows[moved].data, ends.data, strict=True):
        delay_ps = latest_ps[start]
        if end == previous_end and delay_ps <= latest_ps[end]:
            delay_ps = min(latest_ps[end] + 1, _MAX_DELAY_PS)
        latest_ps[end], previous_end = delay_ps, end
        moved_ps.append(delay_ps)
    delays = np.tile(np.asarray(latest_ps)[follows], (2, 1))
    delays[1, moved] = moved_ps
    return delays


def _places(times_ns: Ints, ascending_ns: Ints) -> Ints:
    """Return where each time first occurs in `ascending_ns`, or -1."""
    places = np.searchsorted(ascending_ns, times_ns)
    places[ascending_ns.take(places, mode="clip") != times_ns] = -1
    return places
