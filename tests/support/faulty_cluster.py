"""Starting faulty_job.py's ranks on hosts of their own, each with an agent and a wrong clock."""

import json
import sys

from tests.support.cli import invoke
from tests.support.lockstep_cluster import OFFSETS_NS
from tests.support.processes import HERE, free_address, skewed
from tests.support.waiting import wait_for


class FaultyJob:
    def __init__(self, cluster, framework, ranks, *flags, skewclock=None, hosts=None, env=None):
        """Ranks are dealt out to `hosts` agents, by default one each. `env` is for the agents."""
        self._cluster, self.agents, self.workers = cluster, [], []
        clocks = [skewed(skewclock, each) if skewclock else {} for each in OFFSETS_NS]
        for host in range(hosts or ranks):
            self.agents.append(cluster.agent(name=f"w{host}", env=clocks[host] | (env or {})))
        command = [sys.executable, HERE / "faulty_job.py", framework, *flags]
        master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_address().split(":")[1]}
        for rank in range(ranks):
            host = rank % len(self.agents)
            place = {"RANK": str(rank), "WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
            socket, variables = self.agents[host].socket, clocks[host] | master | place
            self.workers.append(cluster.run(*command, socket=socket, env=variables))
            self.workers[-1].should_stay = False

    @property
    def addresses(self):
        return [agent.address for agent in self.agents]

    def ranks(self):
        """The rows of `xbaton top`."""
        return json.loads(invoke("top", *self.addresses, "--json").stdout)["ranks"]

    def wait_for_step(self, step):
        def steps():
            return [each["step"] or 0 for each in self.ranks()]

        wait_for(lambda: sum(each >= step for each in steps()) == len(self.workers))

    def wait_for_fault(self, rank):
        """Return the step in which the rank's fault has begun, and the monotonic time."""
        while not (line := self.workers[rank].next_line()).startswith("fault"):
            pass  # Gloo greets on standard output.
        return int(line.split()[1]), float(line.split()[2])

    def diagnose(self, *flags):
        done = invoke("diagnose", *self.addresses, "--out", self._cluster.out, "--json", *flags)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)
