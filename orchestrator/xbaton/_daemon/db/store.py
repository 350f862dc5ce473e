"""Every query. Each function is one transaction, for `Database.run`."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from xbaton._daemon.db.damage import Damage, DamagedError, parse_manifest
from xbaton._daemon.db.tables import analyses, firings, labels, schedules, sessions
from xbaton._model.manifest import Manifest, State, Summary
from xbaton._session.progress import Progress
from xbaton_core.failpoints import failpoint


class Order(StrEnum):
    STOP = "stop"
    ABANDON = "abandon"
    DELETE = "delete"
    SKIP_ANALYSIS = "skip_analysis"


_FIRINGS_KEPT = 200
_TRIMMED_AT_ONCE = 200
_IS_OPEN = sessions.c.closed_ns.is_(None)
_IS_STAYING = sessions.c.asked.is_distinct_from(Order.DELETE)
_IS_REMOVABLE = ~_IS_OPEN & ~sessions.c.pinned
_UNDER_WAY = (State.PENDING, State.RUNNING)
_PROGRESS = TypeAdapter(Progress)


@dataclass(frozen=True, slots=True)
class Idempotency:
    key: str
    request_digest: str


@dataclass(frozen=True, slots=True)
class Filter:
    states: Sequence[State] = ()
    group: str | None = None
    schedule: str | None = None
    labels: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True, slots=True)
class Holding:
    """A closed session that is neither pinned nor expired."""

    id: str
    closed_ns: int
    size_bytes: int


@dataclass(frozen=True, slots=True)
class Analysis:
    summary: Summary | None = None
    report: bytes | None = None
    """Gzipped JSON."""
    absence: str | None = None
    """Why there is no report."""


@dataclass(frozen=True, slots=True)
class FiringRecord:
    slot_ns: int
    session_id: str | None = None
    skipped: str | None = None
    """Why no session was started."""


def add_session(db: sa.Connection, manifest: Manifest, idempotency: Idempotency | None) -> None:
    db.execute(
        sessions.insert().values(
            id=manifest.id,
            state=manifest.state,
            group_name=manifest.group,
            schedule=manifest.schedule,
            pinned=False,
            size_bytes=0,
            idempotency_key=idempotency and idempotency.key,
            request_digest=idempotency and idempotency.request_digest,
            manifest=manifest.model_dump_json(),
        )
    )
    for name, value in manifest.labels.items():
        db.execute(labels.insert().values(session_id=manifest.id, name=name, value=value))


def save_session(db: sa.Connection, manifest: Manifest, size_bytes: int | None = None) -> None:
    """Store a session's latest manifest. There is more to do for it until it is closed."""
    values = {"state": manifest.state, "manifest": manifest.model_dump_json(), "closed_ns": None}
    _update(db, manifest.id, values if size_bytes is None else {**values, "size_bytes": size_bytes})


def close_session(db: sa.Connection, session_id: str, now_ns: int) -> None:
    _update(db, session_id, {"closed_ns": now_ns, "asked": None, "progress": None})


def reopen_session(db: sa.Connection, manifest: Manifest) -> bool:
    values = {"state": manifest.state, "manifest": manifest.model_dump_json(), "closed_ns": None}
    conditions = ~_IS_OPEN, _IS_STAYING, ~sessions.c.expired
    if is_reopened := _update(db, manifest.id, {**values, "asked": Order.STOP}, *conditions):
        db.execute(analyses.delete().where(analyses.c.session_id == manifest.id))
    return is_reopened


def pin_session(db: sa.Connection, session_id: str, pinned: bool) -> bool:
    return _update(db, session_id, {"pinned": pinned}, _IS_STAYING)


def condemn_session(db: sa.Connection, session_id: str) -> Manifest | None:
    """Keep a session from being pinned or reopened while its files go, unless it already is."""
    if _update(db, session_id, {"asked": Order.DELETE}, _IS_REMOVABLE):
        return get_session(db, session_id)
    return None


def removable_session(db: sa.Connection, session_id: str) -> Manifest | None:
    """What `condemn_session` would return, without writing."""
    return get_session(db, session_id, _IS_REMOVABLE)


def is_pinned(db: sa.Connection, session_id: str) -> bool:
    return bool(db.scalar(sa.select(sessions.c.pinned).where(_is(session_id))))


