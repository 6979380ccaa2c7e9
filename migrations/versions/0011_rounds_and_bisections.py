"""Several rounds in one job; a build check's tolerance and figures; bisections."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

V_COMPARISONS = """
    SELECT s.name AS series, s.benchmark, s.case_name, s.metric, s.unit, s.better, s.pool,
        s.engine, s.framework, s.role, s.cache_mode, s.platform, s.hardware, s.link,
        c.run_id, r.started_at, c.build, c.against_build,
        c.ratio, c.ratio_low, c.ratio_high, c.rounds, c.outcome,
        100 * (1 - c.ratio) AS loss_pct, c.value, c.against_value, c.hop
    FROM comparisons c
    JOIN series s ON s.id = c.series_id
    JOIN runs r ON r.id = c.run_id
"""
V_BISECTIONS = """
    SELECT b.id AS bisection_id, b.run_id, b.pool, b.alert_id, b.created_at AS started_at,
        b.finished_at, b.good_build, b.bad_build, b.outcome,
        f.culprit, f.after_build, f.up_to_build, f.reason, s.name AS series,
        f.ratio, f.ratio_low, f.ratio_high, f.rounds, 100 * (1 - f.ratio) AS loss_pct
    FROM bisections b
    LEFT JOIN bisection_findings f ON f.bisection_id = b.id
    LEFT JOIN series s ON s.id = f.series_id
"""


def upgrade() -> None:
    add_columns()
    add_tables()
    fill_turns(op.get_bind())
    op.execute(f"CREATE VIEW v_bisections AS {V_BISECTIONS}")
    if op.get_bind().dialect.name == "postgresql":
        # This keeps the rights that were granted on it, and users' own views of it.
        op.execute(f"CREATE OR REPLACE VIEW v_comparisons AS {V_COMPARISONS}")
    else:
        op.execute("DROP VIEW v_comparisons")
        op.execute(f"CREATE VIEW v_comparisons AS {V_COMPARISONS}")


def add_columns() -> None:
    for table, name in (("attempts", "turns"), ("experiments", "round_sets")):
        op.add_column(table, sa.Column(name, sa.JSON, nullable=False, server_default="[]"))
    tolerance = sa.Column("tolerance_pct", sa.Double, nullable=False, server_default="10")
    op.add_column("assignments", tolerance)
    is_gate = sa.Column("require_conclusive", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("assignments", is_gate)
    for name in ("value", "against_value"):
        op.add_column("comparisons", sa.Column(name, sa.Double))
    op.add_column("comparisons", sa.Column("hop", sa.Text))


def fill_turns(connection: sa.Connection) -> None:
    """An attempt that is still open has one turn, whose results are yet to be read."""
    columns = (sa.column(name, sa.JSON) for name in ("build", "cases", "turns"))
    attempts = sa.table("attempts", *map(sa.column, ("id", "round", "state")), *columns)
    for row in connection.execute(attempts.select().where(attempts.c.state != "ended")).all():
        turn = {"build": row.build, "case_indexes": [*range(len(row.cases))], "round": row.round}
        connection.execute(attempts.update().filter_by(id=row.id).values(turns=[turn]))


def add_tables() -> None:
    moment = sa.DateTime(timezone=True)
    row_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "bisections",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), nullable=False, index=True),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("pool", "good_build", "bad_build", "outcome")
        ),
        sa.Column("alert_id", row_id),
        *(sa.Column(name, sa.JSON, nullable=False) for name in ("sources", "cases", "steps")),
        sa.Column("created_at", moment, nullable=False),
        sa.Column("finished_at", moment),
    )
    op.create_table(
        "bisection_findings",
        sa.Column("bisection_id", sa.Text, sa.ForeignKey("bisections.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("series_id", row_id, sa.ForeignKey("series.id"), primary_key=True),
        sa.Column("culprit", sa.Text),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("after_build", "up_to_build", "reason")
        ),
        *(sa.Column(name, sa.Double) for name in ("ratio", "ratio_low", "ratio_high")),
        sa.Column("rounds", sa.Integer, nullable=False),
    )
