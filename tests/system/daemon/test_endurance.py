"""The daemon under a fuzzer, and over many sessions."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.support.processes import XBATON, group_of
from tests.support.verdicts import report_of, without_analyses
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("with_real_ids", [False, True])
def test_schemathesis_finds_no_server_error_and_no_departure_from_the_document(
    cluster, fake, with_real_ids
):
    # With no address allowed, whatever the fuzzer invents is refused before anything connects.
    config = {**group_of(fake()), "allowed_addresses": [], "limits": {"max_duration": "2s"}}
    daemon = cluster.daemon(config)
    known = daemon.capture()["id"]
    daemon.http("PATCH", f"sessions/{known}", {"pinned": True})
    if with_real_ids:
        parameters = f'[parameters]\n"path.id" = "{known}"\n"path.name" = "fake"\n'
        (cluster.folder / "schemathesis.toml").write_text(parameters)
    daemon.kill()
    daemon = cluster.daemon(env={"XBATON_API_TOKEN": "token"})
    command = [Path(XBATON).with_name("schemathesis"), "run", f"{daemon.url}/openapi.json"]
    command += ["--header", "Authorization: Bearer token", "--seed", "1", "--max-examples", "40"]
    # Rules that span fields, such as a limit above the duration, are beyond JSON Schema.
    command += ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        cwd=cluster.folder,
        check=False,
        env={**os.environ, "NO_PROXY": "*"},
    )
    assert done.returncode == 0, done.stdout[-8000:]
    assert daemon.logged("broke off") == []


def test_200_sessions_leave_no_tasks_descriptors_threads_files_or_memory_behind(cluster, fake):
    agents = [cluster.agent(fake()) for _ in range(2)]
    groups = {
        name: {"service_addresses": [agent.address, fake().address]}
        for name, agent in zip("ab", agents, strict=True)
    }
    daemon = cluster.daemon(
        {"groups": groups, "retention": {"max_count": 5}, "agents": {"track_every": "1h"}},
        without_analyses(cluster.folder),
    )
    processes = [psutil.Process(child.process.pid) for child in (daemon, *agents)]

    states = Counter()

    def run(pairs):
        ended = []
        for _ in range(pairs):
            for session_id in [daemon.start(10, group=name) for name in groups]:
                states[daemon.wait(session_id)["state"]] += 1
                ended.append(session_id)
        # A session keeps its files until it is analysed.
        for session_id in ended:
            report_of(daemon, session_id)
        # Five sessions of two runs each, and as many without data.
        wait_for(lambda: len(list((daemon.data / "plugins/profile").iterdir())) <= 15)
        return [process.memory_info().rss for process in processes]

    def held():
        return [
            daemon.metric("xbaton_asyncio_tasks"),
            *(process.num_fds() for process in processes),
        ]

    warm_bytes, warm = run(25), held()
    threads = [process.num_threads() for process in processes]
    final_bytes = run(100)
    wait_for(lambda: all(now <= before for now, before in zip(held(), warm, strict=True)))
    wait_for(lambda: not any(list(agent.spool.iterdir()) for agent in agents))
    print(states, "memory:", warm_bytes, final_bytes)
    assert states["complete"] > 125  # On a stalled machine, a window this short can be missed.
    for process, count, before, after in zip(
        processes, threads, warm_bytes, final_bytes, strict=True
    ):
        assert process.num_threads() <= count + 16  # Pools grow to their size, and no further.
        assert after - before < 5_000_000
