"""Turning a cohort's evidence into a verdict, with its reason and notes in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from xbaton_core.text import plural
from xbaton_xspace._analysis.compare import causes
from xbaton_xspace._analysis.compare.causes import Counters, in_ms
from xbaton_xspace._analysis.compare.cohorts import Cohort
from xbaton_xspace._analysis.compare.evidence import MIN_STEPS, Evidence, Excess, find_evidence
from xbaton_xspace._analysis.compare.inconclusive import why_inconclusive
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Straggler, Verdict

HostCounters = Mapping[str | None, Counters]

_MAX_STRAGGLERS = 100
_NOTABLE_IDLE_SHARE = 0.01


@dataclass(frozen=True, slots=True)
class CohortVerdict:
    sources: list[SourceProfile]
    verdict: Verdict
    reason: str
    evidence: Evidence | None = None
    stragglers: list[Straggler] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def judge(cohort: Cohort, counters: HostCounters, *, is_partial: bool) -> CohortVerdict:
    """Judge one cohort. `is_partial`: possible peers are missing, or could not be compared."""
    verdict = partial(CohortVerdict, cohort.sources)
    if not (steps := cohort.step_ms.shape[1]):
        return verdict("unknown", "the sources have no step in common; capture them together")
    evidence, missing = find_evidence(cohort), _describe_missing(cohort, is_partial=is_partial)
    if evidence.stragglers:
        worst = evidence.stragglers[:_MAX_STRAGGLERS]
        stragglers = [_describe(cohort, evidence, each, counters) for each in worst]
        notes = [f"{missing} not compared, and may be slower still"] if missing else []
        if more := len(evidence.stragglers) - len(worst):
            notes.append(f"{plural(more, 'further straggler')} not listed")
        return verdict("straggler", "", evidence, stragglers, notes)
    left_out = [f"{missing} not compared"] if missing else []
    hints = _describe_suspect(cohort, evidence) + left_out
    if steps < MIN_STEPS:
        reason = f"only {plural(steps, 'step')} can be compared; capture at least {MIN_STEPS}"
        return verdict("unknown", reason, evidence, notes=hints)
    if evidence.suspects and evidence.step_ms:
        reason = f"the {steps:,} steps vary too much to rule a straggler out; capture more of them"
        return verdict("unknown", reason, evidence, notes=hints)
    if doubt := why_inconclusive(cohort, evidence, missing):
        notes = [each for each in left_out if each not in doubt]
        return verdict("unknown", doubt, evidence, notes=notes)
    step = in_ms(evidence.step_ms)
    length = f"with {step} of work" if _has_idle_time(cohort) else f"of {step}"
    reason = f"{plural(len(cohort.sources), 'source')} keep pace over {steps:,} steps {length}"
    return verdict("healthy", reason, evidence, notes=left_out)


def describe_basis(cohort: Cohort) -> str | None:
    """Say what was compared, if that was not the time outside collectives."""
    if cohort.sources[0].profile.collectives:
        return None
    if _has_idle_time(cohort):
        return (
            "the traces hold no collectives, so the work in each step was compared, without the "
            "idle or untraced time around it"
        )
    return "the traces hold no collectives, so step times were compared"


def headline(stragglers: Sequence[Straggler], *, has_collectives: bool) -> str:
    worst, *others = stragglers
    verb = "holds the others up" if has_collectives else "is slower than its peers"
    share = f"{worst.excess_ms / worst.step_ms:.0%} of {in_ms(worst.step_ms)}"
    text = f"{worst.source} {verb} by {in_ms(worst.excess_ms)} a step ({share})"
    if worst.slow_steps < 0.75 * worst.compared_steps:
        text += f", by stalling in {worst.slow_steps:,} of {worst.compared_steps:,} steps"
    more = f" {len(others):,} more {'is' if len(others) == 1 else 'are'} slow too."
    return f"{text}.{more if others else ''}"


def _has_idle_time(cohort: Cohort) -> bool:
    """Whether enough idle time was left out of the steps to be worth a mention."""
    return cohort.are_replicas and any(
        each.idle
        and each.idle.per_step_ns.sum() > _NOTABLE_IDLE_SHARE * each.steps.lengths_ns.sum()
        for each in (source.profile for source in cohort.sources)
    )


def _describe_missing(cohort: Cohort, *, is_partial: bool) -> str | None:
    size = max(source.world_size or 0 for source in cohort.sources)
    if (count := size - len(cohort.sources)) > 0:
        return f"{count:,} of the job's {size:,} ranks {'was' if count == 1 else 'were'}"
    return "some sources were" if is_partial and not size else None


def _describe_suspect(cohort: Cohort, evidence: Evidence) -> list[str]:
    if not evidence.suspects or (first := evidence.suspects[0]).excess_ms <= 0:
        return []
    name, excess = cohort.sources[first.row].name, in_ms(first.excess_ms)
    text = f"outside collectives, {name} took {excess} a step more than its peers, maybe by chance"
    return [text]


def _describe(
    cohort: Cohort, evidence: Evidence, excess: Excess, counters: HostCounters
) -> Straggler:
    source, named = cohort.sources[excess.row], {each.row for each in evidence.stragglers}
    peers = [peer for row, peer in enumerate(cohort.sources) if row not in named]
    compared = causes.compare_costs(source, peers, without_idle=cohort.are_replicas)
    costs = causes.largest_excesses(compared, excess.excess_ms)
    # Use the straggler's own step time. The cohort's mean may be less than the excess.
    steps_ns = source.profile.steps.lengths_ns[cohort.columns[excess.row] >= 0]
    everyone = source, *peers
    own, *theirs = (each.profile.counters or counters.get(each.host, {}) for each in everyone)
    differing = list(causes.differing_counters(own, theirs))
    return Straggler(
        source=source.name,
        excess_ms=round(excess.excess_ms, 4),
        cause=causes.describe_cause(costs, differing, excess.excess_ms, source.profile.device),
        host=source.host,
        rank=source.rank,
        step_ms=round(float(steps_ns.mean()) / 1e6, 4),
        slow_steps=excess.slow_steps,
        compared_steps=excess.compared_steps,
        costs=costs,
        counters=differing,
    )
