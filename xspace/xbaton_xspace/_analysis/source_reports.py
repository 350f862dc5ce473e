"""Writing each source's part of a report, within a budget for the report's size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.verdict import CohortVerdict
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Finding, SourceReport, StepReport
from xbaton_xspace._analysis.rows import Rows
from xbaton_xspace._format.columns import Ints

# Each source gets a share of these totals, so that a report stays within a few megabytes.
_TOTAL_STEPS, _MIN_STEPS, _MAX_STEPS = 50_000, 30, 2000
_TOTAL_COSTS, _MIN_COSTS = 10_000, 20
_TOTAL_DETAILS, _MIN_DETAILS = 2000, 3
# Beyond this many ranks, details are given for a sample and for the first that each finding names.
_MAX_DETAILED, _SAMPLE_SIZE, _MAX_NAMED = 1000, 256, 100


def without_details(sources: Sequence[SourceProfile], findings: list[Finding]) -> set[str]:
    """Return the names of the ranks of a large job whose times by name the report leaves out."""
    ranks = [each for each in sources if each.profile.collectives and len(each.profile.steps)]
    if len(ranks) <= _MAX_DETAILED:
        return set()
    # The sample goes by rank, so that `diff` finds the same in two captures. An odd stride meets
    # every place in a tensor-parallel group.
    ranks.sort(key=lambda each: each.rank or 0)
    sample = {each.name for each in ranks[:: len(ranks) // _SAMPLE_SIZE | 1]}
    named = {name for each in findings for name in each.sources[:_MAX_NAMED]}
    return {each.name for each in ranks} - sample - named


def report_on(
    sources: Sequence[SourceProfile],
    judged: list[CohortVerdict],
    origin_ns: int | None,
    brief: set[str],
) -> Iterator[SourceReport]:
    """`brief` names the sources to report without details."""
    if not sources:
        return
    stages = {name: stage for each in judged for name, stage in each.stages.items()}
    excesses_ms = {name: ms for each in judged for name, ms in each.mean_excess_ms.items()}
    zeros_ms = [
        (it.start_ns - origin_ns) / 1e6 if it.start_ns and origin_ns else 0 for it in sources
    ]
    strides = _strides(sources, judged)
    all_steps = _steps(sources, judged, zeros_ms, np.array(strides))
    for source, zero_ms, stride, (means_ms, steps) in zip(
        sources, zeros_ms, strides, all_steps, strict=True
    ):
        profile, excess_ms = source.profile, excesses_ms.get(source.name)
        step_ms, deviation_ms, compute_ms, wait_ms, rest_ms = means_ms
        report = SourceReport(
            name=source.name,
            host=source.host,
            rank=source.rank,
            clock_bound_ns=source.clock_bound_ns,
            events=profile.events,
            step_count=len(profile.steps),
            step_ms=step_ms,
            step_deviation_ms=deviation_ms,
            compute_ms=compute_ms,
            wait_ms=wait_ms,
            rest_ms=rest_ms,
            excess_ms=None if excess_ms is None else round(excess_ms, 4),
            steps=steps,
            costs=[],
            activity=None,
            stage=stages.get(source.name),
            device=profile.device_report,
            devices=profile.devices,
            memory_bytes=profile.memory_bytes,
            device_memory_bytes=profile.device_memory_bytes,
            step_stride=stride,
        )
        is_brief = source.name in brief
        yield report if is_brief else _with_details(report, source, zero_ms, len(sources))


def _strides(sources: Sequence[SourceProfile], judged: list[CohortVerdict]) -> list[int]:
    """Return how many of each source's steps share a place in the report. Peers get the same."""
    counts = {each.name: len(each.profile.steps) for each in sources}
    for cohort in judged:
        names = [each.name for each in cohort.sources]
        counts |= dict.fromkeys(names, max(counts[name] for name in names))
    room = min(_MAX_STEPS, max(_MIN_STEPS, _TOTAL_STEPS // len(sources)))
    # The first stretch may be a partial one, so one place is kept spare.
    return [
        1 if (count := counts[each.name]) <= room else math.ceil(count / (room - 1))
        for each in sources
    ]


def _worst_of_stretches(
    rows: Rows, numbers: Ints, badness: Floats, strides: Ints
) -> NDArray[np.bool_]:
    """Mark the worst step in each stretch of a source's steps.

    Keeping the first steps, or every nth, would hide a late slowdown or a single stall. Stretches
    begin at multiples of the stride, so that those of peers line up.
    """
    places = rows.places()
    first_numbers = numbers[np.arange(len(places)) - places]
    begins = (places == 0) | ((first_numbers + places) % rows.spread(strides) == 0)
    stretches = np.cumsum(begins) - 1
    worst = np.flatnonzero(
        badness == np.maximum.reduceat(badness, np.flatnonzero(begins))[stretches]
    )
    is_marked = np.zeros(len(places), bool)
    is_marked[worst[np.diff(stretches[worst], prepend=-1) > 0]] = True  # The first among equals.
    return is_marked


def _steps(
    sources: Sequence[SourceProfile],
    judged: list[CohortVerdict],
    zeros_ms: list[float],
    strides: Ints,
) -> Iterator[tuple[list[float | None], list[StepReport]]]:
    """Yield each source's figures for a mean step, and the steps to report."""
    profiles = [each.profile for each in sources]
    rows = Rows.of(len(each.steps) for each in profiles)
    steps = Intervals.joined([each.steps for each in profiles])
    starts_ms = rows.spread(np.array(zeros_ms)) + steps.starts_ns / 1e6
    steps_ms = steps.lengths_ns / 1e6
    compute_ms = np.concatenate([each.compute_ns for each in profiles]) / 1e6
    wait_ms = np.concatenate([each.wait_ns for each in profiles]) / 1e6
    excess_ms = np.full(len(steps), np.nan)
    compared = {name: ms for each in judged for name, ms in each.excess_ms.items()}
    for source, own in zip(sources, rows, strict=True):
        excess_ms[own] = compared.get(source.name, np.nan)

    means_ms = [rows.reduce(np.mean, steps_ms), rows.reduce(np.std, steps_ms)]
    rest_ms = steps_ms - compute_ms - wait_ms
    means_ms += (rows.reduce(np.mean, each) for each in (compute_ms, wait_ms, rest_ms))
    badness = steps_ms + np.fmax(excess_ms, 0)
    is_shown = _worst_of_stretches(rows, steps.labels, badness, strides)
    table = np.array([starts_ms, steps_ms, compute_ms, wait_ms, excess_ms])[:, is_shown].round(3)
    *columns, excesses = table.tolist()
    known = (None if math.isnan(each) else each for each in excesses)
    shown = map(StepReport, steps.labels[is_shown].tolist(), *columns, known)
    counts = rows.where(is_shown).lengths.tolist()
    for means, count in zip(np.transpose(means_ms).tolist(), counts, strict=True):
        yield [round(each, 4) if count else None for each in means], list(islice(shown, count))


def _with_details(
    report: SourceReport, source: SourceProfile, zero_ms: float, peers: int
) -> SourceReport:
    """`peers` counts the report's sources."""
    details = source.profile.details.read()
    activity, first = details.activity, slice(max(_MIN_DETAILS, _TOTAL_DETAILS // peers))
    return replace(
        report,
        costs=details.costs.largest[: max(_MIN_COSTS, _TOTAL_COSTS // peers)],
        activity=activity and replace(activity, start_ms=round(zero_ms + activity.start_ms, 6)),
        kernels=details.kernels[first],
        spans=details.spans[first],
        lines=details.code.largest[first],
    )
