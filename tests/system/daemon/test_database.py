"""The database on PostgreSQL: the unit tests again, and lost or read-only connections."""

from contextlib import closing

import pytest

from tests.support.servers import Postgres
from tests.unit.orchestrator.db.test_migration import *  # noqa: F403
from tests.unit.orchestrator.db.test_reads import *  # noqa: F403
from tests.unit.orchestrator.db.test_store import *  # noqa: F403
from tests.unit.orchestrator.db.test_triggers import *  # noqa: F403
from xbaton._daemon.db import postgres as locks
from xbaton._daemon.db import store
from xbaton._daemon.db.database import Database, DatabaseError, read_only
from xbaton._daemon.db.store import SessionFilter
from xbaton._daemon.share import Replica
from xbaton._model.manifest import Manifest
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
