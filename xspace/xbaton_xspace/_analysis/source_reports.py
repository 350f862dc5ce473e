"""Writing each source's part of a report, within a budget for the report's size."""

import math
from dataclasses import replace

import numpy as np

from xbaton_xspace._analysis.compare.verdict import CohortVerdict
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import SourceReport, StepReport

# Each source gets a share of these totals, so that a report stays within a few megabytes.
_TOTAL_STEPS, _MIN_STEPS, _MAX_STEPS = 50_000, 30, 2000
_TOTAL_COSTS, _MIN_COSTS = 10_000, 20
_TOTAL_DETAILS, _MIN_DETAILS = 2000, 3


def report_on(
    source: SourceProfile, judged: CohortVerdict, origin_ns: int | None, peers: int
) -> SourceReport:
    """`peers` counts the report's sources."""
    profile, details = source.profile, slice(max(_MIN_DETAILS, _TOTAL_DETAILS // peers))
    zero_ms = (source.start_ns - origin_ns) / 1e6 if source.start_ns and origin_ns else 0
    starts_ms, steps_ms = zero_ms + profile.steps.starts_ns / 1e6, profile.steps.lengths_ns / 1e6
    compute_ms, wait_ms = profile.compute_ns / 1e6, profile.wait_ns / 1e6
    excess_ms = judged.excess_ms.get(source.name, np.full(len(steps_ms), np.nan))
    mean_excess_ms = judged.mean_excess_ms.get(source.name)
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
        excess_ms=None if mean_excess_ms is None else round(mean_excess_ms, 4),
        steps=[
            StepReport(number, start, ms, compute, wait, None if math.isnan(excess) else excess)
            for number, (start, ms, compute, wait, excess) in zip(numbers, shown, strict=False)
        ],
        costs=profile.costs.largest[: max(_MIN_COSTS, _TOTAL_COSTS // peers)],
        activity=activity and replace(activity, start_ms=round(zero_ms + activity.start_ms, 6)),
        stage=judged.stages.get(source.name),
        device=profile.device_report,
        devices=profile.devices,
        kernels=profile.kernels[details],
        spans=profile.spans[details],
        lines=profile.lines[details],
        memory_bytes=profile.memory_bytes,
        device_memory_bytes=profile.device_memory_bytes,
    )


def _mean(values: Floats) -> float | None:
    return round(float(values.mean()), 4) if len(values) else None
