"""The jobs that were found, each session's tenant and worst finding, and the hosts at fault.

No table changes, so a replica of revision 6 keeps working beside those that use these.
"""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def _session_key() -> sa.Column[str]:
    session = sa.ForeignKey("sessions.id", ondelete="CASCADE")
    return sa.Column("session_id", sa.String(100), session, primary_key=True)


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("group_name", sa.String(63), primary_key=True),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("seen_ns", sa.BigInteger, nullable=False),
        sa.Column("ended_ns", sa.BigInteger, index=True),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_table(
        "session_tenants", _session_key(), sa.Column("tenant", sa.Text, nullable=False, index=True)
    )
    op.create_table(
        "worst_findings",
        _session_key(),
        sa.Column("group_name", sa.String(63), nullable=False),
        sa.Column("record", sa.Text, nullable=False),
        sa.Index("ix_worst_findings_group_name_session_id", "group_name", "session_id"),
    )
    op.create_table(
        "blames",
        sa.Column("session_id", sa.String(100), primary_key=True),
        sa.Column("kind", sa.String(63), primary_key=True),
        sa.Column("node", sa.Text, primary_key=True),
        sa.Column("time_ns", sa.BigInteger, nullable=False, index=True),
        sa.Column("group_name", sa.String(63), nullable=False),
        sa.Column("tenant", sa.Text),
    )
