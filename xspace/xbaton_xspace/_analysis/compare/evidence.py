"""Deciding which sources of a cohort, if any, are stragglers.

Ranks in lock-step all take equally long, so step time names nobody. But the slow rank is the one
that does not wait. So we compare each source's own time, a step less its waiting in collectives,
with its peers' median in the same step. Without collectives that is simply step time. It is made
of durations alone, so no clock needs to be right. And a rank that comes late to one process group
because it waited in another has no excess, since that wait is not its own time.

Somebody is always slowest. A source is named only if its excess is large enough to matter, and
too consistent for chance in one of two ways: its mean stands out from the step-to-step noise, or
it has far more than its share of the cohort's slow steps, as when it stalls now and then.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.compare.untraced_waits import only_follows
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.rows import Rows
from xbaton_xspace._analysis.significance import binomial_tail, minus_peers, student_tail, t_test

MIN_STEPS = 3
# Shares of a step: the excess that makes a straggler, the excess that a healthy verdict must rule
# out, the excess that is enough if it comes in stalls, and the levels at which a step is slow.
STRAGGLER_SHARE = 0.05
SUSPECT_SHARE = 0.10
_STALL_SHARE = 0.01
# Steps that are only guessed from recurring ops are rough, so an excess must be this share.
_GUESSED_SHARE = 0.3
_SLOW_STEP_SHARES = (0.05, 0.1, 0.2, 0.4, 0.8)
# For each test, the probability of naming a straggler among sources that are all equal.
_FALSE_ALARM_RATE = 0.02
# A source stalls if it has this many times as many slow steps as its average peer.
_STALL_RATIO = 4


@dataclass(frozen=True, slots=True)
class Excess:
    row: int
    excess_ms: float
    slow_steps: int
    compared_steps: int


@dataclass(frozen=True, slots=True)
class Evidence:
    step_ms: float
    excess_ms: Floats
    """Each source's excess over its peers: a row per source, and a column per step."""
    excesses: list[Excess]
    """Largest first, for the sources that have peers."""
    is_slow: NDArray[np.bool_]
    is_quick: NDArray[np.bool_]
    """The sources that are steadily ahead of their peers' median."""
    stragglers: list[Excess]
    suspects: list[Excess]
    """The sources for which the steps cannot rule out an excess of SUSPECT_SHARE."""


