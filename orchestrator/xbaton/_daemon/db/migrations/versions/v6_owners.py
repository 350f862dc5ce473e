"""The replicas, which of them owns each group and runs each session, and their questions.

No table changes, so a replica of revision 5 keeps working beside those that use these.
"""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    session = sa.ForeignKey("sessions.id", ondelete="CASCADE")
    owner = sa.ForeignKey("replicas.id", ondelete="CASCADE")
    op.create_table(
        "replicas",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("record", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "owners",
        sa.Column("group_name", sa.String(63), primary_key=True),
        sa.Column("replica_id", sa.Integer, owner, nullable=False),
    )
    op.create_table(
        "runs",
        sa.Column("session_id", sa.String(100), session, primary_key=True),
        sa.Column("replica_id", sa.Integer, sa.ForeignKey("replicas.id", ondelete="SET NULL")),
        sa.Column("has_turn", sa.Boolean, nullable=False),
        sa.Column("claim", sa.Text),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "questions",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("replica_id", sa.Integer, nullable=False),
        sa.Column("asked_ns", sa.BigInteger, nullable=False),
        sa.Column("question", sa.Text, nullable=False),
        sa.Column("answer", sa.LargeBinary),
    )
