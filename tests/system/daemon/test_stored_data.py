"""What is stored survives a typo in retention, a damaged row, a full disk and a lost database."""

import json
import os
import resource
import shutil
import signal
import sqlite3
from contextlib import closing, suppress
from http.client import HTTPConnection

import psutil
import pytest
import yaml

from tests.support.api import skipping_analyses
from tests.support.cli import invoke
from tests.support.disk import Disk
from tests.support.processes import group_of
from tests.support.waiting import wait_for
from xbaton._daemon.db import store
from xbaton._daemon.db.database import Database
from xbaton._model.manifest import Manifest, State
from xbaton._storage.folder import SessionFolder

TRACE_BYTES = 300_000


def save_folder(root, session_id, **fields):
    folder = SessionFolder(root, session_id)
    merged = [folder.relative(folder.merged_path)]
    manifest = Manifest(id=session_id, state=State.COMPLETE, merged=merged, **fields)
    for run in folder.path, folder.merged_path.parent:
        run.mkdir(parents=True)
    folder.merged_path.write_bytes(bytes(TRACE_BYTES))
    folder.save(manifest)
    return manifest


async def store_sessions(root, ids):
    """Leave what a daemon would that ended these sessions, in this order, in 1970."""
    manifests = [save_folder(root, each, requested_by="someone") for each in ids]
    with closing(Database(root / "xbaton.sqlite")) as database:
        for closed_ns, manifest in enumerate(manifests, start=1):
            await database.run(store.add_session, manifest, None)
            await database.run(store.save_session, manifest, TRACE_BYTES)
            await database.run(store.close_session, manifest.id, closed_ns)


def execute(root, script):
    with closing(sqlite3.connect(root / "xbaton.sqlite")) as database:
        database.executescript(script)


def with_traces(root):
    runs = root.glob("plugins/profile/*-merged")
    return sorted(run.name.removesuffix("-merged") for run in runs)


def listed(daemon, *, expired=False):
    found = daemon.get("sessions")["sessions"]
    return sorted(each["id"] for each in found if each["expired"] == expired)


def refusal(reply):
    return reply.status, reply.json["error"]["message"]


def rewrite(daemon, **config):
    daemon.config.write_text(yaml.safe_dump({"listen": "127.0.0.1:0", **config}))
    daemon.process.send_signal(signal.SIGHUP)


@pytest.fixture
async def data(cluster):
    await store_sessions(cluster.folder / "data", "abcd")
    return cluster.folder / "data"


def test_an_ambiguous_retention_is_suspended_at_a_start_and_refused_at_a_reload(cluster, data):
    daemon = cluster.daemon({"retention": {"max_age": "6M", "max_count": 1}})
    (warning,) = daemon.logged("Retention is suspended")
    assert "retention.max_age: 6M is ambiguous" in warning["cause"]
    assert daemon.metric("xbaton_config_ok") == 0
    assert daemon.http("GET", "/readyz").status == 200
    told = invoke("sessions", "list", "--coordinator", daemon.url).stderr
    assert "retention is suspended" in told

    rewrite(daemon, retention={"max_bytes": 50})
    assert "50 is ambiguous" in wait_for(lambda: daemon.get("status")["config_error"])
    assert with_traces(data) == listed(daemon) == list("abcd")

    rewrite(daemon, retention={"max_count": 3})
    wait_for(lambda: listed(daemon, expired=True))
    assert with_traces(data) == listed(daemon) == list("bcd")
    assert (daemon.get("status")["warnings"], daemon.metric("xbaton_config_ok")) == ([], 1)


DAMAGE = {
    "cut-off": "header = substr(header, 1, 40)",
    "not-utf-8": "header = CAST(x'7bff7d' AS TEXT)",
    "bytes": "header = x'00ff'",
    "unknown-state": "header = replace(header, 'complete', 'compl')",
    "id-of-another": "header = (SELECT header FROM sessions WHERE id = 'new')",
    "live-hosts": "live_hosts = '[{}]'",
    "lost-host": "host_count = 1",
    "end-is-text": "closed_ns = 'x'",
    "size-is-text": "size_bytes = 'x'",
    "open": "header = '', closed_ns = NULL, asked = 'x'",
}


