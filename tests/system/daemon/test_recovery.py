"""Whatever happens to the daemon, the next one accounts for every session."""

import resource
import signal
import sqlite3
from contextlib import closing, suppress
from http.client import HTTPException
from itertools import pairwise

import psutil
import pytest

from tests.support.failpoints import ALWAYS, doing_at, dying_at, listener
from tests.support.faults import Receiver, enlarge
from tests.support.processes import free_address, group_of, xbaton
from tests.support.traces import events_named, load, xprof_rows
from tests.support.verdicts import report_of
from tests.support.waiting import wait_for

BEFORE_ARMING = {
    "queued": "daemon.dequeue",
    "preparing": "link.prepare",
}
NO_SCHEDULER = "daemon.schedule", "raise __import__('asyncio').CancelledError"
AFTER_ARMING = {
    "recording": "link.armed",
    "fetching": "link.chunk",
    "storing": "trace.stored",
    "merging": "session.merge",
    "archiving": "daemon.archive",
    "analysing": "daemon.analyse",
    "announcing": "daemon.announce",
}


def ended(daemon, query=""):
    return [
        each
        for each in daemon.get(f"sessions?{query}")["sessions"]
        if each["state"] not in ("pending", "running")
    ]


def test_a_schedule_over_real_jobs_survives_a_kill_in_every_phase(cluster, jobs, fake):
    agent, receiver = cluster.agent(*jobs, name="w0"), fake(Receiver)
    schedule = {
        "name": "s",
        "group": "train",
        "every": "3s",
        "options": {"profiler_options": {"duration_ms": 500}},
    }
    config = {**group_of(agent), "schedules": [schedule], "webhook": {"url": receiver.url}}
    victims = {}

    def announced():
        return {body["session"]["id"] for _, body in receiver.deliveries}

    for phase, place in {**BEFORE_ARMING, **AFTER_ARMING}.items():
        dying = cluster.daemon(config, env=dying_at(cluster.folder, place))
        assert dying.process.wait() == -signal.SIGKILL
        # This one fires nothing, so it leaves nothing open on which the next could die too soon.
        daemon = cluster.daemon(env=doing_at(cluster.folder, *NO_SCHEDULER))
        taken_up = [entry["session"] for entry in daemon.logged("Taking up")]
        victims[phase] = taken_up[0]
        wait_for(lambda: announced() >= set(taken_up))  # noqa: B023
        daemon.process.terminate()
        assert daemon.process.wait() == 0

    daemon = cluster.daemon()
    firings = daemon.get("schedules")["schedules"][0]["firings"]
    sessions = {
        each["session_id"]: daemon.wait(each["session_id"])
        for each in firings
        if each["session_id"]
    }
    assert {a["slot_ns"] - b["slot_ns"] for a, b in pairwise(firings)} == {3 * 10**9}
    assert {
        each["id"] for each in daemon.get("sessions")["sessions"] if each["id"] <= max(sessions)
    } == set(sessions)
    for phase, session_id in victims.items():
        manifest = sessions[session_id]
        if phase in BEFORE_ARMING:
            assert (manifest["state"], "went down before" in manifest["errors"][0]) == (
                "cancelled",
                True,
            )
            continue
        assert manifest["state"] == "complete", (phase, manifest)
        assert report_of(daemon, session_id).status == 200
        merged = daemon.data / manifest["merged"][0]
        assert len(events_named(load(merged), "mark")) == 3
        assert len(xprof_rows(merged)) == 4
    wait_for(lambda: announced() >= set(sessions))
    daemon.process.terminate()
    daemon.process.wait()
    assert not list(daemon.data.rglob("*.part"))
    assert not agent.spooled()


@pytest.mark.parametrize("place", BEFORE_ARMING.values())
def test_a_manual_session_that_was_not_armed_runs_once_after_the_restart(cluster, fake, place):
    server = fake()
    dying = cluster.daemon(group_of(cluster.agent(server)), env=dying_at(cluster.folder, place))
    with suppress(OSError, HTTPException):
        dying.start()
    dying.process.wait()
    daemon = cluster.daemon()
    (manifest,) = wait_for(lambda: ended(daemon))
    assert (manifest["state"], len(server.requests)) == ("complete", 1)


SLOW_DISK = listener("manifest.write", "__import__('time').sleep(0.5)", ALWAYS)


