"""Queries on schedules and their firings. A slot is settled once it has fired or was skipped."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace

import sqlalchemy as sa
from sqlalchemy import Connection

from xbaton._daemon.db.database import read_only
from xbaton._daemon.db.store.replicas import all_configured
from xbaton._daemon.db.store.rows import as_integer
from xbaton._daemon.db.store.sessions import add_session
from xbaton._daemon.db.tables import firings, schedules
from xbaton._model.manifest import Manifest

_MAX_FIRINGS_KEPT = 200
# What a schedule that counts steps has settled before it has seen a job.
_NO_STEP = -1


@dataclass(frozen=True, slots=True)
class FiringRecord:
    slot_ns: int
    """When it was due. If the schedule counts steps, when it fired or was skipped."""
    session_id: str | None = None
    skipped: str | None = None
    """Why no session was started."""


def track_schedules(
    db: Connection,
    fingerprints: Mapping[str, str],
    now_ns: int,
    counting_steps: Collection[str] = (),
) -> dict[str, int]:
    """Make the rows match our schedules, and return the time that each is settled up to.

    A new or retimed schedule starts at `now_ns`, or at its last firing if that is later. Schedules
    that no replica has are forgotten. Those `counting_steps` have no time; see `settled_step`.
    """
    settled = {}
    theirs = {name for each in all_configured(db) for name in each.schedules} - fingerprints.keys()
    for row in db.execute(schedules.select().order_by(schedules.c.name)).all():
        if fingerprints.get(row.name) == row.fingerprint and isinstance(row.settled_ns, int):
            settled[row.name] = row.settled_ns
        elif row.name not in theirs:
            db.execute(schedules.delete().where(schedules.c.name == row.name))
    is_damaged = firings.c.slot_ns != as_integer(firings.c.slot_ns)
    is_unknown = firings.c.schedule.not_in([*fingerprints, *theirs])
    db.execute(firings.delete().where(is_unknown | is_damaged))
    for name in fingerprints.keys() - settled.keys():
        settled[name] = _NO_STEP if name in counting_steps else max(now_ns, _last_slot_ns(db, name))
        values = {"name": name, "fingerprint": fingerprints[name], "settled_ns": settled[name]}
        db.execute(schedules.insert().values(values))
    return {name: each for name, each in settled.items() if name not in counting_steps}


def record_firing(
    db: Connection, name: str, firing: FiringRecord, manifest: Manifest | None
) -> bool:
    """Settle a slot and add its session in one transaction, so that no slot fires twice.

    Return False if it is settled already: replicas may disagree on a schedule's group for a while.
    """
    is_due = schedules.c.name == name, schedules.c.settled_ns < firing.slot_ns
    db.execute(schedules.update().where(*is_due).values(settled_ns=firing.slot_ns))  # Locks it.
    of_schedule = firings.c.schedule == name
    if db.execute(firings.select().where(of_schedule, firings.c.slot_ns == firing.slot_ns)).first():
        return False
    _add_firing(db, name, firing, manifest)
    return True


@read_only
def settled_step(db: Connection, name: str, fingerprint: str) -> int | None:
    """The last settled slot of a schedule that counts steps, or None if it has seen no job."""
    is_current = schedules.c.name == name, schedules.c.fingerprint == fingerprint
    step = db.scalar(sa.select(as_integer(schedules.c.settled_ns)).where(*is_current))
    return None if step == _NO_STEP else step


def settle_step(
    db: Connection,
    name: str,
    steps: tuple[int | None, int],
    firing: FiringRecord | None,
    manifest: Manifest | None,
) -> bool:
    """Like `record_firing`, but move the settled step from the first of `steps` to the second.

    Return False if it is no longer at the first. A job can go back, so the larger need not win.
    """
    old, new = steps
    is_at_old = schedules.c.settled_ns == (_NO_STEP if old is None else old)
    move = schedules.update().where(schedules.c.name == name, is_at_old).values(settled_ns=new)
    if (is_moved := bool(db.execute(move).rowcount)) and firing:
        slot_ns = max(firing.slot_ns, _last_slot_ns(db, name) + 1)  # It is the key, and the order.
        _add_firing(db, name, replace(firing, slot_ns=slot_ns), manifest)
    return is_moved


def _last_slot_ns(db: Connection, name: str) -> int:
    latest = sa.select(sa.func.max(firings.c.slot_ns)).where(firings.c.schedule == name)
    return db.scalar(latest) or 0


def _add_firing(db: Connection, name: str, firing: FiringRecord, manifest: Manifest | None) -> None:
    of_schedule = firings.c.schedule == name
    if manifest:
        add_session(db, manifest, None)
    db.execute(firings.insert().values(schedule=name, **asdict(firing)))
    newest = sa.select(firings.c.slot_ns).where(of_schedule).order_by(firings.c.slot_ns.desc())
    if (cutoff_ns := db.scalar(newest.offset(_MAX_FIRINGS_KEPT).limit(1))) is not None:
        db.execute(firings.delete().where(of_schedule, firings.c.slot_ns <= cutoff_ns))


def rewind_schedule(db: Connection, name: str, now_ns: int) -> None:
    db.execute(firings.delete().where(firings.c.schedule == name, firings.c.slot_ns > now_ns))
    db.execute(schedules.update().where(schedules.c.name == name).values(settled_ns=now_ns))


def try_writing(db: Connection) -> None:
    """Check that the database takes writes, by adding a row and deleting it."""
    db.execute(schedules.insert().values(name="", fingerprint="", settled_ns=0))
    db.execute(schedules.delete().where(schedules.c.name == ""))


@read_only
def recent_firings(db: Connection, name: str) -> list[FiringRecord]:
    columns = sa.select(firings.c.slot_ns, firings.c.session_id, firings.c.skipped)
    query = columns.where(firings.c.schedule == name).order_by(firings.c.slot_ns.desc())
    return [FiringRecord(*row) for row in db.execute(query)]
