"""The database on PostgreSQL: the unit tests again, and lost or read-only connections."""

import asyncio
import threading
from contextlib import closing

import pytest

from tests.support.servers import Postgres
from tests.unit.orchestrator.db.test_jobs import *  # noqa: F403
from tests.unit.orchestrator.db.test_migration import *  # noqa: F403
from tests.unit.orchestrator.db.test_reads import *  # noqa: F403
from tests.unit.orchestrator.db.test_store import *  # noqa: F403
from tests.unit.orchestrator.db.test_triggers import *  # noqa: F403
from xbaton._daemon.claim import Claim
from xbaton._daemon.db import postgres as locks
from xbaton._daemon.db import store
from xbaton._daemon.db.database import Database, DatabaseError, read_only
from xbaton._daemon.db.store import SessionFilter
from xbaton._daemon.share import Replica
from xbaton._model.manifest import Manifest
from xbaton._session.timing import Timing
from xbaton_core.status import SetupError

pytestmark = pytest.mark.heavy


@pytest.fixture
def place(postgres):
    return postgres.new_database()


@pytest.fixture
def database(place):
    with closing(Database(place)) as database:
        yield database


def backend_of(db):
    return db.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()


@read_only
def reading_backend_of(db):
    return backend_of(db)


async def stored(database):
    return sorted(
        each.id for each in await database.run(store.list_sessions, SessionFilter(), None, 9)
    )


async def test_a_connection_that_was_closed_while_idle_costs_no_request(database, postgres):
    postgres.hang_up(await database.run(backend_of))
    await database.run(store.add_session, Manifest(id="a"), None)
    assert (await stored(database), database.needs_write_check) == (["a"], False)


async def test_reads_do_not_use_the_connection_that_holds_the_term(database, postgres):
    assert await database.run(store.join, Replica("a"))
    postgres.hang_up(await database.run(reading_backend_of))
    await database.run_fenced(store.add_session, Manifest(id="a"), None)
    assert (await stored(database), database.needs_write_check) == (["a"], False)


async def test_a_replicas_two_connections_count_as_one_replica(database, place):
    assert await database.run(locks.other_replicas) == 0
    with closing(Database(place)):
        assert await database.run(locks.other_replicas) == 1


async def test_reads_follow_the_writes_to_a_new_connection(database, postgres):
    before = await database.run(reading_backend_of)
    postgres.hang_up(await database.run(backend_of))
    await database.run(store.try_writing)
    assert await database.run(reading_backend_of) != before


async def test_a_transaction_that_is_cut_short_is_made_again_whole(database, postgres):
    first = await database.run(backend_of)

    def add_two(db):
        store.add_session(db, Manifest(id="a"), None)
        postgres.hang_up(first)
        store.add_session(db, Manifest(id="b"), None)

    await database.run(add_two)
    assert await stored(database) == ["a", "b"]


async def test_one_that_keeps_losing_its_connection_fails(database, postgres):
    backends = []

    def doomed(db):
        backends.append(backend_of(db))
        postgres.hang_up(backends[-1])
        store.try_writing(db)

    with pytest.raises(DatabaseError, match="the database failed"):
        await database.run(doomed)
    assert (len(backends), database.needs_write_check) == (2, True)


async def test_one_that_may_have_been_committed_is_not_repeated(database, postgres):
    backends = []

    def cut_at_the_commit(db):
        backends.append(backend_of(db))
        postgres.hang_up(backends[-1])

    with pytest.raises(DatabaseError, match="the database failed"):
        await database.run(cut_at_the_commit)
    assert len(backends) == 1


async def test_a_standby_that_answers_first_is_passed_over(cluster, program, postgres):
    url = postgres.new_database()
    Database(url).close()
    standby = Postgres(cluster, program, primary=postgres)
    with closing(Database(url.replace("@", f"@{standby.address},"))) as database:
        assert await database.run(store.join, Replica("a"))
        await database.run_fenced(store.add_session, Manifest(id="a"), None)
        assert await stored(database) == ["a"]
    with pytest.raises(SetupError, match="read-only"):
        Database(url.replace(postgres.address, standby.address))


