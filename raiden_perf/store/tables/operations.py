"""What the pipeline was asked to do, and how far it has come."""

import sqlalchemy as sa

from raiden_perf.store.tables.base import Id, Json, SafeText, UtcDateTime, metadata

#: One row, whose id labels this deployment's resources in a cloud that others use too.
deployment = sa.Table(
    "deployment",
    metadata,
    sa.Column("id", SafeText, primary_key=True),
    sa.Column("created_at", UtcDateTime, nullable=False),
)

builds = sa.Table(
    "builds",
    metadata,
    sa.Column("id", SafeText, primary_key=True),
    sa.Column("kind", SafeText, nullable=False),
    sa.Column("source", SafeText, nullable=False),
    sa.Column("revision", SafeText, nullable=False),
    sa.Column("first_used_at", UtcDateTime, nullable=False),
    sa.Column("last_used_at", UtcDateTime, nullable=False),
    *(
        sa.Column(name, SafeText, nullable=False, server_default="")
        for name in ("origin", "repository", "commit_sha", "subject", "author")
    ),
    sa.Column("committed_at", UtcDateTime),
)

#: One pool's part of a run. It holds the pool's settings, so that the hosts can be released
#: whatever has happened to the configuration since.
assignments = sa.Table(
    "assignments",
    metadata,
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("pool", SafeText, primary_key=True),
    sa.Column("settings", Json, nullable=False),
    sa.Column("cases", Json, nullable=False),
    sa.Column("builds", Json, nullable=False, server_default="[]"),
    sa.Column("budget_s", sa.Double, nullable=False),
    sa.Column("failure", SafeText, nullable=False),
    sa.Column("failure_kind", SafeText),
    sa.Column("unreachable_since", UtcDateTime),
    sa.Column("completed", sa.Boolean, nullable=False),
    sa.Column("named_suite", SafeText, nullable=False, server_default=""),
    sa.Column("filtered", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("tolerance_pct", sa.Double, nullable=False, server_default="10"),
    sa.Column("require_conclusive", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("profile", sa.Boolean, nullable=False, server_default=sa.false()),
)

#: How a run ended, for each pool and for all of them (`*`).
outcomes = sa.Table(
    "outcomes",
    metadata,
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("pool", SafeText, primary_key=True),
    sa.Column("state", SafeText, nullable=False),
    sa.Column("cause", SafeText, nullable=False),
)

#: The last status of each pool and of all of them (`*`), for those who read SQL.
pool_states = sa.Table(
    "pool_states",
    metadata,
    sa.Column("pool", SafeText, primary_key=True),
    sa.Column("state", SafeText, nullable=False),
    sa.Column("summary", SafeText, nullable=False),
    sa.Column("cause", SafeText, nullable=False),
    sa.Column("exit_status", sa.Integer, nullable=False),
    sa.Column("expires_at", UtcDateTime),
    sa.Column("decided_at", UtcDateTime, nullable=False),
)

leases = sa.Table(
    "leases",
    metadata,
    sa.Column("id", SafeText, primary_key=True),
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id"), nullable=False, index=True),
    sa.Column("pool", SafeText, nullable=False),
    sa.Column("provider", SafeText, nullable=False),
    sa.Column("owner", SafeText, nullable=False),
    sa.Column("generation", sa.Integer, nullable=False),
    sa.Column("state", SafeText, nullable=False, index=True),
    sa.Column("state_since", UtcDateTime, nullable=False),
    sa.Column("chips", sa.Integer, nullable=False),
    sa.Column("chip_hours", sa.Double, nullable=False),
    sa.Column("detail", SafeText, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("held_at", UtcDateTime),
    sa.Column("expires_at", UtcDateTime, nullable=False),
    sa.Column("released_at", UtcDateTime),
)

experiments = sa.Table(
    "experiments",
    metadata,
    sa.Column("id", SafeText, primary_key=True),
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id"), nullable=False, index=True),
    sa.Column("pool", SafeText, nullable=False),
    sa.Column("purpose", SafeText, nullable=False),
    sa.Column("number", sa.Integer, nullable=False),
    sa.Column("baseline", Json),
    sa.Column("candidate", Json, nullable=False),
    sa.Column("cases", Json, nullable=False),
    sa.Column("round_sets", Json, nullable=False, server_default="[]"),
)

attempts = sa.Table(
    "attempts",
    metadata,
    sa.Column("id", SafeText, primary_key=True),
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id"), nullable=False, index=True),
    sa.Column("pool", SafeText, nullable=False),
    sa.Column("purpose", SafeText, nullable=False),
    sa.Column("round", sa.Integer, nullable=False),
    sa.Column("number", sa.Integer, nullable=False),
    sa.Column("generation", sa.Integer, nullable=False),
    sa.Column("build", Json, nullable=False),
    sa.Column("cases", Json, nullable=False),
    sa.Column("secret_fingerprint", SafeText, nullable=False),
    sa.Column("state", SafeText, nullable=False),
    sa.Column("cause", SafeText, nullable=False),
    sa.Column("failure_kind", SafeText),
    sa.Column("turns", Json, nullable=False, server_default="[]"),
    sa.Column("heartbeats", Json, nullable=False),
    sa.Column("findings", Json, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("collected_at", UtcDateTime),
    sa.Column("ended_at", UtcDateTime),
)

comparisons = sa.Table(
    "comparisons",
    metadata,
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("series_id", Id, sa.ForeignKey("series.id"), primary_key=True),
    sa.Column("pool", SafeText, nullable=False),
    sa.Column("build", SafeText, nullable=False),
    sa.Column("against_build", SafeText, nullable=False),
    sa.Column("ratio", sa.Double),
    sa.Column("ratio_low", sa.Double),
    sa.Column("ratio_high", sa.Double),
    sa.Column("rounds", sa.Integer, nullable=False),
    sa.Column("outcome", SafeText, nullable=False),
    sa.Column("value", sa.Double),
    sa.Column("against_value", sa.Double),
    sa.Column("hop", SafeText),
)

bisections = sa.Table(
    "bisections",
    metadata,
    sa.Column("id", SafeText, primary_key=True),
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id"), nullable=False, index=True),
    sa.Column("pool", SafeText, nullable=False),
    sa.Column("good_build", SafeText, nullable=False),
    sa.Column("bad_build", SafeText, nullable=False),
    sa.Column("outcome", SafeText, nullable=False),
    # No foreign key, since judging a series anew may delete its alerts.
    sa.Column("alert_id", Id),
    sa.Column("sources", Json, nullable=False),
    sa.Column("cases", Json, nullable=False),
    sa.Column("steps", Json, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("finished_at", UtcDateTime),
)

bisection_findings = sa.Table(
    "bisection_findings",
    metadata,
    sa.Column("bisection_id", SafeText, sa.ForeignKey("bisections.id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("series_id", Id, sa.ForeignKey("series.id"), primary_key=True),
    sa.Column("culprit", SafeText),
    sa.Column("after_build", SafeText, nullable=False),
    sa.Column("up_to_build", SafeText, nullable=False),
    sa.Column("reason", SafeText, nullable=False),
    sa.Column("ratio", sa.Double),
    sa.Column("ratio_low", sa.Double),
    sa.Column("ratio_high", sa.Double),
    sa.Column("rounds", sa.Integer, nullable=False),
)
