"""Series that are no longer expected. A later night brings one back."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.store.tables.telemetry import BASELINE_KINDS, measurements, series

_night = measurements.alias("night")
_OF_SERIES = (_night.c.series_id == series.c.id, _night.c.kind.in_(BASELINE_KINDS))
#: A condition on `series`.
IS_RETIRED = sa.and_(
    series.c.retired_through.is_not(None),
    ~sa.exists()
    .where(*_OF_SERIES, _night.c.measured_at > series.c.retired_through)
    .correlate(series),
)


def retired_series(connection: sa.Connection) -> set[int]:
    return set(connection.scalars(sa.select(series.c.id).where(IS_RETIRED)))


def retired_through(connection: sa.Connection, series_id: int) -> datetime | None:
    """The time of its last night, if it is retired."""
    query = sa.select(series.c.retired_through).where(series.c.id == series_id, IS_RETIRED)
    moment: datetime | None = connection.scalar(query)
    return moment


def set_retired(connection: sa.Connection, series_ids: Collection[int], is_retired: bool) -> None:
    own = sa.select(sa.func.max(_night.c.measured_at)).where(_night.c.series_id == series.c.id)
    # A series that only build checks have measured has no night.
    newest = sa.func.coalesce(own.where(*_OF_SERIES).scalar_subquery(), own.scalar_subquery())
    chosen = series.update().where(series.c.id.in_(series_ids))
    connection.execute(chosen.values(retired_through=newest if is_retired else None))
