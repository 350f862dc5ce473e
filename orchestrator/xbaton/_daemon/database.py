"""The connection to the database: opening it, migrating it, and keeping it off the event loop."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from xbaton_agent._status import SetupError

P = ParamSpec("P")
T = TypeVar("T")


class DatabaseError(Exception):
    pass


class Database:
    """Runs transactions one at a time, in the order that they were asked for."""

    def __init__(self, path: Path) -> None:
        self.is_suspect = False
        """A transaction has failed, and nobody has since made sure that writing works."""
        self._thread = ThreadPoolExecutor(1, "database")
        self._engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)))
        sa.event.listen(self._engine, "connect", _configure)
        sa.event.listen(
            self._engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN")
        )
        try:
            self._transact(_migrate)
        except CommandError:
            self.close()
            raise SetupError(f"{path}: a newer xbaton has written it; upgrade this one") from None
        except DatabaseError as error:
            self.close()
            raise SetupError(f"{path}: {error}") from None

    async def run(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `work` in one transaction, or raise DatabaseError."""
        future = self._thread.submit(self._transact, lambda db: work(db, *args, **kwargs))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._thread.shutdown()
        self._engine.dispose()

    def _transact(self, work: Callable[[sa.Connection], T]) -> T:
        try:
            with self._engine.begin() as connection:
                return work(connection)
        except sa.exc.DBAPIError as error:
            self.is_suspect = True
            raise DatabaseError(f"the database failed ({error.orig})") from error


def _configure(connection: sqlite3.Connection, _: object) -> None:
    # Left to itself, Python's driver would run reads and schema changes outside the transaction.
    connection.isolation_level = None
    for pragma in "journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON":
        connection.execute(f"PRAGMA {pragma}")


def _migrate(connection: sa.Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "xbaton._daemon:migrations")
    command.upgrade(config, "head")
