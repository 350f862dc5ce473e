"""Recognising waits that leave no event.

Take a rank that works longer than its peers. Another has a gap of just that length, and the two
reach their next collective together. That gap ended as the late rank arrived, so it was a wait. It
would otherwise be blamed along with the late rank or, if all peers have it, hide the late rank.
"""

from dataclasses import replace

import numpy as np

from xbaton_xspace._analysis.compare.cohorts import Cohort
from xbaton_xspace._analysis.compare.evidence import STRAGGLER_SHARE
from xbaton_xspace._analysis.intervals import Floats

# Two sources arrive together if they differ by less than this share of the gap.
_TOLERANCE = 0.15


def with_untraced_waits(cohort: Cohort) -> Cohort:
    """Return the cohort with such gaps counted as waiting."""
    if cohort.are_replicas or not cohort.step_ms.size:
        return cohort
    gaps_ms = cohort.table([each.profile.gap_ns / 1e6 for each in cohort.sources])
    own_ms, traced_ms = (
        _above_usual(cohort, it) for it in (cohort.own_ms, cohort.own_ms - gaps_ms)
    )
    late = traced_ms.argmax(0), np.arange(traced_ms.shape[1])
    hidden_ms = np.minimum(traced_ms[late] - traced_ms, gaps_ms)
    is_wait = np.abs(own_ms - own_ms[late]) <= _TOLERANCE * hidden_ms
    is_wait &= traced_ms[late] >= STRAGGLER_SHARE * cohort.step_ms
    return replace(cohort, wait_ms=cohort.wait_ms + np.where(is_wait, hidden_ms, 0))


def _above_usual(cohort: Cohort, table: Floats) -> Floats:
    """Subtract the lower median of each role, so that of two sources the quicker is the usual."""
    result = np.zeros_like(table)
    for rows in cohort.peer_groups():
        middle = np.maximum(0, (~np.isnan(table[rows])).sum(0) - 1) // 2
        result[rows] = table[rows] - np.take_along_axis(np.sort(table[rows], 0), middle[None], 0)
    return np.nan_to_num(result)
