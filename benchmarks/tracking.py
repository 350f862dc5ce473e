"""What tracking agents costs a daemon, and its bounds: python -m benchmarks.tracking [AGENTS]

Each agent reports eight ranks, a trigger watches them all, and their clocks are off and drift. The
baseline is the same daemon without a raw clock, which checks and probes the same agents in rounds.
"""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks import replaying
from benchmarks.measuring import sized
from benchmarks.recorded_job import RANKS_PER_HOST, record_job
from tests.support.clocks import true_offset
from tests.support.failpoints import preloading
from tests.support.processes import Cluster, Daemon, build_skewclock, group_of, skewed
from tests.support.waiting import wait_for

AGENTS = sized(1250, tiny=2)
# The rates of the oscillators take a minute to learn.
LEARNING_S, IDLE_S = sized((60, 30), tiny=(0, 0.1))
POLL_S = sized(2, tiny=0.1)
# Each clock's offset in nanoseconds, and its drift in ppm.
CLOCKS = ((2_500_000_000, 30), (-700_000_000, -20), (0, 0), (250_000_000, 200))[: sized(4, tiny=1)]
_WITHOUT_RAW_CLOCK = "import xbaton_core.clock.steering as it; it.has_raw_clock = lambda: False"

TrueOffset = Callable[[int], int]


def record(folder: Path, ranks: int) -> Path:
    """Give all ranks one summary and one trace, since nobody waits for the findings here."""
    job = record_job(2 * RANKS_PER_HOST, 1, Path(tempfile.mkdtemp(dir=folder)))
    (folder / "rank0.summary").write_bytes(next(iter(job.summaries)))
    for rank in range(1, ranks):
        (folder / f"rank{rank}.summary").hardlink_to(folder / "rank0.summary")
    return Path(shutil.copy(job.healthy_trace, folder / "healthy.trace"))


def judge(where: str, hosts: list[dict], truths_ns: list[list[int]]) -> dict[str, float]:
    """Compare each host's offset with what it truly was at some instants."""
    errors_ns = [
        max(abs(host["clock_offset_ns"] - each) for each in truth_ns)
        for host, truth_ns in zip(hosts, truths_ns, strict=True)
    ]
    bounds_ns = [host["clock_bound_ns"] for host in hosts]
    return {
        f"{where}: median bound, µs": statistics.median(bounds_ns) / 1e3,
        f"{where}: widest bound, µs": max(bounds_ns) / 1e3,
        f"{where}: error at p99, µs": sorted(errors_ns)[len(hosts) * 99 // 100] / 1e3,
        f"{where}: bounds that did not hold": sum(map(int.__gt__, errors_ns, bounds_ns)),
    }


def at_rest(daemon: Daemon, truths: dict[str, TrueOffset], learning_s: float) -> dict[str, float]:
    replaying.wait_until_warm(daemon, POLL_S)
    time.sleep(learning_s)
    process = psutil.Process(daemon.process.pid)
    figures = {
        "CPU at rest, % of a core": process.cpu_percent(IDLE_S),
        "memory at rest, MB": process.memory_info().rss / 1e6,
    }
    hosts = daemon.get("groups")["groups"][0]["hosts"]
    truths_ns = [[truths[host["address"]](host["checked_ns"])] for host in hosts]
    return figures | judge("at rest", hosts, truths_ns)


def in_a_session(daemon: Daemon, truths: dict[str, TrueOffset]) -> dict[str, float]:
    session_id = daemon.start(sized(1000, tiny=50), fetch="none")

    def once_measured() -> dict | None:
        time.sleep(POLL_S)
        manifest = daemon.get(f"sessions/{session_id}")
        ended = (each["status"] or each["clock_bound_ns"] for each in manifest["hosts"])
        return manifest if all(ended) else None

    manifest = wait_for(once_measured)
    daemon.http("POST", f"sessions/{session_id}/stop?abandon=true")
    hosts = [each for each in manifest["hosts"] if each["clock_after"]]
    window = manifest["start_ns"], manifest["stop_ns"]
    truths_ns = [list(map(truths[host["address"]], window)) for host in hosts]
    return judge("session", hosts, truths_ns) | {
        "session: start after the request, s": (window[0] - manifest["created_ns"]) / 1e9,
        "session: hosts that were not measured": len(truths) - len(hosts),
    }


def main(count: int = AGENTS) -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        # Each agent would have a disk of its own.
        spools = Path(cluster.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        ranks, library = count * RANKS_PER_HOST, build_skewclock(cluster.folder)
        trace, truths = record(spools, ranks), {}
        for number, clock in enumerate(CLOCKS):
            first, end = (count * each // len(CLOCKS) for each in (number, number + 1))
            env, place = skewed(library, *clock), (first * RANKS_PER_HOST, ranks)
            fleet = replaying.start_fleet(cluster, f"f{number}", end - first, trace, env, place)
            truths |= dict.fromkeys(replaying.addresses_of(fleet), true_offset(env))
        config = {**group_of(*truths), "triggers": [{"name": "watch", "group": "train"}]}
        columns = []
        for env, learning_s in (None, LEARNING_S), (preloading(spools, _WITHOUT_RAW_CLOCK), 0):
            daemon = cluster.daemon(config, env)
            columns.append(at_rest(daemon, truths, learning_s) | in_a_session(daemon, truths))
            daemon.should_stay = False
            daemon.kill()
    print(f"{f'{count:,} agents':<44}{'by reports':>12}{'in rounds':>12}")
    for what in columns[0]:
        print(f"{what:<44}" + "".join(f"{each[what]:>12,.1f}" for each in columns))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
