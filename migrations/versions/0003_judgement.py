"""Verdicts, alerts, incidents, reruns and triage."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def numbers(*names: str) -> list[sa.Column[float]]:
    return [sa.Column(name, sa.Double) for name in names]


def key(name: str, target: str) -> sa.Column[int]:
    return sa.Column(name, ID, sa.ForeignKey(target), primary_key=True, autoincrement=False)


def upgrade() -> None:
    op.create_table(
        "verdicts",
        key("measurement_id", "measurements.id"),
        sa.Column("series_id", ID, sa.ForeignKey("series.id"), nullable=False),
        *texts("verdict"),
        *numbers("baseline", "limit_value", "change_pct", "noise_pct", "detectable_pct"),
        sa.Column("nights_used", sa.Integer, nullable=False),
        sa.Column("provisional", sa.Boolean, nullable=False),
        *numbers("missed"),
        *texts("reason"),
    )
    op.create_table(
        "detector_states",
        key("series_id", "series.id"),
        *texts("settings"),
        sa.Column("judged_through", TIME),
        sa.Column("memory", sa.JSON, nullable=False),
    )
    op.create_table(
        "incidents",
        sa.Column("id", ID, primary_key=True),
        *texts("pool", "state"),
        sa.Column("first_bad_at", TIME, nullable=False),
        sa.Column("opened_at", TIME, nullable=False),
        sa.Column("closed_at", TIME),
        *texts("cause"),
        sa.Column("hop", sa.Text),
    )
    op.create_index("ix_incidents_pool_first_bad_at", "incidents", ["pool", "first_bad_at"])
    op.create_table(
        "alerts",
        sa.Column("id", ID, primary_key=True),
        sa.Column("series_id", ID, sa.ForeignKey("series.id"), nullable=False, index=True),
        sa.Column("incident_id", ID, sa.ForeignKey("incidents.id"), index=True),
        *texts("kind"),
        sa.Column("state", sa.Text, nullable=False, index=True),
        sa.Column("baseline", sa.Double, nullable=False),
        sa.Column("value", sa.Double, nullable=False),
        *numbers("change_pct"),
        sa.Column("first_bad_id", ID, sa.ForeignKey("measurements.id"), nullable=False),
        sa.Column("last_good_id", ID, sa.ForeignKey("measurements.id")),
        sa.Column("raised_id", ID, sa.ForeignKey("measurements.id"), nullable=False),
        sa.Column("first_bad_at", TIME, nullable=False),
        sa.Column("raised_at", TIME, nullable=False),
        sa.Column("closed_at", TIME),
        *texts("first_bad_build", "last_good_build"),
        sa.Column("explained", sa.Boolean, nullable=False, index=True),
        *texts("cause"),
        sa.Column("hop", sa.Text),
        *texts("hop_reason"),
        sa.Column("muted_until", TIME),
    )
    op.create_table(
        "confirmations",
        key("measurement_id", "measurements.id"),
        *texts("cause", "reason"),
        sa.Column("against_id", ID, sa.ForeignKey("measurements.id")),
        *texts("against_build"),
        *numbers("ratio", "ratio_low", "ratio_high"),
        sa.Column("rounds", sa.Integer, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
    )
    op.create_table(
        "triage",
        sa.Column("id", ID, primary_key=True),
        *texts("action"),
        sa.Column("alert_id", ID, sa.ForeignKey("alerts.id")),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id")),
        *texts("reason", "author"),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("until", TIME),
        sa.Column("undone_at", TIME),
        sa.Column("undone_by", sa.Text),
        sa.Column("undo_reason", sa.Text),
    )
    # SQLite keeps times as text, which CURRENT_TIMESTAMP matches only to the second.
    op.execute("""
        CREATE VIEW v_alerts AS
        SELECT s.name AS series,
               CASE WHEN a.state = 'open' AND a.muted_until > CURRENT_TIMESTAMP THEN 'muted'
                    ELSE a.state END AS state,
               a.change_pct, a.first_bad_at, a.first_bad_build, a.last_good_build, a.cause, a.hop,
               a.id AS alert_id, a.incident_id, s.pool, a.kind, a.baseline, a.value, s.unit,
               a.raised_at, a.closed_at, a.muted_until
        FROM alerts a JOIN series s ON s.id = a.series_id
    """)
