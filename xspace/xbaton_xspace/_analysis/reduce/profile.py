"""One source boiled down: its steps, where their time went, and its collectives.

Each instant of a step counts once, for the first of these that is under way: an op, a collective,
a scope, or nothing. So a collective counts only while it leaves the source idle.
"""

from dataclasses import dataclass

import numpy as np

from xbaton_core.text import natural_key, printable
from xbaton_xspace._analysis.reduce import layout
from xbaton_xspace._analysis.reduce.layout import Layout, Named
from xbaton_xspace._analysis.reduce.pauses import Pauses, untraced_edges
from xbaton_xspace._analysis.reduce.reading import Events, Track
from xbaton_xspace._analysis.reduce.roles import IDLE_SPAN
from xbaton_xspace._analysis.reduce.standstill import Ending, Standstill, find_standstill
from xbaton_xspace._analysis.reduce.steps import Steps, find_steps
from xbaton_xspace._analysis.report import Activity, Cost, CostKind
from xbaton_xspace._analysis.stretches import Floats, Stretches

_MAX_COSTS = 200
_MAX_NAME_LENGTH = 200
# Shorter gaps are the interpreter's time between ops. The limits are shares of a step.
_LONG_GAP_NS, _LONG_GAP_LIMITS = 10**6, (0.01, 0.1)
# A device with less than this share of the busiest one's time takes no real part in the job.
_WORKING_DEVICE = 0.1


@dataclass(frozen=True, slots=True)
class Profile:
    events: int
    framework: str
    has_devices: bool
    device: str | None
    """Of several, the one that waits least, and so holds the others up."""
    step_name: str
    is_inferred: bool
    """It marks no steps, so each is the time from one end of the event `step_name` on."""
    steps: Stretches
    """In order and apart, and labelled by their numbers."""
    compute_ns: Floats
    wait_ns: Floats
    costs: list[Cost]
    layout: Layout
    untraced_share: float
    """The share of the steps' time that lies in long gaps."""
    pauses: Pauses | None
    """None for a source that has collectives or an optimizer, and so is no server's replica."""
    collectives: dict[tuple[str, str], Stretches]
    """By name and process group, in the order of their ends."""
    counters: dict[tuple[str, str], float]
    activity: Activity | None
    """Its start counts from the source's own."""
    standstill: Standstill


@dataclass(frozen=True, slots=True)
class _Timeline:
    """Each layer is in order and apart, and together they cover all time once."""

    compute: Stretches
    wait: Stretches
    scopes: Stretches
    gaps: Stretches
    names: list[str]
    wait_names: list[str]


def profile(events: Events, bins: int, ending: Ending) -> Profile:
    device, track = _busiest(events)
    tracks = [track, events.host] if device else [track]
    called = Stretches.joined([each for one in tracks for each in one.collectives])
    collectives = {
        identity: mine[np.argsort(mine.ends_ns)]
        for identity, label in events.identities.items()
        if len(mine := called[called.labels == label])
    }
    found = find_steps(events, tracks, collectives)
    steps, timeline = found.stretches, _timeline(events, tracks, called, found)
    compute, wait, scopes = timeline.compute, timeline.wait, timeline.scopes
    may_serve = len(steps) and not (collectives or any(map(len, events.host.optimizer_steps)))
    is_idle = scopes.labels == (events.labels.get(IDLE_SPAN, -1) if may_serve else -1)
    frames = steps if len(steps) else _whole_of(Stretches.joined([compute, scopes, wait]), 1)
    costs = _costs("op", compute, timeline.names, frames)
    costs += _costs("scope", scopes, timeline.names, frames)
    return Profile(
        events=events.count,
        framework=events.framework,
        has_devices=bool(device),
        device=device if len(events.devices) > 1 else None,
        step_name=found.name,
        is_inferred=found.is_inferred,
        steps=steps,
        compute_ns=compute.time_in(steps),
        wait_ns=wait.time_in(steps),
        costs=_with_gaps(costs, timeline.gaps, timeline.names, frames),
        layout=_layout(timeline, track, steps, scopes[~is_idle])
        | _device_layouts(events, timeline, steps),
        untraced_share=_untraced_share(timeline.gaps, steps),
        pauses=_pauses(timeline, found, scopes[is_idle], costs) if may_serve else None,
        collectives=collectives,
        counters=events.counters,
        activity=_activity({"c": compute, "w": wait, "s": scopes}, steps, bins),
        standstill=find_standstill(
            [(compute, timeline.names), (scopes, timeline.names), (wait, timeline.wait_names)],
            steps,
            ending,
        ),
    )


