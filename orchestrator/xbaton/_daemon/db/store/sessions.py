"""Queries on sessions: saving, listing and removing them, and passing users' requests on."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from xbaton._daemon.config.scope import Scope
from xbaton._daemon.db.damage import Damage, DamagedError
from xbaton._daemon.db.database import read_only
from xbaton._daemon.db.store import rows
from xbaton._daemon.db.store.rows import IS_OPEN, has_id
from xbaton._daemon.db.store.scopes import begins_with, session_within
from xbaton._daemon.db.tables import analyses, labels, runs, session_tenants, sessions
from xbaton._model.manifest import Manifest, State
from xbaton._model.totals import Totals
from xbaton._session.progress import Progress
from xbaton_core.failpoints import failpoint


class UserRequest(StrEnum):
    """What a user has asked to be done with a session. Every replica sees it in the row."""

    STOP = "stop"
    ABANDON = "abandon"
    DELETE = "delete"
    SKIP_ANALYSIS = "skip_analysis"

    @classmethod
    def parse(cls, asked: str | None) -> Self | None:
        """Ignore a request that is damaged, or that only a newer xbaton knows."""
        return next((each for each in cls if each == asked), None)


IS_NOT_BEING_REMOVED = sessions.c.asked.is_distinct_from(UserRequest.DELETE)
_IS_REMOVABLE = ~IS_OPEN & ~sessions.c.pinned
_HAS_ENDED = sessions.c.state.not_in((State.PENDING, State.RUNNING))
_PROGRESS = TypeAdapter(Progress)


@dataclass(frozen=True, slots=True)
class Idempotency:
    key: str
    request_digest: str


@dataclass(frozen=True, slots=True)
class SessionFilter:
    states: Sequence[State] = ()
    group: str | None = None
    schedule: str | None = None
    labels: Sequence[tuple[str, str]] = ()
    with_hosts: bool = True
    trigger: str | None = None
    id_part: str | None = None
    pinned: bool | None = None
    scope: Scope | None = None
    group_has_jobs: bool = False
    schedule_has_jobs: bool = False
    """Whether `group`, or `schedule`, stands for each job's copy of it."""


@dataclass(frozen=True, slots=True)
class RemovableSession:
    """A session that retention may remove: closed, and neither pinned nor expired."""

    id: str
    closed_ns: int
    size_bytes: int


def add_session(db: sa.Connection, manifest: Manifest, idempotency: Idempotency | None) -> None:
    db.execute(
        sessions.insert().values(
            id=manifest.id,
            state=manifest.state,
            group_name=manifest.group,
            schedule=manifest.schedule,
            trigger_name=manifest.trigger,
            pinned=False,
            size_bytes=0,
            idempotency_key=idempotency and idempotency.key,
            request_digest=idempotency and idempotency.request_digest,
            header="",
        )
    )
    rows.write_manifest(db, manifest, {})
    if manifest.tenant:
        db.execute(session_tenants.insert().values(session_id=manifest.id, tenant=manifest.tenant))
    for name, value in manifest.labels.items():
        db.execute(labels.insert().values(session_id=manifest.id, name=name, value=value))


def save_session(db: sa.Connection, manifest: Manifest, size_bytes: int | None = None) -> None:
    """Store a session's latest manifest. The session stays open until `close_session`."""
    size = {} if size_bytes is None else {"size_bytes": size_bytes}
    rows.write_manifest(db, manifest, {"closed_ns": None, **size})


def close_session(db: sa.Connection, session_id: str, now_ns: int) -> None:
    rows.update(db, session_id, {"closed_ns": now_ns, "asked": None, "progress": None})
    db.execute(runs.delete().where(runs.c.session_id == session_id))


