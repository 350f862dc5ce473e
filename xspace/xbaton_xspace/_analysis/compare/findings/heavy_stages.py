"""Finding the stages of a pipeline, or other sets of peers, that have more work than the rest."""

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare import causes
from xbaton_xspace._analysis.compare.causes import in_ms
from xbaton_xspace._analysis.compare.evidence import MIN_STEPS, STRAGGLER_SHARE
from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.compare.replay.gains import Gains
from xbaton_xspace._analysis.compare.replay.remedies import levelling, shortening
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.sources import names_of
from xbaton_xspace._analysis.report import Finding
from xbaton_xspace._analysis.significance import t_test

_MIN_EXCESS_SHARE = 0.05
_FALSE_ALARM_RATE = 0.01
_NOTABLE_BUBBLE_SHARE = 0.4
_ADVICE = (
    "Give that stage fewer layers. The last stage also computes the output layer and the loss, and "
    "the first the embedding."
)


def find_heavy_stage(
    cohort: Cohort, gains: Gains, is_slow: NDArray[np.bool_], *, are_stages: bool
) -> Finding | None:
    """`is_slow` marks the stragglers, whose time says nothing about their stage."""
    if len(groups := cohort.peer_groups) < 2:
        return None
    table = _work_ms(cohort)
    table = table[:, ~np.isnan(table).any(0)]
    if table.shape[1] < MIN_STEPS:
        return None
    work_ms = np.array([table[rows[~is_slow[rows]]].mean(0) for rows in groups])
    usual_ms = work_ms[np.argsort(work_ms.mean(1))[(len(groups) - 1) // 2]]
    excesses_ms, step_ms = (work_ms - usual_ms).mean(1), cohort.mean_step_ms
    min_ms = max(_MIN_EXCESS_SHARE * usual_ms.mean(), excesses_ms.max() / 2)
    is_clear = [t_test(each - usual_ms, 0) * len(groups) < _FALSE_ALARM_RATE for each in work_ms]
    is_heavy = (excesses_ms > min_ms) & is_clear
    if not is_heavy.any():
        return None
    heavy = np.concatenate([rows for rows, it in zip(groups, is_heavy, strict=True) if it])
    saved_ms = (excesses_ms * is_heavy)[np.unique(cohort.roles, return_inverse=True)[1]]
    # A straggler can hide a heavy stage, so take it out first.
    lighter = shortening(cohort, saved_ms, levelling(is_slow))
    gain_ms = gains.of(lighter) - gains.of_levelling(is_slow)
    if gain_ms < STRAGGLER_SHARE * step_ms:
        return None
    sources = [cohort.sources[row] for row in np.sort(heavy)]
    others = [cohort.sources[row] for row in np.flatnonzero(saved_ms == 0)]
    example, excess_ms = cohort.sources[groups[excesses_ms.argmax()][0]], float(excesses_ms.max())
    costs = causes.largest_excesses(causes.compare_costs(example, others), excess_ms)
    where = causes.locate_excess(example, others, excess_ms)
    cause = causes.describe_cause(costs, [], excess_ms, None, where)
    numbers = np.unique(cohort.roles[heavy]).tolist()
    if are_stages:
        listed = f"Stage{'s' * bool(numbers[1:])} {', '.join(map(str, numbers))}"
        who = f"{listed} of the pipeline ({names_of(sources)}) {'have' if numbers[1:] else 'has'}"
    else:
        who = f"{names_of(sources)} do another part of the job than the rest, and have"
    times = ", ".join(map(in_ms, work_ms.mean(1)[:16].tolist())) + ", ..." * (len(groups) > 16)
    evidence = [f"The work in a step, by {'stage from 0' if are_stages else 'part'}: {times}."]
    if len(sources) > len(numbers):
        evidence.append("Every source there has it, so it comes from how the job is split.")
    else:
        evidence.append("No other source does the same work, so a slow device would look the same.")
    return Finding(
        kind="slow_stage",
        sources=[each.name for each in sources],
        cost_ms=round(gain_ms, 4),
        steps=[],
        where=where,
        text=f"{who} more work, which costs {causes.share_of(gain_ms, step_ms)}: {cause}.",
        advice=_ADVICE if are_stages else "Give that part of the job more ranks, or less work.",
        gain_ms=round(gain_ms, 4),
        evidence=evidence,
    )


def describe_bubble(cohort: Cohort) -> str | None:
    """Say so if even the busiest stage waits long for the pipeline to fill and to drain."""
    share = float(np.nanmin(np.nansum(cohort.wait_ms, 1) / np.nansum(cohort.step_ms, 1).clip(1e-6)))
    if share < _NOTABLE_BUBBLE_SHARE:
        return None
    return (
        f"even the busiest stage waits for {share:.0%} of a step; if that is the pipeline filling "
        "and draining, more micro-batches would shorten it"
    )


def _work_ms(cohort: Cohort) -> Floats:
    """Leave out waiting, and what other findings cover: only the first stage has any input."""
    table = cohort.table
    lost_ns = table(lambda it: it.overheads.input.per_step_ns) + table(
        lambda it: it.overheads.compile_ns
    )
    waiting_ns = table(lambda it: it.wait_ns) + table(lambda it: it.blocked_ns)
    return (table(lambda it: it.steps.lengths_ns) - waiting_ns - lost_ns) / 1e6
