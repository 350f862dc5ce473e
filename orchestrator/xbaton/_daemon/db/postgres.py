"""Connecting to PostgreSQL, and using its locks and its clock to coordinate replicas.

A lease in a table would let a replica that was paused write once more before it noticed. So each
replica holds an advisory lock for its term, on the one connection that carries all of its writes.
What it owns is free for others only once that lock is. A replica that has lost the lock has lost
that connection, and cannot write as an owner any more. The server frees the lock when the
connection closes, or has been silent for `SILENCE_MS`.
"""

import time
from functools import partial
from importlib.util import find_spec
from typing import Any

import sqlalchemy as sa

from xbaton_core.clock.offsets import Reading
from xbaton_core.status import SetupError

SILENCE_MS = 8000

_LOCK_NAMESPACE = int.from_bytes(b"xbat")
_OLDER_LEADER_LOCK, _PRESENCE_LOCK, _MIGRATION_LOCK, _TURNS_LOCK = range(4)
_TERM_NAMESPACE = int.from_bytes(b"xbar")  # Its locks are numbered by replica id.
# Keys of a connection's `info`, which SQLAlchemy empties when the connection is replaced.
_REPLICA_ID, _EXCLUDES_OLDER = "xbaton.replica_id", "xbaton.excludes_older_leaders"
_MIN_SERVER_VERSION = 14
_CLOCK_PROBES = 4
_READ_ONLY_SQLSTATE = "25006"
_CLIENT_SETTINGS: dict[str, str | int | None] = {
    "application_name": "xbaton",
    "connect_timeout": 5,
    "tcp_user_timeout": SILENCE_MS,
    "keepalives_idle": 2,
    "keepalives_interval": 2,
}
_create_engine = partial(sa.create_engine, "postgresql+psycopg://", pool_size=1, max_overflow=0)


def engine(url: str) -> sa.Engine:
    """Make the engine for writes. Its connection holds the lock that `other_replicas` counts."""
    if not find_spec("psycopg"):
        raise SetupError("database: PostgreSQL needs an extra; install xbaton[postgres]")
    setup = (
        f"SET idle_session_timeout = {SILENCE_MS}",
        f"SELECT pg_advisory_lock_shared({_LOCK_NAMESPACE}, {_PRESENCE_LOCK})",
    )
    engine = _create_engine(creator=lambda: _connect(url, *setup))
    sa.event.listen(engine, "handle_error", _disconnect_if_read_only)
    return engine


def reading_engine(url: str) -> sa.Engine:
    """Make the engine for reads. Each sees one snapshot, since a session spans several rows."""
    engine = _create_engine(creator=lambda: _connect(url), isolation_level="REPEATABLE READ")
    return engine.execution_options(postgresql_readonly=True)


def _connect(url: str, *setup: str) -> Any:  # noqa: ANN401
    import psycopg

    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.ProgrammingError:  # The error's text would quote the password.
        raise SetupError("database: the URL is not one that PostgreSQL understands") from None
    # A standby grants advisory locks too, so a replica there would join and never write.
    settings = _CLIENT_SETTINGS | given | {"target_session_attrs": "read-write"}
    connection = psycopg.connect(psycopg.conninfo.make_conninfo("", **settings))
    if connection.info.server_version < _MIN_SERVER_VERSION * 10_000:
        connection.close()
        raise SetupError(f"database: it must be PostgreSQL {_MIN_SERVER_VERSION} or newer")
    for statement in f"SET idle_in_transaction_session_timeout = {SILENCE_MS}", *setup:
        connection.execute(statement)
    connection.commit()
    return connection


def _disconnect_if_read_only(failure: sa.engine.ExceptionContext) -> None:
    """Drop a connection whose server has turned read-only, as in a switchover, to find another."""
    if getattr(failure.original_exception, "sqlstate", None) == _READ_ONLY_SQLSTATE:
        failure.is_disconnect = True


def lock_for_migration(db: sa.Connection) -> None:
    db.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK_NAMESPACE, _MIGRATION_LOCK)))


def try_to_lock_turns(db: sa.Connection) -> bool:
    """Do not wait, since the holder may be frozen. The lock lasts until the transaction ends."""
    return bool(db.scalar(sa.func.pg_try_advisory_xact_lock(_LOCK_NAMESPACE, _TURNS_LOCK)))


def exclude_older_leaders(db: sa.Connection) -> bool:
    """Keep an older xbaton from leading until our term ends. Return False if one leads already.

    Its leader runs everything, and holds this lock alone. Replicas that own groups share it.
    """
    lock = sa.func.pg_try_advisory_lock_shared(_LOCK_NAMESPACE, _OLDER_LEADER_LOCK)
    db.info[_EXCLUDES_OLDER] = is_held = bool(db.scalar(lock))
    return is_held


def begin_term(db: sa.Connection, new_id: int) -> None:
    db.execute(sa.select(sa.func.pg_advisory_lock(_TERM_NAMESPACE, new_id)))
    db.info[_REPLICA_ID] = new_id


def end_term(db: sa.Connection) -> None:
    if (last_id := db.info.pop(_REPLICA_ID, None)) is not None:
        db.execute(sa.select(sa.func.pg_advisory_unlock(_TERM_NAMESPACE, last_id)))
    if db.info.pop(_EXCLUDES_OLDER, False):
        unlock = sa.func.pg_advisory_unlock_shared(_LOCK_NAMESPACE, _OLDER_LEADER_LOCK)
        db.execute(sa.select(unlock))


def replica_id(db: sa.Connection) -> int | None:
    """Our id, if this is the connection on which our term began."""
    return db.info.get(_REPLICA_ID)


def is_term_over(other_id: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    """An expression for another replica: whether its lock is free. It is true of our own id too."""
    return sa.func.pg_try_advisory_xact_lock_shared(_TERM_NAMESPACE, other_id, type_=sa.Boolean)


def other_replicas(db: sa.Connection) -> int:
    query = (
        "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database "
        "WHERE datname = current_database() AND pid <> pg_backend_pid() "
        f"AND locktype = 'advisory' AND classid = {_LOCK_NAMESPACE} AND objid = {_PRESENCE_LOCK}"
    )
    return int(db.scalar(sa.text(query)))


def read_clock(db: sa.Connection) -> Reading:
    """Measure the server's clock against this process's monotonic clock."""

    def probe() -> Reading:
        sent_ns = time.monotonic_ns()
        seconds = db.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one()
        stamp_ns = int(seconds * 10**9)
        reading = Reading.from_round_trip(sent_ns, stamp_ns, stamp_ns, time.monotonic_ns())
        return reading.widened(1000)  # The server tells whole microseconds.

    return min((probe() for _ in range(_CLOCK_PROBES)), key=lambda each: each.width_ns)
