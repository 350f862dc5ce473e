"""Describing the sources that are late step after step."""

from collections.abc import Mapping
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from xbaton_core.text import plural
from xbaton_xspace._analysis.compare import causes
from xbaton_xspace._analysis.compare.causes import Counters, in_ms
from xbaton_xspace._analysis.compare.evidence import Evidence, Excess
from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.compare.replay.gains import Gains
from xbaton_xspace._analysis.reduce.idle import IdleTime
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile, names_of
from xbaton_xspace._analysis.report import Finding, Place, Straggler
from xbaton_xspace._analysis.rows import reduce_each

HostCounters = Mapping[str | None, Counters]

_MAX_STRAGGLERS, _MAX_EXPLAINED = 100, 4
# A kind of time is the cause if it explains this share of the excess.
_CAUSE_SHARE = 0.5
# A straggler holds the others up by its excess, if the gain is within this share of that.
_ALIKE_SHARE = 0.2
_IF_COMPUTE = (
    "Check whether it has more data than its peers, and its host's clocks and load with "
    "`xbaton diagnose`. If the same ops are slower there, replace the host."
)
_IF_HOST = "Make that as quick as on its peers, or move it off the thread that makes the steps."


class _Peers(NamedTuple):
    """The sources of one role that are not slow."""

    sources: list[SourceProfile]
    counters: Counters


def describe_stragglers(
    cohort: Cohort, evidence: Evidence, gains: Gains, counters: HostCounters
) -> tuple[list[Straggler], Finding | None]:
    """Return the worst stragglers, and one finding for all: mending one alone may gain nothing."""
    listed = evidence.stragglers[:_MAX_STRAGGLERS]
    roles = {cohort.roles[each.row] for each in listed}
    by_role = {role: _peers(cohort, evidence, role, counters) for role in roles}
    described = [_describe(cohort, it, by_role[cohort.roles[it.row]], counters) for it in listed]
    if not described:
        return [], None
    (worst, where), row = described[0], evidence.stragglers[0].row
    source, peers = cohort.sources[row], by_role[cohort.roles[row]].sources
    is_lockstep = bool(source.profile.collectives)
    gain_ms = max(0, gains.of_levelling(evidence.is_slow)) if is_lockstep else worst.excess_ms
    is_like_excess = abs(gain_ms - worst.excess_ms) <= _ALIKE_SHARE * worst.excess_ms
    verb = "holds the others up" if is_lockstep and is_like_excess else "is slower than its peers"
    text = f"{worst.source} {verb} by {causes.share_of(worst.excess_ms, worst.step_ms)}"
    basis = "Outside collectives, " if is_lockstep else ""
    often = f"{worst.slow_steps:,} of {worst.compared_steps:,} steps"
    facts = [f"{basis}{worst.source} took longer than its {plural(len(peers), 'peer')} in {often}."]
    if not is_like_excess:
        facts.append(f"Following the waiting through the job, that costs a step {in_ms(gain_ms)}.")
    if worst.slow_steps < 0.75 * worst.compared_steps:
        text += f", by stalling in {often}"
    # A host's counters can differ by chance, so they are evidence and not part of the cause.
    cause = causes.describe_cause(worst.costs, [], worst.excess_ms, source.profile.device, where)
    facts += (f"On its host, {causes.describe_counter(each)}." for each in worst.counters[:2])
    slow = [cohort.sources[each.row] for each in evidence.stragglers]
    more = f"; {names_of(slow[1:])} {'are' if slow[2:] else 'is'} slow too" if slow[1:] else ""
    for each, _ in described[1:_MAX_EXPLAINED]:
        facts.append(f"{each.source} is slower by {in_ms(each.excess_ms)}: {each.cause}.")
    if (places := list(dict.fromkeys(stack[0] for _, stack in described if stack)))[1:]:
        where = places[:_MAX_EXPLAINED]
    compute_ms = reduce_each(np.mean, [each.profile.compute_ns for each in (source, *peers)]) / 1e6
    is_computing = compute_ms[0] - np.median(compute_ms[1:]) > _CAUSE_SHARE * worst.excess_ms
    finding = Finding(
        kind="slow_rank",
        sources=[each.name for each in slow],
        cost_ms=round(gain_ms, 4),
        steps=[],
        where=where,
        text=f"{text}: {cause}{more}.",
        advice=_IF_COMPUTE if is_computing else _IF_HOST,
        gain_ms=round(gain_ms, 4),
        evidence=facts,
    )
    return [each for each, _ in described], finding


def _peers(cohort: Cohort, evidence: Evidence, role: int, counters: HostCounters) -> _Peers:
    sources = list(compress(cohort.sources, (cohort.roles == role) & ~evidence.is_slow))
    return _Peers(sources, causes.usual_counters(_counters_of(it, counters) for it in sources))


def _counters_of(source: SourceProfile, counters: HostCounters) -> Counters:
    return source.profile.counters or counters.get(source.host, {})


def _describe(
    cohort: Cohort, excess: Excess, usual: _Peers, counters: HostCounters
) -> tuple[Straggler, list[Place]]:
    source, peers = cohort.sources[excess.row], usual.sources
    compared = causes.compare_costs(source, peers, partial(_work_by_name, cohort))
    costs = causes.largest_excesses(compared, excess.excess_ms)
    where = causes.locate_excess(source, peers, excess.excess_ms, partial(_work_by_line, cohort))
    # Use the straggler's own step time. The cohort's mean may be less than the excess.
    columns = cohort.columns_of(excess.row)
    steps_ns = source.profile.steps.lengths_ns[(columns >= 0) & cohort.is_compared[columns]]
    differing = list(causes.differing_counters(_counters_of(source, counters), usual.counters))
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


def _work_by_name(cohort: Cohort, profile: Profile) -> dict[str, float]:
    if not (cohort.are_replicas and profile.idle):
        return causes.by_title(profile.costs.largest)
    untraced = {causes.place_name(line): ms for line, ms in _untraced_work(cohort, profile.idle)}
    return causes.by_title(profile.idle.work_costs.largest) | untraced


def _work_by_line(cohort: Cohort, profile: Profile) -> dict[Place, float]:
    if not (cohort.are_replicas and profile.idle):
        return causes.by_place(profile.lines)
    return causes.by_place(profile.idle.work_lines) | dict(_untraced_work(cohort, profile.idle))


def _untraced_work(cohort: Cohort, idle: IdleTime) -> list[tuple[Place, float]]:
    lines = idle.lines.keys() - cohort.waiting_lines if cohort.waiting_lines else set()
    return [(line, round(float(idle.lines[line].mean()), 4)) for line in lines]
