"""What is stored, as CSV for spreadsheets and as JSONL that imports back whole."""

import csv
import json
from collections.abc import Collection
from dataclasses import asdict
from datetime import datetime
from typing import Any, TextIO

import sqlalchemy as sa

from raiden_perf.model.imports import EXPORT_VERSION_KEY
from raiden_perf.model.runs import Trial
from raiden_perf.store.results import read_environment, stream_results
from raiden_perf.store.rows import trial_fields
from raiden_perf.store.runs import get_run
from raiden_perf.store.tables.telemetry import measurements, series, software

_CSV_COLUMNS = (
    *("series", "benchmark", "case_name", "metric", "value", "unit", "better", "measured_at"),
    *("build", "run_id", "run_kind", "pool", "role", "platform", "engine", "framework", "status"),
    *("verified", "reason", "cache_mode", "hardware", "link", "round"),
    *("subject_name", "subject_version", "subject_origin", "uses_build", *Trial._fields),
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def pool_names(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(series.c.pool).distinct()))


def write_csv(
    connection: sa.Connection,
    out: TextIO,
    pool: str | None = None,
    since: datetime | None = None,
    series_ids: Collection[int] | None = None,
) -> int:
    """Write the columns of `v_measurements`, and count the rows."""
    renamed = {"series": series.c.name, "run_kind": measurements.c.kind}
    columns = {**software.c, **series.c, **measurements.c, **renamed}
    query = (
        sa.select(*(columns[name] for name in _CSV_COLUMNS))
        .select_from(measurements.join(series).outerjoin(software))
        .where(*_conditions(pool, since, series_ids))
        .order_by(measurements.c.id)
        .execution_options(yield_per=1000)
    )
    writer, count = csv.writer(out), 0
    writer.writerow(_CSV_COLUMNS)
    for row in connection.execute(query):
        writer.writerow(map(csv_cell, row))
        count += 1
    return count


def write_jsonl(
    connection: sa.Connection,
    out: TextIO,
    pool: str | None = None,
    since: datetime | None = None,
    series_ids: Collection[int] | None = None,
) -> int:
    """Write a line for each measurement, and count them."""
    floors = dict(connection.execute(sa.select(series.c.id, series.c.floor)).all())
    runs: dict[str, dict[str, Any]] = {}
    written_environments: set[str | None] = {None}
    count = 0
    for stored in stream_results(connection, *_conditions(pool, since, series_ids)):
        batch = stored.batch
        if batch.run_id not in runs and (run := get_run(connection, batch.run_id)):
            runs[run.id] = {key: value for key, value in asdict(run).items() if key != "id"}
        line = {
            EXPORT_VERSION_KEY: 1,
            "series": stored.series,
            **stored.result.model_dump(mode="json"),
            "pool": batch.pool,
            "run_id": batch.run_id,
            "run_kind": batch.kind,
            "build": batch.build,
            "round": batch.round,
            **trial_fields(batch.trial),
            "floor": floors[stored.series_id],
            "run": runs[batch.run_id],
            "environment_id": stored.environment_id,
        }
        if stored.environment_id not in written_environments:
            written_environments.add(stored.environment_id)
            line["environment"] = read_environment(connection, stored.environment_id)
        out.write(json.dumps(line, default=datetime.isoformat) + "\n")
        count += 1
    return count


def _conditions(
    pool: str | None, since: datetime | None, series_ids: Collection[int] | None
) -> list[sa.ColumnElement[bool]]:
    in_pool = [] if pool is None else [series.c.pool == pool]
    in_series = [] if series_ids is None else [series.c.id.in_(series_ids)]
    return [*in_pool, *in_series, *([measurements.c.measured_at >= since] if since else [])]


def csv_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        # A spreadsheet would run it.
        return f"'{value}"
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, datetime) else value
