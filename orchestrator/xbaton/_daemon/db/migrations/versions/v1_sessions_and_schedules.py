"""Sessions with their labels, and schedules with their firings."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("id", sa.String(100), primary_key=True),
        sa.Column("state", sa.String(20), nullable=False, index=True),
        sa.Column("group_name", sa.String(63), index=True),
        sa.Column("schedule", sa.String(63), index=True),
        sa.Column("pinned", sa.Boolean, nullable=False),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
        sa.Column("closed_ns", sa.BigInteger, index=True),
        sa.Column("idempotency_key", sa.String(64), index=True, unique=True),
        sa.Column("request_digest", sa.String(64)),
        sa.Column("manifest", sa.Text, nullable=False),
    )
    op.create_table(
        "labels",
        sa.Column(
            "session_id",
            sa.String(100),
            sa.ForeignKey("sessions.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("name", sa.String(63), primary_key=True),
        sa.Column("value", sa.String(256), nullable=False),
        sa.Index("ix_labels_name_value", "name", "value"),
    )
    op.create_table(
        "schedules",
        sa.Column("name", sa.String(63), primary_key=True),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("settled_ns", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "firings",
        sa.Column("schedule", sa.String(63), primary_key=True),
        sa.Column("slot_ns", sa.BigInteger, primary_key=True),
        sa.Column("session_id", sa.String(100)),
        sa.Column("skipped", sa.Text),
    )
