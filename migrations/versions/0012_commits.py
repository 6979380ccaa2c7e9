"""Where each build came from, and its commit."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    for name in ("origin", "repository", "commit_sha", "subject", "author"):
        op.add_column("builds", sa.Column(name, sa.Text, nullable=False, server_default=""))
    op.add_column("builds", sa.Column("committed_at", sa.DateTime(timezone=True)))
    op.execute("""
        UPDATE builds
        SET origin = 'git+' || source || '@' || revision, repository = source, commit_sha = revision
        WHERE kind = 'git'
    """)
