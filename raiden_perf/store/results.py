"""Reading results back as they were stored."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from pydantic import JsonValue

from raiden_perf.model.hops import HOPS
from raiden_perf.model.results import DETAIL_FIELDS, Result
from raiden_perf.model.runs import MeasurementKind, Trial
from raiden_perf.model.software import Software
from raiden_perf.store.rows import Batch, subject_of
from raiden_perf.store.tables.telemetry import (
    SLOT_FIELDS,
    environments,
    measurement_details,
    measurements,
    series,
    software,
)

_SERIES_FIELDS = (*SLOT_FIELDS, "unit", "better", "platform", "hardware", "link", "method_version")
_RESULT_FIELDS = (
    *_SERIES_FIELDS,
    *DETAIL_FIELDS,
    *("status", "reason", "value", "verified", "measured_at", "dependencies", "uses_build"),
)
_SOFTWARE_COLUMNS = [column for column in software.c if not column.primary_key]


@dataclass(frozen=True)
class StoredResult:
    measurement_id: int
    series_id: int
    #: The series' name.
    series: str
    batch: Batch
    result: Result
    environment_id: str | None


def read_results(
    connection: sa.Connection,
    run_id: str,
    *,
    pool: str | None = None,
    kind: MeasurementKind | None = None,
    build: str | None = None,
    round: int | None = None,
) -> list[StoredResult]:
    """A run's results in the order in which they were stored; None selects any."""
    wanted = (
        (measurements.c.run_id, run_id),
        (series.c.pool, pool),
        (measurements.c.kind, kind),
        (measurements.c.build, build),
        (measurements.c.round, round),
    )
    conditions = [column == value for column, value in wanted if value is not None]
    return list(stream_results(connection, *conditions))


def stream_results(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool]
) -> Iterator[StoredResult]:
    """The results that meet conditions on `measurements` and `series`, a few at a time."""
    query = (
        sa.select(
            measurements,
            *series.c[("name", "pool", *_SERIES_FIELDS)],
            *measurement_details.c[DETAIL_FIELDS],
            *_SOFTWARE_COLUMNS,
        )
        .select_from(measurements.join(series).outerjoin(measurement_details).outerjoin(software))
        .where(*conditions)
        .order_by(measurements.c.id)
        .execution_options(yield_per=1000)
    )
    with connection.execute(query) as rows:
        yield from map(_stored_result, rows.mappings())


def read_environment(connection: sa.Connection, environment_id: str | None) -> dict[str, JsonValue]:
    query = sa.select(environments.c.content).where(environments.c.id == environment_id)
    return connection.scalar(query) or {}


def read_software(
    connection: sa.Connection, measurement_ids: Collection[int]
) -> dict[int, Software]:
    query = (
        sa.select(*measurements.c["id", "build", "uses_build"], *_SOFTWARE_COLUMNS)
        .select_from(measurements.outerjoin(software))
        .where(measurements.c.id.in_(measurement_ids))
    )
    return {
        row["id"]: Software(
            row["build"], subject_of(row), row["dependencies"] or {}, row["uses_build"]
        )
        for row in connection.execute(query).mappings()
    }


def _stored_result(row: sa.RowMapping) -> StoredResult:
    fields: dict[str, Any] = {name: row[name] for name in _RESULT_FIELDS if row[name] is not None}
    busy_ns = {hop: row[f"{hop}_busy_ns"] for hop in HOPS if row[f"{hop}_busy_ns"] is not None}
    trial = Trial(*(row[name] for name in Trial._fields)) if row["arm"] else None
    return StoredResult(
        measurement_id=row["id"],
        series_id=row["series_id"],
        series=row["name"],
        batch=Batch(row["run_id"], row["pool"], row["kind"], row["build"], row["round"], trial),
        result=Result(**fields, hop_busy_ns=busy_ns, subject=subject_of(row)),
        environment_id=row["environment_id"],
    )
