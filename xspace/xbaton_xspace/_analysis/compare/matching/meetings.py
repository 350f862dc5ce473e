"""Working out which calls on different sources are one operation, which we call a meeting.

Traces seldom number their collectives, and many do not name the process group either. But the
members of a meeting are distinct sources, are all inside their calls at one instant, and leave at
about the same time. So calls are sorted by end, and neighbours are joined, the closest first, as
long as the first two conditions hold. That may join two groups that make the same call at once,
which does little harm.

A large job has thousands of channels. They are laid end to end in time, and worked on in batches.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.matching.channels import Channel, channel_of
from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce.communication import is_point_to_point
from xbaton_xspace._analysis.rows import BATCH_SIZE, Array, Rows, batches, stable_order
from xbaton_xspace._format.columns import Ints

# Shares of a step: the error to allow in any time, and how far apart unnamed members may leave.
TOLERANCE_SHARE, _SPREAD_SHARE = 0.002, 0.05
_MAX_CHANCE_SHARE = 0.2
# A float holds every whole number of nanoseconds up to this.
_MAX_EXACT_NS = 2**53
# Shares of a step. Calls that end this close together are tried as whole meetings first.
_CLOSE_SHARES = 1 / 32, 1 / 256, 1 / 2048, 1 / 16384

Bools = NDArray[np.bool_]


class _Batch(NamedTuple):
    """Some channels' calls, sorted by channel and end. No two channels are within a step."""

    channels: list[Channel]
    by_channel: Rows
    starts_ns: Ints
    ends_ns: Ints
    rows: Array
    is_send: Bools


def find_meetings(cohort: Cohort, calls: Intervals, rows: Array) -> NDArray[np.int32]:
    """Number the meetings of `calls`, which are on one clock. `rows` gives each call's source.

    The calls' labels count through the kinds of all sources.
    """
    sources, step_ns = cohort.sources, cohort.mean_step_ms * 1e6
    kinds = [kind for source in sources for kind in source.profile.calls.kinds]
    of_kind = [channel_of(kind, each) for each in sources for kind in each.profile.calls.kinds]
    channels = sorted(dict.fromkeys(of_kind), key=lambda each: bool(each.ends))
    numbers = {channel: number for number, channel in enumerate(channels)}
    of_call = np.array([numbers[each] for each in of_kind], np.int32)[calls.labels]
    by_channel = Rows.of(np.bincount(of_call, minlength=len(channels)))
    order = stable_order(of_call).astype(np.int32)
    is_send = np.array(["send" in kind.name for kind in kinds], bool)[calls.labels]
    # A batch of sends and receives may have several partners, but a plain one has just one.
    are_plain = any(map(is_point_to_point, {kind.name for kind in kinds}))
    span_ns = int(calls.ends_ns.max(initial=0) - calls.starts_ns.min(initial=0) + 2 * step_ns) + 1
    # A batch must also be short enough in time, and those with known ends begin a new one.
    sizes = by_channel.lengths + BATCH_SIZE * span_ns // _MAX_EXACT_NS
    sizes[sum(not each.ends for each in channels) :][:1] += BATCH_SIZE
    leaders = np.empty(len(calls), np.int32)
    for some in batches(sizes):
        part = order[by_channel.firsts[some.start] : by_channel.firsts[some.stop]]
        own = Rows.of(by_channel.lengths[some])
        offsets_ns = span_ns * np.arange(len(own))
        part = part[stable_order(calls.ends_ns[part] + own.spread(offsets_ns))]
        batch = _Batch(
            channels=channels[some],
            by_channel=own,
            starts_ns=calls.starts_ns[part] + own.spread(offsets_ns),
            ends_ns=calls.ends_ns[part] + own.spread(offsets_ns),
            rows=rows[part],
            is_send=is_send[part],
        )
        if batch.channels[0].ends:
            leaders[part] = part[_pair_in_order(batch, TOLERANCE_SHARE * step_ns)]
        elif len(part):
            leaders[part] = part[_group(batch, cohort, are_plain=are_plain)]
    is_leader = leaders == np.arange(len(calls), dtype=np.int32)
    return np.cumsum(is_leader, dtype=np.int32)[leaders] - 1


def _pair_in_order(batch: _Batch, tolerance_ns: float) -> Ints:
    """Pair sends with receives as late as causality allows. A buffered send may end long before.

    Return for each receive its send, and for any other call itself.
    """
    sends, receives = np.flatnonzero(batch.is_send), np.flatnonzero(~batch.is_send)
    sent, received = batch.by_channel.where(batch.is_send), batch.by_channel.where(~batch.is_send)
    firsts, counts = received.spread(sent.firsts[:-1]), received.spread(sent.lengths)
    begun = np.searchsorted(np.sort(batch.starts_ns[sends]), batch.ends_ns[receives] + tolerance_ns)
    begun, turns = begun - firsts, received.places()
    is_inside = (begun < counts) | (turns == 0)
    ahead = received.reduce(np.min, np.where(is_inside, begun - 1 - turns, len(sends)), empty=0)
    turns += received.spread(ahead.astype(np.int64))
    is_paired, leaders = (turns >= 0) & (turns < counts), np.arange(len(batch.rows))
    leaders[receives[is_paired]] = sends[(firsts + turns)[is_paired]]
    return leaders


