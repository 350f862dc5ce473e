"""A disk that is really full, and too few file descriptors."""

import json
import resource

import psutil
import pytest

from tests.support.aftermath import Host, check_aftermath
from tests.support.disk import Disk
from tests.support.failpoints import doing_at, preloading
from tests.support.faults import enlarge
from tests.support.forking import NEW_INTERPRETER

USE_UP_DESCRIPTORS = (
    "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, "
    "(3, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))"
)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "place",
    ["agent.spool", "agent.spool_write"],
    ids=["before", "while writing"],
)
def test_an_agents_disk_fills_up(cluster, healthy, program, place):
    disk = Disk(cluster, program, 270)
    with cluster.through(*disk.inside):
        fault = disk.filling_up_at(place)
        victim = Host.start(cluster, "victim", agent_env=fault, spool=disk.path / "spool")
    result = cluster.capture(healthy, victim)
    assert result.statuses == ["ok", "failed"]
    assert "--spool" in result.hosts[1]["errors"][0]
    assert not list(disk.from_outside.rglob("*.part"))
    disk.make_room()
    check_aftermath(cluster, result, healthy, victim)


@pytest.mark.heavy
def test_a_jobs_disk_fills_up_as_it_exports(cluster, healthy, program):
    disk = Disk(cluster, program, 270)
    fault = disk.filling_up_at("hook.write")
    with cluster.through(*disk.inside):
        victim = Host.start(cluster, "victim", job_env=fault | {"TMPDIR": str(disk.path)})
    result = cluster.capture(healthy, victim)
    assert "No space left on device" in result.hosts[1]["errors"][0]
    assert [path.name for path in disk.from_outside.iterdir()] == ["ballast"]
    check_aftermath(cluster, result, healthy, victim)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "place",
    [
        "session.run",
        "trace.store",
        "link.chunk",
        "session.merge",
    ],
    ids=["arming", "before", "fetching", "merging"],
)
def test_the_coordinators_disk_fills_up(cluster, healthy, fake, program, place):
    agent, disk = cluster.agent(fake(alter=enlarge)), Disk(cluster, program, 64)
    disk.take_the_output_of(cluster)
    result = cluster.capture(healthy, agent, env=disk.filling_up_at(place))
    assert result.status != 0
    if place == "trace.store":
        assert "it needs 8.0 MB" in result.hosts[1]["errors"][0]
    run = result.root / "plugins/profile" / result.manifest["id"]
    assert json.loads((run / "session.json").read_text()) == result.manifest
    assert not list(disk.from_outside.rglob("*.part"))
    disk.make_room()
    result = cluster.gather()
    assert result.manifest["state"] == "complete", result.manifest
    check_aftermath(cluster, result, healthy, agent)


@pytest.mark.heavy
def test_a_disk_that_leaves_no_room_even_for_the_manifest(cluster, healthy, program):
    disk = Disk(cluster, program, 64)
    disk.take_the_output_of(cluster)
    result = cluster.capture(healthy, env=disk.staying_full_from("session.merge"))
    assert "cannot write the manifest" in result.manifest["errors"][-1]
    assert "No space left" in result.manifest["errors"][-1]
    disk.make_room()
    check_aftermath(cluster, cluster.gather(), healthy)


def test_a_coordinator_with_too_few_descriptors_keeps_what_it_can(cluster, healthy, fake):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))"
    servers = [fake() for _ in range(48)]
    result = cluster.capture(
        healthy, *servers, env=preloading(cluster.folder, limit) | NEW_INTERPRETER
    )
    assert result.statuses.count("ok") > 4
    assert all("ulimit -n" in host["errors"][0] for host in result.hosts if host["status"] != "ok")
    check_aftermath(cluster, result, healthy)


@pytest.mark.parametrize(
    ("who", "place"),
    [
        ("agent", "agent.arm"),
        ("agent", "agent.send"),
        ("job", "hook.export"),
    ],
    ids=["an agent that records", "an agent that sends", "a job"],
)
def test_a_host_runs_out_of_descriptors(cluster, healthy, who, place):
    # A forked agent would have imported modules that a real one may fail to open by then.
    fault = doing_at(cluster.folder, place, USE_UP_DESCRIPTORS) | NEW_INTERPRETER
    victim = Host.start(cluster, "victim", **{f"{who}_env": fault})
    result = cluster.capture(healthy, victim)
    assert result.statuses == ["ok", "failed"]
    assert "ulimit -n" in result.hosts[1]["errors"][0]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    psutil.Process(getattr(victim, who).process.pid).rlimit(resource.RLIMIT_NOFILE, limits)
    check_aftermath(cluster, result, healthy, victim)
