"""Describing the sources that are late step after step."""

from collections.abc import Mapping

import numpy as np

from xbaton_xspace._analysis.compare import causes
from xbaton_xspace._analysis.compare.causes import Counters, in_ms
from xbaton_xspace._analysis.compare.cohorts import Cohort
from xbaton_xspace._analysis.compare.evidence import Evidence, Excess
from xbaton_xspace._analysis.compare.gains import Gains, levelling
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Finding, Place, Straggler

HostCounters = Mapping[str | None, Counters]

_MAX_STRAGGLERS = 100
# A kind of time is the cause if it explains this share of the excess.
_CAUSE_SHARE = 0.5
_IF_COMPILING = (
    "Find what changes between its calls, with TORCH_LOGS=recompiles or JAX_LOG_COMPILES=1, and "
    "pad that input or mark it as dynamic."
)
_IF_COMPUTE = (
    "Check whether it has more data than its peers, and its host's clocks and load with "
    "`xbaton diagnose`. If the same ops are slower there, replace the host."
)
_IF_HOST = "Make that as quick as on its peers, or move it off the thread that makes the steps."


def describe_stragglers(
    cohort: Cohort, evidence: Evidence, gains: Gains, counters: HostCounters
) -> tuple[list[Straggler], Finding]:
    """Return the worst stragglers, and one finding for all: mending one alone may gain nothing."""
    described = [
        _describe(cohort, evidence, each, counters)
        for each in evidence.stragglers[:_MAX_STRAGGLERS]
    ]
    (worst, where), row = described[0], evidence.stragglers[0].row
    source, peers = cohort.sources[row], _peers(cohort, evidence, row)
    is_lockstep = bool(source.profile.collectives)
    gain_ms = max(0, gains.of(levelling(evidence.is_slow))) if is_lockstep else worst.excess_ms
    verb = "holds the others up" if is_lockstep else "is slower than its peers"
    facts = [
        f"Outside collectives it took longer than its {len(peers):,} "
        f"peer{'s' * bool(peers[1:])} in {worst.slow_steps:,} of {worst.compared_steps:,} steps."
        if is_lockstep
        else f"It was slow in {worst.slow_steps:,} of {worst.compared_steps:,} steps."
    ]
    if gain_ms < worst.excess_ms / 2:
        verb = "is slower than its peers"
        facts.append(f"The others wait for only {in_ms(gain_ms)} of that.")
    text = f"{worst.source} {verb} by {causes.share_of(worst.excess_ms, worst.step_ms)}"
    if worst.slow_steps < 0.75 * worst.compared_steps:
        text += f", by stalling in {worst.slow_steps:,} of {worst.compared_steps:,} steps"
    if others := len(evidence.stragglers) - 1:
        text += f", and {others:,} more {'is' if others == 1 else 'are'} slow too"
    min_ns = _CAUSE_SHARE * worst.excess_ms * 1e6
    compiling_ns = [each.profile.overheads.compile_ns.mean() for each in (source, *peers)]
    computing_ns = [each.profile.compute_ns.mean() for each in (source, *peers)]
    is_compiling = compiling_ns[0] - np.median(compiling_ns[1:]) > min_ns
    is_computing = computing_ns[0] - np.median(computing_ns[1:]) > min_ns
    cause = causes.with_place("it compiles again and again", where) if is_compiling else worst.cause
    finding = Finding(
        kind="recompiling" if is_compiling else "slow_rank",
        sources=[cohort.sources[each.row].name for each in evidence.stragglers],
        cost_ms=round(gain_ms, 4),
        steps=[],
        where=where,
        text=f"{text}: {cause}.",
        advice=_IF_COMPILING if is_compiling else _IF_COMPUTE if is_computing else _IF_HOST,
        gain_ms=round(gain_ms, 4),
        evidence=facts,
    )
    return [each for each, _ in described], finding


def _peers(cohort: Cohort, evidence: Evidence, row: int) -> list[SourceProfile]:
    rows = np.flatnonzero((cohort.roles == cohort.roles[row]) & ~evidence.is_slow)
    return [cohort.sources[each] for each in rows]


def _describe(
    cohort: Cohort, evidence: Evidence, excess: Excess, counters: HostCounters
) -> tuple[Straggler, list[Place]]:
    source, peers = cohort.sources[excess.row], _peers(cohort, evidence, excess.row)
    compared = causes.compare_costs(source, peers, without_idle=cohort.are_replicas)
    costs = causes.largest_excesses(compared, excess.excess_ms)
    where = causes.locate([source], causes.compare_lines(source, peers), excess.excess_ms)
    # Use the straggler's own step time. The cohort's mean may be less than the excess.
    columns = cohort.columns[excess.row]
    steps_ns = source.profile.steps.lengths_ns[(columns >= 0) & cohort.is_compared[columns]]
    own, *theirs = (it.profile.counters or counters.get(it.host, {}) for it in (source, *peers))
    differing = list(causes.differing_counters(own, theirs))
    device = source.profile.device
    straggler = Straggler(
        source=source.name,
        excess_ms=round(excess.excess_ms, 4),
        cause=causes.describe_cause(costs, differing, excess.excess_ms, device, where),
        host=source.host,
        rank=source.rank,
        step_ms=round(float(steps_ns.mean()) / 1e6, 4),
        slow_steps=excess.slow_steps,
        compared_steps=excess.compared_steps,
        costs=costs,
        counters=differing,
    )
    return straggler, where
