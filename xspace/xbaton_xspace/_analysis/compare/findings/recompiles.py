"""Finding sources that compile again and again: a few of them, or the whole job.

One such source may have no peer, or compile in too few steps for its excess to stand out. But the
compiler's own marks need no statistics.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from xbaton_core.text import plural
from xbaton_xspace._analysis.compare.causes import (
    MAX_LISTED_STEPS,
    brief,
    in_ms,
    share_of,
    with_place,
)
from xbaton_xspace._analysis.compare.evidence import STRAGGLER_SHARE
from xbaton_xspace._analysis.compare.findings.shared_loss import MIN_SHARE, shared_loss
from xbaton_xspace._analysis.compare.matching.cohorts import Cohort, numbers_agree
from xbaton_xspace._analysis.compare.replay.gains import Gains
from xbaton_xspace._analysis.compare.replay.remedies import removing
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile, names_of
from xbaton_xspace._analysis.report import Finding
from xbaton_xspace._analysis.rows import reduce_each

# A step counts as one with compilation if that took this share of it.
_COMPILING_SHARE = 0.01
_ADVICE = {
    "pytorch": "Run with TORCH_LOGS=recompiles to see which guard fails. Pad inputs to a few "
    "shapes, or mark the dimension that varies as dynamic.",
    "other": "Pad inputs to a few shapes, keep static arguments constant, and jit each function "
    "only once. In JAX, JAX_EXPLAIN_CACHE_MISSES=1 says what changed.",
}


def find_recompilers(cohort: Cohort) -> NDArray[np.bool_]:
    """Mark the sources that compile again, unless most do."""
    compile_ms = _recurring_ms(cohort.sources)
    is_costly = compile_ms > STRAGGLER_SHARE * np.nanmean(cohort.step_ms, 1)
    return np.asarray(is_costly & (2 * np.count_nonzero(compile_ms) <= len(compile_ms)))


def describe_recompilers(cohort: Cohort, gains: Gains, is_compiling: NDArray[np.bool_]) -> Finding:
    sources = list(compress(cohort.sources, is_compiling))
    compile_ms = np.nan_to_num(cohort.table(lambda it: it.overheads.compile_ns) / 1e6)
    gain_ms = max(0, gains.of(removing(compile_ms * is_compiling[:, None])))
    return _finding(sources, sources[0], gain_ms, share_of(gain_ms, cohort.mean_step_ms), [])


def find_shared_recompiling(
    everyone: Sequence[SourceProfile], leading: Sequence[SourceProfile]
) -> Finding | None:
    """Find that most sources compile again. `leading` are those that the others wait for."""
    if not shared_loss(everyone, _recurring_ms(everyone)).ms:
        return None
    if not (shared := shared_loss(leading, _recurring_ms(leading))).ms:
        return None
    shared = shared._replace(ms=_cost_ms(leading, shared.ms))
    if shared.ms < MIN_SHARE * shared.step_ms:
        return None
    return _finding([], shared.source, shared.ms, shared.text, shared.spread())


def _finding(
    at_fault: list[SourceProfile],
    example: SourceProfile,
    gain_ms: float,
    cost: str,
    more: list[str],
) -> Finding:
    """`cost` puts `gain_ms` in words, and `more` is further evidence."""
    profile = example.profile
    loss, steps = profile.overheads.compilation, _compiling_steps(profile)
    who = f"{names_of(at_fault) or 'The job'} compile{'' if at_fault[1:] else 's'}"
    text = (
        f"{who} again in {len(steps):,} of {plural(len(profile.steps), 'step')}, which costs {cost}"
    )
    each = in_ms(loss.per_step_ns[steps].mean() / 1e6)
    return Finding(
        kind="recompiling",
        sources=[source.name for source in at_fault],
        cost_ms=round(gain_ms, 4),
        steps=profile.steps.labels[steps].tolist()[:MAX_LISTED_STEPS],
        where=loss.where,
        text=f"{with_place(text, loss.where) if at_fault else text}.",
        advice=_ADVICE.get(profile.framework, _ADVICE["other"]),
        gain_ms=round(gain_ms, 4),
        evidence=[f"{example.name} lost {each} in each of them, in {brief(loss.mark, 80)}.", *more],
    )


def _compiling_steps(profile: Profile) -> list[int]:
    compiles = profile.overheads.compile_ns > _COMPILING_SHARE * profile.steps.lengths_ns
    return np.flatnonzero(compiles).tolist()


def _recurring_ms(sources: Sequence[SourceProfile]) -> Floats:
    """Return the means, or 0 for one burst. A new shape often takes two steps to settle."""
    means_ms = reduce_each(np.mean, [each.profile.overheads.compile_ns for each in sources]) / 1e6
    for row in np.flatnonzero(means_ms).tolist():
        steps = _compiling_steps(profile := sources[row].profile)
        if len(steps) < 2 or (steps[-1] - steps[0] == 1 and len(profile.steps) > 2):
            means_ms[row] = 0
    return means_ms


def _cost_ms(sources: Sequence[SourceProfile], shared_ms: float) -> float:
    """Ranks in lock-step that compile in different steps each make all the others wait."""
    if len(sources) < 2 or not numbers_agree(sources):
        return shared_ms
    numbers = np.concatenate([each.profile.steps.labels for each in sources])
    losses_ms = [each.profile.overheads.compile_ns / 1e6 for each in sources]
    capped_ms = [each * (shared_ms / max(shared_ms, each.mean())) for each in losses_ms]
    known, step_of = np.unique(numbers, return_inverse=True)
    longest_ms = np.zeros(len(known))
    np.maximum.at(longest_ms, step_of, np.concatenate(capped_ms))
    return round(float(longest_ms.mean()), 4)