async def test_damaged_rows_are_named_and_skipped_and_can_be_deleted(cluster):
    await store_sessions(data := cluster.folder / "data", ["old", *DAMAGE, "new"])
    for name, change in DAMAGE.items():
        execute(data, f"UPDATE sessions SET {change} WHERE id = '{name}'")
    daemon = cluster.daemon({"retention": {"max_count": 1}})
    wait_for(lambda: listed(daemon, expired=True) == ["old"])
    assert listed(daemon) == ["new"]
    assert with_traces(data) == sorted([*DAMAGE, "new"])
    assert sorted(daemon.get("sessions")["damaged"]) == sorted(DAMAGE)
    assert sorted(entry["session"] for entry in daemon.logged("is damaged")) == sorted(DAMAGE)
    assert daemon.metric("xbaton_damaged_sessions") == len(DAMAGE)
    told = invoke("sessions", "list", "--coordinator", daemon.url).stderr
    assert [name for name in DAMAGE if f"session {name} is damaged" not in told] == []

    paged, query = [], "sessions?limit=1"
    while query:
        page = daemon.get(query)
        paged += [each["id"] for each in page["sessions"]]
        query = page["next"] and f"sessions?limit=1&cursor={page['next']}"
    assert paged == ["old", "new"]

    for name in DAMAGE:
        assert "is damaged" in refusal(daemon.http("GET", f"sessions/{name}"))[1]
        assert daemon.http("DELETE", f"sessions/{name}").status == 204
    assert with_traces(data) == ["new"]
    assert daemon.get("status")["warnings"] == []


def test_damage_elsewhere_costs_only_what_was_in_that_row(cluster, data, fake):
    schedule = {"name": "s", "group": "train", "every": "52w"}
    config = {**group_of(fake()), "schedules": [schedule]}
    options = json.dumps({"delay_ms": "never"})
    execute(
        data,
        f"""
        UPDATE sessions SET closed_ns = NULL, progress = 'x',
            header = json_set(header, '$.options', json('{options}')) WHERE id = 'a';
        UPDATE sessions SET header = '', pinned = 1 WHERE id = 'b';
        INSERT INTO analyses VALUES ('c', 'x', 1, NULL, x'1f8b08');
        INSERT INTO schedules VALUES ('s', '', 'x');
        INSERT INTO firings VALUES ('s', 'x', NULL, 'why');
        """,
    )
    daemon = cluster.daemon(skipping_analyses(config))
    assert daemon.capture()["state"] == "complete"
    assert daemon.get("schedules")["schedules"][0]["firings"] == []
    assert "report is damaged" in refusal(daemon.http("GET", "sessions/c/analysis"))[1]
    assert "options.delay_ms" in daemon.get("status")["warnings"][0]
    assert [daemon.http("DELETE", f"sessions/{each}").status for each in "ab"] == [204, 409]


@pytest.mark.heavy
def test_deleting_a_damaged_session_empties_its_folders_in_the_bucket(cluster, fake, minio):
    config = {**group_of(fake()), "storage": "s3://traces/damaged"}
    daemon = cluster.daemon(skipping_analyses(config), env=minio.environment)
    damaged, kept = daemon.capture()["id"], daemon.capture()["id"]
    daemon.kill()
    execute(daemon.data, f"UPDATE sessions SET header = '' WHERE id = '{damaged}'")
    before = set(minio.objects("damaged"))
    daemon = cluster.daemon(env=minio.environment)
    assert daemon.http("DELETE", f"sessions/{damaged}").status == 204
    assert set(minio.objects("damaged")) == {name for name in before if kept in name} != before


def fill(disk):
    with (disk.from_outside / "ballast").open("ab", buffering=0) as ballast, suppress(OSError):
        while True:
            ballast.write(bytes(4096))
    assert os.statvfs(disk.from_outside).f_bavail == 0


@pytest.mark.heavy
async def test_deleting_and_retention_make_room_on_a_full_disk(cluster, program):
    disk = Disk(cluster, program, 4)
    await store_sessions(cluster.folder / "seed", "abcde")
    data = shutil.copytree(cluster.folder / "seed", disk.from_outside / "data")
    config = {"data_dir": str(disk.path / "data")}
    cluster.enter_context(cluster.through(*disk.inside))

    daemon = cluster.daemon(config)
    assert daemon.http("PATCH", "sessions/a", {"pinned": True}).status == 200
    fill(disk)
    assert daemon.http("PATCH", "sessions/b", {"pinned": True}).status == 503
    assert daemon.http("GET", "/readyz").status == 503
    assert [daemon.http("DELETE", f"sessions/{each}").status for each in "ab"] == [409, 204]
    assert daemon.http("GET", "/readyz").status == 200
    fill(disk)
    rewrite(daemon, **config, retention={"max_count": 2})
    wait_for(lambda: listed(daemon, expired=True) == ["c"])

    daemon.process.terminate()
    daemon.process.wait()
    fill(disk)
    daemon = cluster.daemon({**config, "retention": {"max_count": 1}})
    wait_for(lambda: listed(daemon, expired=True) == ["c", "d"])
    assert with_traces(data) == listed(daemon) == ["a", "e"]


