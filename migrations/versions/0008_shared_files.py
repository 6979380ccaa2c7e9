"""What the machines of a deployment needed a shared disk for: wheels, logs and the secret."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

V_WORKER_LOGS = """
    SELECT run_id, pool, attempt, member, file, fetched_at, omitted_bytes, text FROM worker_logs
"""


def upgrade() -> None:
    op.create_table(
        "wheel_parts",
        sa.Column("sha256", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "worker_logs",
        sa.Column(
            "run_id", sa.Text, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True
        ),
        *(
            sa.Column(name, sa.Text, primary_key=True)
            for name in ("pool", "attempt", "member", "file")
        ),
        sa.Column("fetched_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("omitted_bytes", sa.BigInteger, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table("deployment_secret", sa.Column("secret", sa.Text, primary_key=True))
    op.execute(f"CREATE VIEW v_worker_logs AS {V_WORKER_LOGS}")
