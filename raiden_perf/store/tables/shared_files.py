"""What the machines of a deployment would otherwise need a shared disk for."""

import sqlalchemy as sa

from raiden_perf.store.tables.base import SafeText, UtcDateTime, metadata

#: A kept wheel, in parts that are small enough to hold in memory.
wheel_parts = sa.Table(
    "wheel_parts",
    metadata,
    sa.Column("sha256", SafeText, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

#: The logs of attempts that are under way or went wrong.
worker_logs = sa.Table(
    "worker_logs",
    metadata,
    sa.Column("run_id", SafeText, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("pool", SafeText, primary_key=True),
    sa.Column("attempt", SafeText, primary_key=True),
    sa.Column("member", SafeText, primary_key=True),
    sa.Column("file", SafeText, primary_key=True),
    sa.Column("fetched_at", UtcDateTime, nullable=False),
    sa.Column("omitted_bytes", sa.BigInteger, nullable=False),
    sa.Column("text", SafeText, nullable=False),
)

#: One row, unless the environment or the state folder has the secret.
deployment_secret = sa.Table(
    "deployment_secret", metadata, sa.Column("secret", SafeText, primary_key=True)
)
