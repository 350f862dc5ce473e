"""Putting sources on one clock where none was measured, by the calls that they leave together.

Steps of equal number give a rough shift. Near that, we take the shift under which a source's calls
end closest to those of the sources placed before it: a job's jitter is the same on all its ranks.
The fit is the mean logarithm of the errors, so a few exact coincidences outweigh the many calls
that have no partner, as when they belong to groups that the trace does not name.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from xbaton_xspace._analysis.compare.matching.channels import Channel, channel_of
from xbaton_xspace._analysis.compare.matching.cohorts import numbers_agree
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.lookup import labelled
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._format.columns import Ints

Ends = dict[Channel, Ints]
"""The sorted ends of some calls."""

_MAX_KINDS, _SAMPLE_SIZE = 6, 24
# This many calls of each kind are tried against this many of the others' nearest ends.
_MAX_TRIALS, _MAX_SHIFTS = 12, 16
# Even the members of one call end this far apart.
_SPREAD_NS = 5000


def align(sources: Sequence[SourceProfile]) -> dict[str, int]:
    """Return, by name, what to add to each source's times to get the first source's."""
    first = sources[0]
    stated_ns = {each.name: (each.start_ns or 0) - (first.start_ns or 0) for each in sources}
    if all(each.clock_bound_ns is not None for each in sources):
        return stated_ns
    ordered = sorted(sources, key=lambda each: each.rank or 0)
    # Without the groups' names, a rank's likely partners are one stride of some axis before it.
    strides = [each for each in range(1, len(sources)) if not len(sources) % each]
    placed: dict[Channel, dict[int, Ints]] = defaultdict(dict)
    shifts_ns = {}
    for index, source in enumerate(ordered):
        own, theirs = _calls_of(source), Ends()
        for key in own.keys() & placed.keys():
            members = placed[key]
            near = {next(iter(members)), *(index - it for it in strides if index - it in members)}
            theirs[key] = np.sort(np.concatenate([members[each] for each in near]))
        shift_ns = _rough_shift_ns(source, first, stated_ns[source.name])
        if theirs:
            shift_ns = _best_shift_ns(own, theirs, shift_ns, stated_ns[source.name])
        shifts_ns[source.name] = shift_ns
        for key, calls in own.items():
            placed[key][index] = calls.ends_ns + shift_ns
    return shifts_ns


def _nearest(ordered: Ints, values: Ints) -> Ints:
    after = np.clip(np.searchsorted(ordered, values), 0, len(ordered) - 1)
    before = np.maximum(0, after - 1)
    return np.where(values - ordered[before] <= ordered[after] - values, before, after)


def _calls_of(source: SourceProfile) -> dict[Channel, Intervals]:
    calls, labels = source.profile.calls, defaultdict(list)
    for label, kind in enumerate(calls.kinds):
        labels[channel_of(kind, source)].append(label)
    intervals = calls.intervals
    found = {channel: labelled(intervals, each) for channel, each in labels.items()}
    return {channel: each for channel, each in found.items() if len(each)}


def _sample_ends(calls: Intervals) -> Ints:
    """Take turns between the longest calls, which surely have partners, and those mid-trace."""
    longest = np.argsort(-calls.lengths_ns, kind="stable")[:_SAMPLE_SIZE]
    central = np.argsort(np.abs(calls.ends_ns - np.median(calls.ends_ns)))[:_SAMPLE_SIZE]
    return calls.ends_ns[np.column_stack([longest, central]).ravel()]


def _rough_shift_ns(source: SourceProfile, first: SourceProfile, stated_ns: int) -> int:
    if not numbers_agree([source, first]):
        return stated_ns
    ours, theirs = source.profile.steps, first.profile.steps
    _, here, there = np.intersect1d(ours.labels, theirs.labels, return_indices=True)
    return int(np.median(theirs.ends_ns[there] - ours.ends_ns[here]))


def _best_shift_ns(
    own: dict[Channel, Intervals], theirs: Ends, rough_ns: int, stated_ns: int
) -> int:
    keys = sorted(theirs, key=lambda key: (len(own[key]), str(key)))[:_MAX_KINDS]
    samples = {key: _sample_ends(own[key]) for key in keys}
    candidates = []
    for key, sample_ns in samples.items():
        for end_ns in sample_ns[:_MAX_TRIALS]:
            for guess_ns in {rough_ns, stated_ns}:
                at = np.searchsorted(theirs[key], end_ns + guess_ns)
                candidates.append(
                    theirs[key][max(0, at - _MAX_SHIFTS // 2) :][:_MAX_SHIFTS] - end_ns
                )
    shifts_ns = np.unique(np.concatenate(candidates))
    # A small penalty for distance makes the nearest of equally good shifts win.
    misfits = np.log(np.abs(shifts_ns - rough_ns) + 1.0) / 1000
    for key, sample_ns in samples.items():
        moved_ns = sample_ns + shifts_ns[:, None]
        errors_ns = np.abs(theirs[key][_nearest(theirs[key], moved_ns)] - moved_ns)
        misfits += np.log(errors_ns + _SPREAD_NS).mean(1)
    return int(shifts_ns[misfits.argmin()])
