import json
import sys

import pytest

from tests.support.cli import invoke
from tests.support.processes import HERE
from tests.support.waiting import wait_for


class Host:
    """An agent, and obedient_job.py under it."""

    def __init__(self, cluster, flags=(), env=None):
        self._cluster = cluster
        self.agent = cluster.agent(name="w0", flags=flags, env=env)

    def start_job(self, env=None):
        command = sys.executable, HERE / "obedient_job.py"
        self.job = self._cluster.run(*command, socket=self.agent.socket, env=env)
        return self

    def warm_up(self):
        self.wait_until(lambda rank: rank["state"] == "running" and rank["step"] > 100)
        return self

    def order(self, line):
        print(line, file=self.job.process.stdin, flush=True)

    def wait_until(self, condition):
        """Return the first row of `xbaton top` that meets the condition."""

        def ranks():
            return json.loads(invoke("top", self.agent.address, "--json").stdout)["ranks"]

        return wait_for(lambda: [each for each in ranks() if condition(each)], needs=self.agent)[0]

    def hang_in(self, function):
        self.order(f"{function}()")
        self.wait_until(lambda rank: function in (rank["detail"] or ""))

    def diagnose(self, *flags):
        return invoke("diagnose", self.agent.address, "--out", self._cluster.out, *flags)

    def report(self):
        return json.loads(self.diagnose("--json").stdout)


@pytest.fixture
def new_host(cluster):
    return lambda **agent: Host(cluster, **agent)


@pytest.fixture
def host(new_host):
    return new_host().start_job().warm_up()
