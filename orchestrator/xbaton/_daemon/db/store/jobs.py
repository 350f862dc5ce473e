"""Queries on the jobs that `per_job` groups have found, which are listed after their end too."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from xbaton._daemon.config.scope import Scope
from xbaton._daemon.db.database import read_only
from xbaton._daemon.db.store.rows import Condition, as_integer
from xbaton._daemon.db.store.scopes import within
from xbaton._daemon.db.tables import jobs, step_times

# As long as their step times.
_KEPT_NS = 180 * 86_400 * 10**9


@dataclass(frozen=True, slots=True)
class JobRecord:
    """Later releases read this, so only add fields."""

    parent: str
    key: tuple[str, ...]
    kind: str
    name: str
    tenant: str


@dataclass(frozen=True, slots=True)
class StoredJob:
    record: JobRecord
    seen_ns: int
    """When it was first found."""
    ended_ns: int | None
    step_ms: float | None
    """Its last stored step time."""


_RECORD = TypeAdapter(JobRecord)


def track_jobs(
    db: sa.Connection, present: Mapping[str, JobRecord], unsure: Collection[str], now_ns: int
) -> None:
    """Store the jobs that are present, by their groups' names, and end all others.

    The jobs of the parents in `unsure` are not ended, since their look-ups have no answer.
    """
    running = _read(db, jobs.c.ended_ns.is_(None))
    for name in present.keys() - running.keys():
        record = present[name]
        row = {"tenant": record.tenant, "ended_ns": None}
        row["record"] = _RECORD.dump_json(record).decode()
        if not db.execute(jobs.update().where(jobs.c.group_name == name).values(row)).rowcount:
            db.execute(jobs.insert().values(group_name=name, seen_ns=now_ns, **row))
    for name in running.keys() - present.keys():
        if running[name].record.parent not in unsure:
            db.execute(jobs.update().where(jobs.c.group_name == name).values(ended_ns=now_ns))
    db.execute(jobs.delete().where(jobs.c.ended_ns < now_ns - _KEPT_NS))


@read_only
def jobs_since(db: sa.Connection, since_ns: int) -> dict[str, StoredJob]:
    """The jobs that have not ended, and those that ended after an instant."""
    return _read(db, jobs.c.ended_ns.is_(None) | (jobs.c.ended_ns > since_ns))


@read_only
def list_jobs(db: sa.Connection, scope: Scope | None, max_ended: int) -> dict[str, StoredJob]:
    """The jobs that have not ended, and then the latest of those that have."""
    is_visible = within(scope, jobs.c.group_name, jobs.c.tenant)
    ended = _read(db, is_visible, jobs.c.ended_ns.is_not(None), limit=max_ended)
    return _read(db, is_visible, jobs.c.ended_ns.is_(None)) | ended


def _read(
    db: sa.Connection, *conditions: Condition, limit: int | None = None
) -> dict[str, StoredJob]:
    samples = sa.select(step_times.c.step_ms).where(step_times.c.group_name == jobs.c.group_name)
    # In the order of the table's key, which is also quickest: the latest hour's median.
    last = samples.order_by(step_times.c.span_s.desc(), step_times.c.time_ns.desc()).limit(1)
    times = as_integer(jobs.c.seen_ns), as_integer(jobs.c.ended_ns)
    query = sa.select(jobs.c.group_name, jobs.c.record, *times, last.scalar_subquery())
    query = query.where(*conditions).order_by(jobs.c.ended_ns.desc(), jobs.c.group_name)
    found = {}
    for name, record, *rest in db.execute(query.limit(limit)):
        with suppress(ValidationError):  # If the job still runs, its row is written again.
            found[name] = StoredJob(_RECORD.validate_json(record), *rest)
    return found
