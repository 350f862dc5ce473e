"""A row for each host, and each session's totals, so that listings need not read hosts.

Older replicas may still be running. Renaming `manifest` makes their reads and writes of sessions
fail, where they would otherwise serve sessions without hosts, or store hosts that nobody reads.
"""

import sqlalchemy as sa
from alembic import op
from pydantic_core import from_json, to_json

from xbaton._daemon.db.damage import Damage, parse_manifest
from xbaton._model.totals import Totals

revision = "4"
down_revision = "3"

_TOTALS = ("host_count", "ok_host_count", "trace_bytes", "recorded_ns")


def upgrade() -> None:
    # First, since this locks the table: no older replica can write while the rows are split.
    op.execute("ALTER TABLE sessions RENAME COLUMN manifest TO header")
    for name in _TOTALS:
        column = sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
        op.add_column("sessions", column)
    op.add_column("sessions", sa.Column("live_hosts", sa.Text))
    owner = sa.ForeignKey("sessions.id", ondelete="CASCADE")
    hosts = op.create_table(
        "hosts",
        sa.Column("session_id", sa.String(100), owner, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("record", sa.Text, nullable=False),
    )
    db, sessions = op.get_bind(), sa.table("sessions", *map(sa.column, ("id", "header", *_TOTALS)))
    for session_id in db.scalars(sa.select(sessions.c.id)).all():  # One manifest at a time.
        is_this = sessions.c.id == session_id
        text = db.scalar(sa.select(sessions.c.header).where(is_this)) or ""
        if isinstance(manifest := parse_manifest(session_id, text), Damage):
            continue  # The row stays as it is, for an operator to repair.
        header = from_json(text)  # Unlike the model, plain JSON keeps unknown fields.
        rows = [
            {"session_id": session_id, "position": position, "record": to_json(host).decode()}
            for position, host in enumerate(header.pop("hosts", ()))
        ]
        op.bulk_insert(hosts, rows)
        totals = Totals.of(manifest).model_dump(include=set(_TOTALS))
        values = {"header": to_json(header).decode(), **totals}
        db.execute(sessions.update().where(is_this).values(values))
