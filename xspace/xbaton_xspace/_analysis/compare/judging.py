"""Judging one job: looking for each kind of finding, and giving the verdict on stragglers."""

from dataclasses import replace

import numpy as np

from xbaton_core.text import plural
from xbaton_xspace._analysis.compare.evidence import Evidence, against_peers, find_evidence
from xbaton_xspace._analysis.compare.findings.bottlenecks import find_bottlenecks, find_busy_host
from xbaton_xspace._analysis.compare.findings.heavy_stages import describe_bubble, find_heavy_stage
from xbaton_xspace._analysis.compare.findings.network import find_exposed_transfers, find_slow_links
from xbaton_xspace._analysis.compare.findings.recompiles import (
    describe_recompilers,
    find_recompilers,
)
from xbaton_xspace._analysis.compare.findings.stalls import find_stalls
from xbaton_xspace._analysis.compare.findings.stragglers import HostCounters, describe_stragglers
from xbaton_xspace._analysis.compare.findings.uneven import find_uneven_work
from xbaton_xspace._analysis.compare.matching.alignment import align
from xbaton_xspace._analysis.compare.matching.cohorts import Cohort, by_pace, tabulate
from xbaton_xspace._analysis.compare.matching.collectives import match_collectives
from xbaton_xspace._analysis.compare.matching.stages import Roles, assign_roles
from xbaton_xspace._analysis.compare.replay.gains import Gains
from xbaton_xspace._analysis.compare.untraced_waits import with_untraced_waits
from xbaton_xspace._analysis.compare.verdict import (
    CohortVerdict,
    describe_basis,
    describe_missing,
    without_straggler,
)
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Collective, Finding


def judge(
    sources: list[SourceProfile], counters: HostCounters, *, is_partial: bool
) -> CohortVerdict:
    """Judge one cohort. `is_partial`: possible peers are missing, or could not be compared."""
    whole, roles = tabulate(sources), assign_roles(sources)
    shifts_ns = align(sources)
    collectives = [it for ranks in by_pace(sources) for it in match_collectives(ranks, shifts_ns)]
    if not whole.step_ms.size:
        reason = "the sources have no step in common; capture them together"
        return CohortVerdict(sources, "unknown", reason, collectives=collectives)
    whole = with_untraced_waits(replace(whole, roles=roles.numbers, shifts_ns=shifts_ns))
    stalls = find_stalls(whole)
    cohort = whole.without(stalls.columns)
    evidence, gains = find_evidence(cohort), Gains(cohort)
    missing = describe_missing(cohort, is_partial=is_partial)
    stragglers, slow_rank = describe_stragglers(cohort, evidence, gains, counters)
    faults = stalls.findings + _faults(cohort, gains, evidence, slow_rank, roles)
    shared = _shared(cohort, gains, faults, collectives, is_partial=bool(missing))
    if any(each.kind == "recompiling" for each in shared):  # Ranks may compile in different steps.
        faults = [each for each in faults if each.kind != "uneven_work"]
    if stragglers:
        notes = [f"{missing} not compared, and may be slower still"] if missing else []
        if more := len(evidence.stragglers) - len(stragglers):
            notes.append(f"{plural(more, 'further straggler')} not listed")
        result = CohortVerdict(sources, "straggler", "", stragglers=stragglers, notes=notes)
    else:
        result = without_straggler(cohort, evidence, missing, has_fault=bool(faults))
    stages = roles.numbers.tolist() if roles.are_stages else []
    bubble = describe_bubble(cohort) if stages else None
    excess_ms = np.where(stalls.columns, against_peers(whole), evidence.excess_ms)
    per_step_ms = excess_ms[cohort.steps.numbers(), cohort.columns]
    per_step_ms[cohort.columns < 0] = np.nan
    return replace(
        result,
        findings=faults + shared,
        notes=[*result.notes, *stalls.notes, *filter(None, [describe_basis(cohort), bubble])],
        step_ms=evidence.step_ms,
        collectives=collectives,
        stages={source.name: stage for source, stage in zip(sources, stages, strict=False)},
        excess_ms={
            it.name: per_step_ms[own] for it, own in zip(sources, cohort.steps, strict=True)
        },
        mean_excess_ms={sources[each.row].name: each.excess_ms for each in evidence.excesses},
    )


def judge_alone(source: SourceProfile) -> list[Finding]:
    """Return what one process can show without peers."""
    if not len(source.profile.steps):
        return []
    whole = tabulate([source])
    stalls = find_stalls(whole)
    cohort = whole.without(stalls.columns)
    return stalls.findings + _shared(cohort, Gains(cohort), stalls.findings, [], is_partial=True)


def _faults(
    cohort: Cohort, gains: Gains, evidence: Evidence, slow_rank: Finding | None, roles: Roles
) -> list[Finding]:
    """Return the findings in which some sources differ from others, step after step."""
    is_slow, is_compiling = evidence.is_slow, find_recompilers(cohort)
    is_steady = is_slow | is_compiling | (evidence.is_quick & ~is_slow.any())
    found = [
        slow_rank if (is_slow & ~is_compiling).any() else None,
        describe_recompilers(cohort, gains, is_compiling) if is_compiling.any() else None,
        find_heavy_stage(cohort, gains, is_slow, are_stages=roles.are_stages),
        find_uneven_work(cohort, gains, is_steady),
        find_slow_links(cohort, gains.replay) if gains.replay else None,
    ]
    return list(filter(None, found))


def _shared(
    cohort: Cohort,
    gains: Gains,
    faults: list[Finding],
    collectives: list[Collective],
    *,
    is_partial: bool,
) -> list[Finding]:
    """Return the findings that all sources have in common, counting no time twice."""
    found: list[Finding | None] = [*find_bottlenecks(cohort.sources, has_fault=bool(faults))]
    kinds = {each.kind for each in (*faults, *found) if each}
    if kinds.isdisjoint({"slow_network", "launch_bound"}):  # Both leave transfers exposed.
        found.append(
            find_exposed_transfers(cohort, gains.replay, collectives, is_partial=is_partial)
        )
    if not faults and "launch_bound" not in kinds:  # After a fault, idle time may be waiting.
        found.append(find_busy_host(cohort.sources))
    return list(filter(None, found))
