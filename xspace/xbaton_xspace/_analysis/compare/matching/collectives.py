"""Timing each collective across its members, and seeing who arrives last.

All members leave a collective at about the same moment. So the last to arrive has the shortest
event, which needs no clock to see.

A large job has thousands of small process groups, and a few of thousands of ranks. So collectives
of equal size are worked on together, in arrays with three axes: collective, member and call.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from xbaton_core.text import printable
from xbaton_xspace._analysis.compare.matching.lineups import line_up
from xbaton_xspace._analysis.compare.matching.pairing import CallTable, pair_up
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.breakdown import MAX_NAME_LENGTH
from xbaton_xspace._analysis.reduce.communication import Call, Identity, is_point_to_point
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Collective
from xbaton_xspace._analysis.rows import Rows, batches, equal_rows, stable_order
from xbaton_xspace._format.columns import Ints

_MAX_CELLS = 2_000_000
_RING_PASSES = {"allreduce": 2, "allgather": 1, "reducescatter": 1, "alltoall": 1}


def match_collectives(
    sources: Sequence[SourceProfile], shifts_ns: Mapping[str, int]
) -> list[Collective]:
    """`shifts_ns` puts each source on a common clock."""
    uses = Counter(identity for each in sources for identity in each.profile.collectives)
    shared = [it for it, count in uses.items() if count > 1 and not is_point_to_point(it[0])]
    if not shared:
        return []
    calls = _SortedCalls(sources, shared, shifts_ns)
    sizes = calls.members.lengths
    counts = np.minimum(calls.members.reduce(np.max, calls.counts), _MAX_CELLS // sizes).astype(int)
    found: dict[Identity, Collective] = {}
    for numbers in equal_rows(sizes * counts, sizes):
        members = calls.members.firsts[numbers, None] + np.arange(sizes[numbers[0]])
        found.update(_match(calls, [shared[it] for it in numbers], members, counts[numbers[0]]))
    return [found[each] for each in shared if each in found]


class _SortedCalls:
    """The calls of each member of each collective, sorted by end. Times are the sources' own."""

    def __init__(
        self, sources: Sequence[SourceProfile], shared: list[Identity], shifts_ns: Mapping[str, int]
    ) -> None:
        numbers = {identity: number for number, identity in enumerate(shared)}
        total, used, found = sum(len(each.profile.calls) for each in sources), 0, []
        self._starts_ns, self._ends_ns = np.empty((2, total), np.int64)
        self._labels = np.empty(total, np.int32)
        for part, lineup in line_up(sources):
            of_kind = np.array([numbers.get(it.identity, -1) for it in lineup.kinds], np.int64)
            order = np.argsort(lineup.calls.ends_ns, kind="stable")
            of_call = of_kind[lineup.calls.labels[order]]
            by_number = stable_order(of_call)[np.count_nonzero(of_call < 0) :]
            order, of_call = order[by_number], of_call[by_number]
            calls, rows = lineup.calls[order], lineup.call_rows.numbers()[order]
            calls, into = calls.shifted(-lineup.offsets_ns[rows]), slice(used, used + len(calls))
            self._starts_ns[into], self._ends_ns[into] = calls.starts_ns, calls.ends_ns
            self._labels[into] = calls.labels - lineup.kind_rows.firsts[rows]
            firsts = np.flatnonzero(np.diff(of_call, prepend=-1) | np.diff(rows, prepend=-1))
            counts = np.diff(firsts, append=len(calls))
            found.append([of_call[firsts], part.start + rows[firsts], used + firsts, counts])
            used += len(calls)
        table = np.hstack(found)
        of_member, rows, self._firsts, self.counts = table[:, stable_order(table[0])]
        self.members = Rows.of(np.bincount(of_member))
        """A row for each collective. Its indexes are those of `sources` and `counts`."""
        self.sources: list[SourceProfile] = [sources[row] for row in rows.tolist()]
        self.shifts_ns = np.array([shifts_ns[each.name] for each in sources])[rows]
        bounds_ns = [each.clock_bound_ns for each in sources]
        self.bounds_ns = np.array(bounds_ns, float)[rows]
        """NaN for a clock that was not measured."""

    def first(self, count: int, members: Ints, on_clocks_of: Ints) -> CallTable:
        indexes = self._firsts[members, None] + np.arange(count)
        shifts_ns = (self.shifts_ns[members] - self.shifts_ns[on_clocks_of])[:, None]
        return CallTable(self._starts_ns[indexes] + shifts_ns, self._ends_ns[indexes] + shifts_ns)

    def kinds(self, member: int, indexes: Ints) -> list[Call]:
        kinds = self.sources[member].profile.calls.kinds
        return [kinds[label] for label in self._labels[self._firsts[member] + indexes].tolist()]


@dataclass(frozen=True, slots=True)
class _Meetings:
    """Arrays with an element for each of a collective's calls."""

    present: Floats
    """How many members' traces have the call."""
    total_ns: Floats
    shortest_ns: Floats
    last: Floats
    """The member that arrived last."""
    margin_ns: Floats
    """How long after the next to last it arrived."""
    late_ns: Floats
    """How long after the others' median it arrived."""


