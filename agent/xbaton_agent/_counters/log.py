"""The host's side of the history: its counters once a second, thinned as they age."""

import asyncio
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import ceil
from statistics import fmean
from threading import Lock
from typing import NamedTuple

from xbaton_agent._counters.devices import POLLERS, DeviceSampler, Pollers
from xbaton_agent._counters.host import Sample, take_sample, values_between
from xbaton_agent._counters.polling import DeviceReading
from xbaton_core.logs import log
from xbaton_core.tasks import in_thread
from xbaton_protos.counters_pb2 import HostHistory
from xbaton_xspace._format.counters import HOST, CounterTable, Device, Row
from xbaton_xspace._format.device_faults import find_episodes

_INTERVAL_NS = 10**9
_PATIENCE_S = 0.5
# A reading says nothing about the time before this, during which the agent must have been frozen.
_MAX_INTERVAL_NS = 3 * _INTERVAL_NS
# The log keeps this many of the latest intervals whole, and merges the others into as many.
_WHOLE, _MERGED = 600, 480
_MAX_POINTS, _MAX_MEMORY_POINTS = 600, 240
# The rules see this much of the past. A history has it whole, so a diagnosis finds the same faults.
_JUDGED = 90
_MAX_WARNINGS = 20


class Fault(NamedTuple):
    began_ns: int
    text: str
    """Follows the device's name."""


class HostLog:
    """All instants are on time.monotonic_ns(). Only `history` may be called from another thread."""

    def __init__(self, keep_ns: int, pollers: Pollers = POLLERS) -> None:
        self._keep_ns, self._pollers = keep_ns, pollers
        self._lock = Lock()
        self._table = CounterTable.starting_at(time.monotonic_ns())
        self._merged = 0
        """How many intervals at the start of the table have been merged."""
        self._warnings: dict[str, int] = {}
        """When each was last given, the latest last."""
        self._faulty_since_ns: dict[str, int] = {}

    async def run(self) -> None:
        devices = DeviceSampler(self._pollers, time.monotonic_ns())
        previous: Sample | None = None
        while True:
            now_ns, sample, warnings = time.monotonic_ns(), None, []
            try:
                sample = await in_thread(take_sample)
            except Exception as error:  # noqa: BLE001  The rest of the history needs no counters.
                warnings.append(f"the agent cannot read the host's counters ({error})")
            await devices.refresh(_PATIENCE_S)
            row = devices.row()
            if previous and sample:
                row[HOST] = values_between(previous, sample) | row.get(HOST, {})
            previous = sample
            self.add(now_ns, row, [*warnings, *devices.warnings()])
            await asyncio.sleep((now_ns + _INTERVAL_NS - time.monotonic_ns()) / 1e9)

    def add(self, end_ns: int, row: Row, warnings: Iterable[str] = ()) -> None:
        """Record the values of the interval that ends at an instant."""
        table, per_merge = self._table, ceil(self._keep_ns / _INTERVAL_NS / _MERGED)
        with self._lock:
            if end_ns - table.bounds_ns[-1] > _MAX_INTERVAL_NS:
                table.append(end_ns - _INTERVAL_NS, {})
            table.append(max(end_ns, table.bounds_ns[-1] + 1), row)
            if per_merge > 1 and len(table) - self._merged >= _WHOLE + per_merge:
                table.merge([self._merged, self._merged + per_merge])
                self._merged += 1
            if expired := min(table.index_at(end_ns - self._keep_ns), len(table) - 1):
                table.drop(expired)
                self._merged = max(0, self._merged - expired)
            for warning in list(warnings)[:_MAX_WARNINGS]:
                if self._warnings.pop(warning, None) is None:
                    log.warning("Some counters are missing.", cause=warning)
                self._warnings[warning] = end_ns
            for oldest in list(self._warnings)[:-_MAX_WARNINGS]:
                del self._warnings[oldest]

    def history(self, since_ns: int) -> HostHistory:
        with self._lock:
            table = self._table.since(since_ns)
            since_ns = max(since_ns, self._table.bounds_ns[0])
            warnings = [text for text, at_ns in self._warnings.items() if at_ns > since_ns]
        if len(table) > _MAX_POINTS:
            _thin(table, len(table) - _JUDGED, _MAX_POINTS - _JUDGED)
        history = table.as_history()
        history.warnings.extend(warnings)
        return history

    def gpu_use(self, uuids: Sequence[str]) -> tuple[int, int] | None:
        """Return these GPUs' mean utilisation in percent, and all bytes in use on them, or None."""
        gauges = [each.gauges for gpu, each in self._gpus().items() if gpu.id in uuids]
        is_known = all("busy_percent" in each and "memory_gb" in each for each in gauges)
        if not (gauges and is_known) or self._pollers.gpus.silent_ns > _MAX_INTERVAL_NS:
            return None
        percent = fmean(each["busy_percent"] for each in gauges)
        return round(percent), round(sum(each["memory_gb"] for each in gauges) * 1e9)

    def gpus_of(self, pid: int) -> list[str]:
        """Return the UUIDs of the GPUs on which NVML lists a process, as of up to 10 s ago."""
        return [gpu.id for gpu, each in self._gpus().items() if pid in each.pids]

    def gpu_memory(self, uuid: str) -> list[tuple[int, int]]:
        """Return instants over the whole log, and the most bytes in use since the one before."""
        for gpu, series in self._table.devices.items():
            if gpu.id == uuid and "memory_gb" in series:
                memory = {"memory_gb": series["memory_gb"][:]}
                table = CounterTable(self._table.bounds_ns[:], {gpu: memory})
                _thin(table, len(table), _MAX_MEMORY_POINTS)
                return table.memory_bytes(gpu)
        return []

    def faults(self, used_uuids: Collection[str]) -> Mapping[str, Fault]:
        """Return each present fault, by the name of the GPU in use or the link."""
        if not self._table.devices.keys() - {HOST}:
            return {}
        recent = self._table.since(self._table.bounds_ns[-1] - _JUDGED * _INTERVAL_NS)
        faults: dict[str, Fault] = {}
        for each in find_episodes(recent, used_uuids):
            if each.is_fault and each.goes_on:
                began_ns = self._faulty_since_ns.get(each.device.name, each.start_ns)
                faults.setdefault(each.device.name, Fault(began_ns, each.rule.present))
        self._faulty_since_ns = {name: fault.began_ns for name, fault in faults.items()}
        return faults

    def _gpus(self) -> Mapping[Device, DeviceReading]:
        return latest.devices if (latest := self._pollers.gpus.latest) else {}


def _thin(table: CounterTable, count: int, most: int) -> None:
    """Merge the first `count` intervals into at most `most`, of about equal length."""
    if count > most:
        start_ns, span_ns = table.bounds_ns[0], table.bounds_ns[count] - table.bounds_ns[0]
        instants_ns = (start_ns + span_ns * number // most for number in range(most + 1))
        table.merge(sorted(set(map(table.index_at, instants_ns))))
