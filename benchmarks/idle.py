"""What an agent costs while nothing is being captured, and how quickly the command starts."""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.measuring import report, run_timed
from tests.support.processes import XBATON, Cluster

IDLE_S = 20


def watch(process: psutil.Process, when: str) -> None:
    used_s = sum(process.cpu_times()[:2])
    time.sleep(IDLE_S)
    percent = 100 * (sum(process.cpu_times()[:2]) - used_s) / IDLE_S
    print(f"Idle agent, {when}: {process.memory_info().rss / 1e6:.1f} MB, {percent:.2f}% of a core")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        agent = cluster.agent(cluster.job())
        watch(psutil.Process(agent.process.pid), "fresh")
        for _ in range(10):
            if cluster.capture(agent).status:
                raise SystemExit("a capture failed")
        watch(psutil.Process(agent.process.pid), "after 10 captures")
    report("xbaton --help", (run_timed([XBATON, "--help"])[0] for _ in range(10)), "s")
    report("python -c pass", (run_timed([sys.executable, "-c", "pass"])[0] for _ in range(10)), "s")


if __name__ == "__main__":
    main()
