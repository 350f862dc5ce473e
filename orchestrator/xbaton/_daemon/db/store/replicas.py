"""Queries on the roster of replicas, the groups that each owns, and their questions to each other.

All but `join` and the asking of questions are for `Database.run_fenced`.
"""

from collections.abc import Collection
from contextlib import suppress
from uuid import uuid4

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError
from sqlalchemy.dialects.postgresql import insert

from xbaton._daemon.db import postgres
from xbaton._daemon.db.database import DatabaseError, read_only
from xbaton._daemon.db.tables import owners, questions, replicas
from xbaton._daemon.share import Configured, Replica, Roster

_REPLICA = TypeAdapter(Replica)
_QUESTION_KEPT_NS = 60 * 10**9
_IS_UNANSWERED = questions.c.answer.is_(None)
_ROLL_CALL = sa.select(
    replicas.c.id,
    replicas.c.revision,
    postgres.is_term_over(replicas.c.id).label("is_gone"),
    sa.exists().where(questions.c.replica_id == replicas.c.id, _IS_UNANSWERED).label("is_asked"),
)


def join(db: sa.Connection, replica: Replica) -> int | None:
    """Begin a term, and return our id for it. Return None while an older xbaton leads."""
    postgres.end_term(db)
    if not postgres.exclude_older_leaders(db):
        return None
    row = replicas.insert().values(revision=0, record=_REPLICA.dump_json(replica).decode())
    replica_id: int = db.execute(row.returning(replicas.c.id)).scalar_one()
    postgres.begin_term(db, replica_id)
    return replica_id


def call_roll(db: sa.Connection) -> tuple[dict[int, int], bool]:
    """Strike off the replicas whose terms are over, which frees their groups and sessions.

    Return the revision of each that is left, and whether a question waits for us.
    """
    rows, our_id = {row.id: row for row in db.execute(_ROLL_CALL)}, postgres.replica_id(db)
    if our_id not in rows:  # The database was restored, or edited by hand.
        raise DatabaseError("this replica is missing from the table `replicas`")
    if gone := [key for key, row in rows.items() if row.is_gone and key != our_id]:
        db.execute(replicas.delete().where(replicas.c.id.in_(gone)))
    revisions = {key: row.revision for key, row in rows.items() if key not in gone}
    return revisions, rows[our_id].is_asked


def read_roster(db: sa.Connection) -> tuple[Roster, dict[int, int]]:
    """Return the roster, and each replica's revision as it was no later than that."""
    rows = db.execute(replicas.select().order_by(replicas.c.id)).all()
    listed = {row.id: _parse(row.record) for row in rows}
    held = {row.group_name: row.replica_id for row in db.execute(owners.select())}
    # A replica that joined between the two queries is seen at the next roll call.
    roster = Roster(listed, {group: key for group, key in held.items() if key in listed})
    return roster, {row.id: row.revision for row in rows}


def all_configured(db: sa.Connection) -> list[Configured]:
    """What each replica's configuration holds. The list is empty if the database is not shared."""
    return [_parse(text).configured for text in db.scalars(sa.select(replicas.c.record))]


def update_replica(db: sa.Connection, replica: Replica) -> None:
    _revise(db, record=_REPLICA.dump_json(replica).decode())


def take_groups(db: sa.Connection, groups: Collection[str]) -> None:
    """Become the owner of those of the groups that have none."""
    our_id = postgres.replica_id(db)
    # In one order, so that two replicas cannot wait for each other's rows.
    rows = [{"group_name": group, "replica_id": our_id} for group in sorted(groups)]
    db.execute(insert(owners).on_conflict_do_nothing(), rows)
    _revise(db)


def give_up_groups(db: sa.Connection, groups: Collection[str]) -> None:
    is_ours = owners.c.replica_id == postgres.replica_id(db)
    db.execute(owners.delete().where(is_ours, owners.c.group_name.in_(groups)))
    _revise(db)


def ask_question(db: sa.Connection, replica_id: int, question: str, now_ns: int) -> str:
    """Leave a question for a replica, and return its id. Clear away those that nobody awaits."""
    db.execute(questions.delete().where(questions.c.asked_ns < now_ns - _QUESTION_KEPT_NS))
    row = {"id": uuid4().hex, "replica_id": replica_id, "asked_ns": now_ns, "question": question}
    db.execute(questions.insert().values(row))
    return str(row["id"])


def open_questions(db: sa.Connection) -> dict[str, str]:
    is_for_us = questions.c.replica_id == postgres.replica_id(db)
    query = sa.select(questions.c.id, questions.c.question).where(is_for_us, _IS_UNANSWERED)
    return {row.id: row.question for row in db.execute(query)}


def answer_question(db: sa.Connection, question_id: str, answer: bytes) -> None:
    db.execute(questions.update().where(questions.c.id == question_id).values(answer=answer))


@read_only
def answer_to(db: sa.Connection, question_id: str) -> bytes | None:
    query = sa.select(questions.c.answer).where(questions.c.id == question_id)
    answer: bytes | None = db.scalar(query)
    return answer


def forget_question(db: sa.Connection, question_id: str) -> None:
    db.execute(questions.delete().where(questions.c.id == question_id))


def _revise(db: sa.Connection, **values: str) -> None:
    """Raise our revision, so that the others read the roster again."""
    query = replicas.update().where(replicas.c.id == postgres.replica_id(db))
    db.execute(query.values(revision=replicas.c.revision + 1, **values))


def _parse(record: str) -> Replica:
    with suppress(ValidationError):
        return _REPLICA.validate_json(record)
    return Replica("unreadable")  # It is given no group, and soon writes its record again.
