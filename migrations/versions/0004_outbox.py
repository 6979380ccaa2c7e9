"""The outbox of notifications."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "events",
        sa.Column("id", ID, primary_key=True),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("kind", "subject", "title", "body")
        ),
        sa.Column("created_at", TIME, nullable=False),
        sa.UniqueConstraint("kind", "subject"),
    )
    op.create_table(
        "deliveries",
        sa.Column("event_id", ID, sa.ForeignKey("events.id"), primary_key=True),
        sa.Column("destination", sa.Text, primary_key=True),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("claimed_until", TIME),
        sa.Column("sent_at", TIME),
        sa.Column("error", sa.Text, nullable=False),
    )
