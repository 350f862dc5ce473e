"""Each session's trigger, the incidents that triggers remember, and each group's step times."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("trigger_name", sa.String(63), index=True))
    op.create_table(
        "incidents",
        sa.Column("session_id", sa.String(100), primary_key=True),
        sa.Column("trigger_name", sa.String(63), nullable=False),
        sa.Column("group_name", sa.String(63), nullable=False),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_table(
        "step_times",
        sa.Column("group_name", sa.String(63), primary_key=True),
        sa.Column("span_s", sa.Integer, primary_key=True),
        sa.Column("time_ns", sa.BigInteger, primary_key=True),
        sa.Column("step_ms", sa.Double, nullable=False),
        sa.Column("steps_per_second", sa.Double, nullable=False),
        sa.Index("ix_step_times_span_s_time_ns", "span_s", "time_ns"),
    )
