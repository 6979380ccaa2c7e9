"""What was concluded from the measurements, and what people decided about it."""

import sqlalchemy as sa

from raiden_perf.store.tables.base import Id, Json, SafeText, UtcDateTime, metadata


def _measurement_key() -> sa.Column[int]:
    key = sa.ForeignKey("measurements.id")
    return sa.Column("measurement_id", Id, key, primary_key=True, autoincrement=False)


def _software_changes() -> sa.Column[str]:
    return sa.Column("software_changes", SafeText, nullable=False, server_default="")


#: One row for each night that counts: none for an excluded run, a rerun or a gap.
verdicts = sa.Table(
    "verdicts",
    metadata,
    _measurement_key(),
    sa.Column("series_id", Id, sa.ForeignKey("series.id"), nullable=False),
    sa.Column("verdict", SafeText, nullable=False),
    sa.Column("baseline", sa.Double),
    sa.Column("limit_value", sa.Double),
    sa.Column("change_pct", sa.Double),
    sa.Column("noise_pct", sa.Double),
    sa.Column("detectable_pct", sa.Double),
    sa.Column("nights_used", sa.Integer, nullable=False),
    sa.Column("provisional", sa.Boolean, nullable=False),
    # The value that the night fell short of, if it brought bad news of its own.
    sa.Column("missed", sa.Double),
    sa.Column("reason", SafeText, nullable=False),
)

#: A cache, so that judging a night reads no history. Without its row a series is judged afresh.
detector_states = sa.Table(
    "detector_states",
    metadata,
    sa.Column("series_id", Id, sa.ForeignKey("series.id"), primary_key=True, autoincrement=False),
    # A digest of the settings that the memory was made with.
    sa.Column("settings", SafeText, nullable=False),
    sa.Column("judged_through", UtcDateTime),
    sa.Column("memory", Json, nullable=False),
)

incidents = sa.Table(
    "incidents",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("pool", SafeText, nullable=False),
    sa.Column("state", SafeText, nullable=False),
    sa.Column("first_bad_at", UtcDateTime, nullable=False),
    sa.Column("opened_at", UtcDateTime, nullable=False),
    sa.Column("closed_at", UtcDateTime),
    sa.Column("cause", SafeText, nullable=False),
    _software_changes(),
    sa.Column("hop", SafeText),
    sa.Index("ix_incidents_pool_first_bad_at", "pool", "first_bad_at"),
)

alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("series_id", Id, sa.ForeignKey("series.id"), nullable=False, index=True),
    sa.Column("incident_id", Id, sa.ForeignKey("incidents.id"), index=True),
    sa.Column("kind", SafeText, nullable=False),
    sa.Column("state", SafeText, nullable=False, index=True),
    sa.Column("baseline", sa.Double, nullable=False),
    sa.Column("value", sa.Double, nullable=False),
    sa.Column("change_pct", sa.Double),
    sa.Column("first_bad_id", Id, sa.ForeignKey("measurements.id"), nullable=False),
    sa.Column("last_good_id", Id, sa.ForeignKey("measurements.id")),
    sa.Column("raised_id", Id, sa.ForeignKey("measurements.id"), nullable=False),
    sa.Column("first_bad_at", UtcDateTime, nullable=False),
    sa.Column("raised_at", UtcDateTime, nullable=False),
    sa.Column("closed_at", UtcDateTime),
    sa.Column("first_bad_build", SafeText, nullable=False),
    sa.Column("last_good_build", SafeText, nullable=False),
    # False from a change to the alert until its cause, hop and incident have caught up.
    sa.Column("explained", sa.Boolean, nullable=False, index=True),
    sa.Column("cause", SafeText, nullable=False, default="unknown"),
    _software_changes(),
    sa.Column("hop", SafeText),
    sa.Column("hop_reason", SafeText, nullable=False, default=""),
    sa.Column("muted_until", UtcDateTime),
    sa.Column("moved_counters", Json, nullable=False, server_default="[]"),
    # The start of the first night that it failed, and whether a message has told of it. Both are
    # cleared when its state changes, so that an alert that reopens is news again.
    sa.Column("known_since", UtcDateTime),
    sa.Column("announced", sa.Boolean, nullable=False, server_default=sa.false()),
)

#: What the reruns of a night showed.
confirmations = sa.Table(
    "confirmations",
    metadata,
    _measurement_key(),
    sa.Column("cause", SafeText, nullable=False),
    sa.Column("reason", SafeText, nullable=False),
    _software_changes(),
    # Tonight's build was slower than the last good one, in turns with it.
    sa.Column("proved_slower", sa.Boolean, nullable=False, server_default=sa.false()),
    # The last good night, and its build.
    sa.Column("against_id", Id, sa.ForeignKey("measurements.id")),
    sa.Column("against_build", SafeText, nullable=False),
    sa.Column("ratio", sa.Double),
    sa.Column("ratio_low", sa.Double),
    sa.Column("ratio_high", sa.Double),
    sa.Column("rounds", sa.Integer, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
)

#: People's decisions. A row is never deleted: undoing it is recorded too.
triage = sa.Table(
    "triage",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("action", SafeText, nullable=False),
    sa.Column("alert_id", Id, sa.ForeignKey("alerts.id")),
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id")),
    sa.Column("reason", SafeText, nullable=False),
    sa.Column("author", SafeText, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    # When a mute ends; for an accept, the time of the last night that it takes as normal.
    sa.Column("until", UtcDateTime),
    sa.Column("undone_at", UtcDateTime),
    sa.Column("undone_by", SafeText),
    sa.Column("undo_reason", SafeText),
)
