"""What is stored, as CSV for spreadsheets and as JSONL that imports back whole."""

import csv
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal, TextIO

import sqlalchemy as sa
from pydantic import AwareDatetime, Field, JsonValue

from raiden_perf.importers.documents import Document
from raiden_perf.importers.result_document import record_of, require_version
from raiden_perf.importers.source import Source, without_non_finite
from raiden_perf.model.base import Model
from raiden_perf.model.results import Result
from raiden_perf.store.imports import Occasion, Record
from raiden_perf.store.results import read_environment, stream_results
from raiden_perf.store.runs import Run, get_run
from raiden_perf.store.tables.telemetry import MeasurementKind, RunKind, measurements, series

FORMAT = "raiden_perf_export"
VERSION_KEY = "export_version"

_CSV_COLUMNS = (
    *("series", "benchmark", "case_name", "metric", "value", "unit", "better", "measured_at"),
    *("build", "run_id", "run_kind", "pool", "role", "platform", "engine", "framework", "status"),
    *("verified", "reason", "cache_mode", "hardware", "link", "round"),
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_NO_NUL = r"^[^\x00]*$"


class _Run(Model):
    kind: RunKind
    suite: str
    source: str
    started_at: AwareDatetime
    finished_at: AwareDatetime | None
    exit_status: int | None = Field(ge=0, le=255)
    cause: str


class _Line(Result):
    export_version: Literal[1]
    series: str
    pool: str
    run_id: str = Field(min_length=1, max_length=500, pattern=_NO_NUL)
    run_kind: MeasurementKind
    build: str = Field(max_length=500, pattern=_NO_NUL)
    round: int = Field(ge=0, lt=2**31)
    floor: float | None
    run: _Run
    environment_id: str | None = Field(max_length=64)
    #: Only on the first line that has its id: it is larger than all the rest.
    environment: dict[str, JsonValue] | None = None


def write_csv(connection: sa.Connection, out: TextIO, *conditions: sa.ColumnElement[bool]) -> int:
    """Write the columns of `v_measurements`, and count the rows."""
    renamed = {"series": series.c.name, "run_kind": measurements.c.kind}
    columns = {**series.c, **measurements.c, **renamed}
    query = (
        sa.select(*(columns[name] for name in _CSV_COLUMNS))
        .select_from(measurements.join(series))
        .where(*conditions)
        .order_by(measurements.c.id)
        .execution_options(yield_per=1000)
    )
    writer, count = csv.writer(out), 0
    writer.writerow(_CSV_COLUMNS)
    for row in connection.execute(query):
        writer.writerow(map(_csv_cell, row))
        count += 1
    return count


def write_jsonl(connection: sa.Connection, out: TextIO, *conditions: sa.ColumnElement[bool]) -> int:
    """Write a line for each measurement, and count them."""
    floors = dict(connection.execute(sa.select(series.c.id, series.c.floor)).all())
    runs: dict[str, dict[str, Any]] = {}
    written_environments: set[str | None] = {None}
    count = 0
    for stored in stream_results(connection, *conditions):
        batch = stored.batch
        if batch.run_id not in runs and (run := get_run(connection, batch.run_id)):
            runs[run.id] = {key: value for key, value in asdict(run).items() if key != "id"}
        line = {
            VERSION_KEY: 1,
            "series": stored.series,
            **stored.result.model_dump(mode="json"),
            "pool": batch.pool,
            "run_id": batch.run_id,
            "run_kind": batch.kind,
            "build": batch.build,
            "round": batch.round,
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


def read(source: Source, documents: Iterable[Document]) -> Iterator[Record]:
    """An export's measurements as they were: their runs, kinds and verification too."""
    environments: dict[str | None, dict[str, Any]] = {}
    for document in documents:
        if document.has(VERSION_KEY):
            require_version(document, VERSION_KEY)
        line = document.parse(_Line)
        if line.environment is not None and line.environment_id:
            content = without_non_finite(line.environment)
            environments[line.environment_id] = {"id": line.environment_id, "content": content}
        run = Run(id=line.run_id, **line.run.model_dump())
        environment = environments.get(line.environment_id)
        occasion = Occasion(run, line.measured_at, line.build, environment, line.run_kind)
        record = record_of(source, line, occasion, document.line, pool=line.pool, floor=line.floor)
        record.round, record.verified = line.round, line.verified
        yield record


def _csv_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        # A spreadsheet would run it.
        return f"'{value}"
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, datetime) else value
