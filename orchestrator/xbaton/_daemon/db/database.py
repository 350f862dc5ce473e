"""Opening and migrating the database, and running transactions off the event loop.

There are two connections, each with a thread of its own. One carries the writes, and on PostgreSQL
holds the replica's lock. The other carries the reads, so that a long listing delays no write.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from xbaton._daemon.db import postgres, sqlite
from xbaton._daemon.db.tables import owners
from xbaton_core.logs import log
from xbaton_core.status import SetupError
from xbaton_core.tasks import in_thread

P = ParamSpec("P")
T = TypeVar("T")

_READ_ONLY_QUERIES: set[object] = set()


class DatabaseError(Exception):
    """A transaction has failed, or the database cannot be used."""


class DuplicateError(DatabaseError):
    """A row with that key exists."""


class DiskFullError(DatabaseError):
    """SQLite has no room to write."""


def read_only(query: T) -> T:
    """Have `Database.run` call this query on the reading connection.

    The query sees one snapshot, with every write that has returned but none that is still queued.
    """
    _READ_ONLY_QUERIES.add(query)
    return query


class _Worker(NamedTuple):
    """An engine with one connection, and the thread that uses it."""

    engine: sa.Engine
    thread: ThreadPoolExecutor


class Database:
    """Runs the writes one at a time, in the order of the calls, and likewise the reads."""

    def __init__(self, place: Path | str) -> None:
        """Open and migrate an SQLite file, or the database at a PostgreSQL URL."""
        self.is_shared = isinstance(place, str)
        """Whether other daemons may be using the database."""
        self.needs_write_check = False
        """Whether a transaction has failed since the last check that writing works."""
        engine = postgres.engine(place) if isinstance(place, str) else sqlite.engine(place)
        self._reader = self._writer = _Worker(engine, ThreadPoolExecutor(1, "database"))
        self._file = place if isinstance(place, Path) else None
        self._identities: dict[Path, tuple[int, int]] = {}
        self._is_loss_logged = False
        name = "database" if self.is_shared else place  # A URL may hold a password.
        try:
            self._transact(engine, self._migrate)
            self._open_reader(place)
        except CommandError:
            self.close()
            raise SetupError(f"{name}: a newer xbaton has written it; upgrade this one") from None
        except DatabaseError as error:
            self.close()
            raise SetupError(f"{name}: {error}") from None
        if self._file:
            self._identities = sqlite.file_identities(self._file)

    async def run(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `work` in one transaction, or raise DatabaseError.

        PostgreSQL closes a connection when it restarts or the daemon is paused, which shows only at
        the next statement. Nothing is committed by then, so `work` is retried on a new connection.
        """

        def reconnecting(db: sa.Connection) -> T:
            try:
                return work(db, *args, **kwargs)
            except sa.exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                log.warning("The database connection is lost; making another.", cause=_cause(error))
            db.rollback()
            return work(db, *args, **kwargs)

        worker = self._reader if work in _READ_ONLY_QUERIES else self._writer
        return await self._submit(worker, reconnecting)

    async def run_fenced(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `run`, but fail rather than write if other replicas may have taken over our work.

        There is no retry, because a lost connection has lost the replica's lock.
        """

        def fenced(db: sa.Connection) -> T:
            if self.is_shared and postgres.replica_id(db) is None:
                raise DatabaseError("this replica has lost its share of the work")
            return work(db, *args, **kwargs)

        return await self._submit(self._writer, fenced)

    async def run_as_owner(
        self,
        group: str,
        work: Callable[Concatenate[sa.Connection, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Like `run_fenced`, but fail also if this replica has given the group up."""

        def as_owner(db: sa.Connection) -> T:
            owner = sa.select(owners.c.replica_id).where(owners.c.group_name == group)
            if self.is_shared and db.scalar(owner) != postgres.replica_id(db):
                raise DatabaseError(f"this replica does not own the group {group}")
            return work(db, *args, **kwargs)

        return await self.run_fenced(as_owner)

    async def check_files(self) -> None:
        """Raise DatabaseError if SQLite's files were removed or replaced while they were open."""
        await in_thread(self._check_files)

    def close(self) -> None:
        for engine, thread in self._writer, self._reader:
            thread.shutdown()
            engine.dispose()

    def _open_reader(self, place: Path | str) -> None:
        if isinstance(place, str):
            engine = postgres.reading_engine(place)
        elif self._transact(self._writer.engine, sqlite.is_exclusive):
            return  # No second connection can be opened, so the writer's serves reads too.
        else:
            engine = sqlite.engine(place, "query_only = ON")
        self._reader = _Worker(engine, thread := ThreadPoolExecutor(1, "database-reads"))
        self._transact(engine, lambda _: None)  # Connect now, while the files are surely there.
        # The writer may reconnect to another server. The one that it left would serve stale rows.
        sa.event.listen(self._writer.engine, "connect", lambda *_: thread.submit(engine.dispose))

    async def _submit(self, worker: _Worker, work: Callable[[sa.Connection], T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(worker.thread, self._transact, worker.engine, work)

    def _transact(self, engine: sa.Engine, work: Callable[[sa.Connection], T]) -> T:
        try:
            with engine.connect() as connection:
                connection.begin()
                result = work(connection)
                self._check_files()
                connection.commit()
                return result
        except sa.exc.IntegrityError as error:
            raise DuplicateError(f"the database refused a row ({_cause(error)})") from error
        except sa.exc.DBAPIError as error:
            self.needs_write_check = True
            kind = DiskFullError if sqlite.is_disk_full(error.orig) else DatabaseError
            raise kind(f"the database failed ({_cause(error)})") from error

    def _check_files(self) -> None:
        try:
            present = sqlite.file_identities(self._file) if self._file else {}
        except OSError as error:
            raise DatabaseError(f"{self._file} cannot be reached ({error.strerror})") from None
        for file, identity in self._identities.items():
            if present.get(file) != identity:
                cause = (
                    f"{file} was removed or replaced while the daemon ran, so nothing more can be "
                    "recorded; restart the daemon"
                )
                if not self._is_loss_logged:
                    self._is_loss_logged = True
                    log.error("The database is lost.", cause=cause)
                raise DatabaseError(cause)

    def _migrate(self, connection: sa.Connection) -> None:
        if self.is_shared:
            postgres.lock_for_migration(connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "xbaton._daemon.db:migrations")
        command.upgrade(config, "head")


def _cause(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]
