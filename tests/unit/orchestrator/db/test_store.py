"""Every query. tests/system/daemon/test_database.py runs these on PostgreSQL too."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.manifests import TRACE_BYTES, manifest_of
from xbaton._daemon.db import store
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.db.database import DuplicateError
from xbaton._daemon.db.store import (
    Analysis,
    FiringRecord,
    Idempotency,
    RemovableSession,
    SessionFilter,
    UserRequest,
)
from xbaton._daemon.db.tables import metadata
from xbaton._model.manifest import Manifest, State, Summary
from xbaton._model.totals import Totals
from xbaton._session.progress import Activity, HostProgress, Progress

LATE_NS = 1_800_000_000 * 10**9


@pytest.fixture
def run(database):
    return database.run


async def add(run, name, *, closed_ns=None, size_bytes=0, **fields):
    manifest = Manifest(id=name, **fields)
    await run(store.add_session, manifest, None)
    if closed_ns:
        manifest.state = State.COMPLETE
        await run(store.save_session, manifest, size_bytes)
        await run(store.close_session, name, closed_ns)
    return manifest


async def test_the_migrations_make_the_tables_that_the_code_expects(run):
    assert await run(lambda db: compare_metadata(MigrationContext.configure(db), metadata)) == []


async def test_a_manifest_comes_back_as_it_went_in_whatever_its_text(run):
    manifest = await add(run, "a", errors=["é \0 '; %s 🙂"], labels={"run": "é%"})
    assert await run(store.get_session, "a") == manifest
    assert await run(store.get_session, "a\0") is None


def execute(db, statement):
    db.exec_driver_sql(statement)


def count_host_rows(db):
    return db.exec_driver_sql("SELECT count(*) FROM hosts").scalar_one()


async def test_hosts_get_their_rows_when_a_session_ends_and_lose_them_with_it(run):
    await run(store.add_session, manifest_of("a", 2, state=State.PENDING), None)
    for state, hosts, rows in (
        (State.RUNNING, 3, 0),
        (State.PARTIAL, 12, 12),
        (State.RUNNING, 12, 0),
        (State.COMPLETE, 4, 4),
    ):
        await run(store.save_session, manifest := manifest_of("a", hosts, state=state))
        assert await run(store.get_session, "a") == manifest
        assert await run(count_host_rows) == rows
    await run(store.delete_session, "a")
    await run(store.save_session, manifest)
    assert await run(count_host_rows) == 0


@pytest.mark.parametrize("state", [State.RUNNING, State.PARTIAL])
async def test_a_listing_without_hosts_does_not_read_them_and_has_their_totals(run, state):
    await run(store.add_session, manifest := manifest_of("a", state=state), None)
    assert await run(store.list_sessions, SessionFilter(), None, 9) == [manifest]
    totals = Totals(host_count=3, ok_host_count=2, trace_bytes=4 * TRACE_BYTES, recorded_ns=10**9)
    await run(execute, "UPDATE hosts SET record = 'x'")
    assert await run(store.totals_of, ["a", "gone"]) == {"a": totals}
    await run(execute, "UPDATE sessions SET live_hosts = 'x'")
    manifest.hosts = []
    assert await run(store.list_sessions, SessionFilter(with_hosts=False), None, 9) == [manifest]


async def test_a_session_is_saved_however_large_the_numbers_that_agents_report(run):
    manifest = manifest_of("a")
    manifest.stored_sources[0].stop_ns = manifest.stored_sources[0].size_bytes = 2**64 - 1
    await run(store.add_session, manifest, None)
    assert await run(store.get_session, "a") == manifest


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE hosts SET record = '{' WHERE position = 1", "hosts: Invalid JSON"),
        ("UPDATE hosts SET record = '{}' WHERE position = 1", "hosts.1.address: Field required"),
        ("DELETE FROM hosts WHERE position = 1", "it has 2 of its 3 hosts"),
    ],
)
async def test_a_damaged_or_missing_host_is_reported_and_never_left_out(run, change, cause):
    await run(store.add_session, manifest_of("a"), None)
    await run(execute, change)
    with pytest.raises(DamagedError, match=cause):
        await run(store.get_session, "a")


async def test_sessions_are_filtered_and_paged_newest_first(run):
    await add(run, "1-a", group="g", labels={"x": "1", "y": "2"}, closed_ns=1)
    await add(run, "1-b", group="g", schedule="s", labels={"x": "1"})
    await add(run, "2-0", labels={"x": "2"})

    async def listed(before=None, limit=9, **wanted):
        return [
            each.id
            for each in await run(store.list_sessions, SessionFilter(**wanted), before, limit)
        ]

    assert await listed() == ["2-0", "1-b", "1-a"]
    assert await listed("2-0", 1) == await listed(schedule="s") == ["1-b"]
    assert await listed(group="g") == await listed(labels=[("x", "1")]) == ["1-b", "1-a"]
    assert await listed(labels=[("x", "1"), ("y", "2")]) == ["1-a"]
    assert await listed(states=[State.COMPLETE]) == ["1-a"]
    assert await listed(labels=[("x", "\0")]) == []
    unfinished, _ = await run(store.unfinished_sessions)
    assert [each.id for each in unfinished] == ["1-b", "2-0"]
    assert await run(store.count_open) == (2, 0)


async def test_an_idempotency_key_begins_one_session_and_is_free_once_that_is_gone(run):
    key = Idempotency("key", "digest")
    await run(store.add_session, Manifest(id="a", labels={"x": "1"}), key)
    with pytest.raises(DuplicateError):
        await run(store.add_session, Manifest(id="b"), key)
    assert await run(store.find_by_key, "key") == ("a", "digest")
    await run(store.delete_session, "a")
    await run(store.add_session, Manifest(id="a", labels={"x": "1"}), key)


async def test_holdings_are_the_closed_sessions_that_are_not_pinned(run):
    await add(run, "a", closed_ns=LATE_NS + 1, size_bytes=5 * 10**9)
    await add(run, "b", closed_ns=LATE_NS, size_bytes=1)
    await add(run, "c", closed_ns=LATE_NS, size_bytes=2)
    await add(run, "d")
    await run(store.pin_session, "c", True)
    assert await run(store.removable_sessions) == [
        RemovableSession("a", LATE_NS + 1, 5 * 10**9),
        RemovableSession("b", LATE_NS, 1),
    ]
    assert await run(store.stored_bytes) == 5 * 10**9 + 3


async def test_deleting_pinning_and_reopening_exclude_each_other(run):
    deleted, pinned, reopened = [await add(run, name, closed_ns=1) for name in "abc"]
    assert await run(store.mark_for_removal, "a") == deleted
    assert not await run(store.pin_session, "a", True)
    assert not await run(store.reopen_session, deleted)
    assert await run(store.pin_session, pinned.id, True)
    assert await run(store.reopen_session, reopened)
    assert not await run(store.reopen_session, reopened)
    assert [await run(store.mark_for_removal, name) for name in "bc"] == [None, None]
    await run(store.unmark_for_removal, "a")
    assert await run(store.pin_session, "a", True)


async def test_an_analysis_is_owed_until_it_is_saved_and_again_after_reopening(run):
    manifest, _ = await add(run, "a"), await add(run, "old", closed_ns=1)
    assert "earlier xbaton" in (await run(store.analysis_of, "old")).absence
    assert [await run(store.add_analysis_attempt, "a") for _ in range(2)] == [1, 2]
    assert await run(store.analysis_of, "a") is None
    manifest.summary = Summary(verdict="healthy", headline="No straggler.")
    await run(store.save_analysis, manifest, Analysis(report=b"\0\xff"))
    await run(store.close_session, "a", 1)
    assert await run(store.analysis_of, "a") == Analysis(report=b"\0\xff")
    assert await run(store.get_session, "a") == manifest
    assert await run(store.reopen_session, manifest)
    assert (await run(store.analysis_of, "a"), await run(store.add_analysis_attempt, "a")) == (
        None,
        1,
    )


async def test_only_a_session_that_has_ended_and_is_open_can_have_its_analysis_skipped(run):
    await add(run, "a")
    await add(run, "b", state=State.COMPLETE)
    await add(run, "c", closed_ns=1)
    for name in "abc":
        await run(store.ask_to_skip_analysis, name)
    assert (await run(store.unfinished_sessions))[1] == {"b": UserRequest.SKIP_ANALYSIS}


async def test_the_oldest_reports_go_and_take_expired_sessions_with_them(run):
    for name in "abcd":
        manifest = await add(run, name, closed_ns=1, size_bytes=7)
        await run(store.save_analysis, manifest, Analysis(report=bytes(10_000)))
    await run(store.pin_session, "a", True)
    expired = await run(store.mark_for_removal, "b")
    expired.expire()
    await run(store.expire_session, expired)
    assert await run(store.get_session, "b") == expired
    assert not await run(store.reopen_session, expired)
    assert {each.id for each in await run(store.removable_sessions)} == {"c", "d"}
    assert await run(store.trim_analyses, 32_000) == []
    assert await run(store.trim_analyses, 30_000) == ["b"]
    assert await run(store.trim_analyses, 10_000) == ["c"]
    assert [each.id for each in await run(store.list_sessions, SessionFilter(), None, 9)] == list(
        "dca"
    )
    assert "max_report_bytes" in (await run(store.analysis_of, "c")).absence
    assert (await run(store.analysis_of, "a")).report
    await run(store.expire_session, expired)
    assert await run(store.get_session, "b") is None


async def test_open_sessions_keep_the_requests_of_users_and_their_progress(run):
    unfinished = [await add(run, "a"), await add(run, "b")]
    await add(run, "c", closed_ns=1)
    for name, abandon in ("a", True), ("a", False), ("b", False), ("c", False):
        await run(store.ask_to_stop, name, abandon=abandon)
    progress = Progress("capturing", [HostProgress("w:1", "w", Activity.FETCHING, None, 1, 2)])
    await run(store.save_progress, {"a": progress})
    heard = await run(store.unfinished_sessions)
    assert heard == (unfinished, {"a": UserRequest.ABANDON, "b": UserRequest.STOP})
    told = [await run(store.progress_of, name) for name in "abc"]
    assert told == [progress, Progress("queued", []), None]


async def test_a_slot_fires_once_and_only_together_with_its_session(run):
    assert await run(store.track_schedules, {"s": "hourly"}, LATE_NS) == {"s": LATE_NS}
    fired = FiringRecord(LATE_NS + 1, "a")
    assert await run(store.record_firing, "s", fired, Manifest(id="a"))
    assert not await run(store.record_firing, "s", FiringRecord(LATE_NS + 1, "b"), Manifest(id="b"))
    assert await run(store.get_session, "b") is None
    assert await run(store.recent_firings, "s") == [fired]
    assert await run(store.track_schedules, {"s": "hourly"}, LATE_NS + 9) == {"s": LATE_NS + 1}
    assert await run(store.track_schedules, {"s": "daily"}, LATE_NS + 9) == {"s": LATE_NS + 9}
    await run(store.rewind_schedule, "s", LATE_NS)
    await run(store.try_writing)
    assert await run(store.recent_firings, "s") == []