def _match(
    calls: _SortedCalls, identities: list[Identity], members: Ints, count: int
) -> Iterator[tuple[Identity, Collective]]:
    """Match collectives with equally many members, to the first `count` calls of one of those."""
    anchors = members[:, 0] + calls.counts[members].argmax(1)
    bounds_ns = np.sort(calls.bounds_ns[members])[:, -2:].sum(1)
    is_measured, bounds_ns = ~np.isnan(bounds_ns), np.nan_to_num(bounds_ns).astype(np.int64)
    starts_ns, lengths_ns = _tabulate(calls, members, anchors, bounds_ns, count)
    np.negative(lengths_ns, out=starts_ns, where=~is_measured[:, None, None])
    parts = batches(np.full(count, members.size))
    times = np.concatenate([_time(starts_ns[..., it], lengths_ns[..., it]) for it in parts], 2)
    for index, identity in enumerate(identities):
        # Skip a call that some member's trace lacks, or the next to last would be blamed.
        present = times[0, index]
        if len(whole := np.flatnonzero(present == max(2, present.max()))):
            sources = calls.sources[members[index, 0] : members[index, -1] + 1]
            kinds, meetings = calls.kinds(anchors[index], whole), _Meetings(*times[:, index, whole])
            bound_ns = int(bounds_ns[index]) if is_measured[index] else None
            yield identity, _describe(identity, sources, kinds, meetings, bound_ns)


def _tabulate(
    calls: _SortedCalls, members: Ints, anchors: Ints, bounds_ns: Ints, count: int
) -> Floats:
    """Return the starts and the lengths of the calls that match the anchors', or NaN."""
    everyone, tables = members.ravel(), np.empty((2, members.size, count))
    for rows in equal_rows(calls.counts[everyone]):
        ours, collectives = everyone[rows], rows // members.shape[1]
        theirs = anchors[collectives]
        own = calls.first(calls.counts[ours[0]], ours, theirs)
        anchor_calls = calls.first(count, theirs, theirs)
        partners, is_paired = pair_up(own, anchor_calls, bounds_ns[collectives])
        starts_ns, ends_ns = own.at(partners)
        tables[:, rows] = np.where(is_paired, [starts_ns, ends_ns - starts_ns], np.nan)
    return tables.reshape(2, *members.shape, count)


def _time(arrivals_ns: Floats, lengths_ns: Floats) -> Floats:
    """Return the fields of `_Meetings`, each with a row for a collective."""
    is_absent = np.isnan(arrivals_ns)
    present, ordered_ns = (~is_absent).sum(1), np.sort(arrivals_ns, 1)

    def arrival_ns(places: Ints) -> Floats:
        return np.take_along_axis(ordered_ns, np.maximum(0, places)[:, None], 1)[:, 0]

    last_ns = arrival_ns(present - 1)
    usual_ns = (arrival_ns((present - 2) // 2) + arrival_ns((present - 1) // 2)) / 2
    last = (arrivals_ns == last_ns[:, None]).argmax(1)
    total_ns, shortest_ns = np.nansum(lengths_ns, 1), np.fmin.reduce(lengths_ns, 1)
    margin_ns = last_ns - arrival_ns(present - 2)
    return np.array([present, total_ns, shortest_ns, last, margin_ns, last_ns - usual_ns])


def _describe(
    identity: Identity,
    sources: list[SourceProfile],
    calls: list[Call],
    meetings: _Meetings,
    bound_ns: int | None,
) -> Collective:
    """`bound_ns` is the error between any two of the sources' clocks, if all were measured."""
    is_sure, lasts = meetings.margin_ns > (bound_ns or 0), meetings.last.astype(np.int64)
    last = int(np.bincount(lasts[is_sure], minlength=1).argmax())
    late_ns = meetings.late_ns[is_sure & (lasts == last)].tolist()
    present = int(meetings.present[0])
    mean_ms = float(meetings.total_ns.sum()) / (present * len(calls)) / 1e6
    transfer_ms = float((meetings.shortest_ns / 1e6).sum()) / len(calls)
    sizes = [each.size_bytes for each in calls if each.size_bytes]
    size_bytes = round(fmean(sizes)) if len(sizes) == len(calls) else None
    # Without all members, even the shortest call may have waited for one that is missing.
    is_whole = calls[0].group_size == present
    places = Counter(filter(None, (each.profile.collectives[identity] for each in sources)))
    return Collective(
        name=printable(identity[0][:MAX_NAME_LENGTH]),
        group=printable(identity[1][:MAX_NAME_LENGTH]) or None,
        sources=len(sources),
        matched=len(calls),
        ms=round(mean_ms, 4),
        last=sources[last].name if late_ns else None,
        last_times=len(late_ns),
        late_ms=round(fmean(late_ns or [0]) / 1e6, 4),
        measured_by="durations" if bound_ns is None else "clocks",
        transfer_ms=round(transfer_ms, 4),
        wait_ms=round(max(0, mean_ms - transfer_ms), 4),
        size_bytes=size_bytes,
        bus_gb_s=_bus_gb_s(calls[0], size_bytes, transfer_ms) if size_bytes and is_whole else None,
        where=max(places, key=places.__getitem__, default=None),
    )


def _bus_gb_s(call: Call, size_bytes: int, transfer_ms: float) -> float:
    """Scale the bandwidth by how often the algorithm sends each byte over a member's link."""
    name, members = call.name.replace("_", "").lower(), call.group_size or 1
    passes = next((count for word, count in _RING_PASSES.items() if word in name), 0)
    factor = passes * (members - 1) / members if passes else 1
    return round(factor * size_bytes / 1e6 / transfer_ms, 3)
