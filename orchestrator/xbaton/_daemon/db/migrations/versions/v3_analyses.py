"""Each session's analysis, and records that outlive their traces."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column(
        "sessions",
        sa.Column("expired", sa.Boolean, nullable=False, server_default=sa.false(), index=True),
    )
    op.create_table(
        "analyses",
        sa.Column(
            "session_id",
            sa.String(100),
            sa.ForeignKey("sessions.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("size_bytes", sa.BigInteger, nullable=False, index=True),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("absence", sa.Text),
        sa.Column("report", sa.LargeBinary),
    )
