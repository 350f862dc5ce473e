"""The verdict on one cohort, and its reason in words when nobody is named."""

from dataclasses import dataclass, field
from functools import partial

from xbaton_core.text import plural
from xbaton_xspace._analysis.compare.causes import in_ms
from xbaton_xspace._analysis.compare.evidence import MIN_STEPS, Evidence
from xbaton_xspace._analysis.compare.inconclusive import why_inconclusive
from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Collective, Finding, Straggler, Verdict


@dataclass(frozen=True, slots=True)
class CohortVerdict:
    """Its dictionaries are by source name."""

    sources: list[SourceProfile]
    verdict: Verdict
    reason: str
    """Empty if the findings are the reason."""
    stragglers: list[Straggler] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    step_ms: float | None = None
    collectives: list[Collective] = field(default_factory=list)
    stages: dict[str, int] = field(default_factory=dict)
    excess_ms: dict[str, Floats] = field(default_factory=dict)
    """For each of a source's steps, or NaN where it was not compared."""
    mean_excess_ms: dict[str, float] = field(default_factory=dict)
    """Without the stalls."""


def without_straggler(
    cohort: Cohort, evidence: Evidence, missing: str | None, *, has_fault: bool
) -> CohortVerdict:
    """Tell "healthy" from "unknown". `missing` begins a sentence: "2 of the job's 8 ranks were"."""
    verdict, steps = partial(CohortVerdict, cohort.sources), int(cohort.is_compared.sum())
    left_out = [f"{missing} not compared"] if missing else []
    if has_fault:
        return verdict("unknown", "", notes=left_out)
    hints = _describe_suspect(cohort, evidence) + left_out
    if steps < MIN_STEPS:
        reason = f"only {plural(steps, 'step')} can be compared; capture at least {MIN_STEPS}"
        return verdict("unknown", reason, notes=hints)
    if evidence.suspects and evidence.step_ms:
        reason = f"the {steps:,} steps vary too much to rule a straggler out; capture more of them"
        return verdict("unknown", reason, notes=hints)
    if doubt := why_inconclusive(cohort, evidence, missing):
        return verdict("unknown", doubt, notes=[each for each in left_out if each not in doubt])
    step = in_ms(evidence.step_ms)
    length = f"with {step} of work" if cohort.has_idle_time else f"of {step}"
    reason = f"{plural(len(cohort.sources), 'source')} keep pace over {steps:,} steps {length}"
    return verdict("healthy", reason, notes=left_out)


def describe_basis(cohort: Cohort) -> str | None:
    """Say what was compared, if that was not the time outside collectives."""
    if cohort.sources[0].profile.collectives:
        return None
    if cohort.has_idle_time:
        return (
            "the traces hold no collectives, so the work in each step was compared, without the "
            "idle or untraced time around it"
        )
    return "the traces hold no collectives, so step times were compared"


def describe_missing(cohort: Cohort, *, is_partial: bool) -> str | None:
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
