"""Several coordinators on a real PostgreSQL and MinIO. Each has a data folder of its own."""

import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise

import pytest

from benchmarks.replaying import addresses_of, start_fleet, write_trace
from tests.support.cli import invoke
from tests.support.failpoints import NORMAL_PRIORITY, dying_at, preloading
from tests.support.faults import Receiver
from tests.support.processes import XBATON, Cluster, Daemon, free_address, group_of, skewed
from tests.support.traces import clock_errors_ns
from tests.support.verdicts import (
    Hindrance,
    Pace,
    paced_hosts,
    report_of,
    without_analyses,
)
from tests.support.waiting import wait_for
from tests.system.daemon.test_triggers import JOB
from xbaton_protos.xplane_pb2 import XSpace

pytestmark = pytest.mark.heavy

PHASES = {
    "queued": "daemon.dequeue",
    "arming": "link.arm",
    "uploading": "bucket.confirm",
    "merging": "session.merge",
    "archiving": "bucket.upload_session",
    "announcing": "daemon.announce",
}


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def replica(cluster, minio, url):
    numbers = count()

    def start(config, env=None):
        (folder := cluster.folder / f"replica-{next(numbers)}").mkdir()
        env = {
            **minio.environment,
            "XBATON_DATABASE_URL": url,
            **without_analyses(folder),
            **(env or {}),
        }
        storage = f"s3://traces/{url.rpartition('/')[2]}"
        return cluster.enter_context(Cluster(folder)).daemon({"storage": storage, **config}, env)

    return start


def leads(daemon):
    return daemon.get("status")["leads"]


def firings_of(daemon):
    return [each["firings"] for each in daemon.get("schedules")["schedules"]]


def merged_of(daemon, manifest):
    return XSpace.FromString(daemon.http("GET", f"sessions/{manifest['id']}/merged").content)


def test_three_share_thirty_groups_and_killing_one_loses_no_session_firing_or_trigger(
    cluster, fake, replica
):
    fleet = start_fleet(cluster, "fleet", 29, write_trace(cluster.folder / "trace", 1000))
    agent, receiver = cluster.agent(name="w0"), fake(Receiver)
    (script := cluster.folder / "train.py").write_text(JOB)
    job = cluster.run(sys.executable, script, socket=agent.socket)
    hosts = {f"g{number}": each for number, each in enumerate(addresses_of(fleet))}
    config = {
        "groups": {
            name: {"service_addresses": [address]}
            for name, address in (hosts | {"train": agent.address}).items()
        },
        "triggers": [{"name": "watch", "group": "train", "when": ["hang"], "alert_after": "3s"}],
        "webhook": {"url": receiver.url},
        "agents": {"timeout": "1m"},
    }
    daemons = [replica(config) for _ in range(3)]
    wait_for(lambda: [each.metric("xbaton_host_up") for each in daemons] == [10] * 3)
    owners = {each["name"]: each["owner"] for each in daemons[0].get("groups")["groups"]}
    (victim,) = [each for each in daemons if each.get("status")["replica"] == owners["train"]]
    asked, other = (each for each in daemons if each is not victim)
    assert [len(each["groups"]) for each in asked.get("status")["replicas"]] == [10] * 3
    groups = asked.get("groups")["groups"]
    assert {host["status"] for each in groups for host in each["hosts"]} == {"ok"}
    wait_for(lambda: any(each["step"] > 50 for each in asked.get("groups/train/ranks")["ranks"]))

    # Each host records until after the kill, and schedules record their slots as skipped for that.
    ids = [asked.start(0, group=name, merge=False) for name in hosts]
    wait_for(lambda: asked.get("status")["running"] == 29)
    running = [each.metric("xbaton_sessions_running") for each in (victim, asked, other)]
    assert running == [9, 10, 10]
    options = {"profiler_options": {"duration_ms": 10}, "merge": False}
    moving = [name for name in hosts if owners[name] == owners["train"]][:3]
    schedules = [
        {"name": name, "group": name, "every": "4s", "options": options} for name in moving
    ]
    for each in daemons:
        each.config.write_text(each.config.read_text() + f"schedules: {json.dumps(schedules)}")
    print("hang", file=job.process.stdin, flush=True)
    (diagnosis,) = wait_for(lambda: asked.get("sessions?trigger=watch&state=complete")["sessions"])
    wait_for(lambda: [bool(each) for each in firings_of(other)] == [True] * 3)
    victim.kill()

    wait_for(lambda: [len(each["groups"]) for each in other.get("status")["replicas"]] == [15] * 2)
    for session_id in ids:
        other.http("POST", f"sessions/{session_id}/stop")
    assert {asked.wait(each)["state"] for each in ids} == {"complete"}
    wait_for(lambda: all(any(each["session_id"] for each in of) for of in firings_of(other)))
    for firings in firings_of(other):
        assert {a["slot_ns"] - b["slot_ns"] for a, b in pairwise(firings)} == {4 * 10**9}
        assert all("overlap" in each["skipped"] for each in firings if each["skipped"])
        fired = [each["session_id"] for each in firings if each["session_id"]]
        assert asked.wait(fired[-1])["state"] == "complete"
    bodies = lambda: [body for _, body in receiver.deliveries]  # noqa: E731
    alerts = wait_for(lambda: [each for each in bodies() if each["event"] == "incident.alert"])
    assert {each["session"]["id"] for each in alerts} == {diagnosis["id"]}
    assert len(asked.get("sessions?trigger=watch")["sessions"]) == 1


