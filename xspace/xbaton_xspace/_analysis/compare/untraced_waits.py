"""Recognising waits that leave no event.

Take a rank that works longer than its peers. Another has a gap of just that length, and the two
reach their next collective together. That gap ended as the late rank arrived, so it was a wait. It
would otherwise be blamed along with the late rank or, if all peers have it, hide the late rank.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.rows import reduce_each

# Two sources arrive together if they differ by less than this share of the gap.
_TOLERANCE = 0.15
# The late source must work longer than its peers by this share of a step.
_MIN_SHARE = 0.05


def with_untraced_waits(cohort: Cohort) -> Cohort:
    """Return the cohort with such gaps counted as waiting."""
    if cohort.are_replicas or not cohort.step_ms.size:
        return cohort
    blocked_ms = cohort.table(lambda it: it.blocked_ns) / 1e6
    gaps_ms = cohort.table(lambda it: it.gap_ns) / 1e6
    # A host that is blocked on its device is surely not the cause, even if that cause is a gap too.
    hidden_ms = np.maximum(_waits_in(cohort, blocked_ms), _waits_in(cohort, blocked_ms + gaps_ms))
    return replace(cohort, wait_ms=cohort.wait_ms + hidden_ms)


def only_follows(cohort: Cohort, excess_ms: Floats) -> NDArray[np.bool_]:
    """Mark the sources whose mean excess is mostly idle time on a device that they did not cause.

    Their hosts may be blocked on the device. Or all hosts launch too slowly and never synchronise,
    so that one stays a little behind: its device starves while the others' wait in collectives.
    """
    profiles = [each.profile for each in cohort.sources]
    blocked_ns = reduce_each(np.mean, [each.blocked_ns for each in profiles])
    times_ms = np.array(
        [
            (ns / 1e6, it.overheads.launch_ms[it.device_report.name], it.overheads.dispatch_ms)
            if it.device_report
            else (0.0, 0.0, 0.0)
            for it, ns in zip(profiles, blocked_ns.tolist(), strict=True)
        ]
    )
    blocked_ms, starved_ms, slower_ms = _above_usual(cohort, times_ms).clip(0).T
    return np.asarray(blocked_ms + (starved_ms - slower_ms).clip(0) > np.abs(excess_ms) / 2)


def _waits_in(cohort: Cohort, gaps_ms: Floats) -> Floats:
    own_ms = _above_usual(cohort, cohort.own_ms)
    traced_ms = _above_usual(cohort, cohort.own_ms - gaps_ms)
    late = traced_ms.argmax(0), np.arange(traced_ms.shape[1])
    hidden_ms = np.minimum(traced_ms[late] - traced_ms, gaps_ms)
    is_wait = np.abs(own_ms - own_ms[late]) <= _TOLERANCE * hidden_ms
    is_wait &= traced_ms[late] >= _MIN_SHARE * cohort.step_ms
    return np.where(is_wait, hidden_ms, 0)


def _above_usual(cohort: Cohort, table: Floats) -> Floats:
    """Subtract the lower median of each role, so that of two sources the quicker is the usual."""
    result = np.zeros_like(table)
    for rows in cohort.peer_groups:
        middle = np.maximum(0, (~np.isnan(table[rows])).sum(0) - 1) // 2
        result[rows] = table[rows] - np.take_along_axis(np.sort(table[rows], 0), middle[None], 0)
    return np.nan_to_num(result)