def spare_session(db: sa.Connection, session_id: str) -> None:
    _update(db, session_id, {"asked": None})


def ask_to_stop(db: sa.Connection, session_id: str, *, abandon: bool) -> None:
    failpoint("database.ask_to_stop")
    order = Order.ABANDON if abandon else Order.STOP
    _update(
        db, session_id, {"asked": order}, _IS_OPEN, sessions.c.asked.is_distinct_from(Order.ABANDON)
    )


def ask_to_skip_analysis(db: sa.Connection, session_id: str) -> None:
    order = {"asked": Order.SKIP_ANALYSIS}
    _update(db, session_id, order, _IS_OPEN, sessions.c.state.not_in(_UNDER_WAY))


def count_analysis(db: sa.Connection, session_id: str, change: int = 1) -> int:
    """Return how many times it has now been begun. A change of -1 takes a try back."""
    earlier = db.scalar(
        sa.select(_integer(analyses.c.tries)).where(analyses.c.session_id == session_id)
    )
    _put_analysis(db, session_id, tries=(tries := int(earlier or 0) + change))
    return tries


def save_analysis(db: sa.Connection, manifest: Manifest, analysis: Analysis) -> None:
    _update(db, manifest.id, {"manifest": manifest.model_dump_json()})
    size_bytes = len(analysis.report or b"")
    _put_analysis(
        db, manifest.id, report=analysis.report, absence=analysis.absence, size_bytes=size_bytes
    )


def analysis_of(db: sa.Connection, session_id: str) -> Analysis | None:
    """None while it is still owed. The summary is in the manifest, and not here."""
    columns = sa.select(analyses.c.report, analyses.c.absence, sessions.c.closed_ns)
    query = columns.select_from(sessions.outerjoin(analyses)).where(_is(session_id))
    if not (row := db.execute(query).first()):
        return Analysis(absence="it has just been deleted")
    if row.report or row.absence:
        return Analysis(report=row.report, absence=row.absence)
    return Analysis(absence="it ended under an earlier xbaton") if row.closed_ns else None


def expire_session(db: sa.Connection, manifest: Manifest) -> None:
    """Keep the record of a condemned session whose files are gone."""
    text = manifest.model_dump_json()
    values = {"manifest": text, "expired": True, "size_bytes": 0, "asked": None}
    if not _update(db, manifest.id, values):
        return  # It was deleted meanwhile.
    length = sa.select(sa.func.length(analyses.c.report))
    report_bytes = db.scalar(length.where(analyses.c.session_id == manifest.id)) or 0
    _put_analysis(db, manifest.id, size_bytes=report_bytes + len(text))


def trim_analyses(db: sa.Connection, most_bytes: int) -> list[str]:
    """Drop the oldest reports until the rest fit, each with its session if that has expired."""
    size = _integer(analyses.c.size_bytes)
    if (over_bytes := (db.scalar(sa.select(sa.func.sum(size))) or 0) - most_bytes) <= 0:
        return []
    columns = sa.select(sessions.c.id, sessions.c.expired, size.label("size_bytes")).join_from(
        analyses, sessions
    )
    over_bytes -= (
        db.scalar(columns.with_only_columns(sa.func.sum(size)).where(sessions.c.pinned)) or 0
    )
    oldest = columns.where(size > 0, ~sessions.c.pinned, ~_IS_OPEN, _IS_STAYING)
    query = oldest.order_by(sessions.c.id).limit(_TRIMMED_AT_ONCE).with_for_update(of=sessions)
    trimmed = []
    for row in db.execute(query).all():
        if over_bytes <= 0:
            break
        if row.expired:
            delete_session(db, row.id)
        else:
            absence = "retention.max_report_bytes removed it; download the session to analyse it"
            _put_analysis(db, row.id, report=None, absence=absence, size_bytes=0)
        over_bytes -= row.size_bytes
        trimmed.append(row.id)
    return trimmed