def _group(batch: _Batch, cohort: Cohort, *, are_plain: bool) -> Ints:
    """Return the first call of each call's meeting."""
    step_ns, spread = cohort.mean_step_ms * 1e6, batch.by_channel.spread
    limits = _limits(batch, TOLERANCE_SHARE * step_ns)
    if (
        are_plain
        and (is_transfer := spread(np.array([not it.name for it in batch.channels]))).any()
    ):
        is_pair = np.append(np.diff(batch.is_send), False)
        np.minimum(limits, np.arange(len(limits)) + 1 + is_pair, out=limits, where=is_transfer)
    is_named = spread(np.array([bool(each.name and each.group) for each in batch.channels]))[1:]
    gaps_ns = np.diff(batch.ends_ns)
    may_join = np.where(is_named, gaps_ns <= step_ns, gaps_ns <= _SPREAD_SHARE * step_ns)
    is_joined = join_neighbours(gaps_ns, may_join, limits, np.multiply(_CLOSE_SHARES, step_ns))
    if not is_named.all():
        is_joined &= is_named | ~_are_out_of_turn(batch, cohort.roles, is_joined)
    firsts = np.flatnonzero(np.append(True, ~is_joined))
    return np.repeat(firsts, np.diff(firsts, append=len(limits)))


def _limits(batch: _Batch, tolerance_ns: float) -> Array:
    """Return for each call the first index that its meeting cannot reach. Those never decrease."""
    count, by_row = len(batch.rows), stable_order(batch.rows).astype(np.int32)
    repeats = np.full(count, count, np.int32)
    repeats[by_row[:-1]] = np.where(np.diff(batch.rows[by_row]) == 0, by_row[1:], count)
    np.minimum.accumulate(repeats[::-1], out=repeats[::-1])
    begun_ns = np.maximum.accumulate(batch.starts_ns)
    begun_ns -= int(np.ceil(tolerance_ns))
    np.minimum(repeats, np.searchsorted(begun_ns, batch.ends_ns), out=repeats)
    return repeats


def join_neighbours(gaps_ns: Ints, may_join: Bools, limits: Array, close_ns: Floats) -> Bools:
    """Close the gaps between calls, the shortest first, unless a meeting would pass its limit.

    Millions are too many to take one by one. But if a run of gaps that are all shorter than those
    around it stays within its limit, any order would close them all. So the runs of gaps below each
    of `close_ns` are tried at once, which changes only the speed.
    """
    is_joined = np.zeros(len(gaps_ns), bool)
    for max_ns in close_ns:
        firsts, lasts = _runs(is_close := may_join & (gaps_ns <= max_ns))
        is_joined |= is_close & np.repeat(lasts < limits[firsts], lasts + 1 - firsts)[:-1]
    firsts, lasts = _runs(is_joined)
    gaps = lasts[:-1]
    lefts = np.flatnonzero(may_join[gaps] & (lasts[1:] < limits[firsts[:-1]]))
    limit_of, last_of, other_end = limits[firsts].tolist(), lasts.tolist(), list(range(len(lasts)))
    closed = []
    for left in lefts[stable_order(gaps_ns[gaps[lefts]])].tolist():
        first, last = other_end[left], other_end[left + 1]
        if last_of[last] < limit_of[first]:
            other_end[first], other_end[last] = last, first
            closed.append(left)
    is_joined[gaps[closed]] = True
    return is_joined


def _runs(is_joined: Bools) -> tuple[Ints, Ints]:
    """Return the first and the last call of each run of joined calls."""
    gaps = np.flatnonzero(~is_joined)
    return np.append(0, gaps + 1), np.append(gaps, len(is_joined))


def _are_out_of_turn(batch: _Batch, roles: Ints, is_joined: Bools) -> Bools:
    """Mark the neighbours that are peers, but of which one has made more calls than the other.

    Those met only by chance, and would hold each other up in a replay. But if that is true of many
    on a channel, the traces begin at different calls, and their counts say nothing.
    """
    channels = batch.by_channel.numbers()
    members = channels * len(roles) + batch.rows
    order, turns = stable_order(members), np.zeros_like(members)
    turns[order] = np.arange(len(order)) - np.searchsorted(members[order], members[order])
    are_peers = is_joined & (np.diff(roles[batch.rows]) == 0)
    differ, channels = are_peers & (np.diff(turns) != 0), channels[1:]
    are_few = np.bincount(channels, differ) < _MAX_CHANCE_SHARE * np.bincount(channels, are_peers)
    return np.asarray(differ & are_few[channels])
