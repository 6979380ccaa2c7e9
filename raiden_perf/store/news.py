"""Which open alerts are news, and which have failed a night before."""

import sqlalchemy as sa

from raiden_perf.model.runs import Run
from raiden_perf.store.tables.judgement import alerts
from raiden_perf.store.tables.operations import assignments, outcomes
from raiden_perf.store.tables.telemetry import measurements, runs, series


def known_alerts(connection: sa.Connection, run: Run, pool: str) -> set[int]:
    """A pool's open alerts since whose raising a night before this one has ended as `regressed`.

    So an alert that was raised on a night that failed for another reason is still news.
    """
    last_regressed = (
        sa.select(sa.func.max(runs.c.started_at))
        .join_from(runs, outcomes, outcomes.c.run_id == runs.c.id)
        .where(outcomes.c.pool == pool, outcomes.c.state == "regressed")
        .where(runs.c.started_at < run.started_at)
        .correlate(None)
        .scalar_subquery()
    )
    query = (
        sa.select(alerts.c.id)
        .join_from(alerts, measurements, measurements.c.id == alerts.c.raised_id)
        .join(runs, runs.c.id == measurements.c.run_id)
        .join(series, series.c.id == alerts.c.series_id)
        .where(alerts.c.state == "open", series.c.pool == pool)
        .where(runs.c.started_at <= last_regressed)
    )
    return set(connection.scalars(query))


def fails_only_on_news(connection: sa.Connection, run: Run, pool: str) -> bool:
    """By the pool's settings as they were in that night."""
    settings = connection.scalar(
        sa.select(assignments.c.settings).filter_by(run_id=run.id, pool=pool)
    )
    return bool(settings and settings.get("fail_on") == "new")
