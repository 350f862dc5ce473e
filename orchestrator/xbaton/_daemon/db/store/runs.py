"""Queries on which replica runs each open session, and on whose turn it is to use a host.

All are for `Database.run_fenced`.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError
from sqlalchemy.dialects.postgresql import insert

from xbaton._daemon.claim import Claim
from xbaton._daemon.db import postgres
from xbaton._daemon.db.damage import Damage
from xbaton._daemon.db.store.rows import IS_OPEN, read_manifests
from xbaton._daemon.db.store.sessions import UserRequest, save_progress, save_session
from xbaton._daemon.db.tables import runs, sessions
from xbaton._model.manifest import Manifest
from xbaton._session.progress import Progress

_CLAIM = TypeAdapter(Claim)
_OPEN_SESSIONS = (
    sa.select(*sessions.c["id", "group_name", "asked"])
    .add_columns(*runs.c["replica_id", "has_turn", "revision"])
    .select_from(sessions.outerjoin(runs))
    .where(IS_OPEN)
)


@dataclass(frozen=True, slots=True)
class OpenSession:
    id: str
    group: str | None
    request: UserRequest | None
    replica_id: int | None
    """Who runs it, if anybody does."""
    has_turn: bool
    revision: int | None
    """Changes whenever its claim does."""


def sync_sessions(
    db: sa.Connection, progress: Mapping[str, Progress], claims: Collection[Claim]
) -> list[OpenSession]:
    """Save what has changed about our sessions, and list all open ones."""
    if progress:
        save_progress(db, progress)
    _save_claims(db, claims)
    return [
        OpenSession(key, group, UserRequest.parse(asked), replica_id, bool(has_turn), revision)
        for key, group, asked, replica_id, has_turn, revision in db.execute(_OPEN_SESSIONS)
    ]


def read_claims(
    db: sa.Connection, session_ids: Collection[str]
) -> tuple[dict[str, Claim], list[Manifest | Damage]]:
    """Return the claims that were published, and the manifests of the other sessions."""
    claims = _claims(db, runs.c.session_id.in_(session_ids))
    rest = [each for each in session_ids if each not in claims]
    return claims, read_manifests(db, sessions.c.id.in_(rest), IS_OPEN) if rest else []


def take_sessions(db: sa.Connection, session_ids: Collection[str]) -> list[Manifest | Damage]:
    """Take those of the open sessions that nobody runs, and return them, oldest first."""
    our_id = postgres.replica_id(db)
    # The lock keeps a session from being closed or deleted under us. A locked one can wait.
    wanted = sa.select(sessions.c.id).where(sessions.c.id.in_(session_ids), IS_OPEN)
    if not (ids := db.scalars(wanted.with_for_update(skip_locked=True)).all()):
        return []
    blanks = [{"session_id": each, "has_turn": False, "revision": 0} for each in ids]
    db.execute(insert(runs).on_conflict_do_nothing(), blanks)
    take = runs.update().where(runs.c.session_id.in_(ids), runs.c.replica_id.is_(None))
    taken = db.execute(take.values(replica_id=our_id).returning(runs)).all()
    found = read_manifests(db, sessions.c.id.in_([row.session_id for row in taken]))[::-1]
    # A session that its last replica did not get to arm waits for its turn again.
    armed = {each.id for each in found if isinstance(each, Manifest) and each.start_ns}
    if unarmed := {row.session_id for row in taken if row.has_turn} - armed:
        db.execute(runs.update().where(runs.c.session_id.in_(unarmed)).values(has_turn=False))
    return found


def give_up_sessions(db: sa.Connection, session_ids: Collection[str]) -> None:
    is_ours = runs.c.replica_id == postgres.replica_id(db)
    db.execute(runs.delete().where(is_ours, runs.c.session_id.in_(session_ids)))


def requeue_session(db: sa.Connection, pending: Manifest) -> None:
    """Put one of our sessions back, to be taken and to wait for its turn as a new one does."""
    save_session(db, pending)
    give_up_sessions(db, [pending.id])


def take_turns(db: sa.Connection, claims: Collection[Claim]) -> set[str]:
    """Give sessions their hosts, unless another replica uses one. Return the ids that got them.

    A queue's view of the others is a moment old, so the database has the last word.
    """
    if not postgres.try_to_lock_turns(db):
        return set()
    is_theirs = runs.c.replica_id.is_distinct_from(postgres.replica_id(db))
    is_open = runs.c.session_id.in_(sa.select(sessions.c.id).where(IS_OPEN))
    theirs = _claims(db, runs.c.has_turn, is_theirs, is_open).values()
    in_use = {host for claim in theirs for host in claim.hosts}
    granted = [claim for claim in claims if in_use.isdisjoint(claim.hosts)]
    _save_claims(db, granted, has_turn=True)
    return {claim.session_id for claim in granted}


def _save_claims(db: sa.Connection, claims: Collection[Claim], **values: bool) -> None:
    rows = [{"key": each.session_id, "claim": _CLAIM.dump_json(each).decode()} for each in claims]
    if rows:
        is_ours = runs.c.replica_id == postgres.replica_id(db)
        query = runs.update().where(runs.c.session_id == sa.bindparam("key"), is_ours)
        db.execute(query.values(revision=runs.c.revision + 1, **values), rows)


def _claims(db: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[str, Claim]:
    claims = {}
    for row in db.execute(sa.select(runs.c.session_id, runs.c.claim).where(*conditions)):
        with suppress(ValidationError):  # It is not published yet.
            claims[row.session_id] = _CLAIM.validate_json(row.claim or "")
    return claims