def exchange(
    db: sa.Connection, known: Collection[str], news: Mapping[str, Progress]
) -> tuple[list[Manifest | Damage], dict[str, Order]]:
    """Record the leader's news. Return the open sessions that it does not know, and all orders."""
    for session_id, progress in news.items():
        _update(db, session_id, {"progress": _PROGRESS.dump_json(progress).decode()}, _IS_OPEN)
    rows = db.execute(sa.select(sessions.c.id, sessions.c.asked).where(_IS_OPEN)).all()
    unknown = [row.id for row in rows if row.id not in known]
    manifests = _manifests(db, sessions.c.id.in_(unknown))[::-1] if unknown else []
    return manifests, {row.id: Order(row.asked) for row in rows if row.asked in tuple(Order)}


def progress_of(db: sa.Connection, session_id: str) -> Progress | None:
    """None once it has ended."""
    query = sa.select(sessions.c.progress).where(_is(session_id), sessions.c.state.in_(_UNDER_WAY))
    if not (row := db.execute(query).first()):
        return None
    if row.progress:
        with suppress(ValidationError):  # The leader writes it anew at its next change.
            return _PROGRESS.validate_json(row.progress)
    return Progress("queued", [])


def is_open(db: sa.Connection, session_id: str) -> bool:
    return bool(db.scalar(sa.select(sessions.c.id).where(_is(session_id), _IS_OPEN)))


def load(db: sa.Connection) -> tuple[int, int]:
    states = list(db.scalars(sa.select(sessions.c.state).where(_IS_OPEN)))
    return states.count(State.PENDING), states.count(State.RUNNING)


def delete_session(db: sa.Connection, session_id: str) -> None:
    db.execute(sessions.delete().where(sessions.c.id == session_id))


def get_session(
    db: sa.Connection, session_id: str, *conditions: sa.ColumnElement[bool]
) -> Manifest | None:
    """Raise DamagedError if its row cannot be read."""
    found = next(iter(_manifests(db, _is(session_id), *conditions)), None)
    if isinstance(found, Damage):
        raise DamagedError(found)
    return found


def has_sessions(db: sa.Connection) -> bool:
    return db.scalar(sa.select(sessions.c.id).limit(1)) is not None


def find_by_key(db: sa.Connection, key: str) -> tuple[str, str] | None:
    """Return the id and the request's digest of the session that an idempotency key began."""
    columns = sa.select(sessions.c.id, sessions.c.request_digest)
    row = db.execute(columns.where(sessions.c.idempotency_key == key)).first()
    return (row.id, row.request_digest) if row else None


def list_sessions(
    db: sa.Connection, wanted: Filter, before_id: str | None, limit: int
) -> list[Manifest | Damage]:
    conditions: list[sa.ColumnElement[bool]] = [
        sessions.c.id.in_(
            sa.select(labels.c.session_id).where(
                labels.c.name == name, labels.c.value == _storable(value)
            )
        )
        for name, value in wanted.labels
    ]
    if wanted.states:
        conditions.append(sessions.c.state.in_(wanted.states))
    if wanted.group is not None:
        conditions.append(sessions.c.group_name == wanted.group)
    if wanted.schedule is not None:
        conditions.append(sessions.c.schedule == wanted.schedule)
    if before_id:
        conditions.append(sessions.c.id < before_id)
    return _manifests(db, *conditions, limit=limit)


def holdings(db: sa.Connection) -> list[Holding | Damage]:
    """The last to end comes first."""
    closed_ns = sessions.c.closed_ns
    columns = sa.select(sessions.c.id, closed_ns, sessions.c.size_bytes)
    query = columns.where(closed_ns.is_not(None), ~sessions.c.pinned, ~sessions.c.expired)
    rows = db.execute(query.order_by(closed_ns.desc()))
    return [_damaged_numbers(row) or Holding(*row) for row in rows]


def stored_bytes(db: sa.Connection) -> int:
    total = sa.select(sa.func.sum(sessions.c.size_bytes)).where(~sessions.c.expired)
    return int(db.scalar(total) or 0)


