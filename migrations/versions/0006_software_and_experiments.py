"""What each measurement loaded; experiments; kinds of failure; a build for each engine."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

JSON = sa.JSON(none_as_null=True)
KIND_OF_PURPOSE = {"confirm": "confirm", "compare": "build_check"}
TRIAL = ("experiment_id", "arm", "experiment_round")
JSON_COLUMNS = {"build", "against", "builds", "cases", "heartbeats", "baseline", "candidate"}

SERIES = """s.name AS series, s.benchmark, s.case_name, s.metric, s.unit, s.better, s.pool,
    s.engine, s.framework, s.role, s.cache_mode, s.platform, s.hardware, s.link"""
IS_NIGHT = "kind IN ('nightly', 'import')"
EXCLUDED = "SELECT run_id FROM triage WHERE action = 'exclude' AND undone_at IS NULL"
#: `m` is a night of the series `s`; `n` is the same night of its sibling `t`, whatever its build.
SIBLINGS = f"""series s
    JOIN series t ON t.pool = s.pool AND t.case_name = s.case_name AND t.benchmark = s.benchmark
        AND t.metric = s.metric AND t.role = s.role AND t.cache_mode = s.cache_mode
        AND t.platform = s.platform
    JOIN measurements m ON m.series_id = s.id AND m.{IS_NIGHT} AND m.status = 'ok'
    JOIN measurements n ON n.series_id = t.id AND n.run_id = m.run_id AND n.kind = m.kind
        AND (m.kind = 'nightly' OR n.build = m.build) AND n.round = m.round AND n.status = 'ok'"""
SPEEDUP = """CASE s.better WHEN 'higher' THEN m.value / NULLIF(n.value, 0)
    ELSE n.value / NULLIF(m.value, 0) END"""
OWN_SLOTS = """SELECT COUNT(DISTINCT m.series_id) FROM measurements m
    WHERE m.run_id = r.id AND m.kind = r.kind"""

VIEWS = {
    "v_measurements": """
        SELECT s.name AS series, s.benchmark, s.case_name, s.metric, m.value, s.unit, s.better,
            m.measured_at, m.build, m.run_id, m.kind AS run_kind, s.pool, s.role, s.platform,
            s.engine, s.framework, m.status, m.verified,
            m.reason, s.cache_mode, s.hardware, s.link, m.round,
            w.subject_name, w.subject_version, w.subject_origin, m.uses_build,
            m.experiment_id, m.arm, m.experiment_round
        FROM measurements m
        JOIN series s ON s.id = m.series_id
        LEFT JOIN software w ON w.id = m.software_id
    """,
    "v_alerts": """
        SELECT s.name AS series,
            CASE WHEN a.state = 'open' AND a.muted_until > CURRENT_TIMESTAMP THEN 'muted'
                ELSE a.state END AS state,
            a.change_pct, a.first_bad_at, a.first_bad_build, a.last_good_build, a.cause, a.hop,
            a.id AS alert_id, a.incident_id, s.pool, a.kind, a.baseline, a.value, s.unit,
            a.raised_at, a.closed_at, a.muted_until, a.software_changes
        FROM alerts a JOIN series s ON s.id = a.series_id
    """,
    "v_runs": f"""
        SELECT r.id AS run_id, r.kind AS run_kind, r.suite, r.source, r.started_at, r.finished_at,
            r.exit_status, r.cause,
            (SELECT COUNT(*) FROM planned_slots WHERE run_id = r.id) AS planned,
            ({OWN_SLOTS} AND m.status = 'ok') AS measured,
            ({OWN_SLOTS} AND m.status = 'unsupported') AS unsupported,
            ({OWN_SLOTS} AND m.status IN ('failed', 'corrupt', 'missing')) + (
                SELECT COUNT(*) FROM planned_slots p
                WHERE p.run_id = r.id AND NOT EXISTS (
                    SELECT 1 FROM series s
                    WHERE s.pool = p.pool AND s.case_name = p.case_name
                        AND s.benchmark = p.benchmark AND p.metric IN (s.metric, '*')
                        AND s.engine = p.engine AND s.framework = p.framework
                        AND s.role = p.role AND s.cache_mode = p.cache_mode
                        AND EXISTS (
                            SELECT 1 FROM measurements m
                            WHERE m.run_id = r.id AND m.series_id = s.id AND m.kind = r.kind
                        )
                )
            ) AS gaps,
            (SELECT COALESCE(SUM(chip_hours), 0.0) FROM leases WHERE run_id = r.id) AS chip_hours,
            (SELECT COUNT(*) FROM leases WHERE run_id = r.id AND state <> 'released') AS open_leases
        FROM runs r
    """,
    "v_hops": f"""
        SELECT {SERIES}, m.measured_at, m.run_id, m.build, m.value,
            s.payload_bytes / NULLIF(m.value, 0) AS end_to_end_s,
            CAST(m.d2h_busy_ns AS DOUBLE PRECISION) / 1e9 AS d2h_s,
            CAST(m.wire_busy_ns AS DOUBLE PRECISION) / 1e9 AS wire_s,
            CAST(m.h2d_busy_ns AS DOUBLE PRECISION) / 1e9 AS h2d_s,
            CASE WHEN m.d2h_busy_ns IS NULL OR m.wire_busy_ns IS NULL OR m.h2d_busy_ns IS NULL
                    THEN NULL
                WHEN m.wire_busy_ns >= m.d2h_busy_ns AND m.wire_busy_ns >= m.h2d_busy_ns
                    THEN 'wire'
                WHEN m.d2h_busy_ns >= m.h2d_busy_ns THEN 'd2h'
                ELSE 'h2d' END AS slowest_hop
        FROM series s
        JOIN measurements m ON m.series_id = s.id AND m.{IS_NIGHT} AND m.status = 'ok'
        WHERE s.benchmark = 'd2d_read' AND s.unit = 'B/s' AND m.run_id NOT IN ({EXCLUDED})
    """,
    "v_frameworks": f"""
        SELECT s.benchmark, s.case_name, s.metric, s.unit, s.better, s.pool, s.engine, s.role,
            s.cache_mode, s.platform, m.measured_at, m.run_id, m.build,
            m.value AS jax_value, n.value AS torch_value, {SPEEDUP} AS jax_speedup
        FROM {SIBLINGS}
        WHERE s.framework = 'jax' AND t.framework = 'torch' AND t.engine = s.engine
            AND m.run_id NOT IN ({EXCLUDED})
    """,
    "v_engine_baselines": f"""
        SELECT {SERIES}, m.measured_at, m.run_id, m.build, m.value,
            t.engine AS baseline_engine, n.value AS baseline_value, {SPEEDUP} AS speedup
        FROM {SIBLINGS}
        WHERE s.engine NOT IN ('pinned', 'standard') AND t.engine IN ('pinned', 'standard')
            AND t.framework = s.framework AND m.run_id NOT IN ({EXCLUDED})
    """,
    "v_changes": f"""
        SELECT {SERIES}, a.first_bad_at AS changed_at, 'regressed' AS change, a.change_pct,
            a.first_bad_build AS build, a.cause, a.hop, a.id AS alert_id, a.software_changes
        FROM alerts a JOIN series s ON s.id = a.series_id
        WHERE a.state <> 'withdrawn'
        UNION ALL
        SELECT {SERIES}, a.closed_at, a.state, NULL, (
                SELECT MAX(build) FROM measurements
                WHERE series_id = a.series_id AND measured_at = a.closed_at AND {IS_NIGHT}
            ), a.cause, a.hop, a.id, a.software_changes
        FROM alerts a JOIN series s ON s.id = a.series_id
        WHERE a.state IN ('recovered', 'accepted')
        UNION ALL
        SELECT {SERIES}, m.measured_at, v.verdict, v.change_pct, m.build, NULL, NULL, NULL, NULL
        FROM verdicts v
        JOIN measurements m ON m.id = v.measurement_id
        JOIN series s ON s.id = m.series_id
        WHERE v.verdict = 'improved'
    """,
}


def table(name: str, *columns: str) -> sa.TableClause:
    return sa.table(name, *(sa.column(c, JSON if c in JSON_COLUMNS else None) for c in columns))


ASSIGNMENTS = table("assignments", "run_id", "pool", "build", "against", "builds")
ATTEMPTS = table(
    "attempts", "id", "run_id", "pool", "purpose", "round", "build", "cases", "heartbeats"
)
EXPERIMENTS = table(
    "experiments", "id", "run_id", "pool", "purpose", "number", "baseline", "candidate", "cases"
)
MEASUREMENTS = table("measurements", "run_id", "series_id", "kind", "round", *TRIAL)
SERIES_OF_POOL = table("series", "id", "pool")


def upgrade() -> None:
    add_tables()
    add_columns()
    connection = op.get_bind()
    fill_experiments(connection)
    fill_builds(connection)
    convert_heartbeats(connection)
    for name in ("build", "against"):
        op.execute(f"ALTER TABLE assignments DROP COLUMN {name}")
    op.execute("UPDATE confirmations SET proved_slower = TRUE WHERE cause = 'build'")
    op.execute("UPDATE attempts SET failure_kind = 'failed' WHERE cause <> ''")
    op.execute("UPDATE assignments SET failure_kind = 'failed' WHERE failure <> ''")
    for name, query in VIEWS.items():
        if connection.dialect.name == "postgresql":
            # This keeps the rights that were granted on it, and users' own views of it.
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
        else:
            op.execute(f"DROP VIEW {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")


def add_tables() -> None:
    op.create_table(
        "software",
        sa.Column("id", sa.Text, primary_key=True),
        *(
            sa.Column(f"subject_{part}", sa.Text)
            for part in ("name", "version", "origin", "digest")
        ),
        sa.Column("dependencies", sa.JSON, nullable=False),
    )
    op.create_table(
        "experiments",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), nullable=False, index=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("pool", "purpose")),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("baseline", sa.JSON),
        *(sa.Column(name, sa.JSON, nullable=False) for name in ("candidate", "cases")),
    )


def add_columns() -> None:
    # Alembic would add the key in a statement of its own, which SQLite lacks.
    op.execute(
        "ALTER TABLE measurements ADD COLUMN software_id TEXT "
        "CONSTRAINT fk_measurements_software_id REFERENCES software (id)"
    )
    op.add_column("measurements", sa.Column("uses_build", sa.Boolean))
    op.add_column("measurements", sa.Column("experiment_id", sa.Text))
    op.add_column("measurements", sa.Column("arm", sa.Text))
    op.add_column("measurements", sa.Column("experiment_round", sa.Integer))
    for name in ("assignments", "attempts"):
        op.add_column(name, sa.Column("failure_kind", sa.Text))
    for name in ("alerts", "incidents", "confirmations"):
        changes = sa.Column("software_changes", sa.Text, nullable=False, server_default="")
        op.add_column(name, changes)
    proved = sa.Column("proved_slower", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("confirmations", proved)
    op.add_column("assignments", sa.Column("builds", sa.JSON, nullable=False, server_default="[]"))
    op.execute("ALTER TABLE attempts RENAME COLUMN pulses TO heartbeats")


def fill_experiments(connection: sa.Connection) -> None:
    """A pool had one experiment a run, in which the order of the arms alternated."""
    query = sa.select(*ATTEMPTS.c["id", "run_id", "pool", "purpose", "round"])
    groups = defaultdict(list)
    for row in connection.execute(query.where(ATTEMPTS.c.purpose.in_(KIND_OF_PURPOSE))):
        groups[row.run_id, row.pool, row.purpose].append(row)
    for (run_id, pool, purpose), attempts in groups.items():
        experiment = add_experiment(connection, {"run_id": run_id, "pool": pool}, purpose)
        in_pool = sa.select(SERIES_OF_POOL.c.id).where(SERIES_OF_POOL.c.pool == pool)
        for attempt in attempts:
            number, place = divmod(attempt.round, 2 if experiment["baseline"] else 1)
            is_baseline = experiment["baseline"] and place != number % 2
            arm = "baseline" if is_baseline else "candidate"
            trial = dict(zip(TRIAL, (experiment["id"], arm, number), strict=True))
            measured = MEASUREMENTS.update().filter_by(
                run_id=run_id, kind=KIND_OF_PURPOSE[purpose], round=attempt.round
            )
            connection.execute(measured.where(MEASUREMENTS.c.series_id.in_(in_pool)).values(trial))


def add_experiment(connection: sa.Connection, key: dict[str, str], purpose: str) -> dict[str, Any]:
    opening = ATTEMPTS.select().filter_by(**key, purpose=purpose).where(ATTEMPTS.c.round < 2)
    first, *rest = connection.execute(opening.order_by(ATTEMPTS.c.round, ATTEMPTS.c.id))
    against = connection.scalar(sa.select(ASSIGNMENTS.c.against).filter_by(**key))
    others = (row.build for row in rest if row.build["id"] != first.build["id"])
    experiment = {
        **key,
        "id": f"{key['run_id']}/{key['pool']}/{purpose}-0",
        "purpose": purpose,
        "number": 0,
        "baseline": against or next(others, None),
        "candidate": first.build,
        "cases": first.cases,
    }
    connection.execute(EXPERIMENTS.insert().values(experiment))
    return experiment


def fill_builds(connection: sa.Connection) -> None:
    for row in connection.execute(ASSIGNMENTS.select()).all():
        if row.build:
            choice = {"keys": [""], "build": row.build, "against": row.against}
            one = ASSIGNMENTS.update().filter_by(run_id=row.run_id, pool=row.pool)
            connection.execute(one.values(builds=[choice]))


def convert_heartbeats(connection: sa.Connection) -> None:
    for row in connection.execute(sa.select(*ATTEMPTS.c["id", "heartbeats"])).all():
        heartbeats = {}
        for member, old in row.heartbeats.items():
            process, _, count = old["sign"].partition(" ")
            known = {"process": process, "count": int(count) if count else None}
            heartbeats[member] = {**known, "seen_at": old["seen_at"]}
        connection.execute(ATTEMPTS.update().filter_by(id=row.id).values(heartbeats=heartbeats))
