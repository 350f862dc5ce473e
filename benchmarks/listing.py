"""How long a daemon takes to list large sessions, and to save one."""

import asyncio
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.measuring import report, sized
from tests.support.manifests import manifest_of
from tests.support.processes import Cluster, Daemon
from xbaton._daemon.db import store
from xbaton._daemon.db.database import Database
from xbaton._model.manifest import State

SESSIONS = sized(50, tiny=2)
HOSTS = sized(1000, tiny=3)
RANKS_PER_HOST = 8
REPEATS = sized(9, tiny=1)


async def store_sessions(path: Path) -> None:
    # One more, since the first host of these manifests has no ranks.
    manifest = manifest_of("", HOSTS + 1, RANKS_PER_HOST)
    times_ms: dict[State, list[float]] = {State.RUNNING: [], State.COMPLETE: []}
    with closing(Database(path)) as database:
        for number in range(SESSIONS):
            manifest.id, manifest.state = f"session-{number:03}", State.PENDING
            await database.run(store.add_session, manifest, None)
            for state, times in times_ms.items():
                manifest.state, began = state, time.perf_counter()
                await database.run(store.save_session, manifest)
                times.append((time.perf_counter() - began) * 1000)
            await database.run(store.close_session, manifest.id, time.time_ns())
    for state, times in times_ms.items():
        report(f"saving a {state} session of {HOSTS} hosts", times, "ms", 0)


def time_request_ms(daemon: Daemon, path: str) -> float:
    began = time.perf_counter()
    if (reply := daemon.http("GET", path)).status != 200:
        raise SystemExit(reply.content)
    return (time.perf_counter() - began) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        (cluster.folder / "data").mkdir()
        asyncio.run(store_sessions(cluster.folder / "data/xbaton.sqlite"))
        daemon = cluster.daemon({"retention": {"max_count": SESSIONS}})
        ranks = HOSTS * RANKS_PER_HOST
        for what, path in {
            f"listing {SESSIONS} sessions of {ranks} ranks, without hosts": "sessions?hosts=false",
            "likewise, with their totals": "sessions?hosts=false&totals=true",
            "getting one of them whole": "sessions/session-000",
        }.items():
            report(what, (time_request_ms(daemon, path) for _ in range(REPEATS)), "ms", 0)
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        peak_kb = int(status.partition("VmHWM:")[2].split()[0])
        print(f"The daemon took at most {peak_kb * 1024 / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
