"""The sources' calls on an axis of their own time, on which a fault can be taken out.

A position is how long a source has done anything but wait. Peers reach the same call at different
positions, and moving the late one's calls to the others' positions makes it as quick as they are.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.compare.matching.lineups import Lineup, line_up
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.rows import Rows
from xbaton_xspace._format.columns import Ints

Change = Callable[[Ints, int, Floats], Floats]
"""Takes some peers' rows, a step's column and their own time in each stretch; gives new times."""

Stretches = tuple[Ints, int, Floats]
"""Some peers' rows, a step's column, and the positions that split it into comparable stretches."""

# A call that starts this soon after another ends was queued behind it.
_QUEUED_NS = 20_000
# A call is synchronous if the source does anything else for at most this share of it.
_MAX_OVERLAP_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Timelines:
    """All sources' calls in some steps. A last axis of two has the start, and then the end."""

    by_source: Rows
    labels: NDArray[np.int32]
    """They count through the kinds of all sources."""
    positions_ns: Floats
    blocks: NDArray[np.bool_]
    queued_behind: NDArray[np.int32]
    """How far back the call is that ended just as this one began, or 0."""
    is_synchronous: NDArray[np.bool_]
    """Whether the source itself began each call, and stopped for it at once."""
    step_positions_ns: Floats
    """By source and step."""
    step_calls: Ints
    """By source and step: the index of its first call, and of the first call after it."""


def read_timelines(cohort: Cohort, columns: Ints) -> tuple[Timelines, Ints]:
    """Return the timelines of these steps, and the calls' starts and ends on their own clocks."""
    is_chosen, steps = np.isin(cohort.columns, columns), cohort.steps
    # Joining batches would double the memory. The room that stays unused here takes none.
    room = sum(len(each.profile.calls) for each in cohort.sources)
    times_ns, positions_ns = np.empty((room, 2), np.int64), np.empty((room, 2))
    labels, queued_behind = np.empty((2, room), np.int32)
    blocks, is_synchronous = np.empty((2, room), bool)
    step_positions_ns = np.empty((len(steps), len(columns), 2))
    step_calls, kinds, into = np.empty_like(step_positions_ns, np.int64), 0, slice(0, 0)
    for some, lineup in line_up(cohort.sources):
        chosen = np.flatnonzero(is_chosen[steps.firsts[some.start] : steps.firsts[some.stop]])
        edges_ns, step_positions_ns[some] = _step_edges(lineup, chosen.reshape(-1, len(columns)))
        bounds = np.searchsorted(lineup.calls.starts_ns, edges_ns)
        rows = Rows.of(bounds[:, -1, 1] - bounds[:, 0, 0])
        skipped = bounds[:, 0, 0] - rows.firsts[:-1]
        kept = np.arange(rows.firsts[-1]) + rows.spread(skipped)
        calls, into = lineup.calls[kept], slice(into.stop, into.stop + len(kept))
        step_calls[some] = into.start + bounds - skipped[:, None, None]
        labels[into], kinds = kinds + calls.labels, kinds + len(lineup.kinds)
        blocks[into] = lineup.joined(lambda it: it.calls.blocks)[kept]
        queued_behind[into] = _queued_behind(calls)
        for edge, instants_ns in enumerate([calls.starts_ns, calls.ends_ns]):
            times_ns[into, edge] = instants_ns - rows.spread(lineup.offsets_ns)
            positions_ns[into, edge] = times_ns[into, edge] - lineup.waited_ns[edge][kept]
        has_stopped = np.diff(positions_ns[into])[:, 0] <= _MAX_OVERLAP_SHARE * calls.lengths_ns
        is_synchronous[into] = has_stopped & (queued_behind[into] == 0)
    timelines = Timelines(
        by_source=Rows.of(step_calls[:, -1, 1] - step_calls[:, 0, 0]),
        labels=labels[: into.stop],
        positions_ns=positions_ns[: into.stop],
        blocks=blocks[: into.stop],
        queued_behind=queued_behind[: into.stop],
        is_synchronous=is_synchronous[: into.stop],
        step_positions_ns=step_positions_ns,
        step_calls=step_calls,
    )
    return timelines, times_ns[: into.stop]


