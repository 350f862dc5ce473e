"""Reducing one source's events to its steps, where their time went, and its collectives."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xbaton_core.text import printable
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce import chunks
from xbaton_xspace._analysis.reduce.activity import bin_activity, equal_bins
from xbaton_xspace._analysis.reduce.breakdown import Breakdown
from xbaton_xspace._analysis.reduce.calls import Calls, list_calls, waiting_places
from xbaton_xspace._analysis.reduce.communication import Identity
from xbaton_xspace._analysis.reduce.costs import Costs, Lines, tally_costs, tally_lines
from xbaton_xspace._analysis.reduce.device.kernels import list_kernels
from xbaton_xspace._analysis.reduce.device.usage import measure_devices
from xbaton_xspace._analysis.reduce.events import EventGroup, SourceEvents
from xbaton_xspace._analysis.reduce.idle import IdleTime, lines_in_order, untraced_edges
from xbaton_xspace._analysis.reduce.inactivity import Inactivity, RecordingEnd, find_inactivity
from xbaton_xspace._analysis.reduce.layers import Layers, break_down, split_into_layers
from xbaton_xspace._analysis.reduce.lookup import labelled, labels_matching
from xbaton_xspace._analysis.reduce.overheads import Overheads, measure_overheads
from xbaton_xspace._analysis.reduce.roles import IDLE_SPAN
from xbaton_xspace._analysis.reduce.shapes import input_sizes
from xbaton_xspace._analysis.reduce.spans import latency_of, may_wait_for_requests, whole_spans
from xbaton_xspace._analysis.reduce.steps import FoundSteps, Recurring, find_steps
from xbaton_xspace._analysis.report import (
    ActivityBins,
    DeviceReport,
    KernelCost,
    LineCost,
    Place,
    SpanLatency,
)
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.samples import DEVICE_MEMORY, RESIDENT_MEMORY

_BLOCKING = re.compile(r"(cuda|cu|hip)[A-Z]\w*Synchronize")


@dataclass(frozen=True, slots=True)
class Details:
    """What a source spends its time on, by name. Of a large job, only a few sources' are read."""

    costs: Costs
    code: Lines
    spans: list[SpanLatency]
    kernels: list[KernelCost]
    activity: ActivityBins | None
    """Its `start_ms` counts from the start of this source's trace."""


class HeldDetails:
    """Holds details. In a decoded summary, a subclass keeps them packed until they are read."""

    __slots__ = ("_details",)

    def __init__(self, details: Details) -> None:
        self._details = details

    def read(self) -> Details:
        return self._details


@dataclass(frozen=True, slots=True)
class Profile:
    """All that is compared of one source. It grows with steps, calls and names, not with events."""

    events: int
    framework: str
    has_devices: bool
    device: str | None
    """Of several devices, the one that waits least, and so delays the others."""
    step_name: str
    is_inferred: bool
    """Whether no steps are marked, so that a step runs from one `step_name` event to the next."""
    is_guessed: bool
    """Whether that event is only an annotation or an op, and no optimizer or collective."""
    steps: Intervals
    """Sorted, disjoint, and labelled with their step numbers."""
    compute_ns: Floats
    wait_ns: Floats
    waited_ns: Ints
    """The waiting so far at the start of each step."""
    gap_ns: Floats
    """The time in each step that no op, collective or scope covers."""
    blocked_ns: Floats
    """The time in each step in which the host waited for a device that showed no work."""
    input_sizes: Floats
    details: HeldDetails
    main_ops_hash: bytes
    """Sources with equal hashes have the same main ops, which saves reading their details."""
    breakdown: Breakdown
    untraced_share: float
    """The share of the steps' time that lies in long gaps, in which no stack is known either."""
    idle: IdleTime | None
    """None without steps, or if collectives or an optimizer show that the source is no server."""
    calls: Calls
    collectives: dict[Identity, Place | None]
    """Those that the source calls, each with the line of the job's own code that waited most."""
    overheads: Overheads
    devices: list[DeviceReport]
    device_report: DeviceReport | None
    counters: dict[tuple[str, str], float]
    memory_bytes: int | None
    device_memory_bytes: int | None
    inactivity: Inactivity

    @property
    def costs(self) -> Costs:
        return self.details.read().costs

    @property
    def code(self) -> Lines:
        return self.details.read().code

    @property
    def spans(self) -> list[SpanLatency]:
        return self.details.read().spans

    @property
    def kernels(self) -> list[KernelCost]:
        return self.details.read().kernels

    @property
    def activity(self) -> ActivityBins | None:
        return self.details.read().activity

    @property
    def lines(self) -> list[LineCost]:
        return self.code.largest


class Division(NamedTuple):
    """A source's time, divided into steps and layers. Its profile and its timeline share it."""

    device: str | None
    """The device whose ops count as compute. None if the host's do."""
    calls: Calls
    collectives: Recurring
    spans: dict[str, Intervals]
    steps: FoundSteps
    layers: Layers


def divide(events: SourceEvents) -> Division:
    device, group = _slowest_device(events)
    groups = [group, events.host] if device else [group]
    called = Intervals.joined([each for one in groups for each in one.collectives])
    compute = chunks.union(group.ops)
    wait = chunks.outside(called.disjoint(), compute)
    calls, spans = list_calls(list(events.calls), called, wait), whole_spans(events)
    collectives = calls.by_identity()
    found = find_steps(events, groups, collectives, spans)
    layers = split_into_layers(events, groups, compute, wait, found)
    return Division(device, calls, collectives, spans, found, layers)


