"""What people did to the stored history itself."""

import sqlalchemy as sa

from raiden_perf.store.tables.base import Id, Json, SafeText, UtcDateTime, metadata

#: A row is never changed or deleted.
upkeep = sa.Table(
    "upkeep",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("action", SafeText, nullable=False),
    sa.Column("subject", SafeText, nullable=False),
    # How many of each thing it changed or deleted.
    sa.Column("counts", Json, nullable=False),
    sa.Column("notes", Json, nullable=False),
    sa.Column("reason", SafeText, nullable=False),
    sa.Column("author", SafeText, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
)
