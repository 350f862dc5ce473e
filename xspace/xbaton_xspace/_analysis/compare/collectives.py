"""Matching collectives across sources, and seeing who arrives last.

Most traces give a collective no sequence number, and each source's trace starts at a different one.
But all members leave a collective at about the same moment, so they are matched by their ends.
That also means that the last to arrive has the shortest event, which needs no clock to see.
Where several are under way at once, as DDP's buckets are, their order tells more than their ends.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from xbaton_core.text import printable
from xbaton_xspace._analysis.compare.cohorts import numbers_agree
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce import communication
from xbaton_xspace._analysis.reduce.breakdown import MAX_NAME_LENGTH
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Collective
from xbaton_xspace._format.columns import Ints

_MAX_CELLS = 2_000_000
_MAX_SHIFTS = 16
_SAMPLE_SIZE = 200


def match_collectives(sources: Sequence[SourceProfile]) -> Iterator[Collective]:
    members = defaultdict(list)
    for source in sources:
        for identity in source.profile.collectives:
            members[identity].append(source)
    for identity, involved in members.items():
        is_shared = len(involved) > 1 and not communication.is_point_to_point(identity[0])
        if is_shared and (collective := _match(identity, involved)):
            yield collective


def _match(identity: tuple[str, str], sources: list[SourceProfile]) -> Collective | None:
    first = max(sources, key=lambda source: len(source.profile.collectives[identity]))
    anchors = first.profile.collectives[identity][: _MAX_CELLS // len(sources)]
    bounds_ns = [each.clock_bound_ns for each in sources if each.clock_bound_ns is not None]
    is_measured = len(bounds_ns) == len(sources)
    bound_ns = sum(sorted(bounds_ns)[-2:]) if is_measured else 0
    starts_ns, ends_ns = np.full((2, len(sources), len(anchors)), np.nan)
    for row, source in enumerate(sources):
        own = source.profile.collectives[identity]
        shift_ns = (source.start_ns or 0) - (first.start_ns or 0)
        if not is_measured:
            shift_ns = _estimate_shift_ns(source, first, own, anchors, shift_ns)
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
    return Collective(
        name=printable(identity[0][:MAX_NAME_LENGTH]),
        group=printable(identity[1][:MAX_NAME_LENGTH]) or None,
        sources=len(sources),
        matched=int(whole.sum()),
        ms=round(float(np.nanmean(lengths_ns)) / 1e6, 4),
        last=sources[last].name if times else None,
        last_times=times,
        late_ms=round(late_ns / 1e6, 4),
        measured_by="clocks" if is_measured else "durations",
    )


def _pair_up(own: Intervals, anchors: Intervals, bound_ns: int) -> tuple[Ints, Ints]:
    """Return the indexes of matching calls in `own` and in `anchors`. A pair must overlap."""
    theirs = _nearest(anchors.ends_ns, own.ends_ns)
    ours = np.flatnonzero(_nearest(own.ends_ns, anchors.ends_ns)[theirs] == np.arange(len(own)))
    theirs = theirs[ours]
    if not len(ours):
        return ours, theirs
    slack_ns = bound_ns + 2 * np.median(np.abs(own.ends_ns[ours] - anchors.ends_ns[theirs]))

    def overlapping(ours: Ints, theirs: Ints) -> tuple[Ints, Ints]:
        last_start_ns = np.maximum(own.starts_ns[ours], anchors.starts_ns[theirs])
        overlap = last_start_ns <= np.minimum(own.ends_ns[ours], anchors.ends_ns[theirs]) + slack_ns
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


def _estimate_shift_ns(
    source: SourceProfile, first: SourceProfile, own: Intervals, anchors: Intervals, stated_ns: int
) -> int:
    """Estimate what to add to `source`'s times to get `first`'s, when clocks are unmeasured.

    Steps of equal number give a rough answer. Near that, we take the shift under which the calls'
    ends fit best: a job's jitter is the same on all its ranks. The fit is a median, since some
    calls have no partner, as when they belong to groups that the trace does not name.
    """
    rough_ns = stated_ns
    if numbers_agree([source, first]):
        ours, theirs = source.profile.steps, first.profile.steps
        _, here, there = np.intersect1d(ours.labels, theirs.labels, return_indices=True)
        rough_ns = int(np.median(theirs.ends_ns[there] - ours.ends_ns[here]))
    sample_ns = own.ends_ns[max(0, len(own) - _SAMPLE_SIZE) // 2 :][:_SAMPLE_SIZE]
    middle_ns = int(sample_ns[len(sample_ns) // 2])
    nearby = np.argsort(np.abs(anchors.ends_ns - middle_ns - rough_ns))[:_MAX_SHIFTS]

    def misfit_ns(shift_ns: int) -> float:
        moved_ns = sample_ns + shift_ns
        errors_ns = anchors.ends_ns[_nearest(anchors.ends_ns, moved_ns)] - moved_ns
        # A small penalty for distance makes the nearest of equally good shifts win.
        return float(np.median(np.abs(errors_ns))) + abs(shift_ns - rough_ns) / 100

    return min((anchors.ends_ns[nearby] - middle_ns).tolist(), key=misfit_ns)  # type: ignore[no-any-return]


def _nearest(ordered: Ints, values: Ints) -> Ints:
    after = np.clip(np.searchsorted(ordered, values), 0, len(ordered) - 1)
    before = np.maximum(0, after - 1)
    return np.where(values - ordered[before] <= ordered[after] - values, before, after)
