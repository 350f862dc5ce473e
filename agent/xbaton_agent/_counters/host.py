"""The host's CPU, memory, disk and network."""

import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True, slots=True)
class Sample:
    monotonic_ns: int
    cpu_s: dict[str, float]
    memory_used_bytes: int
    transferred_bytes: dict[str, int]
    """By the key of the metric that is their rate."""


def take_sample() -> Sample:
    monotonic_ns = time.monotonic_ns()
    cpu_s = psutil.cpu_times()._asdict()
    memory = psutil.virtual_memory()
    moved: dict[str, int] = {}
    with suppress(OSError, NotImplementedError):  # Sandboxes hide these.
        if disk := psutil.disk_io_counters():
            moved |= {"disk_read_mb_s": disk.read_bytes, "disk_written_mb_s": disk.write_bytes}
    with suppress(OSError):
        if net := psutil.net_io_counters():
            moved |= {"network_received_mb_s": net.bytes_recv, "network_sent_mb_s": net.bytes_sent}
    return Sample(monotonic_ns, cpu_s, memory.total - memory.available, moved)


def values_between(first: Sample, last: Sample) -> dict[str, float]:
    values = {}
    spent = {state: max(0, last.cpu_s[state] - first.cpu_s[state]) for state in last.cpu_s}
    # Guest time is also counted as user time.
    total_s = sum(seconds for state, seconds in spent.items() if not state.startswith("guest"))
    if total_s:
        waiting_s, stolen_s = spent.get("iowait", 0), spent.get("steal", 0)
        busy_s = max(0, total_s - spent["idle"] - waiting_s - stolen_s)
        values["cpu_busy_percent"] = 100 * busy_s / total_s
        values["cpu_iowait_percent"] = 100 * waiting_s / total_s
        values["cpu_stolen_percent"] = 100 * stolen_s / total_s
    values["memory_gb"] = first.memory_used_bytes / 1e9
    elapsed_s = (last.monotonic_ns - first.monotonic_ns) / 1e9
    for key, total in last.transferred_bytes.items():
        if key in first.transferred_bytes:
            values[key] = max(0, total - first.transferred_bytes[key]) / 1e6 / elapsed_s
    return values
