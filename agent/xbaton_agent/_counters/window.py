"""The counters of a capture: sampled over its window, and drawn for XProf."""

import io
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xbaton_agent._counters.devices import POLLERS, DeviceSampler, Pollers
from xbaton_agent._counters.host import Sample, take_sample, values_between
from xbaton_core.clock.window import Window
from xbaton_core.failpoints import failpoint
from xbaton_core.tasks import in_thread, with_helpers
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._format.counters import HOST, CounterTable

# The kernel counts CPU time in steps of 10 ms, so faster samples would be noise.
_INTERVAL_NS = 100_000_000
_MIN_LAST_INTERVAL_NS = 20_000_000
_MAX_SAMPLES = 6000
# NVML takes 1/6 s to 1 s to update a GPU's utilisation.
_DEVICE_INTERVAL_NS = 500_000_000
_MAX_DEVICE_SAMPLES = 600
# The most that a blocked driver can delay a capture.
_PATIENCE_NS = 400_000_000
_MAX_WARNINGS = 10


@dataclass(frozen=True, slots=True)
class HostCounters:
    start_ns: int
    """The Unix time of the first sample."""
    samples: list[Sample]
    devices: CounterTable | None = None
    warnings: Sequence[str] = ()

    @property
    def stop_ns(self) -> int:
        return self.start_ns + self.samples[-1].monotonic_ns - self.samples[0].monotonic_ns

    def as_trace(self) -> bytes:
        trace, output = self._drawn(), io.BytesIO()
        trace.hostnames, trace.window_ns = [socket.gethostname()], (self.start_ns, self.stop_ns)
        trace.write(output)
        return output.getvalue()

    def as_addition(self, trace_start_ns: int) -> bytes:
        """Return bytes to append to a trace that began at `trace_start_ns`."""
        output = io.BytesIO()
        self._drawn().write_planes(output, trace_start_ns)
        return output.getvalue()

    def _drawn(self) -> TraceBuilder:
        host, trace = CounterTable.starting_at(self.samples[0].monotonic_ns), TraceBuilder()
        for first, last in pairwise(self.samples):
            host.append(last.monotonic_ns, {HOST: values_between(first, last)})
        for table in filter(None, (host, self.devices)):
            table.draw(trace, self.start_ns - self.samples[0].monotonic_ns)
        return trace


CounterSampler = Callable[[Window], Awaitable[HostCounters | None]]


async def sample_counters(window: Window, pollers: Pollers = POLLERS) -> HostCounters | None:
    """Sample until the window closes. Return None if it was stopped before its start."""
    await window.wait_until(window.start_ns)
    if window.was_stopped:
        return None
    wall_minus_monotonic_ns = time.time_ns() - time.monotonic_ns()
    devices = _DeviceRecording(pollers)
    samples = await with_helpers(_sample_host(window), devices.follow(window))
    await devices.finish(samples[0].monotonic_ns, samples[-1].monotonic_ns)
    start_ns = samples[0].monotonic_ns + wall_minus_monotonic_ns
    return HostCounters(start_ns, samples, devices.table, list(devices.warnings)[:_MAX_WARNINGS])


async def _sample_host(window: Window) -> list[Sample]:
    interval_ns = max(_INTERVAL_NS, (window.end_ns - window.start_ns) // _MAX_SAMPLES)
    samples = [await in_thread(_take_sample)]
    while len(samples) < 2 or not window.is_closed:
        await window.wait_until(min(window.end_ns, samples[-1].monotonic_ns + interval_ns))
        samples.append(await in_thread(_take_sample))
    if samples[2:] and samples[-1].monotonic_ns - samples[-2].monotonic_ns < _MIN_LAST_INTERVAL_NS:
        del samples[-2]
    return samples


def _take_sample() -> Sample:
    failpoint("agent.sample")
    return take_sample()


class _DeviceRecording:
    def __init__(self, pollers: Pollers) -> None:
        self.table = CounterTable.starting_at(time.monotonic_ns())
        self.warnings: dict[str, None] = {}
        self._sampler = DeviceSampler(pollers, self.table.bounds_ns[0])

    async def follow(self, window: Window) -> None:
        await self._sampler.refresh(_PATIENCE_NS / 1e9)
        self._sampler.row()  # The totals from which the first interval counts.
        interval_ns = _DEVICE_INTERVAL_NS
        while True:
            await window.wait_until(min(window.end_ns, self.table.bounds_ns[-1] + interval_ns))
            if window.is_closed:
                return
            await self._add_row(time.monotonic_ns())
            if len(self.table) == _MAX_DEVICE_SAMPLES:
                self.table.merge(range(0, _MAX_DEVICE_SAMPLES + 1, 2))
                interval_ns *= 2

    async def finish(self, start_ns: int, stop_ns: int) -> None:
        """Take the last reading, and make the table cover the same time as the host's samples."""
        await self._add_row(max(stop_ns, self.table.bounds_ns[-1] + 1))
        self.table.bounds_ns[0] = min(start_ns, self.table.bounds_ns[1] - 1)
        # One late reading is no gap worth a warning, unless there are hardly any others.
        patience_ns = 2 * _DEVICE_INTERVAL_NS if len(self.table) > 2 else 0
        self.warnings |= dict.fromkeys(self._sampler.warnings(patience_ns))

    async def _add_row(self, end_ns: int) -> None:
        await self._sampler.refresh(_PATIENCE_NS / 1e9)
        self.table.append(end_ns, self._sampler.row())
        self.warnings |= dict.fromkeys(self._sampler.warnings())
