"""The nights of a series as the judge reads them, and what it keeps about each."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.store.retirement import IS_RETIRED
from raiden_perf.store.statements import Rows, fetch, select_fields, upsert
from raiden_perf.store.tables.judgement import confirmations, detector_states, triage, verdicts
from raiden_perf.store.tables.telemetry import (
    BASELINE_KINDS,
    UNJUDGED,
    measurements,
    series,
)
from raiden_perf.store.verdict_rows import (
    DetectorState,
    JudgedNight,
    Measurement,
    NewestResult,
    NewValue,
    NightlyOutcome,
    PastValue,
    SeriesRow,
)

EXCLUDED_RUNS = sa.select(triage.c.run_id).where(
    triage.c.action == "exclude", triage.c.undone_at.is_(None)
)
_OF_A_NIGHT = sa.and_(
    measurements.c.kind.in_(BASELINE_KINDS), measurements.c.run_id.not_in(EXCLUDED_RUNS)
)
#: Whether a measurement is one of the values that its series is judged by.
COUNTS = sa.and_(_OF_A_NIGHT, measurements.c.status == "ok")
_IN_ORDER = (measurements.c.measured_at, measurements.c.id)


def series_in(connection: sa.Connection, run_id: str | None, pool: str | None) -> list[SeriesRow]:
    """The series of a run, of a pool, or all of them."""
    query = select_fields(SeriesRow, series).order_by(series.c.pool, series.c.id)
    if run_id is not None:
        measured = sa.select(measurements.c.series_id).where(measurements.c.run_id == run_id)
        query = query.where(series.c.id.in_(measured))
    if pool is not None:
        query = query.where(series.c.pool == pool)
    return fetch(connection, SeriesRow, query)


def read_states(connection: sa.Connection, series_ids: Collection[int]) -> dict[int, DetectorState]:
    query = select_fields(DetectorState, detector_states)
    query = query.where(detector_states.c.series_id.in_(series_ids))
    return {state.series_id: state for state in fetch(connection, DetectorState, query)}


def save_judgements(
    connection: sa.Connection, verdict_rows: Rows, states: Iterable[DetectorState]
) -> None:
    if verdict_rows:
        connection.execute(verdicts.insert(), verdict_rows)
    upsert(connection, detector_states, [vars(state) for state in states])


def save_confirmations(connection: sa.Connection, rows: Rows) -> None:
    upsert(connection, confirmations, rows)


def forget_states(connection: sa.Connection, series_ids: Iterable[int]) -> None:
    """Have these series judged afresh, from their first night, when they are next judged."""
    if rows := [{"key": series_id} for series_id in series_ids]:
        one = detector_states.c.series_id == sa.bindparam("key")
        connection.execute(detector_states.delete().where(one), rows)


def take_unjudged(
    connection: sa.Connection, series_ids: Collection[int], rules_version: int
) -> dict[int, list[NewValue]]:
    """Each series' new measurements, oldest first, which are marked as judged from now on."""
    is_new = sa.and_(UNJUDGED, measurements.c.series_id.in_(series_ids))
    query = (
        select_fields(NewValue, measurements, verdicts, counts=COUNTS)
        .outerjoin_from(measurements, verdicts)
        .where(is_new)
    )
    found: dict[int, list[NewValue]] = defaultdict(list)
    # Sorting here leaves the database no reason to prefer the index of the whole history.
    for row in sorted(
        fetch(connection, NewValue, query), key=lambda row: (row.measured_at, row.id)
    ):
        found[row.series_id].append(row)
    if found:
        taken = {"judged": True, "rules_version": rules_version}
        connection.execute(measurements.update().where(is_new).values(taken))
    return found


def read_history(connection: sa.Connection, series_id: int) -> list[PastValue]:
    """All nights of a series, oldest first, each with what its reruns showed."""
    query = (
        select_fields(PastValue, measurements, confirmations)
        .outerjoin_from(
            measurements, confirmations, confirmations.c.measurement_id == measurements.c.id
        )
        .where(measurements.c.series_id == series_id, COUNTS)
        .order_by(*_IN_ORDER)
    )
    return fetch(connection, PastValue, query)


def delete_verdicts(connection: sa.Connection, series_id: int) -> None:
    own = sa.select(measurements.c.id).where(measurements.c.series_id == series_id)
    connection.execute(verdicts.delete().where(verdicts.c.measurement_id.in_(own)))


