import sqlite3
from contextlib import closing
from itertools import pairwise

from tests.support.processes import group_of, xbaton
from tests.support.waiting import wait_for
from xbaton._daemon.config.schema import Retention
from xbaton._daemon.db.store import Holding
from xbaton._daemon.sessions.retention import expired


def every(interval, duration_ms=300, **fields):
    options = {"profiler_options": {"duration_ms": duration_ms}}
    return {
        "schedules": [
            {"name": "s", "group": "train", "every": interval, "options": options, **fields}
        ]
    }


def firings(daemon):
    return daemon.get("schedules")["schedules"][0]["firings"][::-1]


def test_a_schedule_captures_a_fresh_sample_each_time(cluster, fake):
    daemon = cluster.daemon(
        {**group_of(*(fake() for _ in range(5))), **every("1s", sample=2, labels={"a": "b"})}
    )

    def samples():
        sessions = daemon.get("sessions?schedule=s&state=complete&label=a=b")["sessions"]
        return {tuple(host["address"] for host in each["hosts"]) for each in sessions}

    wait_for(lambda: len(samples()) > 1)
    assert {len(sample) for sample in samples()} == {2}


def test_a_firing_that_would_overlap_is_skipped_with_the_reason_and_a_manual_one_queues(
    cluster, fake
):
    server = fake(hold=True)
    daemon = cluster.daemon({**group_of(server), **every("500ms")})
    wait_for(lambda: len(firings(daemon)) >= 3)
    first, *rest = firings(daemon)
    assert {each["skipped"] for each in rest} == {
        f"it would overlap session {first['session_id']} on the same host"
    }
    assert "would overlap" in xbaton("schedules", "--coordinator", daemon.url).stdout
    manual = daemon.start()
    server.release.set()
    assert daemon.wait(manual)["state"] == "complete"


def test_firings_missed_while_down_are_recorded_and_not_made_up(cluster, fake):
    daemon = cluster.daemon({**group_of(fake()), **every("300ms", 20)})
    wait_for(lambda: firings(daemon))
    daemon.kill()
    daemon = cluster.daemon()
    wait_for(lambda: any("not running" in (each["skipped"] or "") for each in firings(daemon)))
    wait_for(lambda: firings(daemon)[-1]["session_id"])
    assert {b["slot_ns"] - a["slot_ns"] for a, b in pairwise(firings(daemon))} == {300_000_000}


def test_a_long_outage_is_summed_up_at_once(cluster, fake):
    daemon = cluster.daemon({**group_of(fake()), **every("1s")})
    wait_for(lambda: firings(daemon))
    daemon.kill()
    with closing(sqlite3.connect(daemon.data / "xbaton.sqlite")) as database, database:
        database.execute("UPDATE schedules SET settled_ns = settled_ns - 365 * 86400 * 1000000000")
        database.execute("DELETE FROM firings")
    daemon = cluster.daemon()
    wait_for(lambda: any(each["session_id"] for each in firings(daemon)))
    assert "so were all since" in firings(daemon)[0]["skipped"]
    assert len(firings(daemon)) < 60


def unexpired(daemon):
    return [each["id"] for each in daemon.get("sessions")["sessions"] if not each["expired"]]


def test_each_retention_rule():
    holdings = [Holding(f"s{age}", (100 - age) * 10**9, 10) for age in range(5)]

    def removed(**rules):
        return [name for name, _ in expired(holdings, Retention(**rules), 100 * 10**9)]

    assert removed() == []
    assert (
        removed(max_age="2500ms") == removed(max_count=3) == removed(max_bytes=39) == ["s3", "s4"]
    )
    assert removed(max_bytes=1) == ["s1", "s2", "s3", "s4"]
    holdings[:0] = [Holding(f"failed{n}", 100 * 10**9, 0) for n in range(3)]
    assert removed(max_count=2) == ["failed2", "s2", "s3", "s4"]
    assert removed(max_bytes=1) == ["s1", "s2", "s3", "s4"]


def test_retention_removes_old_traces_and_keeps_pinned_ones(cluster, fake):
    daemon = cluster.daemon({**group_of(fake()), "retention": {"max_count": 2}})
    pinned = daemon.start()
    daemon.http("PATCH", f"sessions/{pinned}", {"pinned": True})
    kept = [pinned, *[daemon.capture()["id"] for _ in range(4)][2:]]
    wait_for(lambda: unexpired(daemon) == kept[::-1])
    runs = {
        path.name.removesuffix("-merged") for path in (daemon.data / "plugins/profile").iterdir()
    }
    assert runs == set(kept)


def test_a_session_that_ends_last_is_the_newest_to_retention(cluster, fake):
    server = fake()
    daemon = cluster.daemon({**group_of(server), "retention": {"max_count": 1}})
    long = daemon.start(0)
    server.recording.wait()
    daemon.capture(service_addresses=fake().address)
    daemon.http("POST", f"sessions/{long}/stop")
    wait_for(lambda: unexpired(daemon) == [long])


def test_where_slots_coincide_every_schedule_gets_its_turns(cluster, fake):
    names = {"often": "1s", "rare": "2s", "twin": "2s"}
    schedules = [
        {**every(interval)["schedules"][0], "name": name} for name, interval in names.items()
    ]
    daemon = cluster.daemon({**group_of(fake()), "schedules": schedules})
    wait_for(
        lambda: {each["schedule"] for each in daemon.get("sessions")["sessions"]} == set(names)
    )


def test_a_clock_that_was_once_far_ahead_does_not_stop_a_schedule(cluster, fake):
    daemon = cluster.daemon({**group_of(fake()), **every("1s")})
    wait_for(lambda: firings(daemon))
    daemon.kill()
    with closing(sqlite3.connect(daemon.data / "xbaton.sqlite")) as database, database:
        database.execute("UPDATE schedules SET settled_ns = settled_ns + 365 * 86400 * 1000000000")
    daemon = cluster.daemon()
    wait_for(lambda: daemon.logged("clock went far back") and daemon.logged("A schedule fired"))