def _busiest(events: Events) -> tuple[str | None, Track]:
    def idle_then_busy_ns(name: str) -> tuple[int, int]:
        ops = Stretches.joined(events.devices[name].ops).first_come()
        called = Stretches.joined(events.devices[name].collectives).first_come()
        # A device that takes no part in the collectives would otherwise seem never to wait.
        waits_ns = int(called.outside(ops).lengths_ns.sum()) if len(called) else 2**63
        return waits_ns, -int(ops.lengths_ns.sum())

    if not events.devices:
        return None, events.host
    name = min(events.devices, key=idle_then_busy_ns)
    return name, events.devices[name]


def _timeline(events: Events, tracks: list[Track], called: Stretches, steps: Steps) -> _Timeline:
    compute = Stretches.joined(tracks[0].ops).first_come()
    wait = called.first_come().outside(compute)
    stand_ins = [] if steps.are_marked else events.host.launching_scopes
    if not any(map(len, events.host.scopes)):
        stand_ins = stand_ins + events.host.other_spans
    # Spans lie on a line of their own, and around the framework's scopes rather than in them.
    scopes = Stretches.joined([each for one in tracks for each in one.scopes] + stand_ins)
    scopes = (
        scopes[np.argsort(-scopes.starts_ns, kind="stable")].first_come().outside(compute, wait)
    )
    nameless_wait = Stretches(wait.starts_ns, wait.ends_ns, np.full(len(wait), -1))
    gaps = Stretches.joined([compute, scopes, nameless_wait]).gaps()
    wait_names = [name for name, _ in events.identities]
    return _Timeline(compute, wait, scopes, gaps, list(events.labels), wait_names)


def _layout(timeline: _Timeline, track: Track, steps: Stretches, busy_scopes: Stretches) -> Layout:
    wait = Named("wait", timeline.wait, timeline.wait_names)
    scopes = Named("scope", busy_scopes, timeline.names)
    # Every stream's ops count, since a kernel that spins on one would hide the others' work.
    all_ops = Named("op", Stretches.joined(track.ops), timeline.names)
    gaps = Named("gap", timeline.gaps, [*timeline.names, ""])
    tables = layout.by_name([all_ops, wait, scopes, gaps], steps)
    if len(busy_scopes) < len(timeline.scopes):  # By position, idle time would count as a gap.
        return tables
    # Scopes tell more, but their order is less likely to repeat than that of the ops alone.
    ops = Named("op", timeline.compute, timeline.names)
    tables |= layout.by_position([ops, wait], steps)
    return tables | layout.by_position([ops, wait, scopes], steps)


def _device_layouts(events: Events, timeline: _Timeline, steps: Stretches) -> Layout:
    """Where waits are not known, the device that stands for a process may not be its late one."""
    if len(events.devices) < 2:
        return {}
    devices = [
        (
            Named("op", Stretches.joined(track.ops + track.scopes), timeline.names),
            Named("wait", Stretches.joined(track.collectives), timeline.wait_names),
        )
        for track in map(events.devices.__getitem__, sorted(events.devices, key=natural_key))
    ]
    busy_ns = [sum(int(each.stretches.lengths_ns.sum()) for each in parts) for parts in devices]
    least_ns = _WORKING_DEVICE * max(busy_ns)
    working = [parts for parts, ns in zip(devices, busy_ns, strict=True) if ns >= least_ns]
    tables: Layout = {}
    for number, parts in enumerate(working):
        idle = Stretches.joined([each.stretches for each in parts]).gaps()
        gaps = Named("gap", Stretches(idle.starts_ns, idle.ends_ns, 0 * idle.labels), [""])
        own = layout.by_name([*parts, gaps], steps) | layout.by_position(parts, steps)
        tables |= {key._replace(device=(number, len(working))): it for key, it in own.items()}
    return tables


