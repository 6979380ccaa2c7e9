"""Runs, series, measurements and the view of them."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
SLOT = ("benchmark", "case_name", "metric", "engine", "framework", "role", "cache_mode")


def texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.Text, primary_key=True),
        *texts("kind", "suite", "source"),
        sa.Column("started_at", TIME, nullable=False, index=True),
        sa.Column("finished_at", TIME),
        sa.Column("exit_status", sa.Integer),
        *texts("cause"),
    )
    op.create_table(
        "series",
        sa.Column("id", ID, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        *texts(*SLOT, "pool", "hardware", "link"),
        sa.Column("method_version", sa.Integer, nullable=False),
        *texts("platform", "unit", "better"),
        sa.Column("parameters", sa.JSON, nullable=False),
        sa.Column("payload_bytes", sa.BigInteger, nullable=False),
        sa.Column("floor", sa.Double),
    )
    op.create_index("ix_series_pool_case_name", "series", ["pool", "case_name"])
    op.create_table(
        "planned_slots",
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("pool", *SLOT)),
    )
    op.create_table(
        "environments",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("content", sa.JSON, nullable=False),
    )
    op.create_table(
        "measurements",
        sa.Column("id", ID, primary_key=True),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("series_id", ID, sa.ForeignKey("series.id"), nullable=False),
        *texts("kind", "build"),
        sa.Column("round", sa.Integer, nullable=False),
        sa.Column("measured_at", TIME, nullable=False),
        *texts("status", "reason"),
        sa.Column("value", sa.Double),
        sa.Column("verified", sa.Boolean, nullable=False),
        sa.Column("environment_id", sa.Text, sa.ForeignKey("environments.id")),
        *(sa.Column(f"{hop}_busy_ns", sa.BigInteger) for hop in ("d2h", "wire", "h2d")),
        sa.Column("judged", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.UniqueConstraint("run_id", "series_id", "kind", "build", "round"),
        sa.CheckConstraint("(status = 'ok') = (value IS NOT NULL)", name="ck_measurements_value"),
    )
    op.create_index(
        "ix_measurements_series_id_measured_at", "measurements", ["series_id", "measured_at"]
    )
    op.create_index(
        "ix_measurements_unjudged",
        "measurements",
        ["series_id"],
        sqlite_where=sa.text("judged = 0"),
        postgresql_where=sa.text("NOT judged"),
    )
    op.create_table(
        "measurement_details",
        sa.Column(
            "measurement_id",
            ID,
            sa.ForeignKey("measurements.id"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("payload_bytes", sa.BigInteger, nullable=False),
        sa.Column("samples_ns", sa.JSON, nullable=False),
        sa.Column("summary", sa.JSON),
        sa.Column("parameters", sa.JSON, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("warnings", sa.JSON, nullable=False),
    )
    op.execute(
        """
        CREATE VIEW v_measurements AS
        SELECT s.name AS series, s.benchmark, s.case_name, s.metric, m.value, s.unit, s.better,
               m.measured_at, m.build, m.run_id, m.kind AS run_kind, s.pool, s.role, s.platform,
               s.engine, s.framework, m.status, m.verified,
               m.reason, s.cache_mode, s.hardware, s.link, m.round
        FROM measurements m
        JOIN series s ON s.id = m.series_id
        """
    )
