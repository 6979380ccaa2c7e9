"""Which file each imported value came from; retired and former names; views for a weekly review."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

SERIES = """s.name AS series, s.benchmark, s.case_name, s.metric, s.unit, s.better, s.pool,
    s.engine, s.framework, s.role, s.cache_mode, s.platform, s.hardware, s.link"""
IS_NIGHT = "kind IN ('nightly', 'import')"
EXCLUDED = "SELECT run_id FROM triage WHERE action = 'exclude' AND undone_at IS NULL"


def loss_pct(value: str, baseline: str) -> str:
    """The share of the speed that was lost, in a series `s`."""
    return f"""CASE WHEN {value} = {baseline} THEN 0
        WHEN s.better = 'higher' THEN 100 * ({baseline} - {value}) / NULLIF(ABS({baseline}), 0)
        ELSE 100 * ({value} - {baseline}) / NULLIF(ABS({value}), 0) END"""


NIGHT_LOSS = loss_pct("m.value", "v.baseline")
ALERT_LOSS = loss_pct("a.value", "a.baseline")
NIGHT = f"""{SERIES}, m.measured_at, m.run_id, m.kind AS run_kind, m.build, m.status, m.value,
    v.verdict, v.baseline, v.limit_value, v.change_pct, v.noise_pct, v.detectable_pct,
    v.nights_used, v.provisional, COALESCE(v.reason, m.reason) AS reason,
    {NIGHT_LOSS} AS loss_pct"""
ALERT_STATE = """CASE WHEN a.state = 'open' AND a.muted_until > CURRENT_TIMESTAMP THEN 'muted'
    ELSE a.state END"""

CHANGED_VIEWS = {
    "v_trend": f"""
        SELECT {NIGHT}
        FROM series s
        JOIN measurements m ON m.series_id = s.id AND m.{IS_NIGHT}
        LEFT JOIN verdicts v ON v.measurement_id = m.id
        WHERE m.run_id NOT IN ({EXCLUDED})
    """,
    "v_latest": f"""
        SELECT {NIGHT}
        FROM series s
        JOIN measurements m ON m.id = (
            SELECT id FROM measurements
            WHERE series_id = s.id AND {IS_NIGHT} AND run_id NOT IN ({EXCLUDED})
            ORDER BY measured_at DESC, id DESC LIMIT 1
        )
        LEFT JOIN verdicts v ON v.measurement_id = m.id
        WHERE s.retired_through IS NULL OR m.measured_at > s.retired_through
    """,
    "v_alerts": f"""
        SELECT s.name AS series, {ALERT_STATE} AS state,
            a.change_pct, a.first_bad_at, a.first_bad_build, a.last_good_build, a.cause, a.hop,
            a.id AS alert_id, a.incident_id, s.pool, a.kind, a.baseline, a.value, s.unit,
            a.raised_at, a.closed_at, a.muted_until, a.software_changes, {ALERT_LOSS} AS loss_pct
        FROM alerts a JOIN series s ON s.id = a.series_id
    """,
    "v_changes": f"""
        SELECT {SERIES}, a.first_bad_at AS changed_at, 'regressed' AS change, a.change_pct,
            a.first_bad_build AS build, a.cause, a.hop, a.id AS alert_id, a.software_changes,
            {ALERT_LOSS} AS loss_pct
        FROM alerts a JOIN series s ON s.id = a.series_id
        WHERE a.state <> 'withdrawn'
        UNION ALL
        SELECT {SERIES}, a.closed_at, a.state, NULL, (
                SELECT MAX(build) FROM measurements
                WHERE series_id = a.series_id AND measured_at = a.closed_at AND {IS_NIGHT}
            ), a.cause, a.hop, a.id, a.software_changes, NULL
        FROM alerts a JOIN series s ON s.id = a.series_id
        WHERE a.state IN ('recovered', 'accepted')
        UNION ALL
        SELECT {SERIES}, m.measured_at, v.verdict, v.change_pct, m.build, NULL, NULL, NULL, NULL,
            {NIGHT_LOSS}
        FROM verdicts v
        JOIN measurements m ON m.id = v.measurement_id
        JOIN series s ON s.id = m.series_id
        WHERE v.verdict = 'improved'
    """,
    "v_comparisons": f"""
        SELECT {SERIES}, c.run_id, r.started_at, c.build, c.against_build,
            c.ratio, c.ratio_low, c.ratio_high, c.rounds, c.outcome,
            100 * (1 - c.ratio) AS loss_pct
        FROM comparisons c
        JOIN series s ON s.id = c.series_id
        JOIN runs r ON r.id = c.run_id
    """,
}

#: Of the run `r` and the pool `p`.
POOL_RESULTS = """FROM measurements m JOIN series s ON s.id = m.series_id
    WHERE m.run_id = r.run_id AND m.kind = r.run_kind AND s.pool = p.pool"""
POOL_SLOTS = f"SELECT COUNT(DISTINCT m.series_id) {POOL_RESULTS}"
OF_POOL = "run_id = r.run_id AND pool = p.pool"
#: Of the incident `i`.
ALERTS = "FROM alerts a JOIN series s ON s.id = a.series_id WHERE a.incident_id = i.id"

NEW_VIEWS = {
    "v_builds": f"""
        SELECT n.*, (
                SELECT COUNT(*) FROM alerts a JOIN series s ON s.id = a.series_id
                WHERE a.first_bad_build = n.build AND s.pool = n.pool AND a.state <> 'withdrawn'
            ) AS alerts
        FROM (
            SELECT s.pool, m.build, MIN(m.measured_at) AS first_at, MAX(m.measured_at) AS last_at,
                COUNT(DISTINCT m.run_id) AS nights, COUNT(DISTINCT s.id) AS series_count,
                COUNT(m.value) AS measured,
                COUNT(CASE WHEN m.status IN ('failed', 'corrupt', 'missing') THEN 1 END) AS gaps,
                AVG({NIGHT_LOSS}) AS mean_loss_pct, MAX({NIGHT_LOSS}) AS worst_loss_pct
            FROM series s
            JOIN measurements m ON m.series_id = s.id AND m.{IS_NIGHT}
            LEFT JOIN verdicts v ON v.measurement_id = m.id
            WHERE m.run_id NOT IN ({EXCLUDED})
            GROUP BY s.pool, m.build
        ) n
    """,
    "v_pool_runs": f"""
        SELECT p.pool, r.run_id, r.run_kind, r.started_at, r.finished_at,
            COALESCE(o.state, r.state) AS state, COALESCE(o.cause, r.cause) AS cause,
            (SELECT COUNT(*) FROM planned_slots WHERE {OF_POOL}) AS planned,
            ({POOL_SLOTS} AND m.status = 'ok') AS measured,
            ({POOL_SLOTS} AND m.status = 'unsupported') AS unsupported,
            ({POOL_SLOTS} AND m.status IN ('failed', 'corrupt', 'missing')) + (
                SELECT COUNT(*) FROM planned_slots q
                WHERE {OF_POOL} AND NOT EXISTS (
                    SELECT 1 FROM series s
                    WHERE s.pool = q.pool AND s.case_name = q.case_name
                        AND s.benchmark = q.benchmark AND q.metric IN (s.metric, '*')
                        AND s.engine = q.engine AND s.framework = q.framework
                        AND s.role = q.role AND s.cache_mode = q.cache_mode
                        AND EXISTS (
                            SELECT 1 FROM measurements m
                            WHERE m.run_id = r.run_id AND m.series_id = s.id AND m.kind = r.run_kind
                        )
                )
            ) AS gaps,
            (SELECT COALESCE(SUM(chip_hours), 0.0) FROM leases WHERE {OF_POOL}) AS chip_hours,
            (SELECT COUNT(*) FROM leases WHERE {OF_POOL} AND state <> 'released') AS open_leases
        FROM v_runs r
        CROSS JOIN (
            SELECT pool FROM series UNION SELECT pool FROM assignments UNION SELECT pool FROM leases
        ) p
        LEFT JOIN outcomes o ON o.run_id = r.run_id AND o.pool = p.pool
        WHERE EXISTS (SELECT 1 FROM assignments WHERE {OF_POOL})
            OR EXISTS (SELECT 1 FROM leases WHERE {OF_POOL})
            OR EXISTS (SELECT 1 {POOL_RESULTS})
    """,
    "v_incidents": f"""
        SELECT i.id AS incident_id, i.pool, (
                SELECT {ALERT_STATE} {ALERTS}
                ORDER BY CASE {ALERT_STATE} WHEN 'open' THEN 0 WHEN 'muted' THEN 1
                    WHEN 'accepted' THEN 2 WHEN 'retired' THEN 3 WHEN 'recovered' THEN 4 ELSE 5 END
                LIMIT 1
            ) AS state,
            i.first_bad_at, i.opened_at, i.closed_at, i.cause, i.software_changes, i.hop,
            (SELECT COUNT(DISTINCT s.id) {ALERTS} AND a.state <> 'withdrawn') AS series_count,
            (SELECT COUNT(*) {ALERTS} AND a.state = 'open') AS open_alerts,
            s.name AS worst_series, {ALERT_LOSS} AS loss_pct, a.first_bad_build, a.last_good_build
        FROM incidents i
        JOIN alerts a ON a.id = (
            SELECT a.id {ALERTS}
            ORDER BY a.state = 'withdrawn', COALESCE({ALERT_LOSS}, 0) DESC, a.id LIMIT 1
        )
        JOIN series s ON s.id = a.series_id
    """,
}


def upgrade() -> None:
    moment = sa.DateTime(timezone=True)
    row_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "imports",
        sa.Column("id", row_id, primary_key=True),
        sa.Column("file", sa.Text, nullable=False),
        sa.Column("imported_at", moment, nullable=False),
    )
    op.create_table(
        "former_names",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("series_id", row_id, sa.ForeignKey("series.id"), nullable=False),
    )
    op.create_table(
        "upkeep",
        sa.Column("id", row_id, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("action", "subject")),
        sa.Column("counts", sa.JSON, nullable=False),
        sa.Column("notes", sa.JSON, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("reason", "author")),
        sa.Column("created_at", moment, nullable=False),
    )
    op.add_column("series", sa.Column("retired_through", moment))
    is_postgres = op.get_bind().dialect.name == "postgresql"
    # Alembic would add the key in a statement of its own, which SQLite lacks.
    op.execute(
        f"ALTER TABLE measurements ADD COLUMN import_id {'BIGINT' if is_postgres else 'INTEGER'} "
        "CONSTRAINT fk_measurements_import_id REFERENCES imports (id)"
    )
    for name, query in CHANGED_VIEWS.items():
        if is_postgres:
            # This keeps the rights that were granted on it, and users' own views of it.
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
        else:
            op.execute(f"DROP VIEW {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")
    for name, query in NEW_VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