def profile(events: SourceEvents, bins: int, end: RecordingEnd) -> Profile:
    device, calls, collectives, spans, found, layers = divide(events)
    group, steps = events.devices[device] if device else events.host, found.intervals
    compute, wait, scopes = layers.compute.intervals, layers.wait.intervals, layers.scopes.intervals
    may_serve = len(steps) and not (collectives or any(map(len, events.host.optimizer_steps)))
    idle_names = filter(may_wait_for_requests, spans) if found.are_guessed else [IDLE_SPAN]
    is_idle = np.isin(scopes.labels, [events.labels.get(it, -1) for it in idle_names if may_serve])
    traced = [compute, scopes, wait, layers.code.intervals]
    frames = steps if len(steps) else equal_bins(traced, 1)
    annotated = {printable(found.name): found.annotated} if len(found.annotated) else {}
    own = _own_code(events, layers, found)
    devices = measure_devices(events, frames)
    allocated_bytes = max((each.memory_bytes or 0 for each in devices), default=0)
    places = waiting_places(calls.kinds, wait, events.python)
    details = Details(
        costs=tally_costs(layers.outside_collectives(), frames),
        code=_lines(events, layers, own, frames),
        spans=[latency_of(name, each) for name, each in (annotated | spans).items()],
        kernels=list_kernels(events, device, frames) if device else [],
        activity=bin_activity({"c": compute, "w": wait, "s": scopes}, steps, bins),
    )
    return Profile(
        events=events.count,
        framework=events.framework,
        has_devices=bool(device),
        device=device if len(events.devices) > 1 else None,
        step_name=found.name,
        is_inferred=not found.are_marked and bool(len(steps)),
        is_guessed=found.are_guessed,
        steps=steps,
        compute_ns=compute.time_in(steps),
        wait_ns=wait.time_in(steps),
        waited_ns=wait.time_before(steps.starts_ns),
        gap_ns=layers.untraced.time_in(steps),
        blocked_ns=labelled(scopes, labels_matching(events, _BLOCKING)).time_in(steps),
        input_sizes=input_sizes(events, steps),
        details=HeldDetails(details),
        main_ops_hash=details.costs.main_ops_hash(),
        breakdown=break_down(events, layers, group, steps, scopes[~is_idle]),
        untraced_share=layers.unexplained_share(steps),
        idle=_idle_time(events, layers, found, own, scopes[is_idle]) if may_serve else None,
        calls=calls,
        collectives={each: places.get(each) for each in collectives},
        overheads=measure_overheads(events, device, steps, compute, wait),
        devices=devices,
        device_report=next((each for each in devices if each.name == device), None),
        counters=events.counters,
        memory_bytes=int(events.peaks.get(RESIDENT_MEMORY, 0)) or None,
        device_memory_bytes=int(events.peaks.get(DEVICE_MEMORY, allocated_bytes)) or None,
        inactivity=find_inactivity([layers.compute, layers.scopes, layers.wait], steps, end),
    )


def _slowest_device(events: SourceEvents) -> tuple[str | None, EventGroup]:
    def wait_then_busy_ns(name: str) -> tuple[int, int]:
        ops = Intervals.joined(events.devices[name].ops).disjoint()
        called = Intervals.joined(events.devices[name].collectives).disjoint()
        # A device that takes no part in the collectives would otherwise seem never to wait.
        waits_ns = int(called.outside(ops).lengths_ns.sum()) if len(called) else 2**63
        return waits_ns, -int(ops.lengths_ns.sum())

    if not events.devices:
        return None, events.host
    name = min(events.devices, key=wait_then_busy_ns)
    return name, events.devices[name]


def _own_code(events: SourceEvents, layers: Layers, found: FoundSteps) -> Intervals:
    """Return when each of the job's own lines ran: on the stepping thread, or else on any."""
    python, wait, code = events.python, layers.wait.intervals, layers.code.intervals
    if found.are_guessed or not len(found.intervals):
        return python.own_at_work
    rest = equal_bins([python.own], 1).outside(wait, code)
    return Intervals.joined([code, python.own_during(wait), python.own_during(rest)])


def _lines(events: SourceEvents, layers: Layers, own: Intervals, steps: Intervals) -> Lines:
    """Add up the job's own lines. While a device computes, its host's line delays nothing."""
    wait = layers.wait.intervals
    working = own.outside(wait, layers.compute.intervals) if events.devices else own.outside(wait)
    return tally_lines(events.python, working, own.within(wait)[0], steps)


def _idle_time(
    events: SourceEvents, layers: Layers, found: FoundSteps, own: Intervals, spans: Intervals
) -> IdleTime:
    """Add up the `idle` spans and the gaps at the steps' edges."""
    steps, edges = found.intervals, untraced_edges(layers.untraced, found)
    busy = (
        layer._replace(intervals=chunks.outside(layer.intervals, edges, spans))
        for layer in layers.outside_collectives()
    )
    idle_ns = edges.time_in(steps) + spans.time_in(steps)
    if found.are_guessed and not events.devices:
        # Requests that threads serve at once would seem the quicker, the more of them overlap.
        on_threads_ns = sum(thread.time_in(steps) for thread in events.host.ops)
        idle_ns -= on_threads_ns - layers.compute.intervals.time_in(steps)
    return IdleTime(
        per_step_ns=idle_ns,
        untraced_share=float(edges.lengths_ns.sum() / steps.lengths_ns.sum()),
        work_costs=tally_costs(busy, steps),
        work_lines=_lines(events, layers, own.outside(edges, spans), steps).largest,
        lines=lines_in_order(events.python, edges, steps),
    )
