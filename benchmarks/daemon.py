"""How long after its duration a capture through a warm daemon is finished."""

import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.capture import STOCK_REPEATS, run_stock_s
from benchmarks.measuring import report, sized
from tests.support.processes import Cluster, group_of
from tests.support.waiting import wait_for

REPEATS = sized(20, tiny=1)
JOBS = sized(4, tiny=1)
DURATION_MS = 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        jobs = [cluster.job() for _ in range(JOBS)]
        daemon = cluster.daemon(
            group_of(*(cluster.agent(job, name=f"w{n}") for n, job in enumerate(jobs)))
        )
        wait_for(lambda: daemon.metric("xbaton_host_up") == len(jobs))
        beyond_s = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            if (manifest := daemon.capture(DURATION_MS))["state"] != "complete":
                raise SystemExit(manifest)
            beyond_s.append(time.perf_counter() - began - DURATION_MS / 1000)
            wait_for(lambda: daemon.get("sessions?limit=1")["sessions"][0]["summary"])
        ours_s = report(
            "daemon: from request to merged file, beyond the duration", beyond_s, "s", 3
        )
        addresses = [job.address for job in jobs]
        stock = (run_stock_s(addresses, cluster.folder) - 1 for _ in range(STOCK_REPEATS))
        print(f"That is {report('stock client: likewise', stock, 's') / ours_s:.1f} times less.")
        print(
            f"The daemon takes {psutil.Process(daemon.process.pid).memory_info().rss / 1e6:.0f} MB."
        )


if __name__ == "__main__":
    main()
