"""Storing imported measurements in bulk, so that the same ones again change nothing."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from raiden_perf.errors import UsageError
from raiden_perf.model.hops import HOPS
from raiden_perf.model.imports import FULL_NAME, ImportedSeries, ImportedValue, ImportRun
from raiden_perf.model.runs import UNDATED_START
from raiden_perf.store.rows import NO_DETAILS, software_row, trial_fields
from raiden_perf.store.statements import conflict_aware_insert, insert_new, upsert
from raiden_perf.store.tables.telemetry import (
    environments,
    former_names,
    imports,
    measurement_details,
    measurements,
    runs,
    series,
    software,
)

_CHUNK_RECORDS = 2000
_KEY = ("run_id", "series_id", "kind", "build", "round")
#: Two spellings of one figure, such as GB/s and MB/s, may differ in their last bits.
_SAME_WITHIN = 1e9


@dataclass
class Written:
    new_series: int = 0
    added: int = 0
    replaced: int = 0
    #: Series that the file calls by the names they had before a rename.
    renamed_series: int = 0


#: For each series whose unit was replaced: the old unit, and the keys of the values still in it.
_OldUnits = dict[str, tuple[str, set[tuple[Any, ...]]]]


def store_records(
    connection: sa.Connection,
    files: Mapping[str, Iterable[ImportedValue]],
    *,
    replace: bool = False,
) -> dict[str, Written]:
    """Store each file's new records. One that contradicts the store is refused, or replaces."""
    written = {}
    old_units: _OldUnits = {}
    for name, records in files.items():
        writer = _Writer(connection, name, replace, old_units)
        remaining = iter(records)
        while chunk := list(itertools.islice(remaining, _CHUNK_RECORDS)):
            writer.write(chunk)
        written[name] = writer.finish()
    for name, (unit, keys) in old_units.items():
        if keys:
            raise UsageError(
                f"{name!r} would keep {len(keys)} of its values in '{unit}' under another unit; "
                "import all of its files in one command, or pass --pool to start another series"
            )
    return written


def stored_full_names(connection: sa.Connection, pool: str) -> dict[tuple[str, str], str]:
    """By format and case name; "" for a series that has none."""
    query = sa.select(*series.c["benchmark", "case_name", "parameters"]).filter_by(pool=pool)
    found: dict[tuple[str, str], str] = {}
    for benchmark, name, parameters in connection.execute(query):
        found[benchmark, name] = found.get((benchmark, name)) or parameters.get(FULL_NAME, "")
    return found