def track_schedules(
    db: sa.Connection, fingerprints: Mapping[str, str], now_ns: int
) -> dict[str, int]:
    """Return how far each schedule is settled. A new or retimed one owes nothing before now."""
    settled = {}
    for row in db.execute(schedules.select()).all():
        if fingerprints.get(row.name) == row.fingerprint and isinstance(row.settled_ns, int):
            settled[row.name] = row.settled_ns
        else:
            db.execute(schedules.delete().where(schedules.c.name == row.name))
    is_damaged = firings.c.slot_ns != _integer(firings.c.slot_ns)
    db.execute(firings.delete().where(firings.c.schedule.not_in(fingerprints) | is_damaged))
    for name in fingerprints.keys() - settled.keys():
        last_ns = db.scalar(
            sa.select(sa.func.max(firings.c.slot_ns)).where(firings.c.schedule == name)
        )
        settled[name] = max(now_ns, last_ns or 0)
        values = {"name": name, "fingerprint": fingerprints[name], "settled_ns": settled[name]}
        db.execute(schedules.insert().values(values))
    return settled


def record_firing(
    db: sa.Connection, name: str, firing: FiringRecord, manifest: Manifest | None
) -> None:
    """Settle a slot together with the session that it began, so that it cannot fire twice."""
    if manifest:
        add_session(db, manifest, None)
    db.execute(firings.insert().values(schedule=name, **asdict(firing)))
    db.execute(schedules.update().where(schedules.c.name == name).values(settled_ns=firing.slot_ns))
    of_schedule = firings.c.schedule == name
    newest = sa.select(firings.c.slot_ns).where(of_schedule).order_by(firings.c.slot_ns.desc())
    if (cutoff_ns := db.scalar(newest.offset(_FIRINGS_KEPT).limit(1))) is not None:
        db.execute(firings.delete().where(of_schedule, firings.c.slot_ns <= cutoff_ns))


def rewind_schedule(db: sa.Connection, name: str, now_ns: int) -> None:
    db.execute(firings.delete().where(firings.c.schedule == name, firings.c.slot_ns > now_ns))
    db.execute(schedules.update().where(schedules.c.name == name).values(settled_ns=now_ns))


def try_writing(db: sa.Connection) -> None:
    """Change nothing, in a way that needs a working disk."""
    db.execute(schedules.insert().values(name="", fingerprint="", settled_ns=0))
    db.execute(schedules.delete().where(schedules.c.name == ""))


def recent_firings(db: sa.Connection, name: str) -> list[FiringRecord]:
    columns = sa.select(firings.c.slot_ns, firings.c.session_id, firings.c.skipped)
    query = columns.where(firings.c.schedule == name).order_by(firings.c.slot_ns.desc())
    return [FiringRecord(*row) for row in db.execute(query)]


def _storable(text: str) -> str:
    """PostgreSQL refuses even to compare with a NUL. Nothing that we store has either character."""
    return text.replace("\0", "\1")


def _integer(column: sa.Column[int]) -> sa.Cast[int]:
    """SQLite lets any column hold anything. This reads what is no number as 0."""
    return sa.cast(column, sa.BigInteger)


def _is(session_id: str) -> sa.ColumnElement[bool]:
    return sessions.c.id == _storable(session_id)


def _update(
    db: sa.Connection,
    session_id: str,
    values: Mapping[str, object],
    *conditions: sa.ColumnElement[bool],
) -> bool:
    query = sessions.update().where(_is(session_id), *conditions).values(**values)
    return bool(db.execute(query).rowcount)


def _put_analysis(db: sa.Connection, session_id: str, **values: object) -> None:
    query = analyses.update().where(analyses.c.session_id == session_id).values(values)
    if not db.execute(query).rowcount:
        blank = {"session_id": session_id, "size_bytes": 0, "tries": 0}
        db.execute(analyses.insert().values(blank | values))


def _manifests(
    db: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None
) -> list[Manifest | Damage]:
    columns = sessions.c["id", "manifest", "pinned", "closed_ns", "size_bytes"]
    query = sa.select(*columns).where(*conditions).order_by(sessions.c.id.desc()).limit(limit)
    found = []
    for row in db.execute(query):
        manifest = _damaged_numbers(row) or parse_manifest(row.id, row.manifest)
        if isinstance(manifest, Manifest):
            manifest.pinned = row.pinned
        found.append(manifest)
    return found


def _damaged_numbers(row: Any) -> Damage | None:  # noqa: ANN401
    if isinstance(row.closed_ns, int | None) and isinstance(row.size_bytes, int):
        return None
    return Damage(row.id, "its end or its size is not a number")
