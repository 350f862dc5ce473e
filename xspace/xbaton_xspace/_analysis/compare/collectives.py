"""Matching collectives across sources, and seeing who arrives last.

Most traces give a collective no sequence number, and each source's trace starts at a different one.
But all members leave a collective at about the same moment, so they are matched by their ends.
That also means that the last to arrive has the shortest event, which needs no clock to see.
Where several are under way at once, as DDP's buckets are, their order tells more than their ends.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from xbaton_core.text import printable
from xbaton_xspace._analysis.compare.alignment import nearest
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce import communication
from xbaton_xspace._analysis.reduce.breakdown import MAX_NAME_LENGTH
from xbaton_xspace._analysis.reduce.communication import Call
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Collective
from xbaton_xspace._format.columns import Ints

_MAX_CELLS = 2_000_000
_RING_PASSES = {"allreduce": 2, "allgather": 1, "reducescatter": 1, "alltoall": 1}


def match_collectives(
    sources: Sequence[SourceProfile], shifts_ns: Mapping[str, int]
) -> Iterator[Collective]:
    """`shifts_ns` puts each source on a common clock."""
    members = defaultdict(list)
    for source in sources:
        for identity in source.profile.collectives:
            members[identity].append(source)
    for identity, involved in members.items():
        is_shared = len(involved) > 1 and not communication.is_point_to_point(identity[0])
        if is_shared and (collective := _match(identity, involved, shifts_ns)):
            yield collective


def _match(
    identity: tuple[str, str], sources: list[SourceProfile], shifts_ns: Mapping[str, int]
) -> Collective | None:
    first = max(sources, key=lambda source: len(source.profile.collectives[identity]))
    anchors = first.profile.collectives[identity][: _MAX_CELLS // len(sources)]
    bounds_ns = [each.clock_bound_ns for each in sources if each.clock_bound_ns is not None]
    is_measured = len(bounds_ns) == len(sources)
    bound_ns = sum(sorted(bounds_ns)[-2:]) if is_measured else 0
    starts_ns, ends_ns = np.full((2, len(sources), len(anchors)), np.nan)
    for row, source in enumerate(sources):
        own = source.profile.collectives[identity]
        shift_ns = shifts_ns[source.name] - shifts_ns[first.name]
        own = Intervals(own.starts_ns + shift_ns, own.ends_ns + shift_ns, own.labels)
        ours, theirs = _pair_up(own, anchors, bound_ns)
        starts_ns[row, theirs], ends_ns[row, theirs] = own.starts_ns[ours], own.ends_ns[ours]
    # Skip a call that some member's trace lacks, or the next to last would be blamed.
    counts = (~np.isnan(starts_ns)).sum(0)
    whole = (counts == counts.max()) & (counts > 1)
    if not whole.any():
        return None
    lengths_ns = (ends_ns - starts_ns)[:, whole]
    arrivals_ns = starts_ns[:, whole] if is_measured else -lengths_ns
    last, times, late_ns = _last_to_arrive(arrivals_ns, bound_ns)
    mean_ms, transfer_ms = float(np.nanmean(lengths_ns)) / 1e6, np.nanmin(lengths_ns, 0) / 1e6
    calls = [first.profile.calls.kinds[label] for label in anchors.labels[whole].tolist()]
    sizes = [each.size_bytes for each in calls if each.size_bytes]
    size_bytes = round(fmean(sizes)) if len(sizes) == len(calls) else None
    # Without all members, even the shortest call may have waited for one that is missing.
    is_whole = calls[0].group_size == counts.max()
    places = Counter(filter(None, (each.profile.calls.places.get(identity) for each in sources)))
    return Collective(
        name=printable(identity[0][:MAX_NAME_LENGTH]),
        group=printable(identity[1][:MAX_NAME_LENGTH]) or None,
        sources=len(sources),
        matched=int(whole.sum()),
        ms=round(mean_ms, 4),
        last=sources[last].name if times else None,
        last_times=times,
        late_ms=round(late_ns / 1e6, 4),
        measured_by="clocks" if is_measured else "durations",
        transfer_ms=round(float(transfer_ms.mean()), 4),
        wait_ms=round(max(0, mean_ms - float(transfer_ms.mean())), 4),
        size_bytes=size_bytes,
        bus_gb_s=_bus_gb_s(calls[0], size_bytes, transfer_ms) if size_bytes and is_whole else None,
        where=max(places, key=places.__getitem__, default=None),
    )


def _bus_gb_s(call: Call, size_bytes: int, transfer_ms: Floats) -> float:
    """Scale the bandwidth by how often the algorithm sends each byte over a member's link."""
    name, members = call.name.replace("_", "").lower(), call.group_size or 1
    passes = next((count for word, count in _RING_PASSES.items() if word in name), 0)
    factor = passes * (members - 1) / members if passes else 1
    return round(factor * size_bytes / 1e6 / float(transfer_ms.mean()), 3)


def _pair_up(own: Intervals, anchors: Intervals, bound_ns: int) -> tuple[Ints, Ints]:
    """Return the indexes of matching calls in `own` and in `anchors`. A pair must overlap."""
    theirs = nearest(anchors.ends_ns, own.ends_ns)
    ours = np.flatnonzero(nearest(own.ends_ns, anchors.ends_ns)[theirs] == np.arange(len(own)))
    theirs = theirs[ours]
    if not len(ours):
        return ours, theirs
    slack_ns = bound_ns + 2 * np.median(np.abs(own.ends_ns[ours] - anchors.ends_ns[theirs]))

    def overlapping(ours: Ints, theirs: Ints) -> tuple[Ints, Ints]:
        last_start_ns = np.maximum(own.starts_ns[ours], anchors.starts_ns[theirs])
        overlap = last_start_ns <= np.minimum(own.ends_ns[ours], anchors.ends_ns[theirs]) + slack_ns
        # Calls that only touch are two different ones.
        longest_ns = np.maximum(own.lengths_ns[ours], anchors.lengths_ns[theirs])
        overlap &= np.abs(own.ends_ns[ours] - anchors.ends_ns[theirs]) < 0.9 * longest_ns + slack_ns
        return ours[overlap], theirs[overlap]

    our_order, their_order = np.argsort(own.starts_ns), np.argsort(anchors.starts_ns)
    ahead = round(np.median(np.argsort(their_order)[theirs] - np.argsort(our_order)[ours]))
    turns = np.arange(max(0, -ahead), min(len(own), len(anchors) - ahead))
    pairings = overlapping(ours, theirs), overlapping(our_order[turns], their_order[turns + ahead])
    return max(pairings, key=lambda pairs: len(pairs[0]))


def _last_to_arrive(arrivals_ns: Floats, bound_ns: int) -> tuple[int, int, float]:
    """Return the row that is most often clearly last, how often it is, and its mean delay."""
    columns, lasts = np.arange(arrivals_ns.shape[1]), np.nanargmax(arrivals_ns, 0)
    latest_ns, others_ns = arrivals_ns[lasts, columns], arrivals_ns.copy()
    others_ns[lasts, columns] = np.nan
    is_sure = latest_ns - np.nanmax(others_ns, 0) > bound_ns
    late_ns = latest_ns - np.nanmedian(others_ns, 0)
    row = int(np.bincount(lasts[is_sure], minlength=1).argmax())
    own_late_ns = late_ns[is_sure & (lasts == row)]
    return row, len(own_late_ns), float(own_late_ns.mean()) if len(own_late_ns) else 0.0
