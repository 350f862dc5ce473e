"""What replicas ask of PostgreSQL besides the tables: its locks and its clock.

A lease in a table would let a leader that was paused write once more before it noticed. So the lead
is an advisory lock, held by the one connection that carries all of a replica's transactions. A
replica that has lost the lock has lost that connection, and cannot write as the leader any more.
The server frees the lock when the connection closes, or has been silent for too long.
"""

import time
from importlib.util import find_spec
from typing import Any

import sqlalchemy as sa

from xbaton_core.clock.offsets import Reading
from xbaton_core.status import SetupError

SILENCE_MS = 8000

_NAMESPACE = int.from_bytes(b"xbat")
_LEAD, _PRESENT, _MIGRATING = range(3)
_LEADS = "xbaton.leads"
_OLDEST_SERVER = 14
_PROBES = 4
_READ_ONLY = "25006"
_CLIENT_SETTINGS: dict[str, str | int | None] = {
    "application_name": "xbaton",
    "connect_timeout": 5,
    "tcp_user_timeout": SILENCE_MS,
    "keepalives_idle": 2,
    "keepalives_interval": 2,
}


def engine(url: str) -> sa.Engine:
    if not find_spec("psycopg"):
        raise SetupError("database: PostgreSQL needs an extra; install xbaton[postgres]")

    def connect() -> Any:  # noqa: ANN401
        import psycopg

        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.ProgrammingError:  # Its text would quote the password.
            raise SetupError("database: the URL is not one that PostgreSQL understands") from None
        # A standby grants advisory locks too, so a replica there would lead and never write.
        settings = _CLIENT_SETTINGS | given | {"target_session_attrs": "read-write"}
        connection = psycopg.connect(psycopg.conninfo.make_conninfo("", **settings))
        if connection.info.server_version < _OLDEST_SERVER * 10_000:
            connection.close()
            raise SetupError(f"database: it must be PostgreSQL {_OLDEST_SERVER} or newer")
        for setting in "idle_session_timeout", "idle_in_transaction_session_timeout":
            connection.execute(f"SET {setting} = {SILENCE_MS}")
        connection.execute(f"SELECT pg_advisory_lock_shared({_NAMESPACE}, {_PRESENT})")
        connection.commit()
        return connection

    engine = sa.create_engine("postgresql+psycopg://", creator=connect, pool_size=1, max_overflow=0)
    sa.event.listen(engine, "handle_error", _leave_if_read_only)
    return engine


def _leave_if_read_only(failure: sa.engine.ExceptionContext) -> None:
    """A server can turn read-only under a connection, as in a switchover. Look for another."""
    if getattr(failure.original_exception, "sqlstate", None) == _READ_ONLY:
        failure.is_disconnect = True


def take_turn_to_migrate(db: sa.Connection) -> None:
    db.execute(sa.select(sa.func.pg_advisory_xact_lock(_NAMESPACE, _MIGRATING)))


def try_to_lead(db: sa.Connection) -> bool:
    # This dictionary is emptied when the connection is replaced.
    db.info[_LEADS] = db.scalar(sa.select(sa.func.pg_try_advisory_lock(_NAMESPACE, _LEAD)))
    return leads(db)


def leads(db: sa.Connection) -> bool:
    return bool(db.info.get(_LEADS))


def resign(db: sa.Connection) -> None:
    if db.info.pop(_LEADS, False):
        db.execute(sa.select(sa.func.pg_advisory_unlock(_NAMESPACE, _LEAD)))


def other_replicas(db: sa.Connection) -> int:
    query = (
        "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database "
        "WHERE datname = current_database() AND pid <> pg_backend_pid() "
        f"AND locktype = 'advisory' AND classid = {_NAMESPACE} AND objid = {_PRESENT}"
    )
    return int(db.scalar(sa.text(query)))


def read_clock(db: sa.Connection) -> Reading:
    """The server's clock, against our monotonic one."""

    def probe() -> Reading:
        sent_ns = time.monotonic_ns()
        seconds = db.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one()
        stamp_ns = int(seconds * 10**9)
        # It tells whole microseconds.
        return Reading.from_round_trip(sent_ns, stamp_ns, stamp_ns, time.monotonic_ns()).widened(
            1000
        )

    return min((probe() for _ in range(_PROBES)), key=lambda each: each.width_ns)
