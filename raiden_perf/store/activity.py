"""What runs did besides measuring, for reports. None of it needs a plug-in to be installed."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.model.requests import DEFAULT_TOLERANCE_PCT
from raiden_perf.store.statements import fetch, select_fields
from raiden_perf.store.tables.operations import assignments, attempts, comparisons, leases
from raiden_perf.store.tables.telemetry import series


@dataclass(frozen=True)
class AttemptSummary:
    pool: str
    purpose: str
    state: str
    cause: str
    failure_kind: str | None
    created_at: datetime
    ended_at: datetime | None


@dataclass(frozen=True)
class ComparedSeries:
    series: str
    pool: str
    benchmark: str
    case_name: str
    metric: str
    engine: str
    framework: str
    role: str
    cache_mode: str
    platform: str
    link: str
    build: str
    against_build: str
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    rounds: int
    outcome: str
    unit: str
    value: float | None
    against_value: float | None
    hop: str | None

    @property
    def worst_loss_pct(self) -> float:
        """The largest loss of speed that the interval leaves open."""
        return 100 * (1 - (self.ratio_low or 0))


def attempt_summaries(connection: sa.Connection, run_id: str) -> list[AttemptSummary]:
    query = select_fields(AttemptSummary, attempts).where(attempts.c.run_id == run_id)
    return fetch(connection, AttemptSummary, query.order_by(attempts.c.created_at))


def compared_series(connection: sa.Connection, run_id: str) -> list[ComparedSeries]:
    query = select_fields(ComparedSeries, comparisons, series, series=series.c.name)
    query = query.join_from(comparisons, series).where(comparisons.c.run_id == run_id)
    return fetch(connection, ComparedSeries, query)


def pools_of_runs(connection: sa.Connection) -> list[tuple[str, str]]:
    """Each run's id with each pool that it was assigned or leased."""
    query = sa.union(*(sa.select(*table.c["run_id", "pool"]) for table in (assignments, leases)))
    return [(run_id, pool) for run_id, pool in connection.execute(query)]


def pools_still_leased(connection: sa.Connection, run_id: str) -> set[str]:
    held = sa.select(leases.c.pool).where(leases.c.run_id == run_id, leases.c.state != "released")
    return set(connection.scalars(held))


def chip_hours_by_run(connection: sa.Connection) -> dict[str, float]:
    query = sa.select(leases.c.run_id, sa.func.sum(leases.c.chip_hours)).group_by(leases.c.run_id)
    return dict(connection.execute(query).all())


def tolerance_of(connection: sa.Connection, run_id: str) -> tuple[float, bool]:
    """The loss that a build check was to exclude, and whether it had to."""
    query = sa.select(*assignments.c["tolerance_pct", "require_conclusive"]).filter_by(
        run_id=run_id
    )
    tolerance_pct, is_required = connection.execute(query).first() or (DEFAULT_TOLERANCE_PCT, False)
    return tolerance_pct, is_required
