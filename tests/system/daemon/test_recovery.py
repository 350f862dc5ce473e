"""Real signals, agents and disks. tests/sim/test_recovery.py has a crash at every point."""

import resource
import signal
import sqlite3
from contextlib import closing, suppress
from http.client import HTTPException

import psutil
import pytest

from tests.support.failpoints import dying_at
from tests.support.faults import Receiver, enlarge
from tests.support.processes import XBATON, Daemon, group_of
from tests.support.traces import events_named, load, xprof_rows
from tests.support.verdicts import report_of, without_analyses
from tests.support.waiting import wait_for


def test_a_session_over_real_jobs_survives_a_kill_in_each_phase_on_the_agent(cluster, jobs, fake):
    agent, receiver = cluster.agent(*jobs, name="w0"), fake(Receiver)
    config = {**group_of(agent), "agents": {"timeout": "5m"}, "webhook": {"url": receiver.url}}
    dying = cluster.daemon(config, dying_at(cluster.folder, "link.armed"))
    with suppress(OSError, HTTPException):  # It may die before it answers.
        dying.start(0)
    assert dying.process.wait() == -signal.SIGKILL

    dying = cluster.daemon(env=dying_at(cluster.folder, "link.chunk"))
    (manifest,) = dying.get("sessions")["sessions"]
    for job in jobs:
        wait_for(lambda: job.tell("is-recording") == "True")  # noqa: B023
        job.tell("mark")
    with suppress(OSError, HTTPException):
        dying.http("POST", f"sessions/{manifest['id']}/stop")
    assert dying.process.wait() == -signal.SIGKILL
    dying = cluster.daemon(env=dying_at(cluster.folder, "trace.stored"))
    assert dying.process.wait() == -signal.SIGKILL

    daemon = cluster.daemon()
    manifest = daemon.wait(manifest["id"])
    assert manifest["state"] == "complete", manifest
    assert report_of(daemon, manifest["id"]).status == 200
    merged = daemon.data / manifest["merged"][0]
    assert len(events_named(load(merged), "mark")) == 3
    assert len(xprof_rows(merged)) == 4
    assert wait_for(lambda: receiver.deliveries)[0][1]["session"]["id"] == manifest["id"]
    daemon.process.terminate()
    assert daemon.process.wait() == 0
    assert not list(daemon.data.rglob("*.part"))
    assert not agent.spooled()


@pytest.mark.parametrize("is_repeated", [False, True])
def test_sigterm_drains_and_refuses_new_sessions_and_a_second_one_does_not_wait(
    cluster, fake, is_repeated
):
    server = fake(hold=True)
    daemon = cluster.daemon(group_of(server), without_analyses(cluster.folder))
    session_id = daemon.start(0)
    server.recording.wait()
    daemon.process.terminate()
    wait_for(lambda: daemon.http("GET", "/readyz").status == 503)
    assert daemon.http("POST", "sessions", {"group": "train"}).status == 503
    if is_repeated:
        daemon.process.terminate()
        assert daemon.process.wait() == -signal.SIGTERM
    else:
        server.release.set()
        assert daemon.process.wait() == 0
        (ended,) = daemon.logged("A session has ended")
        assert (ended["session"], ended["state"]) == (session_id, "complete")


@pytest.mark.parametrize("room_bytes", [2_000_000, 0], ids=["for traces", "for anything"])
def test_a_full_disk_fails_the_session_clearly_and_the_agent_keeps_the_data(
    cluster, fake, room_bytes
):
    server = fake(hold=True, alter=enlarge)
    daemon = cluster.daemon(group_of(cluster.agent(server)), without_analyses(cluster.folder))
    session_id = daemon.start(0)
    server.recording.wait()
    daemon.wait_until_saved_as_armed()
    daemon.http("POST", f"sessions/{session_id}/stop")
    process, unlimited = psutil.Process(daemon.process.pid), resource.RLIM_INFINITY
    process.rlimit(resource.RLIMIT_FSIZE, (room_bytes, unlimited))
    server.release.set()
    manifest = daemon.wait(session_id)
    assert (manifest["state"], manifest["hosts"][0]["holds_more"]) == ("failed", True)
    assert "cannot be stored" in manifest["hosts"][0]["errors"][0]
    assert daemon.get(f"sessions/{session_id}")["state"] == "failed"
    assert daemon.http("GET", "/readyz").status == (200 if room_bytes else 503)
    process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert daemon.http("GET", "/readyz").status == 200
    wait_for(lambda: daemon.http("POST", f"sessions/{session_id}/gather").status == 202)
    assert daemon.wait(session_id)["state"] == "complete"
    assert len(daemon.http("GET", f"sessions/{session_id}/merged").content) > 8_000_000


def test_a_newer_or_a_damaged_database_is_refused_and_left_alone(cluster):
    daemon = cluster.daemon({})
    daemon.process.terminate()
    daemon.process.wait()
    path = daemon.data / "xbaton.sqlite"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '999'")
    for content, cause in (path.read_bytes(), "a newer xbaton"), (b"x" * 5000, "not a database"):
        path.write_bytes(content)
        refused = cluster.start(Daemon, [XBATON, "serve", "--config", daemon.config], None)
        assert (refused.process.wait(), path.read_bytes()) == (2, content)
        assert cause in refused.log.read_text()
