"""How a manifest is stored in rows, and put together again.

The hosts are nearly all of a manifest, so they are kept apart from the rest, which a listing reads.
An ended session has a row for each host, and their totals. Until then one column holds all hosts,
since recording starts only after the save, and 1,000 rows take longer to write than one value.
"""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from xbaton._daemon.db.damage import Damage, parse_manifest
from xbaton._daemon.db.tables import hosts, sessions
from xbaton._model.manifest import HostRecord, Manifest
from xbaton._model.totals import Totals

Condition = sa.ColumnElement[bool]

IS_OPEN = sessions.c.closed_ns.is_(None)
_HOST_LIST = TypeAdapter(list[HostRecord])


def has_id(session_id: str) -> Condition:
    return sessions.c.id == without_nul(session_id)


def without_nul(text: str) -> str:
    """Replace NUL, which PostgreSQL refuses even in a comparison, with a character never stored."""
    return text.replace("\0", "\1")


def as_integer(column: sa.Column[int]) -> sa.Cast[int]:
    """Read a damaged number as 0. SQLite lets any column hold any type."""
    return sa.cast(column, sa.BigInteger)


def update(
    db: sa.Connection, session_id: str, values: Mapping[str, object], *conditions: Condition
) -> bool:
    """Change a session's row if it meets the conditions, and return whether it did."""
    query = sessions.update().where(has_id(session_id), *conditions).values(**values)
    return bool(db.execute(query).rowcount)


def write_manifest(
    db: sa.Connection, manifest: Manifest, values: Mapping[str, object], *conditions: Condition
) -> bool:
    """Like `update`, but also replace the session's manifest."""
    if manifest.has_ended:
        of_hosts = {"live_hosts": None, **Totals.of(manifest).model_dump()}
    else:
        live_hosts = _HOST_LIST.dump_json(manifest.hosts).decode()
        of_hosts = {"live_hosts": live_hosts, "host_count": len(manifest.hosts)}
    header = {"state": manifest.state, "header": manifest.model_dump_json(exclude={"hosts"})}
    if not update(db, manifest.id, {**header, **of_hosts, **values}, *conditions):
        return False
    db.execute(hosts.delete().where(hosts.c.session_id == manifest.id))
    if manifest.has_ended and manifest.hosts:
        rows = [
            {"session_id": manifest.id, "position": position, "record": host.model_dump_json()}
            for position, host in enumerate(manifest.hosts)
        ]
        db.execute(hosts.insert(), rows)
    return True


def read_manifests(
    db: sa.Connection, *conditions: Condition, limit: int | None = None, with_hosts: bool = True
) -> list[Manifest | Damage]:
    """Return the sessions that meet the conditions, newest first."""
    columns = sessions.c["id", "header", "pinned", "closed_ns", "size_bytes", "host_count"]
    query = sa.select(*columns).where(*conditions).order_by(sessions.c.id.desc()).limit(limit)
    found = []
    for row in db.execute(query).all():
        manifest = check_numbers(row) or parse_manifest(row.id, row.header)
        if isinstance(manifest, Manifest):
            manifest.pinned = row.pinned
            if with_hosts:
                manifest = _add_hosts(db, manifest, row.host_count)
        found.append(manifest)
    return found


def check_numbers(row: Any) -> Damage | None:  # noqa: ANN401
    if isinstance(row.closed_ns, int | None) and isinstance(row.size_bytes, int):
        return None
    return Damage(row.id, "its end or its size is not a number")


def _add_hosts(db: sa.Connection, manifest: Manifest, host_count: int) -> Manifest | Damage:
    live_hosts = db.scalar(sa.select(sessions.c.live_hosts).where(has_id(manifest.id)))
    query = sa.select(sa.cast(hosts.c.record, sa.Text)).where(hosts.c.session_id == manifest.id)
    text = live_hosts or f"[{','.join(db.scalars(query.order_by(hosts.c.position)))}]"
    try:
        records = _HOST_LIST.validate_json(text)
    except ValidationError as error:
        return Damage.from_error(manifest.id, error, "hosts")
    if len(records) != host_count:
        return Damage(manifest.id, f"it has {len(records)} of its {host_count} hosts")
    # The migration leaves the hosts in the header of a damaged row, which may have been repaired.
    manifest.hosts += records
    return manifest