def test_a_removal_is_recorded_later_if_the_room_it_made_is_taken(cluster, data):
    daemon = cluster.daemon({})
    process, unlimited = psutil.Process(daemon.process.pid), resource.RLIM_INFINITY
    process.rlimit(resource.RLIMIT_FSIZE, (0, unlimited))
    assert daemon.http("DELETE", "sessions/a").status == 503
    assert with_traces(data) == list("bcd")
    process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert daemon.http("PATCH", "sessions/a", {"pinned": True}).status == 404
    assert daemon.http("DELETE", "sessions/a").status == 204
    assert listed(daemon) == list("bcd")


def test_a_daemon_whose_database_is_removed_is_not_ready_and_says_why(cluster, fake):
    daemon = cluster.daemon(skipping_analyses(group_of(server := fake())))
    for path in daemon.data.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for reply in daemon.http("GET", "/readyz"), daemon.http("POST", "sessions", {"group": "train"}):
        status, message = refusal(reply)
        assert status == 503
        assert "was removed or replaced while the daemon ran" in message
    assert daemon.get("status")["warnings"] == [message]
    assert len(daemon.logged("database is lost")) == 1
    assert server.requests == []
    daemon.process.terminate()
    assert daemon.process.wait() == 0


def test_a_session_whose_record_is_lost_under_way_is_no_success(cluster, fake):
    daemon = cluster.daemon(skipping_analyses(group_of(server := fake(hold=True))))
    with closing(HTTPConnection(daemon.url.partition("//")[2])) as connection:
        connection.request("GET", f"/api/v1/sessions/{daemon.start()}/events")
        events = connection.getresponse()
        assert events.readline() == b"event: progress\n"
        (daemon.data / "xbaton.sqlite").unlink()
        server.release.set()
        manifest = json.loads(events.read().rpartition(b"event: end\ndata: ")[2])
    assert manifest["state"] == "partial"
    assert "was removed or replaced" in manifest["errors"][0]


def test_an_empty_database_beside_traces_takes_no_session_until_told_to(cluster, data, fake):
    (data / "xbaton.sqlite").unlink()
    config = group_of(fake())
    schedule = {"name": "s", "group": "train", "every": "200ms"}
    daemon = cluster.daemon({**config, "schedules": [schedule]})
    firings = wait_for(lambda: daemon.get("schedules")["schedules"][0]["firings"])
    assert "the database has no sessions" in firings[0]["skipped"]
    daemon.kill()

    daemon = cluster.daemon(skipping_analyses(config))
    for reply in daemon.http("GET", "/readyz"), daemon.http("POST", "sessions", {"group": "train"}):
        status, message = refusal(reply)
        assert status == 503
        assert "holds traces that a daemon stored, such as a;" in message
    rewrite(daemon, **config, allow_unrecorded_traces=True)
    wait_for(lambda: daemon.http("GET", "/readyz").status == 200)
    assert daemon.capture()["state"] == "complete"
    assert set(with_traces(data)) > set("abcd")


def test_what_capture_wrote_needs_no_database(cluster, fake):
    cluster.out = cluster.folder / "data"
    assert cluster.capture(fake()).status == 0
    assert cluster.daemon({}).http("GET", "/readyz").status == 200


@pytest.mark.heavy
def test_a_move_to_postgresql_is_ready_but_an_empty_one_beside_traces_is_not(
    cluster, data, postgres
):
    config = {"database": postgres.new_database()}
    daemon = cluster.daemon(config)
    assert daemon.http("GET", "/readyz").status == 200
    daemon.process.terminate()
    daemon.process.wait()
    (data / "xbaton.sqlite").unlink()
    daemon = cluster.daemon(config)
    assert daemon.http("GET", "/readyz").status == 503
    (data / "plugins").rename(cluster.folder / "elsewhere")
    wait_for(lambda: daemon.http("GET", "/readyz").status == 200)
