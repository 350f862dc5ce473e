"""Running the analysis: comparing the sources' profiles, and building the report."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from xbaton_core.status import HISTORY_SUFFIX
from xbaton_core.text import distinct, printable
from xbaton_protos.history_pb2 import History
from xbaton_xspace._analysis import first_bad
from xbaton_xspace._analysis.compare.captures import by_capture
from xbaton_xspace._analysis.compare.cohorts import by_pace, cohorts_of, tabulate
from xbaton_xspace._analysis.compare.collectives import match_collectives
from xbaton_xspace._analysis.compare.evidence import SUSPECT_SHARE
from xbaton_xspace._analysis.compare.hangs import describe_hang, describe_unexplained_end
from xbaton_xspace._analysis.compare.verdict import CohortVerdict, describe_basis, headline, judge
from xbaton_xspace._analysis.history.diagnosis import NamedHistory, diagnose, with_trouble
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.sources import SourceProfile, names_of
from xbaton_xspace._analysis.report import Report, SourceReport, StepReport, Straggler, Verdict

# Each source gets a share of these totals, so that a report stays within a few megabytes.
_TOTAL_STEPS, _MIN_STEPS, _MAX_STEPS = 50_000, 30, 2000
_TOTAL_COSTS, _MIN_COSTS = 10_000, 20
_MAX_COLLECTIVES = 50

_NO_STEPS = (
    "the traces mark no steps, and no collective recurs; capture for longer, or mark steps with "
    "xbaton_agent.step() or the framework's step annotation"
)
_NO_DEVICE_EVENTS = (
    "no device events were recorded for {}, and the host's side alone does not show who is late; "
    "check that the device is traced and that its tracer (CUPTI, ROCm or TPU) loads"
)
_DROPPED = re.compile(r"\bdropped\b", re.IGNORECASE)


def analyse(
    sources: Sequence[SourceProfile], missing: Sequence[str] = (), *, is_diagnosis: bool = False
) -> Report:
    """Report on the sources. `missing` has one sentence for each expected source that is absent."""
    traces = [each for each in sources if each.history is None]
    histories = [
        NamedHistory(
            each.name.removesuffix(HISTORY_SUFFIX),
            each.host,
            each.clock_bound_ns or 0,
            History.FromString(each.history),
        )
        for each in sources
        if each.history is not None
    ]
    if is_diagnosis or (histories and not traces):
        return diagnose(histories, missing)
    report = _compare(traces, missing)
    return with_trouble(report, diagnose(histories)) if histories else report


def _compare(sources: Sequence[SourceProfile], missing: Sequence[str]) -> Report:
    jobs = [source for source in sources if source.profile.events and not source.watched]
    counters = {each.host: each.profile.counters for each in sources if each.profile.counters}
    judged: list[CohortVerdict] = []
    excess_ms: dict[str, Floats] = {}
    bases: list[str | None] = []
    host_only = _without_device_events(jobs)
    excluded = {source.name for source in host_only}
    comparable = [source for source in jobs if source.name not in excluded]
    cohorts = [members for members in cohorts_of(comparable) if len(members) > 1]
    compared = {source.name for members in cohorts for source in members}
    left_out = [source for source in comparable if source.name not in compared]
    # A source without peers may still be the rank that the others wait for.
    unmatched = {source.profile.framework for source in left_out}
    for members in cohorts:
        cohort = tabulate(members)
        is_partial = bool(missing) or members[0].profile.framework in unmatched
        judged.append(judge(cohort, counters, is_partial=is_partial))
        bases.append(describe_basis(cohort))
        if evidence := judged[-1].evidence:
            for source, row, own in zip(members, evidence.excess_ms, cohort.columns, strict=True):
                excess_ms[source.name] = np.where(own < 0, np.nan, row[own])
    paced = (ranks for members in cohorts for ranks in by_pace(members))
    collectives = [each for ranks in paced for each in match_collectives(ranks)]
    groups = cohorts or [jobs]
    obstacles = list(filter(None, map(describe_hang, groups)))
    if host_only:
        obstacles.append(_NO_DEVICE_EVENTS.format(names_of(host_only)))
    verdict, text = _conclude(judged, left_out, obstacles)
    origin_ns = min((source.start_ns for source in jobs if source.start_ns), default=None)
    reports = [_report(each, excess_ms.get(each.name), origin_ns, len(jobs)) for each in jobs]
    step_times = [each.step_ms for each in reports if each.step_ms]
    watched = [replace(it, host=each.host or it.host) for each in sources for it in each.watched]
    numerics = first_bad.find_first_bad(watched, is_partial=bool(missing))
    notes = [each for each in obstacles if each not in text]
    notes += _notes(judged, left_out, jobs)
    notes += filter(None, [*bases, *map(describe_unexplained_end, groups)])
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
    )


def _conclude(
    judged: list[CohortVerdict], left_out: list[SourceProfile], obstacles: list[str]
) -> tuple[Verdict, str]:
    """Return the verdict and its headline. Any of the `obstacles` rules out "healthy"."""
    if found := [each for each in judged if each.stragglers]:
        worst = max(found, key=lambda each: each.stragglers[0].excess_ms)
        has_collectives = bool(worst.sources[0].profile.collectives)
        return "straggler", headline(_stragglers(found), has_collectives=has_collectives)
    reasons = obstacles + [each.reason for each in judged if each.verdict == "unknown"]
    frameworks = {source.profile.framework for each in judged for source in each.sources}
    stepless = [source for source in left_out if not len(source.profile.steps)]
    if stuck := [source for source in stepless if source.profile.framework in frameworks]:
        reasons.append(f"{names_of(stuck)} made no whole step while others did, and may hang")
    if slower := [source for source in left_out if _is_slower_than_its_kind(source, judged)]:
        reasons.append(
            f"{names_of(slower)} made longer steps than the rest, which did not wait; it may be "
            "another job, or slow"
        )
    if not judged:
        reasons.append(_why_no_cohorts(left_out))
    if reasons:
        return "unknown", f"Cannot tell: {reasons[0]}."
    return "healthy", f"No straggler: {', and '.join(each.reason for each in judged[:3])}."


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
    similar = (each.evidence for each in judged if _kind(each.sources[0]) == _kind(source))
    paces_ms = [evidence.step_ms for evidence in similar if evidence]
    own_ms = _mean(source.profile.steps.lengths_ns / 1e6)
    return bool(paces_ms and own_ms and own_ms > (1 + SUSPECT_SHARE) * max(paces_ms))


def _why_no_cohorts(sources: list[SourceProfile]) -> str:
    stepping = [source for source in sources if len(source.profile.steps)]
    if len(sources) < 2:
        return f"it takes two traced processes to compare, not {len(sources)}"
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
            outcome = result.reason or "one is a straggler"
            yield f"{names_of(result.sources)} were compared among themselves: {outcome}"
        if (profile := result.sources[0].profile).is_inferred:
            name = printable(profile.step_name)
            yield f"no steps are marked, so the time from one {name} to the next stands for one"
    if judged and left_out:
        yield f"{names_of(left_out)} had no peer, or no steps, to compare"
    if lossy := [each for each in jobs if any(map(_DROPPED.search, each.warnings))]:
        effect = "which can hide waiting and make a source look slow"
        yield f"{names_of(lossy)} dropped events, {effect}"


def _report(
    source: SourceProfile, excess_ms: Floats | None, origin_ns: int | None, peers: int
) -> SourceReport:
    profile = source.profile
    zero_ms = (source.start_ns - origin_ns) / 1e6 if source.start_ns and origin_ns else 0
    starts_ms, steps_ms = zero_ms + profile.steps.starts_ns / 1e6, profile.steps.lengths_ns / 1e6
    compute_ms, wait_ms = profile.compute_ns / 1e6, profile.wait_ns / 1e6
    excess_ms = np.full(len(steps_ms), np.nan) if excess_ms is None else excess_ms
    table = np.array([starts_ms, steps_ms, compute_ms, wait_ms, excess_ms])
    shown = table[:, : min(_MAX_STEPS, max(_MIN_STEPS, _TOTAL_STEPS // peers))].round(3).T.tolist()
    numbers, activity = profile.steps.labels.tolist(), profile.activity
    return SourceReport(
        name=source.name,
        host=source.host,
        rank=source.rank,
        clock_bound_ns=source.clock_bound_ns,
        events=profile.events,
        step_count=len(steps_ms),
        step_ms=_mean(steps_ms),
        step_deviation_ms=round(float(steps_ms.std()), 4) if len(steps_ms) else None,
        compute_ms=_mean(compute_ms),
        wait_ms=_mean(wait_ms),
        rest_ms=_mean(steps_ms - compute_ms - wait_ms),
        excess_ms=_mean(excess_ms[~np.isnan(excess_ms)]),
        steps=[
            StepReport(number, start, ms, compute, wait, None if math.isnan(excess) else excess)
            for number, (start, ms, compute, wait, excess) in zip(numbers, shown, strict=False)
        ],
        costs=profile.costs[: max(_MIN_COSTS, _TOTAL_COSTS // peers)],
        activity=activity and replace(activity, start_ms=round(zero_ms + activity.start_ms, 6)),
    )


def _mean(values: Floats) -> float | None:
    return round(float(values.mean()), 4) if len(values) else None
