"""What a value's peers said of its night, and the rules that it is judged by."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("measurements", sa.Column("peer_shift", sa.Double))
    op.add_column("measurements", sa.Column("rules_version", sa.Integer))
