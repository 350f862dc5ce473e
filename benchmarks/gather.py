"""Gathering 2 GB from 8 agents through a daemon, beside a plain socket copy to disk."""

import asyncio
import os
import signal
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import bare_stream, replaying
from benchmarks.measuring import report, sized
from tests.support.processes import Cluster, Daemon, Worker, group_of
from tests.support.waiting import wait_for

AGENTS = sized(8, tiny=1)
TRACE_BYTES = sized(250 * 10**6, tiny=10**5)
REPEATS = sized(5, tiny=1)


def plain_copy_s(trace: Path) -> float:
    """Time a socket copy of the trace. Like a gather, it ends once the files are synced."""

    def send(_: int) -> None:
        with socket.create_connection(listener.getsockname()) as peer, trace.open("rb") as file:
            peer.sendfile(file)

    def receive(number: int) -> None:
        buffer = memoryview(bytearray(1 << 20))
        with listener.accept()[0] as peer, trace.with_name(f"copy{number}").open("wb", 0) as file:
            while size := peer.recv_into(buffer):
                file.write(buffer[:size])
            os.fsync(file.fileno())

    os.sync()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(2 * AGENTS) as pool:
        began = time.perf_counter()
        list(map(tuple, [pool.map(send, range(AGENTS)), pool.map(receive, range(AGENTS))]))
        took_s = time.perf_counter() - began
    remove_copies(trace.parent)
    return took_s


def bare_stream_s(ports: list[str], trace: Path) -> float:
    plain_copy_s(trace)  # So that this run writes to recycled pages too.
    began = time.perf_counter()
    asyncio.run(bare_stream.receive_all(ports, trace.parent))
    took_s = time.perf_counter() - began
    remove_copies(trace.parent)
    return took_s


def remove_copies(folder: Path) -> None:
    for path in folder.glob("copy*"):
        path.unlink()


def copy_and_gather_s(daemon: Daemon, trace: Path, answers_ms: list[float]) -> tuple[float, float]:
    """Time a plain copy and a gather. The daemon is paused while the agents fill their spools."""
    # With a deadline this close, no summaries come before the traces.
    path = f"sessions/{daemon.start(1000, merge=False, max_session_duration_ms=300_000)}"
    wait_for(lambda: len(list(daemon.config.parent.glob("f*/0/*/report.pb"))) == AGENTS)
    daemon.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: len(list(daemon.config.parent.glob("f*/0/*/*.trace"))) == AGENTS)
    # In a virtual machine, fresh pages cost several times more. So both write to recycled ones.
    plain_s = [plain_copy_s(trace) for _ in range(2)][-1]
    daemon.process.send_signal(signal.SIGCONT)
    began, state = time.perf_counter(), "running"
    while state == "running":
        asked = time.perf_counter()
        state = daemon.get(path)["state"]
        answers_ms.append(1000 * (time.perf_counter() - asked))
        time.sleep(0.05)
    took_s = time.perf_counter() - began
    if state != "complete":
        raise SystemExit(daemon.get(path))
    wait_for(lambda: daemon.http("DELETE", path).status == 204)
    return plain_s, took_s


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        trace = replaying.write_trace(cluster.folder / "trace", TRACE_BYTES)
        fleets = [replaying.start_fleet(cluster, f"f{n}", 1, trace) for n in range(AGENTS)]
        group = group_of(*(replaying.addresses_of(each)[0] for each in fleets))
        daemon = cluster.daemon({**group, "agents": {"timeout": "2m"}})
        answers_ms: list[float] = []
        runs = [copy_and_gather_s(daemon, trace, answers_ms) for _ in range(REPEATS)]
        peak_mb = replaying.peak_mb(daemon.process.pid)
        serving = [sys.executable, bare_stream.__file__, trace]
        ports = [cluster.start(Worker, serving, None).next_line().strip() for _ in range(AGENTS)]
        bare_runs = [bare_stream_s(ports, trace) for _ in range(REPEATS)]
    plain_s = report("A plain socket copy to disk", (plain for plain, _ in runs), "s")
    bare_s = report("A bare gRPC stream to disk", bare_runs, "s")
    ours_s = report("Gathering", (ours for _, ours in runs), "s")
    report("The API's answers meanwhile", answers_ms, "ms", 1)
    print(f"Gathering takes {ours_s / plain_s:.2f} times as long as the plain copy, ", end="")
    print(f"and the bare stream {bare_s / plain_s:.2f}. The daemon peaked at {peak_mb:.0f} MB.")


if __name__ == "__main__":
    main()
