"""How each run ended for each pool, and how each pool stands."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

OWN_SLOTS = """SELECT COUNT(DISTINCT m.series_id) FROM measurements m
    WHERE m.run_id = r.id AND m.kind = r.kind"""

V_RUNS = f"""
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
        (SELECT COUNT(*) FROM leases WHERE run_id = r.id AND state <> 'released') AS open_leases,
        COALESCE(
            (SELECT state FROM outcomes WHERE run_id = r.id AND pool = '*'),
            CASE WHEN r.finished_at IS NULL THEN 'unfinished'
                WHEN r.kind = 'import' THEN 'imported'
                WHEN r.exit_status = 0 THEN 'passed'
                WHEN r.exit_status <> 1 THEN 'failed'
                WHEN r.kind = 'build_check' THEN 'slower'
                ELSE 'regressed' END
        ) AS state
    FROM runs r
"""

# With nothing running any more, a state that passed must not stand for ever.
HAS_LAPSED = "exit_status = 0 AND expires_at <= CURRENT_TIMESTAMP"
V_STATUS = f"""
    SELECT pool,
        CASE WHEN {HAS_LAPSED} THEN 'stale' ELSE state END AS state,
        CASE WHEN {HAS_LAPSED} THEN 3 ELSE exit_status END AS exit_status,
        CASE WHEN {HAS_LAPSED} THEN 'Nothing has been decided lately' ELSE summary END AS summary,
        cause, decided_at
    FROM pool_states
"""


def upgrade() -> None:
    op.create_table(
        "outcomes",
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("pool", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("state", "cause")),
    )
    op.create_table(
        "pool_states",
        sa.Column("pool", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("state", "summary", "cause")),
        sa.Column("exit_status", sa.Integer, nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.Column("decided_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.add_column(
        "assignments", sa.Column("named_suite", sa.Text, nullable=False, server_default="")
    )
    op.add_column(
        "assignments", sa.Column("filtered", sa.Boolean, nullable=False, server_default=sa.false())
    )
    if op.get_bind().dialect.name == "postgresql":
        # This keeps the rights that were granted on it, and users' own views of it.
        op.execute(f"CREATE OR REPLACE VIEW v_runs AS {V_RUNS}")
    else:
        op.execute("DROP VIEW v_runs")
        op.execute(f"CREATE VIEW v_runs AS {V_RUNS}")
    op.execute(f"CREATE VIEW v_status AS {V_STATUS}")
