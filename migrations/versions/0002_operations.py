"""Assignments, leases, attempts, builds and comparisons."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def columns(kind: Any, *names: str, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=nullable) for name in names]


def upgrade() -> None:
    op.create_table(
        "deployment", sa.Column("id", sa.Text, primary_key=True), *columns(TIME, "created_at")
    )
    op.create_table(
        "builds",
        sa.Column("id", sa.Text, primary_key=True),
        *columns(sa.Text, "kind", "source", "revision"),
        *columns(TIME, "first_used_at", "last_used_at"),
    )
    op.create_table(
        "assignments",
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("pool", sa.Text, primary_key=True),
        *columns(sa.JSON, "settings", "cases"),
        *columns(sa.JSON, "build", "against", nullable=True),
        *columns(sa.Double, "budget_s"),
        *columns(sa.Text, "failure"),
        *columns(TIME, "unreachable_since", nullable=True),
        *columns(sa.Boolean, "completed"),
    )
    op.create_table(
        "leases",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), nullable=False, index=True),
        sa.Column("state", sa.Text, nullable=False, index=True),
        *columns(sa.Text, "pool", "provider", "owner", "detail"),
        *columns(sa.Integer, "generation", "chips"),
        *columns(sa.Double, "chip_hours"),
        *columns(TIME, "state_since", "created_at", "expires_at"),
        *columns(TIME, "held_at", "released_at", nullable=True),
    )
    op.create_table(
        "attempts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), nullable=False, index=True),
        *columns(sa.Text, "pool", "purpose", "secret_fingerprint", "state", "cause"),
        *columns(sa.Integer, "round", "number", "generation"),
        *columns(sa.JSON, "build", "cases", "pulses", "findings"),
        *columns(TIME, "created_at"),
        *columns(TIME, "collected_at", "ended_at", nullable=True),
    )
    op.create_table(
        "comparisons",
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("series_id", ID, sa.ForeignKey("series.id"), primary_key=True),
        *columns(sa.Text, "pool", "build", "against_build", "outcome"),
        *columns(sa.Double, "ratio", "ratio_low", "ratio_high", nullable=True),
        *columns(sa.Integer, "rounds"),
    )
