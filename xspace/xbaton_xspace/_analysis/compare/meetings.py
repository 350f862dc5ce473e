"""Working out which calls on different sources are one operation, which we call a meeting.

Traces seldom number their collectives, and many do not name the process group either. But the
members of a meeting are distinct sources, are all inside their calls at one instant, and leave at
about the same time. So calls are sorted by end, and neighbours are joined, the closest first, as
long as the first two conditions hold. That may join two groups that happen to meet at once, which
misplaces no more than their transfer time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xbaton_xspace._analysis.compare.stages import ranks_of
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.communication import Call, may_link_stages
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._format.columns import Ints

# Shares of a step: the error to allow in any time, and how far apart unnamed members may leave.
TOLERANCE_SHARE, _SPREAD_SHARE = 0.002, 0.05


@dataclass(frozen=True, slots=True)
class Channel:
    """Calls that may meet each other."""

    name: str
    """Empty for sends and receives."""
    group: str
    ends: tuple[int, int] | None = None
    """The ranks that send and receive, if known."""


def channel_of(call: Call, source: SourceProfile) -> Channel:
    if not may_link_stages(call.name):
        return Channel(call.name, call.group)
    ranks = ranks_of(call.group)
    if call.peer is None or call.peer >= len(ranks) or source.rank is None:
        return Channel("", call.group)
    ends = source.rank, ranks[call.peer]
    return Channel("", call.group, ends if "send" in call.name else (ends[1], ends[0]))


def find_meetings(
    sources: Sequence[SourceProfile], calls: Intervals, rows: Ints, step_ns: float
) -> Ints:
    """Number the meetings of `calls`, which are on one clock. `rows` gives each call's source."""
    numbers: dict[Channel, int] = {}
    of_kind = [
        numbers.setdefault(channel_of(kind, source), len(numbers))
        for source in sources
        for kind in source.profile.calls.kinds
    ]
    first_kinds = np.cumsum([0, *(len(each.profile.calls.kinds) for each in sources)])
    channels = np.array(of_kind, np.int64)[first_kinds[rows] + calls.labels]
    order = np.lexsort((calls.ends_ns, channels))
    parts = np.split(order, np.searchsorted(channels[order], np.arange(1, len(numbers))))
    meetings, tolerance_ns = np.arange(len(calls)), TOLERANCE_SHARE * step_ns
    for channel, part in zip(numbers, parts, strict=False):
        if channel.ends:
            is_send = np.array([sources[row].rank == channel.ends[0] for row in rows[part]], bool)
            sends, receives = _pair_in_order(calls, part[is_send], part[~is_send], tolerance_ns)
            meetings[receives] = sends
        elif len(part):
            spread_ns = step_ns * (1 if channel.name and channel.group else _SPREAD_SHARE)
            meetings[part] = part[
                _join_neighbours(calls[part], rows[part], tolerance_ns, spread_ns)
            ]
    return meetings


def _pair_in_order(
    calls: Intervals, sends: Ints, receives: Ints, tolerance_ns: float
) -> tuple[Ints, Ints]:
    """Pair sends with receives as late as causality allows. A buffered send may end long before."""
    if not (len(sends) and len(receives)):
        return sends[:0], receives[:0]
    begun = np.searchsorted(np.sort(calls.starts_ns[sends]), calls.ends_ns[receives] + tolerance_ns)
    is_inside = (begun < len(sends)) | (np.arange(len(receives)) == 0)
    ahead = int((begun - 1 - np.arange(len(receives)))[is_inside].min())
    turns = np.arange(max(0, -ahead), min(len(receives), len(sends) - ahead))
    return sends[turns + ahead], receives[turns]


def _join_neighbours(calls: Intervals, rows: Ints, tolerance_ns: float, spread_ns: float) -> Ints:
    """Return for each call, sorted by end, the index of the first call of its meeting."""
    count, by_row = len(calls), np.argsort(rows, kind="stable")
    repeats = np.full(count, count)
    is_same = np.diff(rows[by_row]) == 0
    repeats[by_row[:-1][is_same]] = by_row[1:][is_same]
    late = np.searchsorted(np.maximum.accumulate(calls.starts_ns), calls.ends_ns + tolerance_ns)
    # A meeting that begins with a call must end before this index.
    limits = np.minimum(np.minimum.accumulate(repeats[::-1])[::-1], late).tolist()
    gaps_ns, other_end = np.diff(calls.ends_ns), list(range(count))
    closest = np.argsort(gaps_ns, kind="stable")
    is_first = np.ones(count, bool)
    for left in closest[gaps_ns[closest] <= spread_ns].tolist():
        first, last = other_end[left], other_end[left + 1]
        if last < limits[first]:
            other_end[first], other_end[last], is_first[left + 1] = last, first, False
    return np.maximum.accumulate(np.arange(count) * is_first)
