"""What replicas tell each other about a session."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("asked", sa.String(20)))
    op.add_column("sessions", sa.Column("progress", sa.Text))
