"""Queries on the incidents that triggers have started sessions for."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass

import sqlalchemy as sa
from pydantic import ValidationError

from xbaton._daemon.db.database import read_only
from xbaton._daemon.db.store.replicas import all_configured
from xbaton._daemon.db.store.sessions import add_session
from xbaton._daemon.db.tables import incidents, labels, sessions
from xbaton._model.manifest import Manifest, State, Summary


@dataclass(frozen=True, slots=True)
class IncidentRecord:
    session_id: str
    trigger_name: str
    group_name: str
    record: str


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """The session that a trigger or a user started for an incident of some kind."""

    id: str
    kind: str
    created_ns: int
    since_ms: int
    has_failed: bool
    summary: Summary | None


def track_triggers(
    db: sa.Connection, ours: Collection[tuple[str, str]]
) -> dict[tuple[str, str], list[str]]:
    """Return the records of each trigger's name and group. Delete those that no replica has."""
    known = {trigger for each in all_configured(db) for trigger in each.triggers}
    records: dict[tuple[str, str], list[str]] = {trigger: [] for trigger in ours}
    for row in db.execute(incidents.select().order_by(incidents.c.session_id)).all():
        if (trigger := (row.trigger_name, row.group_name)) in records:
            records[trigger].append(row.record)
        elif trigger not in known:
            forget_incident(db, row.session_id)
    return records


def save_incident(db: sa.Connection, incident: IncidentRecord, new: Manifest | None) -> None:
    """Store an incident, and add a session in the same transaction, so that none starts twice."""
    if new:
        add_session(db, new, None)
    forget_incident(db, incident.session_id)
    db.execute(incidents.insert().values(asdict(incident)))


@read_only
def incident_diagnoses(db: sa.Connection, group: str, limit: int) -> list[Diagnosis]:
    """A group's latest diagnoses that have the label `incident`, newest first."""
    is_wanted = sessions.c.group_name == group, labels.c.name == "incident"
    query = sa.select(sessions.c.header).join_from(sessions, labels).where(*is_wanted)
    found = []
    for header in db.scalars(query.order_by(sessions.c.id.desc()).limit(limit)):
        with suppress(ValidationError, KeyError):  # The listing of sessions reports damage.
            it = Manifest.model_validate_json(header)
            if it.created_ns and it.policy.since_ms:
                facts = it.id, it.labels["incident"], it.created_ns, it.policy.since_ms
                found.append(Diagnosis(*facts, it.state is State.FAILED, it.summary))
    return found


def forget_incident(db: sa.Connection, session_id: str) -> None:
    db.execute(incidents.delete().where(incidents.c.session_id == session_id))
