"""Adding up a layer's time by name and by step."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import cast

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce import chunks
from xbaton_xspace._analysis.reduce.breakdown import Layer
from xbaton_xspace._analysis.reduce.python import PythonFrames
from xbaton_xspace._analysis.report import CostKind, LineCost, Place, StepCost
from xbaton_xspace._format.columns import Ints

PerStep = NDArray[np.float32]
"""Milliseconds in each step."""

MAIN_OPS_SHARE = 0.75

_MAX_COSTS = 200
_MAX_LINES = 50
_MAX_VARYING = 16


class Tally:
    """The time under each label in each step, kept only for the pairs that occur."""

    def __init__(self, intervals: Intervals, steps: Intervals, labels: int) -> None:
        self._count = max(1, len(steps))
        sums = [(np.zeros(0, np.int64), np.zeros(0))] + [
            _sums(parts.labels % max(1, labels) * self._count + step_of, parts.lengths_ns)
            for parts, step_of in chunks.clipped(intervals, steps)
        ]
        cells, totals_ns = _sums(*map(np.concatenate, zip(*sums, strict=True)))
        self._labels, self._steps = np.divmod(cells, self._count)
        self._ms = totals_ns / 1e6
        self.means_ms = np.bincount(self._labels, self._ms, labels) / self._count
        squares = np.bincount(self._labels, self._ms**2, labels) / self._count
        self.deviations_ms = np.sqrt(np.maximum(0, squares - self.means_ms**2))

    def largest(self, count: int) -> list[int]:
        return [each for each in np.argsort(-self.means_ms)[:count].tolist() if self.means_ms[each]]

    def most_varying(self) -> list[int]:
        labels = np.argsort(-self.deviations_ms)[:_MAX_VARYING].tolist()
        return [each for each in labels if self.means_ms[each]]

    def per_step(self, label: int) -> PerStep:
        chosen = self._labels == label
        return np.bincount(self._steps[chosen], self._ms[chosen], self._count).astype(np.float32)


@dataclass(frozen=True, slots=True)
class Costs:
    largest: list[StepCost]
    varying: dict[StepCost, PerStep]
    """Those that differ most from step to step, which can explain a stall or uneven work."""

    def op_times_ms(self) -> dict[str, float]:
        return {cost.name: cost.ms for cost in self.largest if cost.kind == "op"}

    def main_ops(self) -> set[str]:
        """Return the fewest ops that take most of the ops' time."""
        times_ms = sorted(self.op_times_ms().items(), key=lambda each: -each[1])
        totals_ms = np.cumsum([0, *(ms for _, ms in times_ms)])
        count = np.searchsorted(totals_ms, MAIN_OPS_SHARE * totals_ms[-1])
        return {name for name, _ in times_ms[:count]}

    def main_ops_hash(self) -> bytes:
        return blake2b(ascii(sorted(self.main_ops())).encode(), digest_size=8).digest()


@dataclass(frozen=True, slots=True)
class Lines:
    """The time in each line of the job's own code."""

    largest: list[LineCost]
    varying: dict[Place, PerStep]
    stacks: dict[Place, list[Place]]
    """Each of those places, followed by its callers."""


def tally_costs(layers: Iterable[Layer], steps: Intervals) -> Costs:
    largest: list[StepCost] = []
    varying: dict[StepCost, PerStep] = {}
    for layer in layers:
        tally = Tally(layer.intervals, steps, len(layer.names))
        largest += (_cost(layer, tally, label) for label in tally.largest(_MAX_COSTS))
        varying |= {_cost(layer, tally, it): tally.per_step(it) for it in tally.most_varying()}
    kept = sorted(varying, key=lambda cost: -cost.deviation_ms)[:_MAX_VARYING]
    largest.sort(key=lambda cost: -cost.ms)
    return Costs(largest[:_MAX_COSTS], {cost: varying[cost] for cost in kept})


def tally_lines(
    python: PythonFrames, working: Intervals, waiting: Intervals, steps: Intervals
) -> Lines:
    """`working` and `waiting` are labelled with the lines that ran meanwhile."""
    count = max(python.places, default=0) + 1
    work, wait = Tally(working, steps, count), Tally(waiting, steps, count)
    totals_ms = work.means_ms + wait.means_ms
    labels = [each for each in np.argsort(-totals_ms)[:_MAX_LINES].tolist() if totals_ms[each]]
    places, varying = python.places, work.most_varying()
    return Lines(
        [LineCost(places[n], _ms(work.means_ms[n]), _ms(wait.means_ms[n])) for n in labels],
        {places[label]: work.per_step(label) for label in varying},
        {places[label]: python.stack_of(label) for label in {*labels, *varying}},
    )


def _sums(keys: Ints, values: Ints | Floats) -> tuple[Ints, Floats]:
    """Return the distinct keys, and the sum of each one's values."""
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(which, values).astype(np.float64)


def _cost(layer: Layer, tally: Tally, label: int) -> StepCost:
    kind, name = cast("CostKind", layer.kind), layer.display_name(label)
    return StepCost(kind, name, _ms(tally.means_ms[label]), _ms(tally.deviations_ms[label]))


def _ms(value: float) -> float:
    return round(float(value), 4)