def _untraced_share(gaps: Stretches, steps: Stretches) -> float:
    if not len(steps):
        return 0
    lengths_ns, step_ns = gaps.within(steps)[0].lengths_ns, float(steps.lengths_ns.mean())
    least, most = _LONG_GAP_LIMITS
    long_ns = np.clip(_LONG_GAP_NS, least * step_ns, most * step_ns)
    return float(lengths_ns[lengths_ns >= long_ns].sum() / steps.lengths_ns.sum())


def _pauses(timeline: _Timeline, found: Steps, idle: Stretches, costs: list[Cost]) -> Pauses:
    """`costs` are those of the ops and scopes."""
    steps = found.stretches
    edges = untraced_edges(timeline.gaps, steps, found.annotated)
    busy = [cost for cost in costs if (cost.kind, cost.name) != ("scope", IDLE_SPAN)]
    return Pauses(
        ns=edges.time_in(steps) + idle.time_in(steps),
        untraced_share=float(edges.lengths_ns.sum() / steps.lengths_ns.sum()),
        work_costs=_with_gaps(busy, timeline.gaps.outside(edges), timeline.names, steps),
    )


def _with_gaps(
    costs: list[Cost], gaps: Stretches, names: list[str], steps: Stretches
) -> list[Cost]:
    everything = costs + _costs("gap", gaps, [*names, ""], steps)
    return sorted(everything, key=lambda cost: -cost.ms)[:_MAX_COSTS]


def _costs(kind: CostKind, stretches: Stretches, names: list[str], steps: Stretches) -> list[Cost]:
    parts, which = stretches.within(steps)
    if not len(parts):
        return []
    labels = parts.labels % len(names)
    cells, cell_of = np.unique(labels * len(steps) + which, return_inverse=True)
    cells_ms = np.bincount(cell_of, parts.lengths_ns) / 1e6
    means_ms = np.bincount(cells // len(steps), cells_ms) / len(steps)
    squares = np.bincount(cells // len(steps), cells_ms**2) / len(steps)
    deviations_ms = np.sqrt(np.maximum(0, squares - means_ms**2))
    return [
        Cost(
            kind,
            printable(names[label][:_MAX_NAME_LENGTH]),
            round(float(means_ms[label]), 4),
            round(float(deviations_ms[label]), 4),
        )
        for label in np.argsort(-means_ms)[:_MAX_COSTS].tolist()
        if means_ms[label]
    ]


def _whole_of(stretches: Stretches, bins: int) -> Stretches:
    """Equal bins that cover them all."""
    if not len(stretches):
        return stretches
    start_ns = int(stretches.starts_ns.min())
    bin_ns = -(-(int(stretches.ends_ns.max()) - start_ns) // bins)
    edges_ns = start_ns + bin_ns * np.arange(bins + 1)
    return Stretches(edges_ns[:-1], edges_ns[1:], np.arange(bins))


def _activity(layers: dict[str, Stretches], steps: Stretches, bins: int) -> Activity | None:
    frames = _whole_of(Stretches.joined([*layers.values(), steps]), bins)
    if not len(frames):
        return None
    times_ns = np.array([layer.time_in(frames) for layer in layers.values()])
    winners = np.vstack([times_ns, frames.lengths_ns - times_ns.sum(0)]).argmax(0)
    letters = "".join(np.array([*layers, "."])[winners])
    return Activity(int(frames.starts_ns[0]) / 1e6, int(frames.lengths_ns[0]) / 1e6, letters)
