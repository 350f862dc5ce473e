"""The sources' calls on an axis of their own time, on which a fault can be taken out.

A position is how long a source has done anything but wait. Peers reach the same call at different
positions, and moving the late one's calls to the others' positions makes it as quick as they are.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._format.columns import Ints

Change = Callable[[Ints, int, Floats], Floats]
"""Takes some peers' rows, a step's column and their own time in each stretch; gives new times."""

Stretches = tuple[Ints, int, Floats]
"""Some peers' rows, a step's column, and the positions that split it into comparable stretches."""

# A call that starts this soon after another ends was queued behind it.
_QUEUED_NS = 20_000
# A call is synchronous if the source does anything else for at most this share of it.
_MAX_OVERLAP_SHARE = 0.1


@dataclass(frozen=True)
class Timeline:
    """One source's calls in some steps. An array of two rows has the starts, and then the ends."""

    calls: Intervals
    positions_ns: Floats
    blocks: NDArray[np.bool_]
    queued_behind: Ints
    """The index of a call that ended just as this one began, or -1."""
    step_positions_ns: Floats
    step_calls: Ints
    """The index of each step's first call, and of the first call after the step."""

    @classmethod
    def of(cls, profile: Profile, is_chosen: NDArray[np.bool_]) -> "Timeline":
        steps, every = profile.steps[is_chosen], profile.calls
        edges_ns = np.array([steps.starts_ns, steps.ends_ns])
        chosen = slice(
            *np.searchsorted(every.intervals.starts_ns, [edges_ns.min(), edges_ns.max()])
        )
        calls, waited_ns = every.intervals[chosen], profile.waited_ns[is_chosen]
        by_end = np.argsort(calls.ends_ns)
        earlier = by_end[np.searchsorted(calls.ends_ns[by_end], calls.starts_ns, "right") - 1]
        pause_ns = calls.starts_ns - calls.ends_ns[earlier]
        times_ns = np.array([calls.starts_ns, calls.ends_ns], float)
        return cls(
            calls=calls,
            positions_ns=times_ns - every.waited_ns[:, chosen],
            blocks=every.blocks[chosen],
            queued_behind=np.where((pause_ns >= 0) & (pause_ns <= _QUEUED_NS), earlier, -1),
            step_positions_ns=edges_ns
            - np.array([waited_ns, waited_ns + profile.wait_ns[is_chosen]]),
            step_calls=np.searchsorted(calls.starts_ns, edges_ns),
        )

    @cached_property
    def is_synchronous(self) -> NDArray[np.bool_]:
        """Whether the source itself began each call, and stopped for it at once."""
        own_ns = self.positions_ns[1] - self.positions_ns[0]
        has_stopped = own_ns <= _MAX_OVERLAP_SHARE * self.calls.lengths_ns
        return np.asarray(has_stopped & (self.queued_behind < 0))


def split_steps(
    timelines: Sequence[Timeline], columns: Ints, peer_groups: list[Ints]
) -> Iterator[Stretches]:
    """Split each step at the calls that are synchronous on most peers, if all make as many."""
    for step, column in enumerate(columns.tolist()):
        for rows in peer_groups:
            peers = [
                (it, slice(*it.step_calls[:, step])) for it in map(timelines.__getitem__, rows)
            ]
            starts_ns, ends_ns = np.array([it.step_positions_ns[:, step] for it, _ in peers]).T
            inner_ns = np.zeros((len(rows), 0))
            if len({calls.stop - calls.start for _, calls in peers}) == 1:
                shares = np.mean([it.is_synchronous[calls] for it, calls in peers], 0)
                inner_ns = np.array([it.positions_ns[0, calls] for it, calls in peers])[
                    :, shares > 0.5
                ]
            yield rows, column, np.column_stack([starts_ns, inner_ns, ends_ns])


def changed_positions(
    timelines: Sequence[Timeline], stretches: Sequence[Stretches], change: Change | None
) -> tuple[Floats, Floats]:
    """Return the positions of all starts and then all ends, and of each source's last step."""
    parts: list[list[Floats]] = [[] for _ in timelines]
    for rows, column, edges_ns in stretches:
        own_ns, saved_ns = np.maximum(0, np.diff(edges_ns)), np.zeros_like(edges_ns)
        if change:
            saved_ns[:, 1:] = own_ns - change(rows, column, own_ns / 1e6) * 1e6
        for row, part in zip(rows, np.stack([edges_ns, saved_ns], 1), strict=True):
            parts[row].append(part)
    positions_ns, lasts_ns = [], []
    for timeline, (edges_ns, saved_ns) in zip(timelines, map(np.hstack, parts), strict=True):
        old_ns = timeline.positions_ns
        positions_ns.append(old_ns - np.interp(old_ns, edges_ns, saved_ns.cumsum()))
        lasts_ns.append(edges_ns[-1] - saved_ns.sum())
    return np.hstack(positions_ns).ravel(), np.array(lasts_ns)
