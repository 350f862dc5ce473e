"""Reducing one source's events to its steps, where their time went, and its collectives.

Each instant of a step counts once, for the first of these that is under way: an op, a collective, a
scope, or nothing. So a collective counts only while it leaves the source idle.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from xbaton_core.text import natural_key
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce import breakdown
from xbaton_xspace._analysis.reduce.breakdown import Breakdown, Layer
from xbaton_xspace._analysis.reduce.events import EventGroup, SourceEvents
from xbaton_xspace._analysis.reduce.inactivity import Inactivity, RecordingEnd, find_inactivity
from xbaton_xspace._analysis.reduce.roles import IDLE_SPAN
from xbaton_xspace._analysis.reduce.steps import FoundSteps, find_steps
from xbaton_xspace._analysis.report import ActivityBins, CostKind, StepCost

_MAX_COSTS = 200
# Shorter gaps are the interpreter's time between ops. The length is clamped to shares of a step.
_LONG_GAP_NS, _LONG_GAP_SHARES = 10**6, (0.01, 0.1)
# A device with less than this share of the busiest one's time takes no real part in the job.
_MIN_DEVICE_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class IdleTime:
    """The time between a replica's requests, which must not count as slowness.

    A replica ends a step with each request, so its step time says how often it is asked, not how
    fast it is. Its work runs from the step's first traced event to the last, minus `idle` spans.
    """

    per_step_ns: Floats
    untraced_share: float
    """The share of the steps' time that we only assume to be idle, because nothing is traced."""
    work_costs: list[StepCost]
    """The source's costs without the idle time."""


@dataclass(frozen=True, slots=True)
class Profile:
    events: int
    framework: str
    has_devices: bool
    device: str | None
    """Of several devices, the one that waits least, and so delays the others."""
    step_name: str
    is_inferred: bool
    """Whether no steps are marked, so that a step runs from one `step_name` event to the next."""
    steps: Intervals
    """Sorted, disjoint, and labelled with their step numbers."""
    compute_ns: Floats
    wait_ns: Floats
    costs: list[StepCost]
    breakdown: Breakdown
    untraced_share: float
    """The share of the steps' time that lies in long gaps."""
    idle: IdleTime | None
    """None without steps, or if collectives or an optimizer show that the source is no server."""
    collectives: dict[tuple[str, str], Intervals]
    """The calls of each collective, by name and process group, sorted by end time."""
    counters: dict[tuple[str, str], float]
    activity: ActivityBins | None
    """Its `start_ms` counts from the start of this source's trace."""
    inactivity: Inactivity


class _Layers(NamedTuple):
    """Each layer is sorted and disjoint, and together they cover each instant once."""

    compute: Layer
    wait: Layer
    scopes: Layer
    gaps: Layer


