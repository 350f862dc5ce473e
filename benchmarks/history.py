"""What the history costs an agent, how soon `diagnose` answers, and that the job is not harmed."""

import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.measuring import report, run_timed, sized
from tests.support.faulty_cluster import FaultyJob
from tests.support.processes import XBATON, Cluster, build_skewclock, group_of
from tests.support.waiting import wait_for

FRAMEWORK = sized("pytorch", tiny="plain")
RANKS, HOSTS = sized(8, tiny=1), sized(3, tiny=1)
WATCH_S = sized(120, tiny=0.1)
REPEATS, DIAGNOSES = sized(10, tiny=1), sized(1000, tiny=1)


def measure_agent(cluster: Cluster) -> None:
    job = FaultyJob(cluster, FRAMEWORK, RANKS, "--step-ms=20", hosts=1)
    job.wait_for_step(30)
    cluster.daemon(group_of(*job.agents))
    agent = psutil.Process(job.agents[0].process.pid)
    before_s = sum(agent.cpu_times()[:4])
    time.sleep(WATCH_S)
    percent = 100 * (sum(agent.cpu_times()[:4]) - before_s) / WATCH_S
    size_mb = agent.memory_info().rss / 1e6
    print(f"An agent with {RANKS} ranks and a daemon: {size_mb:.1f} MB, {percent:.2f}% of a core")


def time_diagnoses(cluster: Cluster) -> None:
    flags = "--fault=block", "--rank=0"
    job = FaultyJob(cluster, FRAMEWORK, HOSTS, *flags, skewclock=build_skewclock(cluster.folder))
    command = [XBATON, "diagnose", *job.addresses, "--out", cluster.out]
    job.wait_for_step(sized(500, tiny=30))
    report(f"Diagnosing {HOSTS} hosts", (run_timed(command)[0] for _ in range(REPEATS)), "s")
    (cluster.folder / "go").write_text("0")
    wait_for(lambda: all(each["state"] == "overdue" for each in job.ranks()))
    report("Likewise, while they hang", (run_timed(command)[0] for _ in range(REPEATS)), "s")


def private_bytes(process: psutil.Process) -> int:
    """Without the pages of files, which the kernel drops and reads again as it likes."""
    memory = process.memory_info()
    return memory.rss - memory.shared


def measure_harm(cluster: Cluster) -> None:
    job = FaultyJob(cluster, FRAMEWORK, HOSTS)
    job.wait_for_step(sized(500, tiny=30))
    ranks = [psutil.Process(each.process.pid) for each in job.workers]

    def footprint(when: str) -> None:
        sizes = [(each.num_threads(), each.num_fds(), private_bytes(each)) for each in ranks]
        threads, files, size = map(sum, zip(*sizes, strict=True))
        print(f"{when}: {threads} threads, {files} file descriptors, {size / 1e6:.1f} MB")

    footprint("The job at first")
    kinds = Counter[str]()
    for _ in range(DIAGNOSES):
        kinds.update(each["kind"] for each in job.diagnose("--since", "10s")["findings"])
    footprint(f"After {DIAGNOSES} diagnoses")
    written = sum(each.log.stat().st_size for each in job.workers)
    print(f"Its standard error has {written} bytes. Findings: {dict(kinds) or 'none'}")


def main() -> None:
    for measure in (measure_agent, time_diagnoses, measure_harm):
        with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
            measure(cluster)


if __name__ == "__main__":
    main()
