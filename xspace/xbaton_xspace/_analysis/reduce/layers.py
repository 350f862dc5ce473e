"""Splitting a source's time into layers, so that each instant counts once.

An instant belongs to the first of these that is under way: an op, a collective, a scope, or
nothing. So a collective counts only while it leaves the source idle. A long stretch of nothing is
named by the line of the job's own code that ran meanwhile, if that is known.
"""

from typing import NamedTuple

import numpy as np

from xbaton_core.text import natural_key
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import breakdown, chunks
from xbaton_xspace._analysis.reduce.activity import equal_bins
from xbaton_xspace._analysis.reduce.breakdown import Breakdown, Layer
from xbaton_xspace._analysis.reduce.events import EventGroup, SourceEvents
from xbaton_xspace._analysis.reduce.steps import FoundSteps
from xbaton_xspace._format.samples import frame_name

# Shorter gaps are the interpreter's time between ops. The length is clamped to shares of a step.
_LONG_GAP_NS, _LONG_GAP_SHARES = 10**6, (0.01, 0.1)
# A device with less than this share of the busiest one's time takes no real part in the job.
_MIN_DEVICE_SHARE = 0.1


class Layers(NamedTuple):
    """Each layer is sorted and disjoint, and together they cover each instant once."""

    compute: Layer
    wait: Layer
    scopes: Layer
    code: Layer
    gaps: Layer
    untraced: Intervals
    """`code` and `gaps` together."""

    def outside_collectives(self) -> list[Layer]:
        return [self.compute, self.scopes, self.code, self.gaps]

    def unexplained_share(self, steps: Intervals) -> float:
        """Return the share of the steps' time that lies in long gaps."""
        lengths_ns = _long(self.gaps.intervals, steps).within(steps)[0].lengths_ns
        long_ns = lengths_ns[lengths_ns >= _long_gap_ns(steps)].sum()
        return float(long_ns / max(1, steps.lengths_ns.sum()))


def split_into_layers(
    events: SourceEvents,
    groups: list[EventGroup],
    compute: Intervals,
    wait: Intervals,
    steps: FoundSteps,
) -> Layers:
    fallbacks = [] if steps.are_marked else events.host.launching_scopes
    if not any(map(len, events.host.scopes)):
        fallbacks = fallbacks + events.host.other_spans
    # Of overlapping scopes the later one wins, as the hook's spans enclose the framework's.
    scopes = chunks.union([each for one in groups for each in one.scopes] + fallbacks)
    python = events.python
    if len(collections := python.collections):
        scopes = Intervals.joined([scopes.outside(collections), collections]).disjoint()
    scopes = chunks.outside(scopes, compute, wait)
    untraced = chunks.gaps([compute, scopes, wait.relabelled(np.full(len(wait), -1))])
    # The first and the last gap are endless, so leave out what lies beyond the frames.
    long_gaps = _long(untraced, steps.intervals).within(equal_bins([python.own], 1))[0]
    code, names = python.own_during(long_gaps), list(events.labels)
    lines = names.copy()
    for label, place in python.places.items():
        lines[label] = frame_name(place.function, place.file, place.line)
    return Layers(
        Layer("op", compute, names),
        Layer("wait", wait, [call.name for call in events.calls]),
        Layer("scope", scopes, names),
        Layer("scope", code, lines),
        Layer("gap", chunks.outside(untraced, code), [*names, ""]),
        untraced,
    )


def _long(gaps: Intervals, steps: Intervals) -> Intervals:
    return gaps[gaps.ends_ns - _long_gap_ns(steps) >= gaps.starts_ns]


def _long_gap_ns(steps: Intervals) -> int:
    if not len(steps):
        return _LONG_GAP_NS
    low_ns, high_ns = np.multiply(_LONG_GAP_SHARES, steps.lengths_ns.mean())
    return int(np.clip(_LONG_GAP_NS, low_ns, high_ns))


def break_down(
    events: SourceEvents, layers: Layers, group: EventGroup, steps: Intervals, busy: Intervals
) -> Breakdown:
    """Break the steps down by name and by position. `busy` holds the scopes that are not idle."""
    ops, wait, scopes, code, gaps, untraced = layers
    gaps = gaps._replace(intervals=untraced)
    # Every stream's ops count, since a kernel that spins on one would hide the others' work.
    all_ops = [ops._replace(intervals=line) for line in group.ops]
    tables = breakdown.by_name([*all_ops, wait, scopes._replace(intervals=busy), gaps], steps)
    if len(code.intervals):
        by_line = breakdown.by_name([code], steps).items()
        tables |= {key._replace(is_by_line=True): table for key, table in by_line}
    tables |= _device_breakdowns(events, layers, steps)
    if len(busy) < len(scopes.intervals):  # By position, idle time would count as a gap.
        return tables
    # Scopes tell more, but their order is less likely to repeat than that of the ops alone.
    tables |= breakdown.by_position([ops, wait], steps)
    return tables | breakdown.by_position([ops, wait, scopes], steps)


def _device_breakdowns(events: SourceEvents, layers: Layers, steps: Intervals) -> Breakdown:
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
        ordered = [each._replace(intervals=each.intervals.disjoint()) for each in parts]
        own = breakdown.by_name([*parts, gaps], steps) | breakdown.by_position(ordered, steps)
        tables |= {key._replace(device=(number, len(working))): it for key, it in own.items()}
    return tables
