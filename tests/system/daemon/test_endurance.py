"""The daemon over many sessions."""

from collections import Counter

import psutil
import pytest

from tests.support.verdicts import report_of, without_analyses
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy


def test_500_sessions_leave_no_tasks_descriptors_threads_files_or_memory_behind(cluster, fake):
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

    warm_bytes, warm = run(50), held()
    threads = [process.num_threads() for process in processes]
    final_bytes = run(250)
    wait_for(lambda: all(now <= before for now, before in zip(held(), warm, strict=True)))
    wait_for(lambda: not any(list(agent.spool.iterdir()) for agent in agents))
    print(states, "memory:", warm_bytes, final_bytes)
    assert states["complete"] > 300  # On a stalled machine, a window this short can be missed.
    for process, count, before, after in zip(
        processes, threads, warm_bytes, final_bytes, strict=True
    ):
        assert process.num_threads() <= count + 16  # Pools grow to their size, and no further.
        assert after - before < 10_000_000
