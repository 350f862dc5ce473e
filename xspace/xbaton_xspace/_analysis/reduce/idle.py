"""Telling a server's work from its time between requests, which must not count as slowness.

A replica ends a step with each request, so its step time says how often it is asked, not how fast
it is. Its work runs from the step's first traced event to the last, minus `idle` spans.
"""

from dataclasses import dataclass

import numpy as np

from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce import chunks
from xbaton_xspace._analysis.reduce.costs import Costs, PerStep, Tally
from xbaton_xspace._analysis.reduce.python import PythonFrames
from xbaton_xspace._analysis.reduce.steps import FoundSteps
from xbaton_xspace._analysis.report import LineCost, Place

_MAX_LINES = 8
_MIN_LINE_SHARE = 0.02


@dataclass(frozen=True, slots=True)
class IdleTime:
    per_step_ns: Floats
    untraced_share: float
    """The share of the steps' time that we only assume to be idle, because nothing is traced."""
    work_costs: Costs
    """The source's costs without the idle time."""
    work_lines: list[LineCost]
    lines: dict[Place, PerStep]
    """The main lines that ran in the untraced idle time, in the order in which a step runs them."""


def untraced_edges(gaps: Intervals, found: FoundSteps) -> Intervals:
    """Return the gaps at the start and the end of each step, outside the step's annotation."""
    steps = found.intervals
    edges = (
        it[(it.starts_ns == steps.starts_ns[step_of]) | (it.ends_ns == steps.ends_ns[step_of])]
        for it, step_of in chunks.clipped(gaps, steps)
    )
    return chunks.collected(edges).outside(found.annotated)


def lines_in_order(
    python: PythonFrames, edges: Intervals, steps: Intervals
) -> dict[Place, PerStep]:
    pieces, step_of = python.own.within(edges)[0].within(steps)
    if not len(pieces):
        return {}
    tally = Tally(pieces, steps, int(pieces.labels.max()) + 1)
    middles_ns = (pieces.starts_ns + pieces.ends_ns) / 2 - steps.starts_ns[step_of]
    phases = np.bincount(pieces.labels, pieces.lengths_ns * middles_ns / steps.lengths_ns[step_of])
    min_ms = _MIN_LINE_SHARE * steps.lengths_ns.mean() / 1e6
    labels = [each for each in tally.largest(_MAX_LINES) if tally.means_ms[each] >= min_ms]
    labels.sort(key=lambda each: phases[each] / tally.means_ms[each])
    return {python.places[label]: tally.per_step(label) for label in labels}