class _Writer:
    def __init__(
        self, connection: sa.Connection, source: str, replace: bool, old_units: _OldUnits
    ) -> None:
        self.written = Written()
        self._connection, self._source, self._replace = connection, source, replace
        self._old_units = old_units
        self._series_ids: dict[str, int] = {}
        record = imports.insert().values(file=source, imported_at=datetime.now(UTC))
        self._import_id = connection.scalar(record.returning(imports.c.id))

    def finish(self) -> Written:
        if not (self.written.added or self.written.replaced):
            self._connection.execute(imports.delete().filter_by(id=self._import_id))
        return self.written

    def write(self, chunk: list[ImportedValue]) -> None:
        self._write_series(chunk)
        self._write_import_runs([record.import_run for record in chunk])
        records: dict[tuple[Any, ...], ImportedValue] = {}
        loaded = [software_row(record.subject, record.dependencies) for record in chunk]
        insert_new(self._connection, software, list({e["id"]: e for e in loaded if e}.values()))
        rows = []
        for record, own in zip(chunk, loaded, strict=True):
            row = self._row(record, own["id"] if own else None)
            row_key = tuple(row[name] for name in _KEY)
            first = records.setdefault(row_key, record)
            if record.series.name in self._old_units:
                self._old_units[record.series.name][1].discard(row_key)
            if first is record:
                rows.append(row)
            elif (first.status, first.value) != (record.status, record.value):
                raise self._refusal(record, f"has another value for that time on line {first.line}")
        # Writers take turns, so a row above this id is one that the next statement added.
        last_id = self._connection.scalar(sa.select(sa.func.max(measurements.c.id))) or 0
        details = []
        for row_id, *key in self._connection.execute(self._statement(rows[0]), rows).all():
            record = records[tuple(key)]
            if row_id > last_id:
                self.written.added += 1
            elif self._replace:
                self.written.replaced += 1
            else:
                raise self._contradiction(record, "is stored with another value for that time")
            if record.details:
                details.append({"measurement_id": row_id, **NO_DETAILS, **record.details})
        upsert(self._connection, measurement_details, details)

    def _statement(self, columns: Iterable[str]) -> sa.Insert:
        """An insert that overwrites a row that differs, and returns the rows that it wrote."""
        insert = conflict_aware_insert(self._connection, measurements)
        new, old = insert.excluded, measurements.c
        moved = sa.func.abs(new.value - old.value) * _SAME_WITHIN > sa.func.abs(old.value)
        statement: sa.Insert = insert.on_conflict_do_update(
            index_elements=_KEY,
            set_={name: new[name] for name in columns if name not in _KEY},
            where=(new.status != old.status) | moved,
        )
        return statement.returning(old.id, *old[_KEY])

    def _row(self, record: ImportedValue, software_id: str | None) -> dict[str, Any]:
        import_run, busy_ns = record.import_run, record.hop_busy_ns or {}
        return {
            "run_id": import_run.run.id,
            "series_id": self._series_ids[record.series.name],
            "kind": import_run.kind,
            "build": import_run.build,
            "round": record.round,
            "measured_at": import_run.measured_at,
            "status": record.status,
            "reason": record.reason,
            "value": record.value,
            "verified": record.verified,
            "environment_id": import_run.environment and import_run.environment["id"],
            "software_id": software_id,
            "uses_build": record.uses_build,
            **trial_fields(record.trial),
            "judged": False,
            "import_id": self._import_id,
            **{f"{hop}_busy_ns": busy_ns.get(hop) for hop in HOPS},
        }

    def _write_import_runs(self, import_runs: list[ImportRun]) -> None:
        by_run = {import_run.run.id: import_run.run for import_run in import_runs}
        insert_new(self._connection, runs, [vars(run) for run in by_run.values()])
        by_id = {
            each.environment["id"]: each.environment for each in import_runs if each.environment
        }
        insert_new(self._connection, environments, list(by_id.values()))

    def _write_series(self, chunk: list[ImportedValue]) -> None:
        unseen = {r.series.name: r for r in chunk if r.series.name not in self._series_ids}
        if not unseen:
            return
        columns = series.c["id", "name", "unit", "better", "floor"]
        formerly = sa.select(former_names.c.name, *series.c["id", "unit", "better", "floor"])
        formerly = formerly.join_from(former_names, series)
        for query in (sa.select(*columns), formerly):
            found = self._connection.execute(query.where(query.selected_columns.name.in_(unseen)))
            for old in found.all():
                self._reconcile(old, unseen.pop(old.name))
                self._series_ids[old.name] = old.id
                self.written.renamed_series += query is formerly
        if rows := [_series_row(record.series) for record in unseen.values()]:
            added = self._connection.execute(series.insert().returning(*columns), rows)
            self._series_ids.update({row.name: row.id for row in added})
            self.written.new_series += len(rows)

    def _reconcile(self, old: sa.Row[Any], record: ImportedValue) -> None:
        new = record.series
        if FULL_NAME in new.parameters:
            # Release 0.1.0 stored none.
            own = series.update().where(series.c.id == old.id)
            self._connection.execute(own, {"parameters": new.parameters})
        if (old.unit, old.better) != (new.unit, new.better):
            if not self._replace:
                stored = f"is stored in '{old.unit}' with {old.better} as better"
                raise self._contradiction(record, f"{stored}, not '{new.unit}' with {new.better}")
        elif old.floor == new.floor:
            return
        if old.unit != new.unit:
            has_value = (measurements.c.series_id == old.id, measurements.c.status == "ok")
            keys = self._connection.execute(sa.select(*measurements.c[_KEY]).where(*has_value))
            self._old_units[old.name] = (old.unit, set(map(tuple, keys)))
        changes = {"unit": new.unit, "better": new.better, "floor": new.floor}
        self._connection.execute(series.update().where(series.c.id == old.id), changes)

    def _contradiction(self, record: ImportedValue, problem: str) -> UsageError:
        remedy = "pass --replace to overwrite it, or --pool to keep another machine's apart"
        if record.import_run.measured_at.year == UNDATED_START.year:
            remedy = (
                "a table without times starts on the same day as any other, so pass --time with "
                "the date of its first row, or --time-column"
            )
        return self._refusal(record, f"{problem}; {remedy}")

    def _refusal(self, record: ImportedValue, problem: str) -> UsageError:
        key = record.series.key
        subject = f"{key.metric} of {key.case_name!r}"
        return UsageError(f"{self._source}: line {record.line}: {subject} {problem}")


def _series_row(imported: ImportedSeries) -> dict[str, Any]:
    described = ("name", "unit", "better", "platform", "parameters", "payload_bytes", "floor")
    return imported.key.model_dump() | {name: getattr(imported, name) for name in described}
