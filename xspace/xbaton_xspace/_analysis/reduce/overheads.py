"""The time that one source lost in each step to fetching input, compiling and launching.

With a device, the host runs ahead, and its delays cost nothing until the device runs out of work.
Without one, all of that time is lost, even the ops inside it, unless a collective was under way.
"""

from dataclasses import dataclass

import numpy as np

from xbaton_core.text import printable
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce import roles
from xbaton_xspace._analysis.reduce.breakdown import MAX_NAME_LENGTH
from xbaton_xspace._analysis.reduce.device.idleness import late_launches, mean_ms, other_host_work
from xbaton_xspace._analysis.reduce.device.launches import read_launches
from xbaton_xspace._analysis.reduce.events import SourceEvents
from xbaton_xspace._analysis.reduce.lookup import labelled, labels_matching
from xbaton_xspace._analysis.reduce.marks import find_marks
from xbaton_xspace._analysis.report import Place

# A device leaves shorter gaps between kernels even when its queue is full.
_MIN_GAP_NS = 20_000


@dataclass(frozen=True, slots=True)
class Loss:
    per_step_ns: Floats
    mark: str
    """The name of the event or frame that shows most of it. Empty if there is none."""
    where: list[Place]
    """The line of the job's own code that ran most meanwhile, followed by its callers."""


@dataclass(frozen=True, slots=True)
class Overheads:
    input: Loss
    """What the frameworks' own marks and frames show."""
    likely_input: Loss
    """That, and the time in the job's own functions and spans that are named like input."""
    compilation: Loss
    host_work: Loss
    """The time in which a device had nothing queued, since its host was busy with anything else."""
    launch_ms: dict[str, float]
    """By device: the time in a median step without compute, as the host was still launching."""
    dispatch_ms: float
    """The host's work on launching in a mean step, without the calls that a full queue blocks."""
    fetches: bool
    """Whether the source fetches input at all, even if it loses no time to that."""

    @property
    def compile_ns(self) -> Floats:
        return self.compilation.per_step_ns


def measure_overheads(
    events: SourceEvents, device: str | None, steps: Intervals, compute: Intervals, wait: Intervals
) -> Overheads:
    """`compute` and `wait` are the source's layers, each sorted and disjoint."""

    def loss(*marks: Intervals) -> Loss:
        lost = Intervals.joined(marks).disjoint().outside(wait)
        if events.devices:
            lost = lost.outside(compute)
            lost = lost[lost.lengths_ns >= _MIN_GAP_NS]
        return _describe(events, lost, steps)

    found, infeed = find_marks(events), _infeed(events)
    return Overheads(
        input=loss(found.input, infeed),
        likely_input=loss(found.likely_input, infeed),
        compilation=loss(found.compilation),
        host_work=loss(_unnamed(other_host_work(events, device))) if device else loss(),
        launch_ms={each: _launch_ms(events, each, steps) for each in events.devices},
        dispatch_ms=_dispatch_ms(events, steps) if events.devices else 0,
        fetches=bool(len(found.likely_input) or len(infeed)),
    )


def _launch_ms(events: SourceEvents, device: str, steps: Intervals) -> float:
    """Take the median, since after a stall the host has lost its lead for one step."""
    return float(np.median(late_launches(events, device).time_in(steps))) / 1e6 if len(steps) else 0


def _dispatch_ms(events: SourceEvents, steps: Intervals) -> float:
    launches = read_launches(events)
    return mean_ms(launches.launching.outside(launches.calls), steps)


def _unnamed(intervals: Intervals) -> Intervals:
    return intervals.relabelled(np.full(len(intervals), -1))


def _infeed(events: SourceEvents) -> Intervals:
    scopes = Intervals.joined([each for group in events.devices.values() for each in group.scopes])
    return labelled(scopes, labels_matching(events, roles.INFEED)) if len(scopes) else scopes


def _describe(events: SourceEvents, lost: Intervals, steps: Intervals) -> Loss:
    inside = lost.within(steps)[0]
    if not len(inside):
        return Loss(np.zeros(len(steps)), "", [])
    name = list(events.labels)[_longest_label(inside)] if inside.labels.min() >= 0 else ""
    own = events.python.own.within(inside)[0]
    where = events.python.stack_of(_longest_label(own)) if len(own) else []
    return Loss(inside.time_in(steps), printable(name[:MAX_NAME_LENGTH]), where)


def _longest_label(intervals: Intervals) -> int:
    return int(np.bincount(intervals.labels, intervals.lengths_ns).argmax())