def find_evidence(cohort: Cohort) -> Evidence:
    step_ms, is_named = cohort.mean_step_ms, np.zeros(len(cohort.roles), bool)
    excess_ms = against_peers(cohort)
    is_quick, tested = _means(excess_ms) < -SUSPECT_SHARE * step_ms, len(is_named)
    for rows in cohort.peer_groups:
        is_named[rows] = name_stragglers(excess_ms[rows], step_ms, tested)
        if is_quick[rows].any():
            is_quick[rows] &= name_stragglers(-excess_ms[rows], step_ms, tested)
        # If most are slow, so is their median. One quick source may just have less to do.
        if not is_named[rows].any() and is_quick[rows].sum() >= max(2, len(rows) // 8):
            is_named[rows] = ~is_quick[rows]
    if is_named.any():
        means_ms = _means(excess_ms)
        is_named &= ~only_follows(cohort, means_ms)
        if cohort.sources[0].profile.is_guessed:
            is_named &= means_ms > _GUESSED_SHARE * _means(cohort.own_ms)
    if is_named.any():  # Measure again without the stragglers, wherever another peer is left.
        against_the_rest_ms = against_peers(cohort, ~is_named)
        is_alone = np.isnan(against_the_rest_ms).all(1, keepdims=True)
        excess_ms = np.where(is_alone, excess_ms, against_the_rest_ms)
    excesses, may_be_slow = _summarise(excess_ms, step_ms)
    has_peers = np.bincount(cohort.roles)[cohort.roles] > 1
    excesses = sorted(compress(excesses, has_peers), key=lambda excess: -excess.excess_ms)
    suspects = [each for each in excesses if may_be_slow[each.row]]
    stragglers = [each for each in excesses if is_named[each.row]]
    return Evidence(step_ms, excess_ms, excesses, is_named, is_quick, stragglers, suspects)


def against_peers(cohort: Cohort, is_peer: NDArray[np.bool_] | None = None) -> Floats:
    """Return each source's own time in each step, minus the median of those with its role."""
    own_ms = cohort.own_ms
    is_peer = np.ones(len(own_ms), bool) if is_peer is None else is_peer
    for rows in cohort.peer_groups:
        own_ms[rows] = minus_peers(own_ms[rows], is_peer[rows])
    return own_ms


def name_stragglers(excess_ms: Floats, step_ms: float, tested: int) -> NDArray[np.bool_]:
    """Judge the sources of one role. `tested` counts those of all roles, who share the risk."""
    slow_steps = np.array([(excess_ms > share * step_ms).sum(1) for share in _SLOW_STEP_SHARES])
    # If any source may have a long step, as with long sequences, all exceed the median on average.
    means_ms = _means(excess_ms)[:, None]
    usual_ms = np.nan_to_num(means_ms - minus_peers(means_ms, np.ones(len(means_ms), bool))).clip(0)
    # Neither test can pass with less than this, so most sources need none.
    min_ms = np.where(slow_steps[0] >= MIN_STEPS, _STALL_SHARE, STRAGGLER_SHARE) * step_ms / 2
    is_named, totals = np.zeros(len(means_ms), bool), slow_steps.sum(1).tolist()
    for row in np.flatnonzero((means_ms - usual_ms)[:, 0] >= min_ms).tolist():
        own_ms = excess_ms[row][~np.isnan(excess_ms[row])] - usual_ms[row]
        counts = zip(slow_steps[:, row].tolist(), totals, strict=True)
        is_named[row] = _stands_out(own_ms, counts, len(is_named), step_ms, tested)
    return np.asarray(is_named & ~is_named.all())


def _stands_out(
    excess_ms: Floats,
    slow_steps: Iterable[tuple[int, int]],
    sources: int,
    step_ms: float,
    tested: int,
) -> bool:
    """`slow_steps` has for each level of slowness the source's count, and that of all `sources`."""
    if len(excess_ms) < MIN_STEPS or not step_ms:
        return False
    share = float(excess_ms.mean()) / step_ms
    if share >= STRAGGLER_SHARE and t_test(excess_ms, 0) * tested < _FALSE_ALARM_RATE:
        return True
    for own, total in slow_steps:
        is_far_more = own * (sources - 1) >= _STALL_RATIO * (total - own)
        matters = share >= (_STALL_SHARE if is_far_more else STRAGGLER_SHARE)
        is_rare = binomial_tail(own, total, sources) * tested < _FALSE_ALARM_RATE
        if own >= MIN_STEPS and matters and is_rare:
            return True
    return False


def _summarise(excess_ms: Floats, step_ms: float) -> tuple[list[Excess], list[bool]]:
    """Return each source's excess, and whether its steps leave room for one of SUSPECT_SHARE."""
    is_known = ~np.isnan(excess_ms)
    rows, known_ms = Rows.of(is_known.sum(1)), excess_ms[is_known]
    counts, means_ms = rows.lengths.tolist(), rows.reduce(np.mean, known_ms, empty=0).tolist()
    errors_ms = rows.reduce(np.std, known_ms) / np.sqrt(np.maximum(1, rows.lengths - 1))
    may_be_slow = [
        count < 2 or student_tail(SUSPECT_SHARE * step_ms - mean_ms, error_ms, count - 1) > 0.1
        for count, mean_ms, error_ms in zip(counts, means_ms, errors_ms.tolist(), strict=True)
    ]
    slow_steps = (excess_ms > _SLOW_STEP_SHARES[0] * step_ms).sum(1).tolist()
    return list(map(Excess, range(len(rows)), means_ms, slow_steps, counts)), may_be_slow


def _means(table: Floats) -> Floats:
    return np.asarray(np.nansum(table, 1) / np.maximum(1, (~np.isnan(table)).sum(1)))