def test_a_session_on_a_slow_disk_survives_a_kill_right_after_the_first_order(cluster, fake):
    server = fake()
    place, kill = AFTER_ARMING["recording"], "signal.raise_signal(signal.SIGKILL)"
    fault = doing_at(cluster.folder, place, kill, prelude=SLOW_DISK)
    dying = cluster.daemon(group_of(cluster.agent(server)), env=fault)
    session_id = dying.start("1s")
    dying.process.wait()
    manifest = cluster.daemon().wait(session_id)
    assert (manifest["state"], len(server.requests)) == ("complete", 1)


def test_after_a_kill_a_bare_server_is_lost_and_an_open_ended_agent_goes_on(cluster, fake):
    servers = [fake(), fake()]
    daemon = cluster.daemon(
        {**group_of(cluster.agent(servers[0]), servers[1]), "agents": {"timeout": "1m"}}
    )
    session_id = daemon.start(0)
    for server in servers:
        server.recording.wait()
    daemon.wait_until_saved_as_armed()
    daemon.kill()
    daemon = cluster.daemon()
    assert daemon.get(f"sessions/{session_id}")["state"] == "running"
    daemon.http("POST", f"sessions/{session_id}/stop")
    manifest = daemon.wait(session_id)
    assert ([host["status"] for host in manifest["hosts"]], manifest["warnings"]) == (
        ["ok", "lost"],
        [],
    )
    assert "a bare server keeps nothing" in manifest["hosts"][1]["errors"][0]


@pytest.mark.parametrize("query", ["", "?abandon=true"], ids=["stop", "abandon"])
def test_a_stop_that_was_accepted_outlives_the_daemon(cluster, fake, query):
    server = fake()
    daemon = cluster.daemon(group_of(cluster.agent(server)))
    ids = [daemon.start("9m"), daemon.start()]
    server.recording.wait()
    daemon.wait_until_saved_as_armed()
    for each in ids:
        assert daemon.http("POST", f"sessions/{each}/stop{query}").status == 202
    daemon.kill()
    daemon = cluster.daemon()
    assert [daemon.wait(each)["state"] for each in ids] == ["complete", "cancelled"]
    assert len(server.requests) == 1


def test_a_session_can_be_stopped_while_the_database_cannot_be_written(cluster, fake):
    server = fake()
    failing = "raise __import__('sqlalchemy').exc.OperationalError('UPDATE', (), OSError('broken'))"
    fault = doing_at(cluster.folder, "database.ask_to_stop", failing)
    daemon = cluster.daemon(group_of(server), env=fault)
    session_id = daemon.start(0)
    server.recording.wait()
    assert daemon.http("POST", f"sessions/{session_id}/stop").status == 202
    assert daemon.wait(session_id)["state"] == "complete"
    assert daemon.logged("would not survive a restart")


def test_sigterm_finishes_what_is_running_and_leaves_the_queue_for_the_next_start(cluster, fake):
    server = fake(hold=True)
    daemon = cluster.daemon(group_of(server))
    running = daemon.start(0)
    server.recording.wait()
    queued = daemon.start()
    preparing = daemon.start(service_addresses=free_address(), wait_ms="5m")
    wait_for(lambda: len(daemon.logged("Starting a session")) == 2)
    daemon.process.terminate()
    wait_for(lambda: daemon.http("GET", "/readyz").status == 503)
    assert daemon.http("POST", "sessions", {"group": "train"}).status == 503
    daemon.http("POST", f"sessions/{preparing}/stop")
    server.release.set()
    assert (daemon.process.wait(), len(server.requests)) == (0, 1)
    daemon = cluster.daemon()
    assert [daemon.wait(each)["state"] for each in (running, queued, preparing)] == [
        "complete",
        "complete",
        "cancelled",
    ]


def test_what_outlasts_the_drain_is_finished_by_the_next_daemon(cluster, fake):
    server = fake(hold=True)
    daemon = cluster.daemon({**group_of(cluster.agent(server)), "drain_timeout": "100ms"})
    session_id = daemon.start()
    server.recording.wait()
    daemon.process.terminate()
    assert daemon.process.wait() == 0
    server.release.set()
    assert cluster.daemon().wait(session_id)["state"] == "complete"


@pytest.mark.parametrize("room_bytes", [2_000_000, 0], ids=["for traces", "for anything"])
def test_a_full_disk_fails_the_session_clearly_and_the_agent_keeps_the_data(
    cluster, fake, room_bytes
):
    server = fake(hold=True, alter=enlarge)
    daemon = cluster.daemon(group_of(cluster.agent(server)))
    session_id = daemon.start()
    daemon.wait_until_saved_as_armed()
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
        done = xbaton("serve", "--config", daemon.config)
        assert (done.returncode, cause in done.stderr, path.read_bytes()) == (2, True, content)
