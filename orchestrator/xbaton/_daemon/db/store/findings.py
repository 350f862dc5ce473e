"""Queries on findings across sessions: each group's latest, and the nodes that they blame."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import BaseModel, ValidationError

from xbaton._daemon.config.scope import Scope
from xbaton._daemon.db.database import read_only
from xbaton._daemon.db.store.scopes import session_within, within
from xbaton._daemon.db.tables import blames, sessions, worst_findings
from xbaton._model.culprits import Culprit, culprits_of
from xbaton._model.manifest import Manifest

_BLAMES_KEPT_NS = 180 * 86_400 * 10**9
_NO_NODE = ""


class LastFinding(BaseModel, frozen=True):
    """The worst finding of a session. It is stored, so only add fields."""

    session: str
    time_ns: int | None
    kind: str
    text: str
    culprits: list[Culprit]


@dataclass(frozen=True, slots=True)
class BlameCount:
    node: str
    kind: str
    group: str
    count: int
    last_ns: int


def save_worst_finding(db: sa.Connection, manifest: Manifest) -> None:
    db.execute(worst_findings.delete().where(worst_findings.c.session_id == manifest.id))
    if not (manifest.group and manifest.summary and manifest.summary.findings):
        return
    worst = manifest.summary.findings[0]
    record = LastFinding(
        session=manifest.id,
        time_ns=manifest.created_ns,
        kind=worst.kind,
        text=worst.text,
        culprits=culprits_of(manifest, worst.sources),
    )
    row = {"session_id": manifest.id, "group_name": manifest.group}
    db.execute(worst_findings.insert().values(record=record.model_dump_json(), **row))


@read_only
def last_findings(
    db: sa.Connection, groups: Collection[str], scope: Scope | None = None
) -> dict[str, LastFinding]:
    """For each of the groups, the worst finding of its latest visible session that has any.

    Not all of a group's sessions need be visible: Slurm gives an id to another user in the end.
    """
    group, session_id = worst_findings.c["group_name", "session_id"]
    latest = sa.select(sa.func.max(session_id)).where(group.in_(groups)).group_by(group)
    if scope:
        latest = latest.where(sa.exists().where(sessions.c.id == session_id, session_within(scope)))
    query = sa.select(group, worst_findings.c.record).where(session_id.in_(latest))
    found = {}
    for name, record in db.execute(query):
        with suppress(ValidationError):  # The session itself still has the finding.
            found[name] = LastFinding.model_validate_json(record)
    return found


def add_blames(
    db: sa.Connection, manifest: Manifest, kind: str, nodes: Collection[str], now_ns: int
) -> bool:
    """Count a session's findings of one kind against nodes. Return False if they were counted.

    Without nodes, a row that counts against none is kept, so that a repeat still shows.
    """
    is_same = blames.c.session_id == manifest.id, blames.c.kind == kind
    counted = db.scalars(sa.select(blames.c.node).where(*is_same))
    if not (new := set(nodes or [_NO_NODE]).difference(counted)):
        return False
    row = {"session_id": manifest.id, "kind": kind, "time_ns": now_ns}
    row |= {"group_name": manifest.group or "", "tenant": manifest.tenant}
    db.execute(blames.insert(), [{**row, "node": node} for node in sorted(new)])
    db.execute(blames.delete().where(blames.c.time_ns < now_ns - _BLAMES_KEPT_NS))
    return True


@read_only
def count_blames(db: sa.Connection, since_ns: int, scope: Scope | None) -> list[BlameCount]:
    keys = blames.c.node, blames.c.kind, blames.c.group_name
    query = sa.select(*keys, sa.func.count(), sa.func.max(blames.c.time_ns)).group_by(*keys)
    is_visible = within(scope, blames.c.group_name, blames.c.tenant)
    rows = db.execute(
        query.where(blames.c.time_ns >= since_ns, blames.c.node != _NO_NODE, is_visible)
    )
    return [BlameCount(*row) for row in rows]
