"""Reads have a connection of their own. These run on PostgreSQL too."""

import asyncio
import threading

import pytest

from tests.support.manifests import manifest_of
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError, read_only
from xbaton._daemon.share import Replica


class Pause:
    """Holds a transaction in the database's thread until the test lets it go on."""

    def __init__(self):
        self.has_begun, self.may_end = threading.Event(), threading.Event()

    def __call__(self):
        self.has_begun.set()
        self.may_end.wait()


@pytest.fixture
def pause(database):
    yield (pause := Pause())
    pause.may_end.set()


async def test_a_slow_read_holds_up_no_write_and_sees_one_snapshot(database, pause):
    if database.is_shared:
        assert await database.run(store.join, Replica("a"))
    await database.run(store.add_session, before := manifest_of("a", 3), None)

    @read_only
    def read_twice(db):
        first = store.get_session(db, "a")
        pause()
        return first, store.get_session(db, "a")

    reading = asyncio.create_task(database.run(read_twice))
    await asyncio.to_thread(pause.has_begun.wait)
    await database.run_fenced(store.save_session, after := manifest_of("a", 5))
    pause.may_end.set()
    assert await reading == (before, before)
    assert await database.run(store.get_session, "a") == after


async def test_no_query_behind_a_get_route_waits_for_the_writing_connection(database, pause):
    writing = asyncio.create_task(database.run(lambda _: pause()))
    await asyncio.to_thread(pause.has_begun.wait)
    assert await database.run(store.list_sessions, store.SessionFilter(), None, 9) == []
    assert await database.run(store.totals_of, ["a"]) == {}
    assert await database.run(store.get_session, "a") is None
    assert await database.run(store.progress_of, "a") is None
    assert (await database.run(store.analysis_of, "a")).absence
    assert await database.run(store.recent_firings, "s") == []
    assert await database.run(store.count_open) == (0, 0)
    assert await database.run(store.stored_bytes) == 0
    pause.may_end.set()
    await writing


async def test_the_reading_connection_cannot_write(database):
    with pytest.raises(DatabaseError, match=r"read-?only"):
        await database.run(read_only(lambda db: store.try_writing(db)))  # noqa: PLW0108
