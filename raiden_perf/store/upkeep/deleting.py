"""Deleting imported values, and pruning what is large and old."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.store.statements import fetch, select_fields
from raiden_perf.store.tables.judgement import alerts, triage
from raiden_perf.store.tables.operations import assignments
from raiden_perf.store.tables.shared_files import worker_logs
from raiden_perf.store.tables.telemetry import (
    imports,
    measurement_details,
    measurements,
    planned_slots,
    runs,
    series,
)
from raiden_perf.store.upkeep.relations import delete_with_dependants

_CHUNK_KEYS = 5000


@dataclass(frozen=True)
class StoredImport:
    id: int
    file: str
    imported_at: datetime
    measurements: int
    series: int
    first_at: datetime
    last_at: datetime


def stored_imports(connection: sa.Connection) -> list[StoredImport]:
    """Those of which anything is left."""
    query = select_fields(
        StoredImport,
        imports,
        measurements=sa.func.count(),
        series=sa.func.count(measurements.c.series_id.distinct()),
        first_at=sa.func.min(measurements.c.measured_at),
        last_at=sa.func.max(measurements.c.measured_at),
    ).join_from(imports, measurements)
    return fetch(connection, StoredImport, query.group_by(*imports.c).order_by(imports.c.id))


def imported(number: int | None, series_ids: Collection[int] | None) -> sa.ColumnElement[bool]:
    """The condition for one import's measurements, or any import's, in some series or in all."""
    own = measurements.c
    of_import = own.kind == "import" if number is None else own.import_id == number
    return of_import if series_ids is None else of_import & own.series_id.in_(series_ids)


def series_with(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> set[int]:
    return set(connection.scalars(sa.select(measurements.c.series_id).where(chosen).distinct()))


def blank_values(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> None:
    """Have the judge take them for gaps, which no alert rests on."""
    gap = {"status": "missing", "value": None}
    connection.execute(measurements.update().where(chosen).values(gap))


def delete_measurements(
    connection: sa.Connection, chosen: sa.ColumnElement[bool], author: str, now: datetime
) -> dict[str, int]:
    """With the alerts that rest on them, and the series and runs that have nothing else.

    Incidents stay, though no view shows an empty one: the outbox knows them by their numbers.
    """
    series_ids = series_with(connection, chosen)
    run_ids = connection.scalars(sa.select(measurements.c.run_id).where(chosen).distinct()).all()
    ids = sa.select(measurements.c.id).where(chosen)
    rests_on_them = alerts.c.first_bad_id.in_(ids) | alerts.c.raised_id.in_(ids)
    about_them = triage.c.alert_id.in_(sa.select(alerts.c.id).where(rests_on_them))
    undone = {"undone_at": now, "undone_by": author, "undo_reason": "its import was deleted"}
    standing = triage.update().where(about_them, triage.c.undone_at.is_(None))
    counts = {
        "decisions": connection.execute(standing.values(undone)).rowcount,
        "alerts": delete_with_dependants(connection, alerts, rests_on_them),
        "measurements": delete_with_dependants(connection, measurements, chosen),
    }
    is_empty = ~sa.exists().where(measurements.c.series_id == series.c.id)
    counts["series"] = _delete_among(connection, series, list(series_ids), is_empty)
    users = (measurements, triage, assignments, planned_slots)
    is_unused = sa.and_(*(~sa.exists().where(table.c.run_id == runs.c.id) for table in users))
    counts["runs"] = _delete_among(connection, runs, list(run_ids), is_unused)
    return counts


def runs_ended_before(connection: sa.Connection, moment: datetime) -> list[str]:
    return list(connection.scalars(sa.select(runs.c.id).where(runs.c.finished_at < moment)))


def prune(connection: sa.Connection, before: datetime) -> dict[str, int]:
    """The raw samples and logs of runs that ended before a moment.

    The nights on either side of an open alert's step keep their samples, as its evidence.
    """
    old_runs = sa.select(runs.c.id).where(runs.c.finished_at < before)
    old = sa.select(measurements.c.id).where(measurements.c.run_id.in_(old_runs))
    for column in alerts.c["first_bad_id", "last_good_id"]:
        evidence = sa.select(column).where(alerts.c.state == "open", column.is_not(None))
        old = old.where(measurements.c.id.not_in(evidence))
    samples = sa.cast(measurement_details.c.samples_ns, sa.Text)
    has_old_samples = measurement_details.c.measurement_id.in_(old) & (samples != "[]")
    is_old_log = worker_logs.c.run_id.in_(old_runs)
    sizes = (
        sa.select(sa.func.sum(sa.func.length(samples))).where(has_old_samples),
        sa.select(sa.func.sum(sa.func.length(worker_logs.c.text))).where(is_old_log),
    )
    size_bytes = sum(connection.scalar(query) or 0 for query in sizes)
    emptied = measurement_details.update().where(has_old_samples).values(samples_ns=[])
    return {
        "sample sets": connection.execute(emptied).rowcount,
        "logs": connection.execute(worker_logs.delete().where(is_old_log)).rowcount,
        "bytes": int(size_bytes),
    }


def _delete_among(
    connection: sa.Connection,
    table: sa.Table,
    keys: list[int] | list[str],
    condition: sa.ColumnElement[bool],
) -> int:
    deleted = 0
    for start in range(0, len(keys), _CHUNK_KEYS):
        among = table.c.id.in_(keys[start : start + _CHUNK_KEYS])
        found = connection.scalars(sa.select(table.c.id).where(among, condition)).all()
        deleted += delete_with_dependants(connection, table, table.c.id.in_(found))
    return deleted
