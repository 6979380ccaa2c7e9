"""What has happened that people should hear of, and who has heard."""

import sqlalchemy as sa

from raiden_perf.store.tables.base import Id, SafeText, UtcDateTime, metadata

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", Id, primary_key=True),
    sa.Column("kind", SafeText, nullable=False),
    # The incident, run or pool that it is about. An event is recorded once for its subject.
    sa.Column("subject", SafeText, nullable=False),
    sa.Column("title", SafeText, nullable=False),
    sa.Column("body", SafeText, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.UniqueConstraint("kind", "subject"),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("event_id", Id, sa.ForeignKey("events.id"), primary_key=True, autoincrement=False),
    # Its name in the configuration; never its URL, which is a secret.
    sa.Column("destination", SafeText, primary_key=True),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    # While a process is sending it. The claim of one that died runs out.
    sa.Column("claimed_until", UtcDateTime),
    sa.Column("sent_at", UtcDateTime),
    sa.Column("error", SafeText, nullable=False, default=""),
)