def reopen_session(db: sa.Connection, manifest: Manifest) -> bool:
    """Have a closed session gathered and analysed again, unless its files are gone or going."""
    values = {"closed_ns": None, "asked": UserRequest.STOP}
    conditions = ~IS_OPEN, IS_NOT_BEING_REMOVED, ~sessions.c.expired
    if is_reopened := rows.write_manifest(db, manifest, values, *conditions):
        db.execute(analyses.delete().where(analyses.c.session_id == manifest.id))
    return is_reopened


def pin_session(db: sa.Connection, session_id: str, pinned: bool) -> bool:
    return rows.update(db, session_id, {"pinned": pinned}, IS_NOT_BEING_REMOVED)


def mark_for_removal(db: sa.Connection, session_id: str) -> Manifest | None:
    """Mark a session for removal, which bars pinning and reopening.

    Return its manifest, or None if the session is pinned, open or missing.
    """
    is_marked = rows.update(db, session_id, {"asked": UserRequest.DELETE}, _IS_REMOVABLE)
    return get_session(db, session_id) if is_marked else None


def removable_session(db: sa.Connection, session_id: str) -> Manifest | None:
    """Like `mark_for_removal`, without the mark. Not `read_only`: it must follow queued writes."""
    return get_session(db, session_id, _IS_REMOVABLE)


def unmark_for_removal(db: sa.Connection, session_id: str) -> None:
    """Take back the mark for removal."""
    rows.update(db, session_id, {"asked": None})


def delete_session(db: sa.Connection, session_id: str) -> None:
    db.execute(sessions.delete().where(sessions.c.id == session_id))


def ask_to_stop(db: sa.Connection, session_id: str, *, abandon: bool) -> None:
    failpoint("database.ask_to_stop")
    order = {"asked": UserRequest.ABANDON if abandon else UserRequest.STOP}
    is_not_abandoned = sessions.c.asked.is_distinct_from(UserRequest.ABANDON)
    rows.update(db, session_id, order, IS_OPEN, is_not_abandoned)


def ask_to_skip_analysis(db: sa.Connection, session_id: str) -> None:
    rows.update(db, session_id, {"asked": UserRequest.SKIP_ANALYSIS}, IS_OPEN, _HAS_ENDED)


def unfinished_sessions(
    db: sa.Connection,
) -> tuple[list[Manifest | Damage], dict[str, UserRequest]]:
    """Return the open sessions, oldest first, and what users have asked of them."""
    found = db.execute(sa.select(sessions.c.id, sessions.c.asked).where(IS_OPEN))
    requests = {row.id: request for row in found if (request := UserRequest.parse(row.asked))}
    return rows.read_manifests(db, IS_OPEN)[::-1], requests


def save_progress(db: sa.Connection, progress: Mapping[str, Progress]) -> None:
    """Save the progress of some sessions, by their ids, in one round trip."""
    texts = {key: _PROGRESS.dump_json(each).decode() for key, each in progress.items()}
    query = sessions.update().where(sessions.c.id == sa.bindparam("key"), IS_OPEN)
    db.execute(query, [{"key": key, "progress": text} for key, text in texts.items()])


@read_only
def progress_of(db: sa.Connection, session_id: str) -> Progress | None:
    """Return the progress that was last saved, or None once the session has ended."""
    query = sa.select(sessions.c.progress).where(has_id(session_id), ~_HAS_ENDED)
    if not (row := db.execute(query).first()):
        return None
    with suppress(ValidationError):  # Unset or damaged. It is written again at the next change.
        return _PROGRESS.validate_json(row.progress or "")
    return Progress("queued", [])


@read_only
def is_open(db: sa.Connection, session_id: str) -> bool:
    return bool(db.scalar(sa.select(sessions.c.id).where(has_id(session_id), IS_OPEN)))


def is_pinned(db: sa.Connection, session_id: str) -> bool:
    """Not `read_only`: a removal must see a pin that is still queued."""
    return bool(db.scalar(sa.select(sessions.c.pinned).where(has_id(session_id))))


