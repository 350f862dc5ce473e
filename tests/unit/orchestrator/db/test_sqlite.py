"""SQLite's files can be removed under the daemon, or be open to it alone."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import structlog.testing

from xbaton._daemon.db import store
from xbaton._daemon.db.database import Database, DatabaseError
from xbaton._model.manifest import Manifest


def empty_the_folder(path):
    for each in path.parent.iterdir():
        each.unlink()


def replace_the_file(path):
    shutil.copy(path, path.with_name("copy")).replace(path)


def remove_the_log(path):
    path.with_name(f"{path.name}-wal").unlink()


@pytest.mark.parametrize("lose", [empty_the_folder, replace_the_file, remove_the_log])
async def test_a_lost_file_fails_checks_reads_and_writes_and_is_logged_once(database, place, lose):
    lose(place)
    with structlog.testing.capture_logs() as logs:
        for attempt in (
            database.check_files,
            lambda: database.run(store.has_sessions),
            lambda: database.run(store.add_session, Manifest(id="a"), None),
        ):
            with pytest.raises(DatabaseError, match="was removed or replaced while the daemon ran"):
                await attempt()
    assert [entry["event"] for entry in logs] == ["The database is lost."]


async def test_reads_work_when_a_full_disk_allows_only_one_connection(place, monkeypatch):
    connect, full = sqlite3.connect, sqlite3.OperationalError("disk I/O error")
    full.sqlite_errorname = "SQLITE_IOERR_SHMSIZE"

    def fail_once(*_, **__):
        monkeypatch.setattr(sqlite3, "connect", connect)
        raise full

    monkeypatch.setattr(sqlite3, "connect", fail_once)
    with closing(Database(place)) as database:
        await database.run(store.add_session, Manifest(id="a"), None)
        assert await database.run(store.has_sessions)
        assert not place.with_name(f"{place.name}-shm").exists()
