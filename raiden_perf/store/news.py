"""Which open alerts are news, and which have failed a night or been in a message before."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.model.runs import Run
from raiden_perf.store.tables.judgement import alerts
from raiden_perf.store.tables.operations import assignments
from raiden_perf.store.tables.telemetry import runs, series

#: The columns of an alert that nobody has heard of.
UNHEARD = {"known_since": None, "announced": False}


def mark_known(connection: sa.Connection, run_id: str, pool: str, now: datetime) -> None:
    """A night has ended as `regressed`, by the pool's alerts that are open and not muted.

    Their own dates cannot tell this: judging afresh raises alerts on nights that are long past.
    """
    started_at = sa.select(runs.c.started_at).where(runs.c.id == run_id).scalar_subquery()
    connection.execute(
        alerts.update()
        .where(alerts.c.state == "open", alerts.c.known_since.is_(None))
        .where(alerts.c.muted_until.is_(None) | (alerts.c.muted_until <= now))
        .where(alerts.c.series_id.in_(sa.select(series.c.id).where(series.c.pool == pool)))
        .values(known_since=started_at)
    )


def unannounced_alerts(connection: sa.Connection) -> dict[int, int]:
    """The open alerts that no message has told of, each with its incident."""
    query = sa.select(*alerts.c["id", "incident_id"]).where(
        alerts.c.state == "open", ~alerts.c.announced, alerts.c.incident_id.is_not(None)
    )
    return dict(connection.execute(query).all())


def mark_announced(connection: sa.Connection, alert_ids: Collection[int]) -> None:
    connection.execute(alerts.update().where(alerts.c.id.in_(alert_ids)).values(announced=True))


def fails_only_on_news(connection: sa.Connection, run: Run, pool: str) -> bool:
    """By the pool's settings as they were in that night."""
    settings = connection.scalar(
        sa.select(assignments.c.settings).filter_by(run_id=run.id, pool=pool)
    )
    return bool(settings and settings.get("fail_on") == "new")
