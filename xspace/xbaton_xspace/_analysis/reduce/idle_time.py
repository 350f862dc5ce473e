"""The idle time between a replica's requests, which must not count as slowness.

A replica ends a step with each request, so its step time says how often it is asked, not how fast
it is. Its work runs from the step's first traced event to the last, minus any span named `idle`.
"""

from dataclasses import dataclass

import numpy as np

from xbaton_xspace._analysis.report import StepCost
from xbaton_xspace._analysis.stretches import Floats, Intervals


@dataclass(frozen=True, slots=True)
class IdleTime:
    per_step_ns: Floats
    untraced_share: float
    """The share of the steps' time that we only assume to be idle, because nothing is traced."""
    work_costs: list[StepCost]
    """The source's costs without the idle time."""


def untraced_edges(gaps: Intervals, steps: Intervals, annotated: Intervals) -> Intervals:
    """Return the gaps at each step's start and end. Time that a job annotated as a step is work."""
    pieces, step_of = gaps.within(steps)
    is_edge = np.logical_or(
        pieces.starts_ns == steps.starts_ns[step_of], pieces.ends_ns == steps.ends_ns[step_of]
    )
    return pieces[is_edge].outside(annotated)
