"""Finding one source's steps: those that it marks, or else an event that recurs."""

from dataclasses import dataclass

import numpy as np

from xbaton_xspace._analysis.reduce.events import EventGroup, SourceEvents
from xbaton_xspace._analysis.stretches import Intervals

_MIN_INFERRED_STEPS = 3
# The hook and PyTorch's profiler know only where a step ends, and begin the next one there.
_END_ONLY_STEPS = ("step", "ProfilerStep")

Recurring = dict[tuple[str, str], Intervals]


@dataclass(frozen=True, slots=True)
class FoundSteps:
    name: str
    intervals: Intervals
    """In order and apart, and labelled by their numbers."""
    are_marked: bool
    annotated: Intervals
    """The parts of them that the job itself enclosed in a step annotation."""


def find_steps(events: SourceEvents, groups: list[EventGroup], called: Recurring) -> FoundSteps:
    name, marks = _marks(groups)
    if len(marks) and len(steps := _with_time_before(marks)):
        return FoundSteps(name, steps, True, marks[:0] if name in _END_ONLY_STEPS else marks)
    names, stepped = list(events.labels), Intervals.joined(events.host.optimizer_steps)
    optimizers = {
        (names[label], ""): stepped[stepped.labels == label]
        for label in np.unique(stepped.labels).tolist()
    }
    name, steps = _inferred_steps(optimizers)
    if not len(steps):
        name, steps = _inferred_steps(called)
    return FoundSteps(name, steps, False, steps[:0])


def _marks(groups: list[EventGroup]) -> tuple[str, Intervals]:
    """A device's own steps come first, since its host runs ahead. Of several kinds, the longest."""
    for group in groups:
        kinds = {name: Intervals.joined(parts).disjoint() for name, parts in group.steps.items()}
        if kinds:
            name = max(kinds, key=lambda each: (len(kinds[each]) > 2, kinds[each].lengths_ns.sum()))
            return name, kinds[name]
    return "", Intervals.joined([])


def _with_time_before(steps: Intervals) -> Intervals:
    """Jobs often load their input between two annotations, which belongs to the later step."""
    follows = np.flatnonzero(np.diff(steps.labels) == 1) + 1
    between_ns = steps.starts_ns[follows] - steps.ends_ns[follows - 1]
    starts_ns = steps.starts_ns.copy()
    starts_ns[follows] -= between_ns
    whole = Intervals(starts_ns, steps.ends_ns, steps.labels)
    # What came before the first is unknown, which matters only where there is such time.
    return whole[1:] if between_ns.sum() > 0.01 * steps.lengths_ns.sum() else whole


def _inferred_steps(events: Recurring) -> tuple[str, Intervals]:
    """The rarest of these that recurs most likely comes once in a step."""
    counts = {key: len(each) for key, each in events.items()}
    if not (recurring := [key for key in counts if counts[key] > _MIN_INFERRED_STEPS]):
        return "", Intervals.joined([])
    # A window may cut one more off here than on a peer, which must still choose the same.
    fewest = min(counts[key] for key in recurring)
    key = min(key for key in recurring if counts[key] <= fewest + 1)
    ends_ns = np.unique(events[key].ends_ns)
    return key[0], Intervals(ends_ns[:-1], ends_ns[1:], np.arange(len(ends_ns) - 1))
