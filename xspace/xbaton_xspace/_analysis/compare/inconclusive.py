"""Reasons not to call a cohort healthy, even though no source stands out.

The search for a straggler assumes that every wait was recognised. If one was not, the peers' wait
passes for work and cancels the late rank's excess exactly. So "healthy" also needs two checks that
do not rely on names: the sources spend their steps alike, and little of a step is untraced.
"""

from collections import defaultdict
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare import causes
from xbaton_xspace._analysis.compare.causes import brief, in_ms
from xbaton_xspace._analysis.compare.evidence import STRAGGLER_SHARE, SUSPECT_SHARE, Evidence
from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.breakdown import stack_tables
from xbaton_xspace._analysis.reduce.roles import IDLE_SPAN
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.rows import batches
from xbaton_xspace._analysis.significance import minus_peers

# More untraced time could hide a rank that is a fifth slower, and so late by 17% of a step.
_MAX_UNTRACED_SHARE = 0.15
# Ignore smaller differences in one position: a busy host's random pauses would add up.
_MIN_STALL_SHARE = 0.02
_MAX_NAME_LENGTH = 60

Tables = NDArray[np.float32]
"""Nanoseconds by source, half of the steps, and bin."""


def why_inconclusive(cohort: Cohort, evidence: Evidence, missing: str | None) -> str | None:
    """Return a reason, or None. `missing` begins a sentence: "2 of the job's 8 ranks were"."""
    return (
        _waiting_for_missing(cohort, evidence, missing)
        or _untraced_between_steps(cohort, evidence)
        or _spent_differently(cohort)
        or _untraced_within_steps(cohort)
    )


def _waiting_for_missing(cohort: Cohort, evidence: Evidence, missing: str | None) -> str | None:
    seen = (~np.isnan(cohort.wait_ms)).sum(1)
    min_ms = float((np.nansum(cohort.wait_ms, 1)[seen > 0] / seen[seen > 0]).min())
    if not missing or not min_ms or (share := min_ms / evidence.step_ms) <= SUSPECT_SHARE:
        return None
    return (
        f"these sources keep pace, but all wait for at least {share:.0%} of each step, "
        f"and {missing} not compared; capture all ranks"
    )


def _untraced_between_steps(cohort: Cohort, evidence: Evidence) -> str | None:
    """Check replicas for untraced idle time, which could equally be a slow input pipeline."""
    if not cohort.are_replicas:
        return None
    idle = [(each, each.profile.idle) for each in cohort.sources]
    share, name = max((it.untraced_share, each.name) for each, it in idle if it)
    if share <= SUSPECT_SHARE:
        return None
    if not evidence.step_ms:
        return "nothing is traced within the steps; put spans around their work"
    return (
        f"the traced work takes equally long on all sources ({in_ms(evidence.step_ms)}), but "
        f"{share:.0%} of a step on {name} is untraced time before or after it; if that is time "
        f"between requests, nobody is slow, and a span named {IDLE_SPAN} around it says so"
    )


def _spent_differently(cohort: Cohort) -> str | None:
    shares = np.zeros(len(cohort.sources))
    comparable = defaultdict(list)
    for row, (source, role) in enumerate(zip(cohort.sources, cohort.roles.tolist(), strict=True)):
        for key in source.profile.breakdown:
            comparable[key, role].append(row)
    for (key, _), rows in comparable.items():
        if len(rows) > 1:
            tables = stack_tables([cohort.sources[row].profile.breakdown[key] for row in rows])
            if key.is_by_line:
                found = _differences_in_one_line(tables, cohort.mean_step_ms * 1e6)
            else:
                found = _significant_differences(tables, _MIN_STALL_SHARE * key.is_by_position)
            shares[rows] = np.maximum(shares[rows], found)
    if not shares.any():
        return None
    # Two sources differ from each other equally. Name the one that computes more.
    tied = np.flatnonzero(shares >= 0.99 * shares.max()).tolist()
    row = max(tied, key=lambda each: cohort.sources[each].profile.compute_ns.mean())
    source, is_peer = cohort.sources[row], cohort.roles == cohort.roles[row]
    peers = [each for each in compress(cohort.sources, is_peer) if each is not source]
    advice = "if they wait for each other, put a span named barrier around that"
    if source.profile.has_devices:
        advice = "they may wait for each other in something that is not known as a wait"
    difference = _describe_difference(source, peers, float(shares[row]))
    return f"the steps take equally long, but {difference}; {advice}"


