"""How soon one bad rank among thousands is named: python -m benchmarks.answers [AGENTS]...

Each agent has eight ranks, and replays the traces, histories and summaries of a simulated job.
The baseline fetches every trace before the analysis, as a session with a close deadline does.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import psutil

from benchmarks import replaying
from benchmarks.measuring import report, sized
from benchmarks.recorded_histories import RecordedHistories
from benchmarks.recorded_job import RANKS_PER_HOST, record_job
from tests.support.processes import XBATON, Cluster, Daemon, build_skewclock, group_of, skewed
from tests.support.waiting import wait_for
from xbaton_agent._capture.diagnosis import history_as_trace
from xbaton_xspace._analysis.reduce.history.digest import digest_of
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, read_source
from xbaton_xspace._analysis.summaries import encode_summary

AGENTS = sized((250, 1250), tiny=(2,))
REPEATS = sized(2, tiny=1)
# The daemon takes this long to learn the rates of the agents' clocks.
LEARNING_S = sized(15, tiny=0)
POLL_S = sized(2, tiny=0.1)
OFFSETS_NS = sized((0, 2_500_000_000), tiny=(0,))
# The baseline takes minutes for more.
MAX_AGENTS_FOR_BASELINE = sized(250, tiny=0)
SLOW, HUNG = 13, 6


def record(folder: Path, ranks: int) -> Path:
    """Write what `stand_ins.replay_job` reads, and return the trace of a healthy rank."""
    (scratch := folder / "simulated").mkdir()
    job, histories = record_job(ranks, SLOW, scratch), RecordedHistories(ranks, "blocked", HUNG)
    for rank, summary in enumerate(job.summaries):
        (folder / f"rank{rank}.summary").write_bytes(summary)
    for rank, trace in (SLOW, job.slow_trace), (HUNG, job.healthy_trace):
        shutil.copy(trace, folder / f"rank{rank}.trace")
    healthy = Path(shutil.copy(job.healthy_trace, folder / "healthy.trace"))
    drawn = histories.histories_of(0)
    for name, history in (
        ("healthy", drawn[1]),
        (f"rank{SLOW}", drawn[1]),
        (f"rank{HUNG}", drawn[HUNG]),
    ):
        (folder / f"{name}.history").write_bytes(history_as_trace(history, history.start_at_ns))
    blank = read_source(AnalysisInput("", folder / "healthy.history"), ranks)
    for history in (each for host in histories.hosts for each in histories.histories_of(host)):
        source = replace(blank, history=digest_of(history, ranks))
        (folder / f"rank{history.process.rank}.history.summary").write_bytes(encode_summary(source))
    return healthy


@contextmanager
def watching_memory(pid: int, peaks_mb: dict[str, list[float]]) -> Iterator[None]:
    """Note the most that the daemon and its children have held at once."""
    daemon, totals_mb, done = psutil.Process(pid), [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(psutil.NoSuchProcess, OSError):
                children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
                family = [daemon, *(psutil.Process(int(child)) for child in children)]
                totals_mb.append(sum(each.memory_info().rss for each in family) / 1e6)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    peaks_mb["peak memory with the analysis, MB"] = [max(totals_mb)]
    peaks_mb["the daemon's own, MB"] = [replaying.peak_mb(pid)]


def events_of(daemon: Daemon, session_id: str) -> Iterator[dict]:
    with closing(HTTPConnection(daemon.url.partition("//")[2], timeout=900)) as connection:
        connection.request("GET", f"/api/v1/sessions/{session_id}/events")
        lines = connection.getresponse()
        yield from (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))


def require_named(text: str, rank: int) -> None:
    if f"rank{rank} " not in text.replace("rank ", "rank").replace("Rank ", "rank"):
        raise SystemExit(f"rank {rank} is not named: {text}")


def finish(daemon: Daemon, session_id: str) -> dict:
    daemon.http("POST", f"sessions/{session_id}/stop?abandon=true")
    *_, manifest = events_of(daemon, session_id)
    wait_for(lambda: daemon.http("DELETE", f"sessions/{session_id}").status == 204)
    return manifest


def capture(daemon: Daemon, fetch: str) -> dict[str, float]:
    session_id, named_ns = daemon.start(1000, fetch=fetch), None
    for event in events_of(daemon, session_id):
        if not named_ns and (event.get("findings") or event.get("summary")):
            named_ns = time.time_ns()
            if fetch == "all":
                break
    ended_ns, manifest = time.time_ns(), finish(daemon, session_id)
    require_named(manifest["summary"]["headline"], SLOW)
    figures = {f"fetch {fetch}: slow rank named, s": (named_ns - manifest["stop_ns"]) / 1e9}
    if fetch == "all":
        return figures
    if manifest["state"] != "complete":
        raise SystemExit(manifest["errors"] or [each["errors"] for each in manifest["hosts"]])
    return figures | {f"fetch {fetch}: merged, s": (ended_ns - manifest["stop_ns"]) / 1e9}


def diagnose(daemon: Daemon, fetch: str) -> dict[str, float]:
    command = [
        XBATON,
        "diagnose",
        "--coordinator",
        daemon.url,
        "--group",
        "train",
        "--fetch",
        fetch,
    ]
    began_s, pipes = time.monotonic(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as process:
        said = next((line for line in process.stdout if "read_shard" in line), "nothing")
        figures = {f"fetch {fetch}: hung rank named, s": time.monotonic() - began_s}
        require_named(said, HUNG)
        if fetch == "all":
            process.kill()
        process.communicate()
    if fetch != "all":
        figures[f"fetch {fetch}: `diagnose` has ended, s"] = time.monotonic() - began_s
    finish(daemon, daemon.get("sessions?hosts=false&limit=1")["sessions"][0]["id"])
    return figures


def capture_as_baseline(daemon: Daemon) -> dict[str, float]:
    session_id = daemon.start(1000, max_session_duration_ms=300_000, merge=False)
    *_, manifest = events_of(daemon, session_id)
    while daemon.http("GET", f"sessions/{session_id}/analysis").status == 409:
        time.sleep(POLL_S / 10)
    took_s = (time.time_ns() - manifest["stop_ns"]) / 1e9
    finish(daemon, session_id)
    return {"baseline: report from whole traces, s": took_s}


def measure(count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        # Each agent would have a disk of its own.
        spools = Path(cluster.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        ranks, library = count * RANKS_PER_HOST, build_skewclock(cluster.folder)
        trace, fleets = record(spools, ranks), []
        for number, offset_ns in enumerate(OFFSETS_NS):
            first, end = (count * each // len(OFFSETS_NS) for each in (number, number + 1))
            place, env = (first * RANKS_PER_HOST, ranks), skewed(library, offset_ns)
            fleets.append(
                replaying.start_fleet(cluster, f"f{number}", end - first, trace, env, place)
            )
        addresses = [each for fleet in fleets for each in replaying.addresses_of(fleet)]
        daemon, figures = cluster.daemon(group_of(*addresses)), defaultdict(list)
        replaying.wait_until_warm(daemon, POLL_S)
        time.sleep(LEARNING_S)
        modes = sized(["suspects", "all"], tiny=["suspects"]) * REPEATS
        with watching_memory(daemon.process.pid, figures):
            for fetch, ask in ((mode, each) for mode in modes for each in (capture, diagnose)):
                replaying.wait_until_warm(daemon, POLL_S)
                for what, value in ask(daemon, fetch).items():
                    figures[what].append(value)
        if count <= MAX_AGENTS_FOR_BASELINE:
            figures |= {what: [value] for what, value in capture_as_baseline(daemon).items()}
    return {what: report(f"{ranks:,} ranks: {what}", each, "") for what, each in figures.items()}


def main(*counts: int) -> None:
    first, *_, last = [measure(count) for count in counts] * 2
    for what in (each for each in last if "named" in each):
        growth = last[what] / first[what]
        print(f"With {counts[-1] / counts[0]:g} times the ranks, {what}: {growth:.1f} times")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or AGENTS))
