"""The nights of a series as the judge reads them, and what it keeps about each."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from raiden_perf.store.tables.judgement import confirmations, detector_states, triage, verdicts
from raiden_perf.store.tables.telemetry import (
    BASELINE_KINDS,
    UNJUDGED,
    measurements,
    runs,
    series,
)

Row = sa.Row[*tuple[Any, ...]]

_RECENT_RUNS = 400
EXCLUDED_RUNS = sa.select(triage.c.run_id).where(
    triage.c.action == "exclude", triage.c.undone_at.is_(None)
)
_OF_A_NIGHT = sa.and_(
    measurements.c.kind.in_(BASELINE_KINDS), measurements.c.run_id.not_in(EXCLUDED_RUNS)
)
#: Whether a measurement is one of the values that its series is judged by.
COUNTS = sa.and_(_OF_A_NIGHT, measurements.c.status == "ok")
_IN_ORDER = (measurements.c.measured_at, measurements.c.id)


def series_in(connection: sa.Connection, run_id: str | None, pool: str | None) -> list[Row]:
    """The series of a run, of a pool, or all of them."""
    query = sa.select(*series.c["id", "name", "pool", "better"]).order_by(
        series.c.pool, series.c.id
    )
    if run_id is not None:
        measured = sa.select(measurements.c.series_id).where(measurements.c.run_id == run_id)
        query = query.where(series.c.id.in_(measured))
    if pool is not None:
        query = query.where(series.c.pool == pool)
    return list(connection.execute(query))


def read_states(connection: sa.Connection, series_ids: Collection[int]) -> dict[int, Row]:
    query = detector_states.select().where(detector_states.c.series_id.in_(series_ids))
    return {row.series_id: row for row in connection.execute(query)}


def forget_states(connection: sa.Connection, series_ids: Iterable[int]) -> None:
    """Have these series judged afresh, from their first night, when they are next judged."""
    if rows := [{"key": series_id} for series_id in series_ids]:
        one = detector_states.c.series_id == sa.bindparam("key")
        connection.execute(detector_states.delete().where(one), rows)


def take_unjudged(connection: sa.Connection, series_ids: Collection[int]) -> dict[int, list[Row]]:
    """Each series' new measurements, oldest first, which are marked as judged from now on.

    `counts` is false for those that are no night, and `verdict` is set for one that was replaced.
    """
    is_new = sa.and_(UNJUDGED, measurements.c.series_id.in_(series_ids))
    query = (
        sa.select(
            *measurements.c["id", "series_id", "measured_at", "value", "build"],
            COUNTS.label("counts"),
            verdicts.c.verdict,
        )
        .outerjoin(verdicts, verdicts.c.measurement_id == measurements.c.id)
        .where(is_new)
    )
    found: dict[int, list[Row]] = defaultdict(list)
    # Sorting here leaves the database no reason to prefer the index of the whole history.
    for row in sorted(connection.execute(query), key=lambda row: (row.measured_at, row.id)):
        found[row.series_id].append(row)
    if found:
        connection.execute(measurements.update().where(is_new).values(judged=True))
    return found


def read_history(connection: sa.Connection, series_id: int) -> list[Row]:
    """All nights of a series, oldest first, each with what its reruns showed."""
    query = (
        sa.select(
            *measurements.c["id", "measured_at", "value", "build"],
            *confirmations.c["cause", "against_id", "against_build", "ratio", "ratio_low"],
        )
        .outerjoin(confirmations, confirmations.c.measurement_id == measurements.c.id)
        .where(measurements.c.series_id == series_id, COUNTS)
        .order_by(*_IN_ORDER)
    )
    return list(connection.execute(query))


def delete_verdicts(connection: sa.Connection, series_id: int) -> None:
    own = sa.select(measurements.c.id).where(measurements.c.series_id == series_id)
    connection.execute(verdicts.delete().where(verdicts.c.measurement_id.in_(own)))


def _judged_nights() -> sa.Select[Any]:
    return (
        sa.select(
            measurements,
            *verdicts.c["verdict", "baseline", "noise_pct", "missed", "provisional"],
            verdicts.c.reason.label("verdict_reason"),
            confirmations.c.cause,
            confirmations.c.reason.label("cause_reason"),
        )
        .join(verdicts, verdicts.c.measurement_id == measurements.c.id)
        .outerjoin(confirmations, confirmations.c.measurement_id == measurements.c.id)
    )


def nights_before(
    connection: sa.Connection, series_id: int, moment: datetime | None, count: int
) -> list[Row]:
    """A series' last judged nights before a moment, or of all; newest first."""
    query = _judged_nights().where(measurements.c.series_id == series_id)
    if moment is not None:
        query = query.where(measurements.c.measured_at < moment)
    newest_first = (column.desc() for column in _IN_ORDER)
    return list(connection.execute(query.order_by(*newest_first).limit(count)))