@pytest.mark.parametrize("phase", PHASES)
def test_one_is_killed_during_a_session_and_the_other_finishes(cluster, jobs, fake, replica, phase):
    receiver = fake(Receiver)
    config = {**group_of(cluster.agent(*jobs[:2], name="w0")), "webhook": {"url": receiver.url}}
    leader = replica(config, dying_at(cluster.folder, PHASES[phase]))
    other = replica(config)
    session_id = other.start(500)
    assert leader.process.wait() == -signal.SIGKILL
    assert wait_for(lambda: receiver.deliveries)[0][1]["session"]["id"] == session_id
    manifest = other.wait(session_id)
    assert manifest["state"] == "complete", manifest
    assert len(clock_errors_ns(merged_of(other, manifest), 0)) == 2


def test_a_successor_with_a_wrong_clock_keeps_the_sessions_time(cluster, jobs, replica, skewclock):
    config = group_of(cluster.agent(jobs[0], name="w0"))
    first = replica(config, skewed(skewclock, 3 * 10**9))
    second = replica(config, skewed(skewclock, -40 * 10**9))
    session_id = second.start(5000)
    wait_for(lambda: second.get(f"sessions/{session_id}")["state"] == "running")
    wait_for(lambda: "Armed" in next(cluster.folder.glob("agent-*.log")).read_text())
    first.kill()
    manifest = second.wait(session_id)
    (host,) = manifest["hosts"]
    assert (manifest["state"], manifest["warnings"]) == ("complete", [])
    assert not [text for text in host["warnings"] if "clock" in text]
    errors_ns = clock_errors_ns(merged_of(second, manifest), time.time_ns() - time.monotonic_ns())
    assert abs(errors_ns["w0"]) < host["clock_bound_ns"] + manifest["own_clock_bound_ns"] + 200_000


def test_a_replica_that_does_not_own_the_group_serves_every_request(cluster, fake, replica):
    server = fake()
    config = group_of(cluster.agent(server, name="w0"), cluster.agent(fake(), name="w1"))
    leader, other = replica(config), replica(config)
    assert (leads(leader), leads(other), other.http("GET", "/readyz").status) == (True, False, 200)

    def ask(daemon):
        body = {"group": "train", "profiler_options": {"duration_ms": 0}, "merge": False}
        return daemon.http("POST", "sessions", body, {"Idempotency-Key": "k"}).json["id"]

    with ThreadPoolExecutor(9) as pool:
        (session_id,) = set(pool.map(ask, [leader, other] * 4))
        path = f"sessions/{session_id}"
        events = pool.submit(other.http, "GET", f"{path}/events")
        server.recording.wait()
        queued = other.start()
        wait_for(lambda: [other.get("status")[key] for key in ("running", "queued")] == [1, 1])
        assert other.http("DELETE", path).status == 409
        other.http("POST", f"sessions/{queued}/stop")
        assert other.wait(queued)["state"] == "cancelled"
        other.http("POST", f"{path}/stop")
        assert b'"capturing"' in events.result().content
    assert (other.get(path)["state"], other.get(path)["merged"]) == ("complete", [])
    assert other.http("GET", f"{path}/sources/w0").status == 200

    words = ["sessions", "gather", session_id, "--coordinator", other.url, "--json"]
    wait_for(lambda: invoke(*words, "--merge-only", "w1").returncode == 0)
    assert merged_of(other, other.get(path)).hostnames == ["w1"]
    assert "matches no source" in invoke(*words, "--merge-only", "typo").stderr
    assert merged_of(other, other.get(path)).hostnames == ["w1"]
    wait_for(lambda: invoke(*words, "--merge").returncode == 0)
    assert merged_of(other, other.get(path)).hostnames == ["w0", "w1"]
    assert other.http("PATCH", path, {"pinned": True}).status == 200
    assert leader.http("DELETE", path).status == 409
    leader.http("PATCH", path, {"pinned": False})
    wait_for(lambda: other.http("DELETE", path).status == 204)
    assert (leader.http("GET", path).status, len(server.requests)) == (404, 1)


