"""The time between a source's pieces of work, which in a server is nobody's fault.

A replica ends a step with each request, so its step time says how often it is asked, not how fast
it is. Its work runs from the step's first traced event to the last, less any span named `idle`.
"""

from dataclasses import dataclass

import numpy as np

from xbaton_xspace._analysis.report import StepCost
from xbaton_xspace._analysis.stretches import Floats, Intervals


@dataclass(frozen=True, slots=True)
class IdleTime:
    ns: Floats
    """For each step."""
    untraced_share: float
    """The share of the steps' time that is a pause only by our guess, with no span to say so."""
    work_costs: list[StepCost]
    """The source's costs without its pauses."""


def untraced_edges(gaps: Intervals, steps: Intervals, annotated: Intervals) -> Intervals:
    """Return the gaps at each step's start and end. Time that a job annotated as a step is work."""
    pieces, step_of = gaps.within(steps)
    is_edge = np.logical_or(
        pieces.starts_ns == steps.starts_ns[step_of], pieces.ends_ns == steps.ends_ns[step_of]
    )
    return pieces[is_edge].outside(annotated)
