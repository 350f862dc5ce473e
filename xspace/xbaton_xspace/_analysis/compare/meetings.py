"""Working out which calls on different sources are one operation, which we call a meeting.

Traces seldom number their collectives, and many do not name the process group either. But the
members of a meeting are distinct sources, are all inside their calls at one instant, and leave at
about the same time. So calls are sorted by end, and neighbours are joined, the closest first, as
long as the first two conditions hold. That may join two groups that make the same call at once,
which does little harm.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.cohorts import Cohort
from xbaton_xspace._analysis.compare.stages import ranks_of
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.communication import Call, is_point_to_point, may_link_stages
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._format.columns import Ints

# Shares of a step: the error to allow in any time, and how far apart unnamed members may leave.
TOLERANCE_SHARE, _SPREAD_SHARE = 0.002, 0.05
_MAX_CHANCE_SHARE = 0.2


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


def find_meetings(cohort: Cohort, calls: Intervals, rows: Ints) -> Ints:
    """Number the meetings of `calls`, which are on one clock. `rows` gives each call's source."""
    sources, step_ns = cohort.sources, cohort.mean_step_ms * 1e6
    kinds = [(kind, source) for source in sources for kind in source.profile.calls.kinds]
    first_kinds = np.cumsum([0, *(len(each.profile.calls.kinds) for each in sources)])
    numbers: dict[Channel, int] = {}
    of_kind = [numbers.setdefault(channel_of(*each), len(numbers)) for each in kinds]
    kind_of = first_kinds[rows] + calls.labels
    channels = np.array(of_kind, np.int64)[kind_of]
    is_send = np.array(["send" in kind.name for kind, _ in kinds], bool)[kind_of]
    # A batch of sends and receives may have several partners, but a plain one has just one.
    are_plain = any(is_point_to_point(kind.name) for kind, _ in kinds)
    order = np.lexsort((calls.ends_ns, channels))
    parts = np.split(order, np.searchsorted(channels[order], np.arange(1, len(numbers))))
    meetings, tolerance_ns = np.arange(len(calls)), TOLERANCE_SHARE * step_ns
    for channel, part in zip(numbers, parts, strict=False):
        if channel.ends:
            sends, receives = part[is_send[part]], part[~is_send[part]]
            sends, receives = _pair_in_order(calls, sends, receives, tolerance_ns)
            meetings[receives] = sends
        elif len(part):
            limits = _limits(calls[part], rows[part], tolerance_ns)
            if are_plain and not channel.name:
                is_pair = np.append(np.diff(is_send[part]), False)
                limits = np.minimum(limits, np.arange(len(part)) + 1 + is_pair)
            is_named = bool(channel.name and channel.group)
            spread_ns = step_ns * (1 if is_named else _SPREAD_SHARE)
            is_first = _join_neighbours(calls.ends_ns[part], limits, spread_ns)
            if not is_named:
                is_first[1:] |= _are_out_of_turn(rows[part], cohort.roles, ~is_first[1:])
            meetings[part] = part[np.maximum.accumulate(np.arange(len(part)) * is_first)]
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


def _limits(calls: Intervals, rows: Ints, tolerance_ns: float) -> Ints:
    """Return for each call, sorted by end, the first index that its meeting cannot reach."""
    repeats, by_row = np.full(len(calls), len(calls)), np.argsort(rows, kind="stable")
    is_same = np.diff(rows[by_row]) == 0
    repeats[by_row[:-1][is_same]] = by_row[1:][is_same]
    late = np.searchsorted(np.maximum.accumulate(calls.starts_ns), calls.ends_ns + tolerance_ns)
    return np.minimum(np.minimum.accumulate(repeats[::-1])[::-1], late)


def _join_neighbours(ends_ns: Ints, limits: Ints, spread_ns: float) -> NDArray[np.bool_]:
    """Return whether each call is the first of its meeting."""
    gaps_ns, is_first = np.diff(ends_ns), np.ones(len(ends_ns), bool)
    closest, limit_of = np.argsort(gaps_ns, kind="stable"), limits.tolist()
    other_end = list(range(len(ends_ns)))
    for left in closest[gaps_ns[closest] <= spread_ns].tolist():
        first, last = other_end[left], other_end[left + 1]
        if last < limit_of[first]:
            other_end[first], other_end[last], is_first[left + 1] = last, first, False
    return is_first


def _are_out_of_turn(rows: Ints, roles: Ints, is_joined: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the neighbours that are peers, but of which one has made more calls than the other.

    Those met only by chance, and would hold each other up in a replay. But if that is true of many,
    the traces begin at different calls, and their counts say nothing.
    """
    by_row, turns = np.argsort(rows, kind="stable"), np.zeros_like(rows)
    turns[by_row] = np.arange(len(rows)) - np.searchsorted(rows[by_row], rows[by_row])
    are_peers = is_joined & (np.diff(roles[rows]) == 0)
    differ = are_peers & (np.diff(turns) != 0)
    return np.asarray(differ & (differ.sum() < _MAX_CHANCE_SHARE * are_peers.sum()))
