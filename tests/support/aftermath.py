"""What must hold after any fault, and the small hosts that the faults are tried on."""

import json
from collections import Counter
from dataclasses import dataclass

import psutil

from tests.support.processes import Agent, Worker, free_address
from tests.support.traces import events_of, load, mark_errors_ns
from tests.support.waiting import wait_for
from xbaton._clock import SteadyClock

# The least time between a mark's own stamp and the profiler's.
STAMPING_NS = 200_000


@dataclass
class Host:
    """An agent, and a plain Python job with the hook."""

    agent: Agent
    job: Worker

    @classmethod
    def start(
        cls, cluster, name, *, env=None, agent_env=None, job_env=None, is_in_reach=True, **settings
    ):
        """Unless `is_in_reach`, the test cannot reach the agent, and a capture must --wait."""
        settings.setdefault("listen", free_address())  # So that it can come back there.
        agent = cluster.agent(name=name, env=agent_env or env, **settings)
        host = cls(agent, cluster.run("python", socket=agent.socket, env=job_env or env))
        host.job.wait_until_ready()
        if is_in_reach:
            agent.wait_for_sources()
        return host

    @property
    def address(self):
        return self.agent.address

    def restart_agent(self, cluster, env=None):
        old = self.agent
        old.process.wait()
        self.agent = cluster.agent(
            name="victim", listen=old.address, spool=old.spool, socket=old.socket, env=env
        )
        self.agent.wait_for_sources()

    def restart_job(self, cluster):
        self.job = cluster.run("python", socket=self.agent.socket).wait_until_ready()
        self.agent.wait_for_sources()

    def is_recording(self):
        return self.job.tell("sys.modules['xbaton_agent'].is_recording()") != "False"


def wait_until_frozen(child):
    wait_for(lambda: psutil.Process(child.process.pid).status() == psutil.STATUS_STOPPED)


def check_aftermath(cluster, result, healthy, *others, flags=()):
    """Check the four things, given that the first host of `result` was the healthy one.

    `others` are the hosts or addresses that must work by now. `result` is None for a session
    that never started.
    """
    if result:
        check_manifest(result)
        check_intact(result, result.hosts[0])
    for host in healthy, *others:
        if isinstance(host, Host):
            wait_for(lambda host=host: not host.is_recording())

    def capture_unless_busy():
        # An agent finishes what it was told to do, whatever became of who told it.
        again = cluster.capture(healthy, *others, *flags)
        return "busy" not in again.statuses and again

    again = wait_for(capture_unless_busy)
    assert again.manifest["state"] == "complete", [host["errors"] for host in again.hosts]
    check_manifest(again)


def check_manifest(result):
    """It is the one on disk, names just the files that are there, and explains every gap."""
    manifest = result.manifest
    run = result.root / "plugins/profile" / manifest["id"]
    assert json.loads((run / "session.json").read_text()) == manifest
    named = {run / "session.json", *result.files, *(result.root / n for n in manifest["merged"])}
    assert set(run.parent.glob(f"{run.name}*/*")) == named
    for source in result.sources:
        assert (source["status"] == "ok") == bool(source["file"]), source
        if source["file"]:
            assert (result.root / source["file"]).stat().st_size == source["size_bytes"]
    for host in result.hosts:
        assert (host["status"] == "ok") != bool(host["errors"]), host
        assert not any("please report" in text for text in host["errors"]), host
    if not result.files:
        assert (manifest["state"], result.status) == ("failed", 1)
        return
    is_whole = set(result.statuses) == {"ok"} and not manifest["errors"]
    assert (manifest["state"], result.status) == (("complete", 0) if is_whole else ("partial", 3))
    assert manifest["merged"], manifest["errors"]
    merged = load(result.merged)
    assert _names(merged) == sum((_names(load(path)) for path in result.files), Counter())
    for host in result.hosts:
        assert all(f"{host['name']}: {text}" in merged.errors for text in host["errors"])


def check_intact(result, host):
    """The host's job is in the merged file, and on the true time."""
    assert host["status"] == "ok", host
    (source,) = host["sources"]
    truth_ns = -SteadyClock().to_monotonic_ns(0)
    error_ns = mark_errors_ns(load(result.merged), truth_ns)[source["name"]]
    assert abs(error_ns) <= host["clock_bound_ns"] + STAMPING_NS


def _names(space):
    return Counter(event.name for event in events_of(space))
