"""The host's CPU, memory, disk and network, sampled over a window and drawn as XProf counters."""

import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import psutil

from xbaton_core.clock.window import Window
from xbaton_core.failpoints import failpoint
from xbaton_core.tasks import in_thread
from xbaton_protos.xplane_pb2 import XPlane, XSpace
from xbaton_xspace._format.environment import START, STOP, environment_plane

# XProf shows a plane only under a few prefixes, and draws a line as graphs only under this name.
PLANE_NAME = "/host:CPU counters"
_LINE_NAME = "_counters_"

# The kernel counts CPU time in steps of 10 ms, so faster samples would be noise.
_INTERVAL_NS = 100_000_000
_MIN_LAST_INTERVAL_NS = 20_000_000
_MAX_SAMPLES = 6000


@dataclass(frozen=True, slots=True)
class Sample:
    monotonic_ns: int
    cpu_s: dict[str, float]
    memory_used_bytes: int
    transferred_bytes: dict[str, int]


@dataclass(frozen=True, slots=True)
class HostCounters:
    start_ns: int
    samples: list[Sample]

    @property
    def stop_ns(self) -> int:
        return self.start_ns + self.samples[-1].monotonic_ns - self.samples[0].monotonic_ns

    def as_trace(self) -> bytes:
        times = {START: self.start_ns, STOP: self.stop_ns}
        planes = [self._plane(0), environment_plane(None, times)]
        return XSpace(planes=planes, hostnames=[socket.gethostname()]).SerializeToString()

    def as_addition(self, trace_start_ns: int) -> bytes:
        """Return bytes to append to a trace that began at `trace_start_ns`."""
        return XSpace(planes=[self._plane(self.start_ns - trace_start_ns)]).SerializeToString()

    def _plane(self, timestamp_ns: int) -> XPlane:
        plane = XPlane(name=PLANE_NAME)
        line = plane.lines.add(name=_LINE_NAME, timestamp_ns=timestamp_ns)
        names: dict[str, int] = {}
        units: dict[str, int] = {}
        # A value is drawn from the start of its interval. The last value is repeated at the end,
        # to close the graph.
        intervals = list(pairwise(self.samples))
        points = [(first, first, last) for first, last in intervals]
        points += [(last, first, last) for first, last in intervals[-1:]]
        for at, first, last in points:
            offset_ps = (at.monotonic_ns - self.samples[0].monotonic_ns) * 1000
            for name, unit, value in _values(first, last):
                name_id = names.setdefault(name, len(names) + 1)
                unit_id = units.setdefault(unit, len(units) + 1)
                event = line.events.add(metadata_id=name_id, offset_ps=offset_ps)
                event.stats.add(metadata_id=unit_id, double_value=round(value, 3))
        for name, key in names.items():
            plane.event_metadata[key].id, plane.event_metadata[key].name = key, name
        for unit, key in units.items():
            plane.stat_metadata[key].id, plane.stat_metadata[key].name = key, unit
        return plane


CounterSampler = Callable[[Window], Awaitable[HostCounters | None]]


async def sample_counters(window: Window) -> HostCounters | None:
    """Sample until the window closes. Return None if it was stopped before its start."""
    await window.wait_until(window.start_ns)
    if window.was_stopped:
        return None
    interval_ns = max(_INTERVAL_NS, (window.end_ns - window.start_ns) // _MAX_SAMPLES)
    wall_minus_monotonic_ns = time.time_ns() - time.monotonic_ns()
    samples = [await in_thread(take_sample)]
    while len(samples) < 2 or not window.is_closed:
        await window.wait_until(min(window.end_ns, samples[-1].monotonic_ns + interval_ns))
        samples.append(await in_thread(take_sample))
    if samples[2:] and samples[-1].monotonic_ns - samples[-2].monotonic_ns < _MIN_LAST_INTERVAL_NS:
        del samples[-2]
    return HostCounters(samples[0].monotonic_ns + wall_minus_monotonic_ns, samples)


def take_sample() -> Sample:
    failpoint("agent.sample")
    monotonic_ns = time.monotonic_ns()
    cpu_s = psutil.cpu_times()._asdict()
    memory = psutil.virtual_memory()
    transferred: dict[str, int] = {}
    with suppress(OSError, NotImplementedError):  # Sandboxes hide these.
        if disk := psutil.disk_io_counters():
            transferred |= {"Disk read": disk.read_bytes, "Disk written": disk.write_bytes}
    with suppress(OSError):
        if net := psutil.net_io_counters():
            transferred |= {"Network received": net.bytes_recv, "Network sent": net.bytes_sent}
    return Sample(monotonic_ns, cpu_s, memory.total - memory.available, transferred)


def _values(first: Sample, last: Sample) -> Iterator[tuple[str, str, float]]:
    spent = {state: max(0, last.cpu_s[state] - first.cpu_s[state]) for state in last.cpu_s}
    # Guest time is also counted as user time.
    total_s = sum(seconds for state, seconds in spent.items() if not state.startswith("guest"))
    if total_s:
        waiting_s, stolen_s = spent.get("iowait", 0), spent.get("steal", 0)
        busy_s = max(0, total_s - spent["idle"] - waiting_s - stolen_s)
        yield "CPU busy", "percent", 100 * busy_s / total_s
        yield "CPU waiting for I/O", "percent", 100 * waiting_s / total_s
        yield "CPU stolen", "percent", 100 * stolen_s / total_s
    yield "Memory used", "GB", first.memory_used_bytes / 1e9
    elapsed_s = (last.monotonic_ns - first.monotonic_ns) / 1e9
    for name, total in last.transferred_bytes.items():
        if name in first.transferred_bytes:
            yield name, "MB/s", max(0, total - first.transferred_bytes[name]) / 1e6 / elapsed_s
