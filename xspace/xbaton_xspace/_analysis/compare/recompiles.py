"""Finding the few sources that compile again and again while the others do not.

Such a source may have no peer, or compile in too few steps for its excess to stand out. But the
compiler's own marks need no statistics.
"""

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.bottlenecks import (
    compile_advice,
    compiling_steps,
    recurring_compile_ms,
)
from xbaton_xspace._analysis.compare.causes import brief, in_ms, share_of, with_place
from xbaton_xspace._analysis.compare.cohorts import Cohort
from xbaton_xspace._analysis.compare.evidence import STRAGGLER_SHARE
from xbaton_xspace._analysis.compare.gains import Gains
from xbaton_xspace._analysis.compare.remedies import removing
from xbaton_xspace._analysis.reduce.sources import names_of
from xbaton_xspace._analysis.report import Finding

_MAX_LISTED_STEPS = 100


def find_recompilers(cohort: Cohort) -> NDArray[np.bool_]:
    compile_ms = np.array([recurring_compile_ms(each.profile) for each in cohort.sources])
    is_costly = compile_ms > STRAGGLER_SHARE * np.nanmean(cohort.step_ms, 1)
    return np.asarray(is_costly & (2 * np.count_nonzero(compile_ms) <= len(compile_ms)))


def describe_recompilers(cohort: Cohort, gains: Gains, is_compiling: NDArray[np.bool_]) -> Finding:
    sources = [cohort.sources[row] for row in np.flatnonzero(is_compiling)]
    profile = sources[0].profile
    compile_ms = cohort.table([each.profile.overheads.compile_ns / 1e6 for each in cohort.sources])
    gain_ms = max(0, gains.of(removing(np.nan_to_num(compile_ms) * is_compiling[:, None])))
    loss, steps = profile.overheads.compilation, compiling_steps(profile)
    text = (
        f"{names_of(sources)} compile{'' if sources[1:] else 's'} again in {len(steps):,} of "
        f"{len(profile.steps):,} steps, which costs {share_of(gain_ms, cohort.mean_step_ms)}"
    )
    each = in_ms(loss.per_step_ns[steps].mean() / 1e6)
    return Finding(
        kind="recompiling",
        sources=[source.name for source in sources],
        cost_ms=round(gain_ms, 4),
        steps=profile.steps.labels[steps].tolist()[:_MAX_LISTED_STEPS],
        where=loss.where,
        text=f"{with_place(text, loss.where)}.",
        advice=compile_advice(profile),
        gain_ms=round(gain_ms, 4),
        evidence=[f"{sources[0].name} lost {each} in each of them, in {brief(loss.mark, 80)}."],
    )
