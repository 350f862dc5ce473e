"""Starting fleets of agents, and a daemon that knows them."""

import json
import random
import sys
import time
from pathlib import Path

from tests.support.processes import Cluster, Daemon, Worker
from tests.support.traces import make_trace
from tests.support.waiting import wait_for

_EVENTS = 40_000


def write_trace(path: Path, size_bytes: int) -> Path:
    """Write a trace whose events vary as real ones do, so that it compresses four to one."""
    space, generator, now_ps = make_trace(None, events=0), random.Random(1), 0
    line = space.planes[0].lines[0]
    while len(line.events) < _EVENTS and (len(line.events) % 500 or line.ByteSize() < size_bytes):
        now_ps += generator.randrange(30_000) * 1000
        event = line.events.add(metadata_id=1, offset_ps=now_ps)
        event.duration_ps = generator.randrange(500) * 1000
        for value in len(line.events), 7, 256, 0, 32, generator.randrange(8):
            event.stats.add(metadata_id=1, int64_value=value)
    encoded = line.SerializeToString()
    for _ in range(round(size_bytes / len(encoded)) - 1):
        line.MergeFromString(encoded)
    path.write_bytes(space.SerializeToString())
    return path


def start_fleet(
    cluster: Cluster,
    name: str,
    count: int,
    trace: Path,
    env: dict[str, str] | None = None,
    ranks: tuple[int, ...] = (),
) -> Worker:
    """Start `count` agents in one process, with their spools beside the trace. See fleet.py."""
    command = [sys.executable, Path(__file__).with_name("fleet.py"), trace.with_name(name)]
    return cluster.start(Worker, [*command, count, trace, *ranks], env)


def addresses_of(fleet: Worker) -> list[str]:
    return json.loads(fleet.next_line())


def wait_until_warm(daemon: Daemon, poll_s: float) -> None:
    """Wait until the daemon has read every agent's clock anew."""
    since_ns = time.time_ns()

    def is_warm() -> bool:
        time.sleep(poll_s)
        hosts = daemon.get("groups")["groups"][0]["hosts"]
        return all(each["status"] == "ok" and each["checked_ns"] > since_ns for each in hosts)

    wait_for(is_warm)


def peak_mb(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if "VmHWM" in line) * 1024 / 1e6