def test_what_could_not_be_uploaded_outlives_its_replica_and_goes_when_another_deletes_it(
    cluster, fake, replica
):
    config = {**group_of(cluster.agent(fake(), name="w0")), "storage": "s3://no-such-bucket"}
    leader, other = replica(config), replica(config)
    kept, deleted = (other.wait(other.start())["id"] for _ in range(2))
    (data,) = {path.parent for path in cluster.folder.glob(f"replica-0/**/{deleted}")}
    (foreign := data / "20200101-000000-older").mkdir()
    (foreign / "w0.xplane.pb").touch()
    wait_for(lambda: other.http("DELETE", f"sessions/{deleted}").status == 204)
    wait_for(lambda: not list(data.glob(f"{deleted}*")))
    assert (foreign.exists(), (data / kept).exists()) == (True, True)
    assert b"sessions gather" in other.http("GET", f"sessions/{kept}/merged").content
    leader.kill()
    wait_for(lambda: leads(other))
    assert invoke("sessions", "gather", kept, "--coordinator", other.url, "--json").returncode == 0
    assert merged_of(other, {"id": kept}).hostnames == ["w0"]


def test_an_analysis_yields_to_another_replica_and_a_successor_redoes_it(cluster, fake, replica):
    hindrance = Hindrance(cluster.folder, "analyst.start")
    hindrance.set(Hindrance.HANG)
    config = group_of(*paced_hosts(fake, Pace(10), Pace(14), Pace(10)))
    leader = replica(config, hindrance.env)
    real_analyses = preloading(cluster.folder, NORMAL_PRIORITY)
    other, third = (replica(config, real_analyses) for _ in range(2))
    deleted = other.capture()["id"]
    hindrance.next_analyst()
    wait_for(lambda: other.http("DELETE", f"sessions/{deleted}").status == 204)
    session_id = other.capture()["id"]
    hindrance.next_analyst()
    leader.kill()
    for daemon in other, third:
        assert report_of(daemon, session_id).json["stragglers"][0]["source"] == "w1"
        assert daemon.get(f"sessions/{session_id}")["summary"]["straggler"] == "w1"
        wait_for(lambda: not list(daemon.data.rglob("*.pb")))  # noqa: B023


def test_a_frozen_leader_is_replaced_and_changes_nothing_when_it_wakes(cluster, fake, replica):
    server = fake(hold=True)
    config = group_of(cluster.agent(server))
    frozen, other = replica(config), replica(config)
    session_id = frozen.start()
    server.recording.wait()
    wait_for(lambda: other.get(f"sessions/{session_id}")["state"] == "running")
    frozen.process.send_signal(signal.SIGSTOP)
    server.release.set()
    report_of(other, session_id)
    manifest = other.wait(session_id)
    assert manifest["state"] == "complete"
    frozen.process.send_signal(signal.SIGCONT)
    wait_for(lambda: frozen.logged("standing by"))
    assert (leads(frozen), frozen.get(f"sessions/{session_id}")) == (False, manifest)
    assert frozen.capture()["state"] == "complete"


def test_on_sigterm_the_leader_hands_an_open_ended_session_over(cluster, fake, replica):
    server = fake()
    config = {**group_of(cluster.agent(server)), "agents": {"timeout": "1m"}}
    leader, other = replica(config), replica(config)
    session_id = leader.start(0)
    server.recording.wait()
    wait_for(lambda: other.get(f"sessions/{session_id}")["state"] == "running")
    wait_for(lambda: '"running"' in next(leader.data.rglob("session.json")).read_text())
    done = invoke("gather", leader.data)
    assert (done.returncode, "a daemon keeps this session" in done.stderr) == (2, True)
    leader.process.terminate()
    assert leader.process.wait() == 0
    wait_for(lambda: leads(other))
    assert other.get(f"sessions/{session_id}")["state"] == "running"
    other.http("POST", f"sessions/{session_id}/stop")
    assert other.wait(session_id)["state"] == "complete"


def test_a_session_outlasts_an_outage_of_the_database(cluster, fake, replica, postgres, url):
    server, name = fake(hold=True), url.rpartition("/")[2]
    daemon = replica(group_of(cluster.agent(server)))
    session_id = daemon.start()
    server.recording.wait()
    daemon.wait_until_saved_as_armed()
    postgres.run(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgres.run(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
    wait_for(lambda: daemon.http("GET", "/readyz").status == 503)
    assert daemon.http("POST", "sessions", {"group": "train"}).status == 503
    server.release.set()
    postgres.run(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert daemon.wait(session_id)["state"] == "complete"


def test_what_cannot_be_a_replica_is_refused_with_the_cause_and_no_password(cluster, replica, url):
    replica({})
    for database, cause in (
        (url, "replicas need `storage`"),
        (f"postgresql://me:hunter2@{free_address()}/x", "Connection refused"),
        ("postgresql://me:hunter2%zz@127.0.0.1/x", "not one that PostgreSQL understands"),
        ("mysql://me:hunter2@127.0.0.1/x", "must be a postgresql:// URL"),
    ):
        (path := cluster.folder / "other.yaml").write_text(f"database: {database}")
        refused = cluster.start(Daemon, [XBATON, "serve", "--config", path], None)
        assert refused.process.wait() == 2
        assert cause in refused.log.read_text()
        assert "hunter2" not in refused.log.read_text()