_JUDGED_NIGHTS = select_fields(
    JudgedNight,
    *(measurements, verdicts, confirmations, series),
    verdict_reason=verdicts.c.reason,
    cause_reason=confirmations.c.reason,
).select_from(
    measurements.join(verdicts)
    .join(series, series.c.id == measurements.c.series_id)
    .outerjoin(confirmations, confirmations.c.measurement_id == measurements.c.id)
)


def nights_before(
    connection: sa.Connection, series_id: int, moment: datetime | None, count: int
) -> list[JudgedNight]:
    """A series' last judged nights before a moment, or of all; newest first."""
    query = _JUDGED_NIGHTS.where(measurements.c.series_id == series_id)
    if moment is not None:
        query = query.where(measurements.c.measured_at < moment)
    newest_first = (column.desc() for column in _IN_ORDER)
    return fetch(connection, JudgedNight, query.order_by(*newest_first).limit(count))


def nights_from(
    connection: sa.Connection, series_id: int, moment: datetime, count: int
) -> list[JudgedNight]:
    """A series' first judged nights from a moment on; oldest first."""
    query = _JUDGED_NIGHTS.where(
        measurements.c.series_id == series_id, measurements.c.measured_at >= moment
    )
    return fetch(connection, JudgedNight, query.order_by(*_IN_ORDER).limit(count))


def nights_of_run(connection: sa.Connection, run_id: str, pool: str) -> list[JudgedNight]:
    query = _JUDGED_NIGHTS.where(measurements.c.run_id == run_id, series.c.pool == pool)
    return fetch(connection, JudgedNight, query)


def read_measurements(connection: sa.Connection, ids: Collection[int]) -> dict[int, Measurement]:
    query = select_fields(Measurement, measurements).where(measurements.c.id.in_(ids))
    return {row.id: row for row in fetch(connection, Measurement, query)}


def newest_results(connection: sa.Connection) -> list[NewestResult]:
    newest = (
        sa.select(measurements.c.id)
        .where(measurements.c.series_id == series.c.id, _OF_A_NIGHT)
        .order_by(*(column.desc() for column in _IN_ORDER))
        .limit(1)
        .correlate(series)
        .scalar_subquery()
    )
    result = measurements.alias("result")
    reason = sa.func.coalesce(verdicts.c.reason, result.c.reason)
    query = (
        select_fields(NewestResult, result, verdicts, series=series.c.name, reason=reason)
        .join_from(series, result, result.c.id == newest)
        .outerjoin(verdicts, verdicts.c.measurement_id == result.c.id)
        .where(~IS_RETIRED)
        .order_by(series.c.name)
    )
    return fetch(connection, NewestResult, query)


def cleared_night(connection: sa.Connection, series_id: int, night: Measurement) -> Measurement:
    """This night or, if reruns left its build uncleared, the one that they held it against."""
    query = (
        sa.select(*confirmations.c["cause", "against_id"])
        .join_from(confirmations, measurements, confirmations.c.measurement_id == measurements.c.id)
        .where(measurements.c.series_id == series_id, measurements.c.build == night.build, COUNTS)
        .where(measurements.c.measured_at <= night.measured_at)
        .where(confirmations.c.against_build != night.build)
        .order_by(measurements.c.measured_at.desc())
    )
    newest = connection.execute(query.limit(1)).first()
    if newest and newest.cause == "unknown" and newest.against_id:
        return read_measurements(connection, [newest.against_id])[newest.against_id]
    return night


def nightly_outcomes(connection: sa.Connection, run_id: str, pool: str) -> list[NightlyOutcome]:
    """Of all that a night stored for a pool."""
    query = (
        select_fields(NightlyOutcome, measurements, series, verdicts, confirmations)
        .join_from(measurements, series)
        .outerjoin(verdicts, verdicts.c.measurement_id == measurements.c.id)
        .outerjoin(confirmations, confirmations.c.measurement_id == measurements.c.id)
        .where(measurements.c.run_id == run_id, measurements.c.kind == "nightly")
        .where(series.c.pool == pool)
    )
    return fetch(connection, NightlyOutcome, query)


def excluded_runs(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(EXCLUDED_RUNS))
