"""Running the analysis: comparing the sources' profiles, and building the report."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from xbaton_core.status import HISTORY_SUFFIX
from xbaton_core.text import distinct, printable
from xbaton_xspace._analysis import first_bad
from xbaton_xspace._analysis.compare.causes import brief, sum_up
from xbaton_xspace._analysis.compare.evidence import SUSPECT_SHARE
from xbaton_xspace._analysis.compare.findings.hangs import (
    describe_hang,
    describe_unexplained_end,
    find_hang,
)
from xbaton_xspace._analysis.compare.judging import judge, judge_alone
from xbaton_xspace._analysis.compare.latency import judge_replicas
from xbaton_xspace._analysis.compare.matching.captures import by_capture
from xbaton_xspace._analysis.compare.matching.cohorts import cohorts_of
from xbaton_xspace._analysis.compare.verdict import CohortVerdict
from xbaton_xspace._analysis.garbage import without_collection
from xbaton_xspace._analysis.history.diagnosis import NamedHistory, diagnose, with_trouble
from xbaton_xspace._analysis.reduce.sources import SourceProfile, names_of
from xbaton_xspace._analysis.report import Report, Straggler, Verdict
from xbaton_xspace._analysis.source_reports import report_on, without_details

_MAX_COLLECTIVES = _MAX_FINDINGS = 50

_ALONE = "only one process was traced, so it has no peers"
_NO_STEPS = (
    "the traces mark no steps, and nothing recurs; capture for longer, or mark steps with "
    "xbaton_agent.step() or the framework's step annotation"
)
_NO_DEVICE_EVENTS = (
    "no device events were recorded for {}, and the host's side alone does not show who is late; "
    "check that the device is traced and that its tracer (CUPTI, ROCm or TPU) loads"
)
_SAMPLED = (
    "the times by op, kernel, span and line are given for {:,} of the {:,} "
    "sources: those at fault, and a sample of the rest; all were compared"
)
_DAMAGED = re.compile(r"the file is cut off|left out [\d,]+ damaged event")
_DROPPED = re.compile(r"\bdropped\b", re.IGNORECASE)


@without_collection()
def analyse(
    sources: Sequence[SourceProfile], missing: Sequence[str] = (), *, is_diagnosis: bool = False
) -> Report:
    """Report on the sources. `missing` has one sentence for each expected source that is absent."""
    traces = [each for each in sources if each.history is None]
    histories = [
        NamedHistory(
            each.name.removesuffix(HISTORY_SUFFIX), each.host, each.clock_bound_ns or 0, digest
        )
        for each in sources
        if (digest := each.history)
    ]
    if is_diagnosis or (histories and not traces):
        return diagnose(histories, missing)
    report = _compare(traces, missing)
    return with_trouble(report, diagnose(histories)) if histories else report


def _compare(sources: Sequence[SourceProfile], missing: Sequence[str]) -> Report:
    jobs = [source for source in sources if source.profile.events and not source.watched]
    host_only = _without_device_events(jobs)
    is_partial = bool(missing or host_only)
    judged, left_out = _judge_all(sources, _without(jobs, host_only), is_partial=is_partial)
    groups = [each.sources for each in judged] or [jobs]
    hangs = list(filter(None, map(find_hang, groups)))
    findings = [each for result in judged for each in result.findings]
    for source in left_out:
        prefix = f"On {source.name}: " if jobs[1:] else ""
        findings += (replace(each, text=prefix + each.text) for each in judge_alone(source))
    findings = hangs + sorted(findings, key=lambda each: -(each.gain_ms or 0))[:_MAX_FINDINGS]
    doubts = [] if hangs else list(filter(None, map(describe_hang, groups)))
    doubts += [_NO_DEVICE_EVENTS.format(names_of(host_only))] if host_only else []
    doubts += _doubts(judged, left_out) if judged or left_out or not host_only else []
    verdict = _verdict(judged, is_in_doubt=bool(hangs or doubts))
    text = (
        findings[0].text if findings else _headline(judged, left_out, doubts, is_partial=is_partial)
    )
    origin_ns = min((source.start_ns for source in jobs if source.start_ns), default=None)
    undetailed = without_details(jobs, findings)
    reports = list(report_on(jobs, judged, origin_ns, undetailed))
    step_times = [each.step_ms for each in reports if each.step_ms]
    collectives = [each for result in judged for each in result.collectives]
    watched = [replace(it, host=each.host or it.host) for each in sources for it in each.watched]
    numerics = first_bad.find_first_bad(watched, is_partial=bool(missing))
    notes = [
        f"cannot rule out a slow rank: {it}" for it in doubts if it not in text and it != _ALONE
    ]
    notes += _notes(judged, left_out, jobs)
    notes += filter(None, map(describe_unexplained_end, groups))
    notes += [_SAMPLED.format(len(jobs) - len(undetailed), len(jobs))] if undetailed else []
    return Report(
        verdict=verdict,
        headline=text,
        stragglers=_stragglers(judged),
        notes=distinct([*notes, *missing]),
        step_ms=round(median(step_times), 4) if step_times else None,
        origin_ns=origin_ns,
        sources=reports,
        collectives=sorted(collectives, key=lambda c: -c.ms * c.matched)[:_MAX_COLLECTIVES],
        inf_or_nan=numerics.as_json() if numerics else None,
        findings=findings,
    )


def _judge_all(
    everyone: Sequence[SourceProfile], jobs: list[SourceProfile], *, is_partial: bool
) -> tuple[list[CohortVerdict], list[SourceProfile]]:
    """Return a verdict for each set of peers among `jobs`, and the sources that have no peer."""
    counters = {each.host: each.profile.counters for each in everyone if each.profile.counters}
    judged = list(judge_replicas(jobs))
    rest = _without(jobs, [source for each in judged for source in each.sources])
    cohorts = [members for members in cohorts_of(rest) if len(members) > 1]
    left_out = _without(rest, [source for members in cohorts for source in members])
    # A source without peers may still be the rank that the others wait for.
    unmatched = {source.profile.framework for source in left_out}
    for members in cohorts:
        may_lack_ranks = is_partial or members[0].profile.framework in unmatched
        judged.append(judge(members, counters, is_partial=may_lack_ranks))
    return judged, left_out


def _without(sources: list[SourceProfile], others: list[SourceProfile]) -> list[SourceProfile]:
    names = {each.name for each in others}
    return [each for each in sources if each.name not in names]


def _doubts(judged: list[CohortVerdict], left_out: list[SourceProfile]) -> list[str]:
    """Return the reasons not to call the job healthy, other than its findings."""
    doubts = [each.reason for each in judged if each.verdict == "unknown" and each.reason]
    profiles = (source.profile for each in judged for source in each.sources)
    stepping = {each.framework for each in profiles if len(each.steps) and not each.is_guessed}
    stepless = (each for each in left_out if each.profile.is_guessed or not len(each.profile.steps))
    if stuck := [source for source in stepless if source.profile.framework in stepping]:
        doubts.append(f"{names_of(stuck)} made no whole step while others did, and may hang")
    if slower := [source for source in left_out if _is_slower_than_its_kind(source, judged)]:
        doubts.append(
            f"{names_of(slower)} made longer steps than the rest, which did not wait; it may be "
            "another job, or slow"
        )
    return doubts if judged else [*doubts, _why_no_cohorts(left_out)]


def _verdict(judged: list[CohortVerdict], *, is_in_doubt: bool) -> Verdict:
    verdicts = {each.verdict for each in judged}
    if "straggler" in verdicts:
        return "straggler"
    return "unknown" if is_in_doubt or "unknown" in verdicts else "healthy"


def _headline(
    judged: list[CohortVerdict],
    left_out: list[SourceProfile],
    doubts: list[str],
    *,
    is_partial: bool,
) -> str:
    """Return the headline of a report without findings."""
    if doubts == [_ALONE] and not is_partial and left_out[0].profile.costs.largest:
        return sum_up(left_out[0])
    if doubts:
        return f"Cannot tell: {doubts[0]}."
    return f"No straggler: {', and '.join(each.reason for each in judged[:3])}."


def _stragglers(judged: list[CohortVerdict]) -> list[Straggler]:
    everyone = (each for result in judged for each in result.stragglers)
    return sorted(everyone, key=lambda each: -each.excess_ms)


def _without_device_events(jobs: list[SourceProfile]) -> list[SourceProfile]:
    """Return the sources without device events that use a device, or whose peers have events."""
    on_devices = {_kind(s) for s in jobs if s.profile.has_devices and len(s.profile.steps)}
    return [
        source
        for source in jobs
        if source.lacks_device_events
        or (_kind(source) in on_devices and not source.profile.has_devices)
    ]


def _kind(source: SourceProfile) -> tuple[str, str, int | None]:
    return source.profile.framework, source.profile.step_name, source.world_size


def _is_slower_than_its_kind(source: SourceProfile, judged: list[CohortVerdict]) -> bool:
    paces_ms = [it.step_ms for it in judged if it.step_ms and _kind(it.sources[0]) == _kind(source)]
    if not (paces_ms and len(steps := source.profile.steps)):
        return False
    return bool(steps.lengths_ns.mean() / 1e6 > (1 + SUSPECT_SHARE) * max(paces_ms))


def _why_no_cohorts(sources: list[SourceProfile]) -> str:
    stepping = [source for source in sources if len(source.profile.steps)]
    if len(sources) < 2:
        return _ALONE if sources else "no process recorded any events"
    if not stepping:
        return _NO_STEPS
    if len(stepping) == 1:
        return f"only {stepping[0].name} made whole steps; capture for longer"
    if len(list(by_capture(stepping, ran_together=False))) == len(stepping):
        return (
            f"{names_of(stepping)} were recorded at different times, so they are no peers; "
            "`xbaton diff` compares two captures"
        )
    return "no two sources do the same work at the same pace"


def _notes(
    judged: list[CohortVerdict], left_out: list[SourceProfile], jobs: list[SourceProfile]
) -> Iterator[str]:
    for result in judged:
        yield from result.notes
        if len(judged) > 1:
            outcome = result.reason or "see the findings"
            yield f"{names_of(result.sources)} were compared among themselves: {outcome}"
    for profile in (each.profile for each in jobs if each.profile.is_inferred):
        name = brief(printable(profile.step_name), 80)
        yield f"no steps are marked, so the time from one {name} to the next stands for one"
    if judged and left_out:
        yield f"{names_of(left_out)} had no peer, or no steps, to compare"
    if lossy := [each for each in jobs if any(map(_DROPPED.search, each.warnings))]:
        effect = "which can hide waiting and make a source look slow"
        yield f"{names_of(lossy)} dropped events, {effect}"
    if damaged := [each for each in jobs if any(map(_DAMAGED.match, each.warnings))]:
        yield (
            f"the trace of {names_of(damaged)} is cut off or damaged, so events are missing and "
            "the result may be wrong; copy or record it again"
        )
