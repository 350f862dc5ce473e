"""Starting the ranks of a real job or the replicas of a server, each with an agent."""

import json
import statistics
import sys

from tests.support.processes import HERE, free_address, skewed

OFFSETS_NS = (0, 2_500_000_000, -700_000_000, 250_000_000)
WORK_S = {"jax": 0.06, "pytorch": 0.06, "tensor": 0.12, "pipeline": 0.12}
"""How long a healthy rank of each job sleeps in a step, in place of computing."""


class _Job:
    def __init__(self, cluster):
        self._cluster, self.agents, self._workers = cluster, [], []

    def capture(self, duration=None, *, steps=None):
        flags = ["--wait", "30s", *(["--steps", str(steps)] if steps else [])]
        result = self._cluster.capture(*self.agents, *flags, duration=duration)
        assert result.status == 0, result.stderr
        return result.root / "plugins/profile" / result.manifest["id"]

    def _start(self, script, *arguments, clock, env):
        self.agents.append(self._cluster.agent(name=f"w{len(self.agents)}", env=clock))
        command, socket = [sys.executable, HERE / script, *arguments], self.agents[-1].socket
        self._workers.append(self._cluster.run(*command, socket=socket, env=clock | env))

    def _wait_until_ready(self):
        for worker in self._workers:
            while worker.next_line() != "ready":  # Gloo greets on standard output.
                pass

    def _publish(self, name, value):
        (draft := self._cluster.folder / f"{name}.new").write_text(json.dumps(value))
        draft.replace(self._cluster.folder / name)


class LockstepJob(_Job):
    """lockstep.py (jax, pytorch) or lockstep_grid.py (tensor, pipeline), on wrong clocks."""

    def __init__(self, cluster, name, ranks, skewclock):
        super().__init__(cluster)
        self.set_fault({})
        script = "lockstep.py" if name in ("jax", "pytorch") else "lockstep_grid.py"
        arguments = name, cluster.folder, free_address(), WORK_S[name]
        for rank in range(ranks):
            place = {"RANK": str(rank), "WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
            self._start(script, *arguments, clock=skewed(skewclock, OFFSETS_NS[rank]), env=place)
        self._wait_until_ready()

    def set_fault(self, fault):
        """See lockstep_faults.py."""
        self._publish("fault.json", fault)

    def mean_step_ms(self, numbers):
        """Return the mean time of these steps on all ranks, by the job's own logs."""
        logs = [path.read_text().splitlines() for path in self._cluster.folder.glob("steps-*")]
        return 1000 * statistics.fmean(float(log[n].split()[1]) for log in logs for n in numbers)


class Replicas(_Job):
    """Processes of replica.py, on the hosts w0, w1 and so on. They have no ranks."""

    def __init__(self, cluster, style, count, request_s=0.004):
        super().__init__(cluster)
        self.set_traffic([20] * count)
        for number in range(count):
            self._start("replica.py", style, cluster.folder, number, request_s, clock={}, env={})
        self._wait_until_ready()

    def set_traffic(self, rates, slow=None):
        """Set each replica's requests a second, and which takes ten times as long for each."""
        self._publish("traffic.json", [(r, 10 if n == slow else 1) for n, r in enumerate(rates)])
        for log in self._cluster.folder.glob("requests-*"):
            log.write_text("")

    def mean_request_ms(self, number):
        """Return the mean time of a replica's requests that were captured under this traffic."""
        log = self._cluster.folder / f"requests-{number}"
        return 1000 * statistics.fmean(map(float, log.read_text().split()))
