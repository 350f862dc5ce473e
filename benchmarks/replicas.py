"""How three replicas share 30 groups, beside one that does it all, and what a kill costs.

Each group has a schedule, and real agents that replay a small trace. Nothing is merged or analysed,
since other benchmarks measure that. It needs PostgreSQL and MinIO, which `make test-all` installs.
"""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measuring import sized
from benchmarks.replaying import addresses_of, start_fleet, write_trace
from tests.support.paths import find_program
from tests.support.processes import Cluster, Daemon
from tests.support.servers import Minio, Postgres
from tests.support.waiting import wait_for

GROUPS = sized(30, tiny=2)
HOSTS_PER_GROUP = sized(4, tiny=1)
EVERY_S = sized(20, tiny=1)
ROUNDS = sized(2, tiny=1)
_POLL_S = 0.05


def configuration(addresses: list[str]) -> dict[str, Any]:
    groups = {f"g{n}": {"service_addresses": addresses[n::GROUPS]} for n in range(GROUPS)}
    timing = {"every": f"{EVERY_S}s", "jitter": f"{EVERY_S * 500}ms"}
    options = {"profiler_options": {"duration_ms": sized(1000, tiny=10)}, "merge": False}
    schedules = [{"name": name, "group": name, **timing, "options": options} for name in groups]
    return {"groups": groups, "schedules": schedules}


def start_replicas(
    cluster: Cluster, count: int, config: object, env: dict[str, str]
) -> list[Daemon]:
    daemons = []
    for _ in range(count):
        folder = Path(tempfile.mkdtemp(dir=cluster.folder))
        own = cluster.enter_context(Cluster(folder))
        daemons.append(own.daemon(config, env))
    wait_for(lambda: is_shared_by(daemons))
    return daemons


def is_shared_by(daemons: list[Daemon]) -> bool:
    """Whether each replica has its share of the groups, and watches their hosts and no others."""
    time.sleep(_POLL_S)
    share = GROUPS // len(daemons) * HOSTS_PER_GROUP
    up = [each.metric("xbaton_host_up") for each in daemons]
    return min(up) >= share and sum(up) == GROUPS * HOSTS_PER_GROUP


def cpu_s(daemon: Daemon) -> float:
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def print_shares(daemons: list[Daemon]) -> None:
    before = [(each.metric("xbaton_sessions_total"), cpu_s(each)) for each in daemons]
    time.sleep(span_s := ROUNDS * EVERY_S)
    for number, (each, (sessions, used_s)) in enumerate(zip(daemons, before, strict=True), 1):
        percent = (cpu_s(each) - used_s) / span_s * 100
        print(
            f"replica {number} of {len(daemons)}: {each.metric('xbaton_group_owned'):3.0f} groups, "
            f"{each.metric('xbaton_sessions_total') - sessions:3.0f} sessions, "
            f"{percent:5.1f}% of a core"
        )


def outcome_of(firing: dict[str, Any], daemon: Daemon) -> str:
    if firing["session_id"]:
        return daemon.wait(firing["session_id"])["state"]
    return "skipped as overlapping" if "overlap" in firing["skipped"] else "missed"


def print_takeover(victim: Daemon, survivors: list[Daemon]) -> None:
    def seconds_until(condition: Callable[[], object]) -> float:
        wait_for(condition)
        return time.monotonic() - killed_s

    def owned() -> int:
        time.sleep(_POLL_S)
        replicas = survivors[0].get("status")["replicas"]
        return sum(len(each["groups"]) for each in replicas) * (len(replicas) == len(survivors))

    wait_for(lambda: victim.metric("xbaton_sessions_running"))
    victim.kill()
    killed_s = time.monotonic()
    print(
        f"after a kill, all groups have owners in {seconds_until(lambda: owned() == GROUPS):.2f} s"
    )
    print(f"and all hosts are watched in {seconds_until(lambda: is_shared_by(survivors)):.2f} s")
    time.sleep(EVERY_S)
    schedules = survivors[0].get("schedules")["schedules"]
    firings = [firing for each in schedules for firing in each["firings"]]
    outcomes = Counter(outcome_of(firing, survivors[0]) for firing in firings)
    print(f"of {len(firings)} slots: {', '.join(f'{n} {what}' for what, n in outcomes.items())}")


def main(folder: Path) -> None:
    with Cluster(folder) as cluster:
        postgres, minio = Postgres(cluster, find_program), Minio(cluster, find_program)
        trace = write_trace(folder / "trace", 10_000)
        fleet = start_fleet(cluster, "fleet", GROUPS * HOSTS_PER_GROUP, trace)
        config = configuration(addresses_of(fleet)) | {"storage": "s3://traces/replicas"}
        for count in sized([1, 3], tiny=[2]):
            env = minio.environment | {"XBATON_DATABASE_URL": postgres.new_database()}
            first, *others = daemons = start_replicas(cluster, count, config, env)
            print_shares(daemons)
            if others:
                print_takeover(first, others)
            else:
                first.process.terminate()
                first.process.wait()


if __name__ == "__main__":
    if missing := [name for name in ("postgres", "minio") if not find_program(name)]:
        print(f"Not measured: it needs {' and '.join(missing)}.")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
