"""What must hold after any fault, and the small hosts that the faults are tried on."""

import json
import sys
from collections import Counter
from dataclasses import dataclass

import psutil

from tests.support.processes import HERE, Agent, Worker, environment, free_address
from tests.support.short_timeout import short_timeout_for
from tests.support.traces import events_of, load, mark_errors_ns
from tests.support.waiting import PATIENCE_S, wait_for
from xbaton._clock import SteadyClock
from xbaton_agent._attach.launch import hooked_environment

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
        host = cls(agent, _start_job(cluster, agent, job_env or env))
        host.job.wait_until_ready()
        if is_in_reach:
            agent.wait_for_sources()
        return host

    @property
    def address(self):
        return self.agent.address

    def restart_agent(self, cluster, env=None):
        old = self.agent
        old.process.wait(PATIENCE_S)
        self.agent = cluster.agent(
            name="victim", listen=old.address, spool=old.spool, socket=old.socket, env=env
        )
        self.agent.wait_for_sources()

    def restart_job(self, cluster):
        self.job = _start_job(cluster, self.agent).wait_until_ready()
        self.agent.wait_for_sources()

    def is_recording(self):
        return self.job.tell("sys.modules['xbaton_agent'].is_recording()") != "False"


def _start_job(cluster, agent, env=None):
    """Start a job as `xbaton run` would, without paying for that command."""
    command = [sys.executable, HERE / "worker.py", "python", "--pause-ms", "25"]
    return cluster.start(Worker, command, hooked_environment(environment(env), agent.socket))


def wait_until_frozen(child):
    wait_for(lambda: psutil.Process(child.process.pid).status() == psutil.STATUS_STOPPED)


def capture_with_short_timeout(cluster, *arguments, victims, **settings):
    """Capture in this process. Only the victims get a short host timeout, so only they time out."""
    with short_timeout_for(*(victim.address for victim in victims)):
        return cluster.capture(*arguments, "--host-timeout", "2m", **settings)


def check_aftermath(cluster, result, healthy, *others, flags=()):
    """Check the manifest and the healthy host's data, that no job records, and a new capture.

    The healthy host is the first of `result`, which is None for a session that never started.
    `others` are the hosts or addresses that must work by now.
    """
    if result:
        check_manifest(result)
        check_intact(result, result.hosts[0])
    for host in healthy, *others:
        if isinstance(host, Host):
            wait_for(lambda host=host: not host.is_recording())

    def capture_unless_busy():
        # An agent finishes its capture even if the coordinator has died.
        again = cluster.capture(healthy, *others, *flags)
        return "busy" not in again.statuses and again

    again = wait_for(capture_unless_busy)
    assert again.manifest["state"] == "complete", [host["errors"] for host in again.hosts]
    check_manifest(again)


def check_manifest(result):
    """Check that the manifest is on disk, lists exactly the files there, and explains each gap."""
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
    """Check that the host's job is in the merged file, at the true time."""
    assert host["status"] == "ok", host
    (source,) = host["sources"]
    truth_ns = -SteadyClock().to_monotonic_ns(0)
    error_ns = mark_errors_ns(load(result.merged), truth_ns)[source["name"]]
    assert abs(error_ns) <= host["clock_bound_ns"] + STAMPING_NS


def _names(space):
    return Counter(event.name for event in events_of(space))