async def test_a_connection_that_turns_read_only_is_given_up_with_its_term(database):
    assert await database.run(store.join, Replica("a"))
    await database.run(lambda db: db.exec_driver_sql("SET default_transaction_read_only = on"))
    await database.run(store.add_session, Manifest(id="a"), None)
    assert (await stored(database), await database.run(locks.replica_id)) == (["a"], None)


async def test_a_new_connection_does_not_inherit_the_term(database, postgres):
    assert await database.run(store.join, Replica("a"))
    postgres.hang_up(await database.run_fenced(backend_of))
    await database.run(store.try_writing)
    with pytest.raises(DatabaseError, match="lost its share"):
        await database.run_fenced(store.add_session, Manifest(id="a"), None)
    assert await stored(database) == []


async def test_a_replica_hears_at_once_why_its_connection_is_lost(database, postgres):
    assert await database.run(store.join, Replica("a"))
    postgres.hang_up(await database.run_fenced(backend_of))
    with pytest.raises(DatabaseError, match="the database failed"):
        await database.run_fenced(store.add_session, Manifest(id="a"), None)
    assert await stored(database) == []


@pytest.fixture
async def pair(database, place):
    """Two replicas in their terms. Their ids are 1 and 2."""
    with closing(Database(place)) as second:
        for each, name in (database, "a"), (second, "b"):
            await each.run(store.join, Replica(name))
        yield database, second


async def owners(database):
    await database.run_fenced(store.call_roll)
    return (await database.run_fenced(store.read_roster))[0].owners


async def test_what_a_replica_owns_is_free_once_its_connection_is_gone(pair, postgres):
    first, second = pair
    await first.run(store.add_session, session := Manifest(id="s"), None)
    for each, groups, taken in (first, ["x"], [session]), (second, ["x", "y"], []):
        await each.run_fenced(store.take_groups, groups)
        assert await each.run_fenced(store.take_sessions, ["s"]) == taken
    assert await owners(second) == {"x": 1, "y": 2}
    with pytest.raises(DatabaseError, match="does not own the group x"):
        await second.run_as_owner("x", store.try_writing)
    postgres.hang_up(await first.run_as_owner("x", backend_of))
    assert await owners(second) == {"y": 2}
    assert await second.run_fenced(store.take_sessions, ["s"]) == [session]


async def test_two_replicas_that_ask_for_one_host_at_once_do_not_both_get_it(pair):
    claims = [Claim(name, frozenset({name, "shared"}), Timing(0)) for name in "ab"]
    for each, claim in zip(pair, claims, strict=True):
        await each.run(store.add_session, Manifest(id=claim.session_id), None)
        await each.run_fenced(store.take_sessions, [claim.session_id])
    first, second = pair
    has_asked, may_commit = threading.Event(), threading.Event()

    def ask_slowly(db):
        granted = store.take_turns(db, claims[:1])
        has_asked.set()
        may_commit.wait()
        return granted

    asking = asyncio.create_task(first.run_fenced(ask_slowly))
    await asyncio.to_thread(has_asked.wait)
    meanwhile = await second.run_fenced(store.take_turns, claims[1:])
    may_commit.set()
    assert (await asking, meanwhile) == ({"a"}, set())
    assert await second.run_fenced(store.take_turns, claims[1:]) == set()
    await first.run_fenced(store.close_session, "a", 1)
    assert await second.run_fenced(store.take_turns, claims[1:]) == {"b"}


async def test_an_older_leader_and_a_term_exclude_each_other(database, place):
    def older_leader(db, verb):
        return db.exec_driver_sql(f"SELECT pg_{verb}({int.from_bytes(b'xbat')}, 0)").scalar_one()

    with closing(Database(place)) as older:
        assert await older.run(older_leader, "try_advisory_lock")
        assert await database.run(store.join, Replica("new")) is None
        await older.run(older_leader, "advisory_unlock")
        assert await database.run(store.join, Replica("new"))
        assert not await older.run(older_leader, "try_advisory_lock")
        await database.run(locks.end_term)
        assert await older.run(older_leader, "try_advisory_lock")