@read_only
def count_open(db: sa.Connection) -> tuple[int, int]:
    """Count the queued sessions and the running ones."""
    states = list(db.scalars(sa.select(sessions.c.state).where(IS_OPEN)))
    return states.count(State.PENDING), states.count(State.RUNNING)


@read_only
def get_session(db: sa.Connection, session_id: str, *conditions: rows.Condition) -> Manifest | None:
    """Return a session's manifest. Raise DamagedError if its rows cannot be read."""
    found = next(iter(rows.read_manifests(db, has_id(session_id), *conditions)), None)
    if isinstance(found, Damage):
        raise DamagedError(found)
    return found


@read_only
def has_sessions(db: sa.Connection) -> bool:
    return db.scalar(sa.select(sessions.c.id).limit(1)) is not None


@read_only
def find_by_key(db: sa.Connection, key: str) -> tuple[str, str] | None:
    """Return the id and the request's digest of the session that has this idempotency key."""
    columns = sa.select(sessions.c.id, sessions.c.request_digest)
    row = db.execute(columns.where(sessions.c.idempotency_key == key)).first()
    return (row.id, row.request_digest) if row else None


@read_only
def list_sessions(
    db: sa.Connection, wanted: SessionFilter, before_id: str | None, limit: int
) -> list[Manifest | Damage]:
    conditions = [session_within(wanted.scope)]
    for name, value in wanted.labels:
        # Spaces around a value may be part of it, or have come with a paste.
        spellings = rows.without_nul(value), rows.without_nul(value).strip()
        has_label = labels.c.name == name.strip(), labels.c.value.in_(spellings)
        conditions.append(sessions.c.id.in_(sa.select(labels.c.session_id).where(*has_label)))
    if wanted.states:
        conditions.append(sessions.c.state.in_(wanted.states))
    for column, named, has_jobs in (
        (sessions.c.group_name, wanted.group, wanted.group_has_jobs),
        (sessions.c.schedule, wanted.schedule, wanted.schedule_has_jobs),
    ):
        if named is not None:
            of_jobs = begins_with(column, f"{named}.") if has_jobs else sa.false()
            conditions.append((column == named) | of_jobs)
    if wanted.trigger is not None:
        conditions.append(sessions.c.trigger_name == wanted.trigger)
    if wanted.id_part:
        conditions.append(sessions.c.id.icontains(wanted.id_part, autoescape=True))
    if wanted.pinned is not None:
        conditions.append(sessions.c.pinned == wanted.pinned)
    if before_id:
        conditions.append(sessions.c.id < before_id)
    return rows.read_manifests(db, *conditions, limit=limit, with_hosts=wanted.with_hosts)


@read_only
def totals_of(db: sa.Connection, session_ids: Collection[str]) -> dict[str, Totals]:
    """Return each session's stored totals or, until it has ended, add up its hosts."""
    is_wanted = sessions.c.id.in_(session_ids)
    columns = (rows.as_integer(sessions.c[name]).label(name) for name in Totals.model_fields)
    stored = db.execute(sa.select(sessions.c.id, *columns).where(is_wanted))
    totals = {row.id: Totals.model_validate(row, from_attributes=True) for row in stored}
    live = rows.read_manifests(db, is_wanted, ~_HAS_ENDED)
    return totals | {each.id: Totals.of(each) for each in live if isinstance(each, Manifest)}


@read_only
def removable_sessions(db: sa.Connection) -> list[RemovableSession | Damage]:
    """List the sessions that retention may remove, the most recently closed first."""
    columns = sa.select(*sessions.c["id", "closed_ns", "size_bytes"])
    query = columns.where(_IS_REMOVABLE, ~sessions.c.expired).order_by(sessions.c.closed_ns.desc())
    return [rows.check_numbers(row) or RemovableSession(*row) for row in db.execute(query)]


@read_only
def stored_bytes(db: sa.Connection) -> int:
    total = sa.select(sa.func.sum(sessions.c.size_bytes)).where(~sessions.c.expired)
    return int(db.scalar(total) or 0)
