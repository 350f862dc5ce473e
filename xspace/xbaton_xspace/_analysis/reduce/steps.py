"""Finding one source's steps: from its step marks, or else from an event that recurs."""

from dataclasses import dataclass

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.events import EventGroup, SourceEvents
from xbaton_xspace._analysis.reduce.spans import may_wait_for_requests

_MIN_INFERRED_STEPS = 3
# An annotation can stand for a step if it takes this share of the time of the largest.
_MIN_SPAN_SHARE = 0.1
_MAX_CANDIDATES = 64
# The hook and PyTorch's profiler know only where a step ends, and begin the next one there.
_END_ONLY_STEPS = ("step", "ProfilerStep")

Recurring = dict[tuple[str, str], Intervals]


@dataclass(frozen=True, slots=True)
class FoundSteps:
    name: str
    intervals: Intervals
    """Sorted, disjoint, and labelled with their step numbers."""
    are_marked: bool
    annotated: Intervals
    """The parts of the steps that the job itself enclosed in a step annotation."""
    are_guessed: bool = False
    """Nothing but the recurrence of an annotation or an op suggests that these are steps."""


def find_steps(
    events: SourceEvents, groups: list[EventGroup], called: Recurring, spans: dict[str, Intervals]
) -> FoundSteps:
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
    if len(steps):
        return FoundSteps(name, steps, False, steps[:0])
    return _guess_steps(names, Intervals.joined(groups[0].ops), spans)


def _marks(groups: list[EventGroup]) -> tuple[str, Intervals]:
    """Return the step marks that cover most time, preferring a name that occurs thrice or more.

    A device's marks come before its host's, since the host runs ahead.
    """
    for group in groups:
        kinds = {name: Intervals.joined(parts).disjoint() for name, parts in group.steps.items()}
        if kinds:
            name = max(kinds, key=lambda each: (len(kinds[each]) > 2, kinds[each].lengths_ns.sum()))
            return name, kinds[name]
    return "", Intervals.joined([])


def _with_time_before(steps: Intervals) -> Intervals:
    """Extend each step back to the previous one's end, since jobs often load input in between."""
    follows = np.flatnonzero(np.diff(steps.labels) == 1) + 1
    between_ns = steps.starts_ns[follows] - steps.ends_ns[follows - 1]
    starts_ns = steps.starts_ns.copy()
    starts_ns[follows] -= between_ns
    whole = Intervals(starts_ns, steps.ends_ns, steps.labels)
    # The time before the first step is unknown, so drop that step if such time matters.
    return whole[1:] if between_ns.sum() > 0.01 * steps.lengths_ns.sum() else whole


def _inferred_steps(events: Recurring) -> tuple[str, Intervals]:
    """Make steps from the rarest recurring event, which most likely occurs once per step."""
    counts = {key: len(each) for key, each in events.items()}
    if not (recurring := [key for key in counts if counts[key] > _MIN_INFERRED_STEPS]):
        return "", Intervals.joined([])
    # Allow for a few more than the fewest, so that peers with other windows choose the same.
    fewest = min(counts[key] for key in recurring)
    key = min(key for key in recurring if counts[key] <= 1.1 * fewest + 1)
    ends_ns = np.unique(events[key].ends_ns)
    return key[0], Intervals(ends_ns[:-1], ends_ns[1:], np.arange(len(ends_ns) - 1))


def _guess_steps(names: list[str], ops: Intervals, spans: dict[str, Intervals]) -> FoundSteps:
    """Make steps from an annotation or else an op that recurs through most of the trace."""
    working = {name: calls for name, calls in spans.items() if not may_wait_for_requests(name)}
    working = {name: calls for name, calls in working.items() if len(calls) > _MIN_INFERRED_STEPS}
    min_ns = _MIN_SPAN_SHARE * max((it.lengths_ns.sum() for it in working.values()), default=0)
    large = {(name, ""): it for name, it in working.items() if it.lengths_ns.sum() >= min_ns}
    name, steps = _inferred_steps(large)
    if not len(steps):
        name, steps = _inferred_steps(_rarest_throughout(names, ops))
    if len(steps):
        steps = _ending_at_pauses(steps, Intervals.joined([ops, *working.values()]).gaps())
    return FoundSteps(name, steps, False, steps[:0], are_guessed=bool(len(steps)))


def _rarest_throughout(names: list[str], ops: Intervals) -> Recurring:
    if not len(ops):
        return {}
    counts = np.bincount(ops.labels)
    firsts_ns, lasts_ns = np.full(len(counts), ops.ends_ns.max()), np.full(len(counts), -(2**62))
    np.minimum.at(firsts_ns, ops.labels, ops.ends_ns)
    np.maximum.at(lasts_ns, ops.labels, ops.ends_ns)
    lasts = lasts_ns - firsts_ns >= np.ptp(ops.ends_ns) / 2
    labels = np.flatnonzero(lasts & (counts > _MIN_INFERRED_STEPS))
    rarest = sorted(labels.tolist(), key=lambda each: (counts[each], names[each]))[:_MAX_CANDIDATES]
    return {(names[label], ""): ops[ops.labels == label] for label in rarest}


def _ending_at_pauses(steps: Intervals, gaps: Intervals) -> Intervals:
    """Move each boundary to the step's longest gap, which in a server lies between two requests."""
    pieces, step_of = gaps.within(steps)
    edges_ns, shortest_first = steps.starts_ns.copy(), np.argsort(pieces.lengths_ns, kind="stable")
    edges_ns[step_of[shortest_first]] = pieces.starts_ns[shortest_first]
    return Intervals(edges_ns[:-1], edges_ns[1:], steps.labels[:-1])
