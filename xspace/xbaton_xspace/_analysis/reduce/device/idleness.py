"""Why a device was idle.

What the host did meanwhile is the cause only if the device's queue was empty. A host that is far
ahead may be loading the next batch while its device leaves a microsecond between two kernels. So
each gap is first cut off at the point from which the next kernel had been queued.
"""

from typing import NamedTuple

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import roles
from xbaton_xspace._analysis.reduce.device.launches import read_launches
from xbaton_xspace._analysis.reduce.device.streams import read_work
from xbaton_xspace._analysis.reduce.events import SourceEvents
from xbaton_xspace._analysis.reduce.lookup import labelled, labels_matching
from xbaton_xspace._analysis.reduce.marks import find_marks
from xbaton_xspace._analysis.report import IdleCauses
from xbaton_xspace._format.stat_columns import ABSENT

# An idle device begins a kernel within this time of its launch.
_LAUNCH_LATENCY_NS = 20_000
# If the trace has no launch for a kernel, a shorter gap before the kernel is the device's own.
_ORDINARY_GAP_NS = 5_000


class _HostDelays(NamedTuple):
    """The time in which a queue was empty, by what the host was doing."""

    input: Intervals
    launch: Intervals
    synchronisation: Intervals
    compilation: Intervals


def explain_idleness(
    events: SourceEvents, device: str, idle: Intervals, steps: Intervals
) -> IdleCauses:
    """Split `idle`, which is sorted and disjoint, into means for a step."""
    delays = _host_delays(events, _starved(events, device))
    scopes = Intervals.joined(events.devices[device].scopes)
    infeed = labelled(scopes, labels_matching(events, roles.INFEED)).disjoint()
    delays = delays._replace(input=Intervals.joined([delays.input, infeed]).disjoint())
    known_ms = [round(mean_ms(idle.within(each)[0], steps), 4) for each in delays]
    input_ms, launch_ms, synchronisation_ms, compilation_ms = known_ms
    other_ms = round(max(0.0, round(mean_ms(idle, steps), 4) - sum(known_ms)), 4)
    return IdleCauses(input_ms, launch_ms, synchronisation_ms, compilation_ms, other_ms)


def late_launches(events: SourceEvents, device: str) -> Intervals:
    """Return when a device did not compute because its host was still busy launching.

    That includes time in collectives. One that would have run beside the compute is exposed if the
    compute is launched late, and the device then looks busy.
    """
    return _host_delays(events, _starved(events, device, of_compute=True)).launch


def other_host_work(events: SourceEvents, device: str) -> Intervals:
    """Return when a device's queue was empty, and its host neither loaded, compiled nor waited."""
    marks, blocked = find_marks(events), read_launches(events).blocked
    return _starved(events, device).outside(marks.compilation, marks.likely_input, blocked)


def mean_ms(intervals: Intervals, steps: Intervals) -> float:
    """Return the time in a mean step. Both arguments are sorted and disjoint."""
    return float(intervals.time_in(steps).sum()) / max(1, len(steps)) / 1e6


def _starved(events: SourceEvents, device: str, *, of_compute: bool = False) -> Intervals:
    """Return the device's gaps, each until the event that ends it was queued."""
    work, launches, group = read_work(events)[device], read_launches(events), events.devices[device]
    indexed = work.events.relabelled(np.arange(len(work.events)))
    if of_compute:
        labels = np.unique(Intervals.joined(group.ops + group.scopes).labels)
        indexed = indexed[np.isin(work.events.labels, labels)]
    gaps = indexed.gaps()
    correlations = np.append(work.correlations, ABSENT)[gaps.labels]
    call_of = launches.of(correlations, np.arange(len(launches.calls)))
    due_ns = np.append(launches.calls.ends_ns, 0)[call_of] + _LAUNCH_LATENCY_NS
    is_ordinary = gaps.ends_ns < gaps.starts_ns + _ORDINARY_GAP_NS
    assumed_ns = np.where(is_ordinary, gaps.starts_ns, gaps.ends_ns)
    ends_ns = np.where(call_of == ABSENT, assumed_ns, np.minimum(gaps.ends_ns, due_ns))
    return Intervals(gaps.starts_ns, ends_ns, gaps.labels)[gaps.starts_ns < ends_ns]


def _host_delays(events: SourceEvents, starved: Intervals) -> _HostDelays:
    marks, launches = find_marks(events), read_launches(events)
    compilation, left = _split(starved, marks.compilation)
    fetching, left = _split(left, marks.likely_input)
    blocked, left = _split(left, launches.blocked)
    launching, _ = _split(left, launches.launching)
    # After waiting for the device, the host has no lead, and its next launch comes too late.
    refilling, launching = _split(launching, starved[launches.blocked.time_in(starved) > 0])
    synchronising = Intervals.joined([blocked, refilling]).disjoint()
    return _HostDelays(fetching, launching, synchronising, compilation)


def _split(time: Intervals, cause: Intervals) -> tuple[Intervals, Intervals]:
    """Return the time during the cause, and the rest. Both arguments are sorted and disjoint."""
    return time.within(cause)[0], time.outside(cause)
