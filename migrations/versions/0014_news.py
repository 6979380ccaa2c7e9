"""Whether an alert has failed a night, and whether a message has named it."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("alerts", sa.Column("known_since", sa.DateTime(timezone=True)))
    op.add_column(
        "alerts", sa.Column("announced", sa.Boolean, nullable=False, server_default=sa.false())
    )
    # No old alert is sent as a worsening. An incident that is yet to be announced still will be.
    op.execute("UPDATE alerts SET announced = TRUE")
