"""Laying several sources' steps and calls end to end, on one axis of time.

Nothing of one source then overlaps anything of another, and all stays sorted. So one search or sort
does for hundreds of sources what would otherwise take one for each.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.calls import LENGTH, PAUSE, WAIT, WAIT_BEFORE
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.rows import Array, Rows, batches
from xbaton_xspace._format.columns import Ints

# More than any distance at which two calls have to do with each other.
_GAP_NS = 10**6


class Lineup:
    """Sources that have steps, each with a row in `step_rows`, `call_rows` and `kind_rows`."""

    def __init__(self, sources: Sequence[SourceProfile]) -> None:
        self._profiles = profiles = [each.profile for each in sources]
        self.step_rows = Rows.of(len(each.steps) for each in profiles)
        self.call_rows = rows = Rows.of(len(each.calls) for each in profiles)
        self.kind_rows = Rows.of(len(each.calls.kinds) for each in profiles)
        self.kinds = [kind for each in profiles for kind in each.calls.kinds]
        self._times_ns = np.concatenate([each.calls.times_ns for each in profiles], axis=1)
        steps = Intervals.joined([each.steps for each in profiles])
        starts_ns = self._running_total_ns(PAUSE)
        ends_ns = starts_ns + self._times_ns[LENGTH]

        firsts_ns = steps.starts_ns[self.step_rows.firsts[:-1]]
        lasts_ns = steps.ends_ns[self.step_rows.firsts[1:] - 1]
        calling, firsts = rows.lengths > 0, rows.firsts[:-1][rows.lengths > 0]
        firsts_ns[calling] = np.minimum(firsts_ns[calling], starts_ns[firsts])
        lasts_ns[calling] = np.maximum(lasts_ns[calling], np.maximum.reduceat(ends_ns, firsts))
        self.offsets_ns = np.cumsum(lasts_ns - firsts_ns + _GAP_NS) - lasts_ns
        """What was added to each source's times."""
        self.steps = steps.shifted(self.step_rows.spread(self.offsets_ns))
        labels = self.joined(lambda it: it.calls.labels) + rows.spread(self.kind_rows.firsts[:-1])
        self.calls = Intervals(starts_ns, ends_ns, labels).shifted(rows.spread(self.offsets_ns))
        """Sorted by start, and labelled with indexes into `kinds`."""

    def joined(self, array_of: Callable[[Profile], Array]) -> Array:
        return np.concatenate(list(map(array_of, self._profiles)))

    @cached_property
    def waited_ns(self) -> Ints:
        """Two rows: its source's waiting so far at the start of each call, and at its end."""
        before_ns = self._running_total_ns(WAIT_BEFORE)
        return np.array([before_ns, before_ns + self._times_ns[WAIT]])

    def calls_named(self, is_wanted: Callable[[str], bool]) -> tuple[Intervals, Rows]:
        verdicts = {name: is_wanted(name) for name in {each.name for each in self.kinds}}
        is_kept = np.array([verdicts[each.name] for each in self.kinds], bool)[self.calls.labels]
        return self.calls[is_kept], self.call_rows.where(is_kept)

    def _running_total_ns(self, row: int) -> Ints:
        totals_ns = np.concatenate([[0], np.cumsum(self._times_ns[row], dtype=np.int64)])
        rows = self.call_rows
        return np.asarray(totals_ns[1:] - rows.spread(totals_ns[rows.firsts[:-1]]))


def line_up(sources: Sequence[SourceProfile]) -> Iterator[tuple[slice, Lineup]]:
    """Yield the sources in batches, each with its place among them."""
    sizes = np.array([len(each.profile.calls) + len(each.profile.steps) for each in sources])
    return ((part, Lineup(sources[part])) for part in batches(sizes))


def makes_calls(sources: Sequence[SourceProfile], is_wanted: Callable[[str], bool]) -> bool:
    """Whether any source makes a call with such a name."""
    return any(map(is_wanted, {name for it in sources for name, _ in it.profile.collectives}))
