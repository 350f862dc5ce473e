"""The database's tables as they are today. Each change to them needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    false,
)

metadata = MetaData()

sessions = Table(
    "sessions",
    metadata,
    Column("id", String(100), primary_key=True),
    Column("state", String(20), nullable=False, index=True),
    Column("group_name", String(63), index=True),
    Column("schedule", String(63), index=True),
    Column("pinned", Boolean, nullable=False),
    Column("size_bytes", BigInteger, nullable=False),
    # Null while anything is left to do for it, even the analysis and the webhook.
    Column("closed_ns", BigInteger, index=True),
    Column("idempotency_key", String(64), index=True, unique=True),
    Column("request_digest", String(64)),
    Column("manifest", Text, nullable=False),
    # An order that the leader has yet to hear, or that a replica is carrying out.
    Column("asked", String(20)),
    # What the leader last saw the hosts doing.
    Column("progress", Text),
    Column("expired", Boolean, nullable=False, server_default=false(), index=True),
)

analyses = Table(
    "analyses",
    metadata,
    Column("session_id", ForeignKey("sessions.id", ondelete="CASCADE"), primary_key=True),
    # Of the report, and of the manifest too once that is all there is. Summed from the index.
    Column("size_bytes", BigInteger, nullable=False, index=True),
    Column("tries", Integer, nullable=False),
    # Why there is no report. Both are null while it is under way.
    Column("absence", Text),
    Column("report", LargeBinary),
)

labels = Table(
    "labels",
    metadata,
    Column("session_id", ForeignKey("sessions.id", ondelete="CASCADE"), primary_key=True),
    Column("name", String(63), primary_key=True),
    Column("value", String(256), nullable=False),
    Index("ix_labels_name_value", "name", "value"),
)

schedules = Table(
    "schedules",
    metadata,
    Column("name", String(63), primary_key=True),
    Column("fingerprint", Text, nullable=False),
    # Every slot up to here has fired or was skipped.
    Column("settled_ns", BigInteger, nullable=False),
)

firings = Table(
    "firings",
    metadata,
    Column("schedule", String(63), primary_key=True),
    Column("slot_ns", BigInteger, primary_key=True),
    Column("session_id", String(100)),
    Column("skipped", Text),
)
