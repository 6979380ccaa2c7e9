"""The values that give a pool's new nights their shifts, and the shifts themselves."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.model.results import Better
from raiden_perf.store.statements import fetch, select_fields
from raiden_perf.store.tables.telemetry import UNJUDGED, measurements, series
from raiden_perf.store.verdicts import COUNTS


@dataclass(slots=True)
class PoolValue:
    id: int
    series_id: int
    run_id: str
    measured_at: datetime
    value: float
    judged: bool
    peer_shift: float | None
    benchmark: str
    better: Better


def new_values_in_context(
    connection: sa.Connection, pool: str, nights_before: int
) -> list[PoolValue]:
    """A pool's unjudged values, with the others of their time and of the nights before them."""
    of_pool = sa.select(series.c.id).where(series.c.pool == pool)
    is_new = sa.and_(UNJUDGED, measurements.c.series_id.in_(of_pool), COUNTS)
    # Aggregating here leaves the database no reason to prefer the index of the whole history.
    new_times = set(connection.scalars(sa.select(measurements.c.measured_at).where(is_new)))
    if not new_times:
        return []
    earlier = (
        sa.select(measurements.c.measured_at)
        .where(measurements.c.series_id == series.c.id, COUNTS)
        .where(measurements.c.measured_at < min(new_times))
        .order_by(measurements.c.measured_at.desc())
        .offset(nights_before - 1)
        .limit(1)
        .scalar_subquery()
    )
    has_news = series.c.id.in_(sa.select(measurements.c.series_id).where(is_new))
    starts = sa.select(earlier).select_from(series).where(has_news)
    known = sorted(filter(None, connection.scalars(starts)))
    query = select_fields(PoolValue, measurements, series).join_from(series, measurements)
    query = query.where(series.c.pool == pool, COUNTS)
    if known:
        # That of the usual series: one that is seldom measured would bring the whole history.
        query = query.where(measurements.c.measured_at >= known[len(known) // 2])
    return fetch(connection, PoolValue, query)


def save_shifts(connection: sa.Connection, shifts: Mapping[int, float | None]) -> None:
    if rows := [{"key": key, "peer_shift": shift} for key, shift in shifts.items()]:
        one = measurements.c.id == sa.bindparam("key")
        connection.execute(measurements.update().where(one), rows)