def _significant_differences(tables: Tables, min_bin_share: float) -> Floats:
    """Return the share of a step in which each source differs from its peers, or 0 if it is small.

    Noise also adds up over the bins, so a difference counts only if it is large or steady. Large:
    the bins that differ by at least `min_bin_share` add up to over SUSPECT_SHARE. Steady: the bins
    in which one half of the steps differs add up to over STRAGGLER_SHARE in the other half.
    """
    total = max(1.0, float(np.median(tables.sum((1, 2), float))) / 2)
    # A row for more time than the peers, and one for less.
    large_ns, steady_ns = np.zeros((2, 2, len(tables)))
    for bins in batches(np.full(tables.shape[2], len(tables))):
        halves = np.array([tables[:, half, bins] for half in (0, 1)], float)
        early, late, whole = map(_minus_others, (*halves, halves.mean(0)))
        whole *= np.abs(whole) >= min_bin_share * total
        for row, is_such in enumerate([np.greater, np.less]):
            large_ns[row] += (whole * is_such(whole, 0)).sum(1)
            steady_ns[row] += (late * is_such(early, 0) + early * is_such(late, 0)).sum(1) / 2
    share, steady = (
        np.maximum(more, -less).clip(0) / total for more, less in (large_ns, steady_ns)
    )
    is_significant = (share > SUSPECT_SHARE) | (steady > STRAGGLER_SHARE)
    return np.where(is_significant, np.maximum(share, steady), 0)


def _differences_in_one_line(tables: Tables, step_ns: float) -> Floats:
    """Like the above, for noisy samples: a single line must differ much, in both halves."""
    halves = [_minus_others(tables[:, half].astype(float)) for half in (0, 1)]
    steady_ns = np.maximum(np.minimum(*halves), -np.maximum(*halves)).max(1, initial=0)
    return np.where(steady_ns > _MAX_UNTRACED_SHARE * step_ns, steady_ns / max(1, step_ns), 0)


def _minus_others(table: Floats) -> Floats:
    return minus_peers(table, np.ones(len(table), bool))


def _describe_difference(source: SourceProfile, peers: list[SourceProfile], share: float) -> str:
    step_ms = float(source.profile.steps.lengths_ns.mean()) / 1e6
    notable = [
        (each.own - each.peers, brief(each.name, _MAX_NAME_LENGTH))
        for each in causes.compare_costs(source, peers)
        if abs(each.own - each.peers) > share * step_ms / 4
    ]
    (more_ms, more), (less_ms, less) = max(notable, default=(0, "")), min(notable, default=(0, ""))
    if more_ms > 0:
        text = f"{source.name} spends {in_ms(more_ms)} more of each in {more} than its peers"
        return f"{text}, and {in_ms(-less_ms)} less in {less}" if less_ms < 0 else text
    if less_ms < 0:
        return f"{source.name} spends {in_ms(-less_ms)} less of each in {less} than its peers"
    return f"{source.name} spends {min(1, share):.0%} of each differently from its peers"


def _untraced_within_steps(cohort: Cohort) -> str | None:
    """Check for long gaps. One can hold both a rank's delay and its peers' wait, hiding both."""
    share = float(np.median([each.profile.untraced_share for each in cohort.sources]))
    if share <= _MAX_UNTRACED_SHARE:
        return None
    return (
        f"the sources keep pace, but nothing is traced for {share:.0%} of each step, which could "
        "hide a late rank and its peers' wait; put a span or an annotation around that time"
    )
