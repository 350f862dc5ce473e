"""Sessions of 100 and of 1,000 agents through a warm daemon: python -m benchmarks.scale [N]..."""

import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from benchmarks import replaying
from benchmarks.measuring import report, sized
from tests.support.processes import Cluster, Daemon, Worker, build_skewclock, group_of, skewed
from tests.support.waiting import wait_for

AGENTS = sized((100, 1000), tiny=(2,))
REPEATS = sized(3, tiny=1)
TRACE_BYTES = sized(10**6, tiny=10**4)
IDLE_S = sized(10, tiny=0.1)
# Listing a thousand hosts is work for the daemon, so ask rarely.
POLL_S = sized(2, tiny=0.1)
DURATION_MS = 1000
OFFSETS_NS = (0, 2_500_000_000, -700_000_000, 250_000_000)[: sized(4, tiny=2)]


def capture(daemon: Daemon, fleets: list[Worker], truth_ns: dict[str, int]) -> dict[str, float]:
    process = psutil.Process(daemon.process.pid)
    cpu_s, began_ns = sum(process.cpu_times()[:2]), time.monotonic_ns()
    manifest = daemon.capture(DURATION_MS)
    took_s, hosts = (time.monotonic_ns() - began_ns) / 1e9, manifest["hosts"]
    cpu_s = sum(process.cpu_times()[:2]) - cpu_s
    if manifest["state"] != "complete":
        raise SystemExit(Counter(text[:200] for host in hosts for text in host["errors"]))
    errors_ns = [abs(host["clock_offset_ns"] - truth_ns[host["address"]]) for host in hosts]
    bounds_ns = [host["clock_bound_ns"] for host in hosts]
    wait_for(lambda: daemon.http("DELETE", f"sessions/{manifest['id']}").status == 204)
    return {
        "all armed after, s": (max(int(fleet.tell("")) for fleet in fleets) - began_ns) / 1e9,
        "the start came after, s": (manifest["start_ns"] - manifest["created_ns"]) / 1e9,
        "hosts with a warning": sum(bool(host["warnings"]) for host in hosts),
        "clock error at p99, µs": statistics.quantiles(errors_ns, n=100)[-1] / 1e3,
        "median bound, µs": statistics.median(bounds_ns) / 1e3,
        "bounds that did not hold": sum(map(int.__gt__, errors_ns, bounds_ns)),
        "time beyond the duration, s": took_s - DURATION_MS / 1000,
        "the daemon's CPU, s": cpu_s,
    }


def measure(count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        # Each agent would have a disk of its own.
        spools = cluster.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        trace = replaying.write_trace(Path(spools, "trace"), TRACE_BYTES)
        library, each = build_skewclock(cluster.folder), count // len(OFFSETS_NS)
        fleets = [
            replaying.start_fleet(cluster, f"f{number}", each, trace, skewed(library, offset_ns))
            for number, offset_ns in enumerate(OFFSETS_NS)
        ]
        truth_ns = {
            address: offset_ns
            for fleet, offset_ns in zip(fleets, OFFSETS_NS, strict=True)
            for address in replaying.addresses_of(fleet)
        }
        daemon, figures = cluster.daemon(group_of(*truth_ns)), defaultdict(list)
        for _ in range(REPEATS):
            replaying.wait_until_warm(daemon, POLL_S)
            for what, value in capture(daemon, fleets, truth_ns).items():
                figures[what].append(value)
        figures["the daemon's peak memory, MB"] = [replaying.peak_mb(daemon.process.pid)]
        replaying.wait_until_warm(daemon, POLL_S)
        figures["its CPU at rest, %"] = [psutil.Process(daemon.process.pid).cpu_percent(IDLE_S)]
    return {what: report(f"{count:,} agents: {what}", each, "") for what, each in figures.items()}


def main(*counts: int) -> None:
    first, *_, last = [measure(count) for count in counts] * 2
    for what in "time beyond the duration, s", "the daemon's CPU, s":
        growth = last[what] / first[what]
        print(f"With {counts[-1] / counts[0]:g} times the agents, {what}: {growth:.1f} times")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or AGENTS))
