"""The connection to the database: opening it, migrating it, and keeping it off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
import structlog
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from xbaton._daemon.db import postgres, sqlite
from xbaton_core.status import SetupError
from xbaton_core.tasks import in_thread

log = structlog.get_logger()

P = ParamSpec("P")
T = TypeVar("T")


class DatabaseError(Exception):
    pass


class DuplicateError(DatabaseError):
    """A row with that key exists."""


class DiskFullError(DatabaseError):
    """SQLite has no room to write."""


class Database:
    """Runs transactions one at a time, in the order that they were asked for."""

    def __init__(self, place: Path | str) -> None:
        """`place` is an SQLite file, or a PostgreSQL URL."""
        self.is_shared = isinstance(place, str)
        """Other daemons may be using it."""
        self.is_suspect = False
        """A transaction has failed, and nobody has since made sure that writing works."""
        self._thread = ThreadPoolExecutor(1, "database")
        self._engine = postgres.engine(place) if isinstance(place, str) else sqlite.engine(place)
        self._file = place if isinstance(place, Path) else None
        self._identities: dict[Path, tuple[int, int]] = {}
        self._is_loss_logged = False
        name = "database" if self.is_shared else place  # A URL may hold a password.
        try:
            self._transact(self._migrate)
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

        PostgreSQL closes our connection when it restarts or we are paused, and we find out only by
        using it. Nothing is committed by then, so `work` is called once more, on a new one.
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

        return await self._in_turn(reconnecting)

    async def run_as_leader(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `run`, but fail rather than write if another replica may have taken over.

        The lead goes with the connection, so there is no second try.
        """

        def fenced(db: sa.Connection) -> T:
            if self.is_shared and not postgres.leads(db):
                raise DatabaseError("this replica has lost the lead")
            return work(db, *args, **kwargs)

        return await self._in_turn(fenced)

    async def check_files(self) -> None:
        """Raise DatabaseError if what is written would be gone after a restart."""
        await in_thread(self._check_files)

    def close(self) -> None:
        self._thread.shutdown()
        self._engine.dispose()

    async def _in_turn(self, work: Callable[[sa.Connection], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._transact, work))

    def _transact(self, work: Callable[[sa.Connection], T]) -> T:
        try:
            with self._engine.connect() as connection:
                connection.begin()
                result = work(connection)
                self._check_files()
                connection.commit()
                return result
        except sa.exc.IntegrityError as error:
            raise DuplicateError(f"the database refused a row ({_cause(error)})") from error
        except sa.exc.DBAPIError as error:
            self.is_suspect = True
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
            postgres.take_turn_to_migrate(connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "xbaton._daemon.db:migrations")
        command.upgrade(config, "head")


def _cause(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]