def profile(events: SourceEvents, bins: int, end: RecordingEnd) -> Profile:
    device, group = _slowest_device(events)
    groups = [group, events.host] if device else [group]
    called = Intervals.joined([each for one in groups for each in one.collectives])
    collectives = {
        identity: mine[np.argsort(mine.ends_ns)]
        for identity, label in events.identities.items()
        if len(mine := called[called.labels == label])
    }
    found = find_steps(events, groups, collectives)
    steps, layers = found.intervals, _layers(events, groups, called, found)
    compute, wait, scopes, gaps = (layer.intervals for layer in layers)
    may_serve = len(steps) and not (collectives or any(map(len, events.host.optimizer_steps)))
    is_idle = scopes.labels == (events.labels.get(IDLE_SPAN, -1) if may_serve else -1)
    frames = steps if len(steps) else _equal_bins(Intervals.joined([compute, scopes, wait]), 1)
    costs = _costs(layers.compute, frames) + _costs(layers.scopes, frames)
    tables = _breakdown(layers, group, steps, scopes[~is_idle])
    return Profile(
        events=events.count,
        framework=events.framework,
        has_devices=bool(device),
        device=device if len(events.devices) > 1 else None,
        step_name=found.name,
        is_inferred=not found.are_marked and bool(len(steps)),
        steps=steps,
        compute_ns=compute.time_in(steps),
        wait_ns=wait.time_in(steps),
        costs=_largest(costs + _costs(layers.gaps, frames)),
        breakdown=tables | _device_breakdowns(events, layers, steps),
        untraced_share=_untraced_share(gaps, steps),
        idle=_idle_time(layers.gaps, found, scopes[is_idle], costs) if may_serve else None,
        collectives=collectives,
        counters=events.counters,
        activity=_activity({"c": compute, "w": wait, "s": scopes}, steps, bins),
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


def _layers(
    events: SourceEvents, groups: list[EventGroup], called: Intervals, steps: FoundSteps
) -> _Layers:
    compute = Intervals.joined(groups[0].ops).disjoint()
    wait = called.disjoint().outside(compute)
    fallbacks = [] if steps.are_marked else events.host.launching_scopes
    if not any(map(len, events.host.scopes)):
        fallbacks = fallbacks + events.host.other_spans
    # Of overlapping scopes the later one wins, as the hook's spans enclose the framework's.
    scopes = Intervals.joined([each for one in groups for each in one.scopes] + fallbacks)
    scopes = scopes[np.argsort(-scopes.starts_ns, kind="stable")].disjoint().outside(compute, wait)
    gaps = Intervals.joined([compute, scopes, wait.relabelled(np.full(len(wait), -1))]).gaps()
    names = list(events.labels)
    return _Layers(
        Layer("op", compute, names),
        Layer("wait", wait, [name for name, _ in events.identities]),
        Layer("scope", scopes, names),
        Layer("gap", gaps, [*names, ""]),
    )


def _breakdown(layers: _Layers, group: EventGroup, steps: Intervals, busy: Intervals) -> Breakdown:
    """Break the steps down by name and by position. `busy` holds the scopes that are not idle."""
    ops, wait, scopes, gaps = layers
    # Every stream's ops count, since a kernel that spins on one would hide the others' work.
    all_ops = ops._replace(intervals=Intervals.joined(group.ops))
    tables = breakdown.by_name([all_ops, wait, scopes._replace(intervals=busy), gaps], steps)
    if len(busy) < len(scopes.intervals):  # By position, idle time would count as a gap.
        return tables
    # Scopes tell more, but their order is less likely to repeat than that of the ops alone.
    tables |= breakdown.by_position([ops, wait], steps)
    return tables | breakdown.by_position([ops, wait, scopes], steps)


def _device_breakdowns(events: SourceEvents, layers: _Layers, steps: Intervals) -> Breakdown:
    """Break down every working device: with unrecognised waits, we may pick the wrong one."""
    if len(events.devices) < 2:
        return {}
    devices = [
        (
            Layer("op", Intervals.joined(group.ops + group.scopes), layers.compute.names),
            Layer("wait", Intervals.joined(group.collectives), layers.wait.names),
        )
        for group in map(events.devices.__getitem__, sorted(events.devices, key=natural_key))
    ]
    busy_ns = [sum(int(each.intervals.lengths_ns.sum()) for each in parts) for parts in devices]
    min_ns = _MIN_DEVICE_SHARE * max(busy_ns)
    working = [parts for parts, ns in zip(devices, busy_ns, strict=True) if ns >= min_ns]
    tables: Breakdown = {}
    for number, parts in enumerate(working):
        idle = Intervals.joined([each.intervals for each in parts]).gaps()
        gaps = Layer("gap", idle.relabelled(0 * idle.labels), [""])
        own = breakdown.by_name([*parts, gaps], steps) | breakdown.by_position(parts, steps)
        tables |= {key._replace(device=(number, len(working))): it for key, it in own.items()}
    return tables


def _untraced_share(gaps: Intervals, steps: Intervals) -> float:
    if not len(steps):
        return 0
    lengths_ns, step_ns = gaps.within(steps)[0].lengths_ns, float(steps.lengths_ns.mean())
    low, high = _LONG_GAP_SHARES
    long_ns = np.clip(_LONG_GAP_NS, low * step_ns, high * step_ns)
    return float(lengths_ns[lengths_ns >= long_ns].sum() / steps.lengths_ns.sum())


def _idle_time(gaps: Layer, found: FoundSteps, spans: Intervals, costs: list[StepCost]) -> IdleTime:
    """Add up the `idle` spans and the gaps at the steps' edges. `costs` are of ops and scopes."""
    steps = found.intervals
    pieces, step_of = gaps.intervals.within(steps)
    is_first = pieces.starts_ns == steps.starts_ns[step_of]
    is_last = pieces.ends_ns == steps.ends_ns[step_of]
    edges = pieces[is_first | is_last].outside(found.annotated)  # A step annotation encloses work.
    busy = [cost for cost in costs if (cost.kind, cost.name) != ("scope", IDLE_SPAN)]
    inner_gaps = gaps._replace(intervals=gaps.intervals.outside(edges))
    return IdleTime(
        per_step_ns=edges.time_in(steps) + spans.time_in(steps),
        untraced_share=float(edges.lengths_ns.sum() / steps.lengths_ns.sum()),
        work_costs=_largest(busy + _costs(inner_gaps, steps)),
    )


def _largest(costs: list[StepCost]) -> list[StepCost]:
    return sorted(costs, key=lambda cost: -cost.ms)[:_MAX_COSTS]


def _costs(layer: Layer, steps: Intervals) -> list[StepCost]:
    parts, which = layer.intervals.within(steps)
    if not len(parts):
        return []
    labels = parts.labels % len(layer.names)
    cells, cell_of = np.unique(labels * len(steps) + which, return_inverse=True)
    cells_ms = np.bincount(cell_of, parts.lengths_ns) / 1e6
    means_ms = np.bincount(cells // len(steps), cells_ms) / len(steps)
    squares = np.bincount(cells // len(steps), cells_ms**2) / len(steps)
    deviations_ms = np.sqrt(np.maximum(0, squares - means_ms**2))
    return [
        StepCost(
            cast("CostKind", layer.kind),
            layer.display_name(label),
            round(float(means_ms[label]), 4),
            round(float(deviations_ms[label]), 4),
        )
        for label in np.argsort(-means_ms)[:_MAX_COSTS].tolist()
        if means_ms[label]
    ]


def _equal_bins(intervals: Intervals, bins: int) -> Intervals:
    """Return bins of equal length that together cover the intervals."""
    if not len(intervals):
        return intervals
    start_ns = int(intervals.starts_ns.min())
    bin_ns = -(-(int(intervals.ends_ns.max()) - start_ns) // bins)
    edges_ns = start_ns + bin_ns * np.arange(bins + 1)
    return Intervals(edges_ns[:-1], edges_ns[1:], np.arange(bins))


def _activity(layers: dict[str, Intervals], steps: Intervals, bins: int) -> ActivityBins | None:
    frames = _equal_bins(Intervals.joined([*layers.values(), steps]), bins)
    if not len(frames):
        return None
    times_ns = np.array([layer.time_in(frames) for layer in layers.values()])
    winners = np.vstack([times_ns, frames.lengths_ns - times_ns.sum(0)]).argmax(0)
    letters = "".join(np.array([*layers, "."])[winners].tolist())
    return ActivityBins(int(frames.starts_ns[0]) / 1e6, int(frames.lengths_ns[0]) / 1e6, letters)