def _step_edges(lineup: Lineup, chosen: Ints) -> tuple[Ints, Floats]:
    """Return the times in the lineup, and the positions, of the steps with these indexes."""
    edges_ns = np.dstack([lineup.steps.starts_ns[chosen], lineup.steps.ends_ns[chosen]])
    before_ns = lineup.joined(lambda it: it.waited_ns)[chosen]
    waited_ns = np.dstack([before_ns, before_ns + lineup.joined(lambda it: it.wait_ns)[chosen]])
    return edges_ns, edges_ns - lineup.offsets_ns[:, None, None] - waited_ns


def _queued_behind(calls: Intervals) -> NDArray[np.int32]:
    by_end = np.argsort(calls.ends_ns, kind="stable")
    earlier = by_end[np.searchsorted(calls.ends_ns[by_end], calls.starts_ns, "right") - 1]
    pauses_ns = calls.starts_ns - calls.ends_ns[earlier]
    is_queued = (pauses_ns >= 0) & (pauses_ns <= _QUEUED_NS)
    return np.asarray((np.arange(len(calls)) - earlier) * is_queued, np.int32)


def split_steps(
    timelines: Timelines, columns: Ints, peer_groups: list[Ints]
) -> Iterator[Stretches]:
    """Split each step at the calls that are synchronous on most peers, if all make as many."""
    for step, column in enumerate(columns.tolist()):
        for rows in peer_groups:
            firsts, lasts = timelines.step_calls[rows, step].T
            counts = lasts - firsts
            calls = firsts[:, None] + np.arange(counts[0] if (counts == counts[0]).all() else 0)
            calls = calls[:, timelines.is_synchronous[calls].mean(0) > 0.5]
            starts_ns, ends_ns = timelines.step_positions_ns[rows, step].T
            inner_ns = timelines.positions_ns[:, 0][calls]
            yield rows, column, np.column_stack([starts_ns, inner_ns, ends_ns])


def changed_positions(
    timelines: Timelines, stretches: Sequence[Stretches], change: Change | None
) -> tuple[Floats, Floats]:
    """Return the positions of the calls, and of the end of each source's last step."""
    positions_ns, lasts_ns = timelines.positions_ns, timelines.step_positions_ns[:, -1, 1]
    if not change:
        return positions_ns, lasts_ns
    positions_ns, lasts_ns = positions_ns.copy(), lasts_ns.copy()
    by_peers: dict[int, list[Stretches]] = defaultdict(list)
    for each in stretches:
        by_peers[each[0][0]].append(each)
    for steps in by_peers.values():
        edges_ns = np.hstack([edges_ns for _, _, edges_ns in steps])
        saved_ns = np.hstack([_saved_ns(change, *each) for each in steps])
        changed = np.flatnonzero(saved_ns.any(1))
        rows = steps[0][0][changed]
        np.cumsum(saved_ns, 1, out=saved_ns)
        lasts_ns[rows] -= saved_ns[changed, -1]
        for index, row in zip(changed.tolist(), rows.tolist(), strict=True):
            own_ns = positions_ns[timelines.by_source[row]]
            own_ns -= np.interp(own_ns, edges_ns[index], saved_ns[index])
    return positions_ns, lasts_ns


def _saved_ns(change: Change, rows: Ints, column: int, edges_ns: Floats) -> Floats:
    """Return what a change saves in the stretch that ends at each edge."""
    own_ms, saved_ns = np.maximum(0, np.diff(edges_ns)) / 1e6, np.zeros_like(edges_ns)
    saved_ns[:, 1:] = (own_ms - change(rows, column, own_ms)) * 1e6
    return saved_ns
