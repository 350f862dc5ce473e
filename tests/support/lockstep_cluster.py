"""Starting lockstep.py's ranks, each with an agent and a wrong clock."""

import json
import statistics
import sys

from tests.support.processes import HERE, free_address, skewed

OFFSETS_NS = (0, 2_500_000_000, -700_000_000, 250_000_000)


class LockstepJob:
    def __init__(self, cluster, framework, ranks, skewclock):
        self._cluster, self.agents, workers = cluster, [], []
        self.set_fault({})
        command = [sys.executable, HERE / "lockstep.py", framework, cluster.folder, free_address()]
        for rank in range(ranks):
            clock = skewed(skewclock, OFFSETS_NS[rank])
            self.agents.append(cluster.agent(name=f"w{rank}", env=clock))
            place = {"RANK": str(rank), "WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
            workers.append(cluster.run(*command, socket=self.agents[-1].socket, env=clock | place))
        for worker in workers:
            while worker.next_line() != "ready":  # Gloo greets on standard output.
                pass

    def set_fault(self, fault):
        (draft := self._cluster.folder / "fault.new").write_text(json.dumps(fault))
        draft.replace(self._cluster.folder / "fault.json")

    def capture(self, duration=None, *, steps=None):
        flags = ["--wait", "30s", *(["--steps", str(steps)] if steps else [])]
        result = self._cluster.capture(*self.agents, *flags, duration=duration)
        assert result.status == 0, result.stderr
        return result.root / "plugins/profile" / result.manifest["id"]

    def true_excess_ms(self, rank, numbers):
        lines = (self._cluster.folder / f"truth-{rank}").read_text().splitlines()
        return 1000 * statistics.fmean(float(lines[number].split()[1]) for number in numbers)
