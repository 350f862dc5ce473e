"""Three real JAX processes with wrong and drifting clocks, by xbaton and by the stock client."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.measuring import report, run_timed, sized
from tests.support.processes import XBATON, Cluster, build_skewclock, skewed
from tests.support.traces import clock_errors_ns, environment_of, load
from xbaton._clock import SteadyClock

REPEATS = sized(40, tiny=1)
STOCK_REPEATS = sized(3, tiny=1)
OFFSETS_NS = [0, 2_500_000_000, -700_000_000]
# Clocks that are left alone drift by 5 to 30.
DRIFTS_PPM = [0, 30, -20]

STOCK_CLIENT = """
import sys, time
from xprof.convert import _pywrap_profiler_plugin as client
began = time.perf_counter()
client.trace(sys.argv[1], sys.argv[2], "", True, 1000, 1, {})
print(time.perf_counter() - began)
"""


def true_offset_ns(clock: dict[str, str], instant_ns: int) -> int:
    drift_ns = (instant_ns - int(clock["SKEW_EPOCH_NS"])) * int(clock["SKEW_PPM"]) // 10**6
    return int(clock["SKEW_NS"]) + drift_ns


def measure_xbaton(
    addresses: list[str], clocks: list[dict[str, str]], folder: Path
) -> dict[str, list[float]]:
    figures = defaultdict(list)
    wall_minus_monotonic_ns = -SteadyClock().to_monotonic_ns(0)
    for _ in range(REPEATS):
        command = [XBATON, "capture", *addresses, "--duration", "1s", "--out", folder, "--json"]
        figures["seconds"].append(run_timed(command, folder / "manifest.json")[0])
        manifest = json.loads((folder / "manifest.json").read_text())
        true_starts_ns = []
        for host, clock in zip(manifest["hosts"], clocks, strict=True):
            ends_ns = manifest["start_ns"], manifest["stop_ns"]
            errors_ns = [host["clock_offset_ns"] - true_offset_ns(clock, at) for at in ends_ns]
            true_starts_ns.append(host["sources"][0]["start_ns"] + errors_ns[0])
            figures["error"].append(max(map(abs, errors_ns)) / 1e3)
            figures["bound"].append(host["clock_bound_ns"] / 1e3)
        figures["starts"].append((max(true_starts_ns) - min(true_starts_ns)) / 1e6)
        errors_ns = clock_errors_ns(load(folder / manifest["merged"][0]), wall_minus_monotonic_ns)
        figures["events"].append((max(errors_ns.values()) - min(errors_ns.values())) / 1e3)
    return figures


def run_stock_s(addresses: list[str], folder: Path) -> float:
    """A capture of 1 s, without the client's start-up."""
    command = [sys.executable, "-c", STOCK_CLIENT, ",".join(addresses), folder]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(output.split()[-1])


def measure_stock(addresses: list[str], folder: Path) -> tuple[float, float]:
    """Return how long the stock client took, and how far apart its windows truly began."""
    took_s, true_starts_ns = run_stock_s(addresses, folder), []
    for address, offset_ns in zip(addresses, OFFSETS_NS, strict=True):
        (path,) = folder.rglob(f"*{address.rpartition(':')[2]}.xplane.pb")
        true_starts_ns.append(environment_of(load(path))["profile_start_time"] - offset_ns)
    return took_s, (max(true_starts_ns) - min(true_starts_ns)) / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        library = build_skewclock(cluster.folder)
        clocks = [skewed(library, *each) for each in zip(OFFSETS_NS, DRIFTS_PPM, strict=True)]
        jobs = [cluster.job(env=clock) for clock in clocks]
        agents = [cluster.agent(jobs[n], name=f"w{n}", env=clocks[n]) for n in (0, 1)]
        ours = measure_xbaton([host.address for host in (*agents, jobs[2])], clocks, cluster.folder)
        bare = [job.address for job in jobs]
        stock = [measure_stock(bare, cluster.folder / f"stock-{n}") for n in range(STOCK_REPEATS)]
    report("xbaton: a 1 s capture, as a whole process", ours["seconds"], "s")
    report("stock:  a 1 s capture, without its start-up", (s for s, _ in stock), "s")
    report("xbaton: true spread of the starts", ours["starts"], "ms")
    report("stock:  true spread of the starts", (ms for _, ms in stock), "ms", 0)
    report("xbaton: disagreement of events in the merged file", ours["events"], "µs", 0)
    report("xbaton: error of a clock offset, at its worse end", ours["error"], "µs", 0)
    print(f"Its 99th percentile is {statistics.quantiles(ours['error'], n=100)[-1]:.0f} µs.")
    report("xbaton: its stated bound", ours["bound"], "µs", 0)
    held = sum(error <= bound for error, bound in zip(ours["error"], ours["bound"], strict=True))
    print(f"The bound held {held} times out of {len(ours['bound'])}.")


if __name__ == "__main__":
    main()