def nights_from(
    connection: sa.Connection, series_id: int, moment: datetime, count: int
) -> list[Row]:
    """A series' first judged nights from a moment on; oldest first."""
    query = _judged_nights().where(
        measurements.c.series_id == series_id, measurements.c.measured_at >= moment
    )
    return list(connection.execute(query.order_by(*_IN_ORDER).limit(count)))


def nights_of_run(connection: sa.Connection, run_id: str, pool: str) -> list[Row]:
    """The judged nights that a run gave on a pool, each with what describes its series."""
    described = [column for column in series.c if column.name not in ("id", "parameters")]
    query = (
        _judged_nights()
        .add_columns(*described)
        .join(series, series.c.id == measurements.c.series_id)
        .where(measurements.c.run_id == run_id, series.c.pool == pool)
    )
    return list(connection.execute(query))


def read_measurements(connection: sa.Connection, ids: Collection[int]) -> dict[int, Row]:
    query = measurements.select().where(measurements.c.id.in_(ids))
    return {row.id: row for row in connection.execute(query)}


def newest_results(connection: sa.Connection) -> list[Row]:
    """Each series' name, with the status, verdict and reason of its newest result."""
    newest = (
        sa.select(measurements.c.id)
        .where(measurements.c.series_id == series.c.id, _OF_A_NIGHT)
        .order_by(*(column.desc() for column in _IN_ORDER))
        .limit(1)
        .correlate(series)
        .scalar_subquery()
    )
    result = measurements.alias("result")
    query = (
        sa.select(
            series.c.name.label("series"),
            result.c.status,
            *verdicts.c["verdict", "change_pct"],
            sa.func.coalesce(verdicts.c.reason, result.c.reason).label("reason"),
        )
        .join_from(series, result, result.c.id == newest)
        .outerjoin(verdicts, verdicts.c.measurement_id == result.c.id)
        .order_by(series.c.name)
    )
    return list(connection.execute(query))


def recent_nightlies(connection: sa.Connection) -> list[Row]:
    """The newest nightly runs that are not excluded, newest first."""
    query = runs.select().where(runs.c.kind == "nightly", runs.c.id.not_in(EXCLUDED_RUNS))
    return list(connection.execute(query.order_by(runs.c.started_at.desc()).limit(_RECENT_RUNS)))


def nightly_outcomes(connection: sa.Connection, run_id: str, pool: str) -> list[Row]:
    """The build, status, verdict and cause of all that a night stored for a pool."""
    query = (
        sa.select(
            *measurements.c["build", "status"],
            verdicts.c.verdict,
            confirmations.c.cause,
        )
        .join_from(measurements, series)
        .outerjoin(verdicts, verdicts.c.measurement_id == measurements.c.id)
        .outerjoin(confirmations, confirmations.c.measurement_id == measurements.c.id)
        .where(measurements.c.run_id == run_id, measurements.c.kind == "nightly")
        .where(series.c.pool == pool)
    )
    return list(connection.execute(query))
