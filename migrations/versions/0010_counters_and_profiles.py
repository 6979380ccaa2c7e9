"""The kernel's counters beside each measurement, those that moved with an alert, and profiles."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

COUNTERS = """
    SELECT s.name AS series, s.benchmark, s.case_name, s.metric, s.unit, s.better, s.pool,
        s.engine, s.framework, s.role, s.cache_mode, s.platform, s.hardware, s.link,
        m.measured_at, m.run_id, m.kind AS run_kind, m.build, m.round, m.value,
        m.experiment_id, m.arm, m.experiment_round, own.key AS member, c.key AS counter,
        CAST(c.value AS DOUBLE PRECISION) AS counter_value
    FROM series s
    JOIN measurements m ON m.series_id = s.id
    JOIN measurement_details d ON d.measurement_id = m.id
    CROSS JOIN json_each(d.counters) own
    CROSS JOIN {each_value}(own.value) c
"""


def upgrade() -> None:
    op.add_column("measurement_details", sa.Column("counters", sa.JSON))
    op.add_column("measurement_details", sa.Column("call_profiles", sa.JSON))
    op.add_column(
        "alerts", sa.Column("moved_counters", sa.JSON, nullable=False, server_default="[]")
    )
    op.add_column(
        "assignments", sa.Column("profile", sa.Boolean, nullable=False, server_default=sa.false())
    )
    is_postgres = op.get_bind().dialect.name == "postgresql"
    query = COUNTERS.format(each_value="json_each_text" if is_postgres else "json_each")
    op.execute(f"CREATE VIEW v_counters AS {query}")
