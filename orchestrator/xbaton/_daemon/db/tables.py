"""The database's tables as they are today. Each change to them needs a migration."""

import sqlalchemy as sa

metadata = sa.MetaData()


def _session_key() -> sa.Column[str]:
    owner = sa.ForeignKey("sessions.id", ondelete="CASCADE")
    return sa.Column("session_id", owner, primary_key=True)


sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("id", sa.String(100), primary_key=True),
    sa.Column("state", sa.String(20), nullable=False, index=True),
    sa.Column("group_name", sa.String(63), index=True),
    sa.Column("schedule", sa.String(63), index=True),
    sa.Column("pinned", sa.Boolean, nullable=False),
    sa.Column("size_bytes", sa.BigInteger, nullable=False),
    # Null while the session is open: some work remains, if only the analysis or the webhook.
    sa.Column("closed_ns", sa.BigInteger, index=True),
    sa.Column("idempotency_key", sa.String(64), index=True, unique=True),
    sa.Column("request_digest", sa.String(64)),
    # The manifest without its hosts, as JSON.
    sa.Column("header", sa.Text, nullable=False),
    # A user's request that the session's replica has yet to read, or that is being carried out.
    sa.Column("asked", sa.String(20)),
    # What its replica last saw the hosts doing, as JSON.
    sa.Column("progress", sa.Text),
    sa.Column("expired", sa.Boolean, nullable=False, server_default=sa.false(), index=True),
    # The fields of `Totals`. Only `host_count` is kept up to date until the session has ended.
    sa.Column("host_count", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("ok_host_count", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("trace_bytes", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("recorded_ns", sa.BigInteger, nullable=False, server_default="0"),
    # All hosts as one JSON array, until the session ends and they move to the table `hosts`.
    sa.Column("live_hosts", sa.Text),
    sa.Column("trigger_name", sa.String(63), index=True),
)

hosts = sa.Table(
    "hosts",
    metadata,
    _session_key(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("record", sa.Text, nullable=False),  # One of the manifest's hosts, as JSON.
)

analyses = sa.Table(
    "analyses",
    metadata,
    _session_key(),
    # The report's size, plus the manifest's once the traces have expired. Summed from the index.
    sa.Column("size_bytes", sa.BigInteger, nullable=False, index=True),
    sa.Column("tries", sa.Integer, nullable=False),
    # Why there is no report. This and `report` are both null while the analysis runs.
    sa.Column("absence", sa.Text),
    sa.Column("report", sa.LargeBinary),
)

labels = sa.Table(
    "labels",
    metadata,
    _session_key(),
    sa.Column("name", sa.String(63), primary_key=True),
    sa.Column("value", sa.String(256), nullable=False),
    sa.Index("ix_labels_name_value", "name", "value"),
)

schedules = sa.Table(
    "schedules",
    metadata,
    sa.Column("name", sa.String(63), primary_key=True),
    sa.Column("fingerprint", sa.Text, nullable=False),
    # Every slot up to this time has fired or was skipped. If the schedule counts steps, which its
    # fingerprint says, its slots are steps and so is this.
    sa.Column("settled_ns", sa.BigInteger, nullable=False),
)

firings = sa.Table(
    "firings",
    metadata,
    sa.Column("schedule", sa.String(63), primary_key=True),
    sa.Column("slot_ns", sa.BigInteger, primary_key=True),
    sa.Column("session_id", sa.String(100)),
    sa.Column("skipped", sa.Text),
)

incidents = sa.Table(
    "incidents",
    metadata,
    # Its diagnosis. It is no foreign key: deleting the session must not make the incident new.
    sa.Column("session_id", sa.String(100), primary_key=True),
    sa.Column("trigger_name", sa.String(63), nullable=False),
    sa.Column("group_name", sa.String(63), nullable=False),
    sa.Column("record", sa.Text, nullable=False),  # An `Incident`, as JSON.
)

step_times = sa.Table(
    "step_times",
    metadata,
    sa.Column("group_name", sa.String(63), primary_key=True),
    sa.Column("span_s", sa.Integer, primary_key=True),
    sa.Column("time_ns", sa.BigInteger, primary_key=True),
    sa.Column("step_ms", sa.Double, nullable=False),
    sa.Column("steps_per_second", sa.Double, nullable=False),
    sa.Index("ix_step_times_span_s_time_ns", "span_s", "time_ns"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("group_name", sa.String(63), primary_key=True),
    sa.Column("tenant", sa.Text, nullable=False),
    sa.Column("seen_ns", sa.BigInteger, nullable=False),  # When it was first found.
    sa.Column("ended_ns", sa.BigInteger, index=True),
    sa.Column("record", sa.Text, nullable=False),  # A `JobRecord`, as JSON.
)

# A row for each session whose manifest has a `tenant`.
session_tenants = sa.Table(
    "session_tenants",
    metadata,
    _session_key(),
    sa.Column("tenant", sa.Text, nullable=False, index=True),
)

# A row for each session of a group that has findings.
worst_findings = sa.Table(
    "worst_findings",
    metadata,
    _session_key(),
    sa.Column("group_name", sa.String(63), nullable=False),
    sa.Column("record", sa.Text, nullable=False),  # A `LastFinding`, as JSON.
    sa.Index("ix_worst_findings_group_name_session_id", "group_name", "session_id"),
)

# A row for each node that a session's findings of some kind blame. If none, `node` is empty.
blames = sa.Table(
    "blames",
    metadata,
    # It is no foreign key: deleting a session must not clear a node's name.
    sa.Column("session_id", sa.String(100), primary_key=True),
    sa.Column("kind", sa.String(63), primary_key=True),
    sa.Column("node", sa.Text, primary_key=True),
    sa.Column("time_ns", sa.BigInteger, nullable=False, index=True),
    sa.Column("group_name", sa.String(63), nullable=False),
    sa.Column("tenant", sa.Text),
)

# The remaining tables are used only if the database is shared.

replicas = sa.Table(
    "replicas",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    # Rises whenever the replica changes its record or its rows in `owners`.
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("record", sa.Text, nullable=False),  # A `Replica`, as JSON.
    sqlite_autoincrement=True,
)

owners = sa.Table(
    "owners",
    metadata,
    sa.Column("group_name", sa.String(63), primary_key=True),
    sa.Column("replica_id", sa.ForeignKey("replicas.id", ondelete="CASCADE"), nullable=False),
)

# A row for each open session that some replica has taken.
runs = sa.Table(
    "runs",
    metadata,
    _session_key(),
    sa.Column("replica_id", sa.ForeignKey("replicas.id", ondelete="SET NULL")),
    # Whether the hosts of its claim are its own. They stay so while it passes to another replica.
    sa.Column("has_turn", sa.Boolean, nullable=False),
    sa.Column("claim", sa.Text),  # A `Claim`, as JSON.
    sa.Column("revision", sa.BigInteger, nullable=False),  # Rises whenever the claim changes.
)

questions = sa.Table(
    "questions",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("replica_id", sa.Integer, nullable=False),  # Who is asked.
    sa.Column("asked_ns", sa.BigInteger, nullable=False),
    sa.Column("question", sa.Text, nullable=False),
    sa.Column("answer", sa.LargeBinary),
)
