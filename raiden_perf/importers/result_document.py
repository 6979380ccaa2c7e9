"""Our own result documents, as `bench --json` prints them."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC
from typing import Any

from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import (
    BadInputError,
    Source,
    figure,
    keyword,
    tidy,
    without_non_finite,
)
from raiden_perf.importers.units import resolve_unit
from raiden_perf.model.imports import ImportedValue, ImportRun
from raiden_perf.model.results import DETAIL_FIELDS, Result, ResultDocument
from raiden_perf.model.series import Slot

FORMAT = "raiden_perf"
_LARGEST_INTEGER = 2**63 - 1


def recognises(document: Document) -> bool:
    return document.has("schema_version", "results")


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    require_version(document, "schema_version")
    data = {key: document.data[key] for key in ResultDocument.model_fields if key in document.data}
    if isinstance(data["results"], list):
        data["results"] = [_in_base_units(source, fields) for fields in data["results"]]
    file = document.parse(ResultDocument, without_non_finite(data))
    times = [result.measured_at for result in file.results if _is_dated(result)]
    if times:
        import_run = source.import_run(min(times), environment=file.environment)
    else:
        import_run = source.undated(document.data, environment=file.environment)
    for result in file.results:
        own = (
            replace(import_run, measured_at=result.measured_at.astimezone(UTC))
            if _is_dated(result)
            else import_run
        )
        yield record_of(source, result, own, document.line)


def require_version(document: Document, key: str) -> None:
    if isinstance(version := document.data[key], int) and version > 1:
        raise document.error("it is from a newer release; upgrade raiden-perf", key)


def record_of(
    source: Source, result: Result, import_run: ImportRun, line: int, **series_fields: Any
) -> ImportedValue:
    counts = (result.payload_bytes, result.method_version << 32, *result.hop_busy_ns.values())
    if not all(0 <= count <= _LARGEST_INTEGER for count in counts):
        raise BadInputError("a size, a version or a hop's time is out of range")
    key = result.series_key("").model_dump(exclude={"pool"})
    described = result.model_dump(include={"unit", "better", "platform", "parameters"})
    series = source.series(**key, **described, payload_bytes=result.payload_bytes, **series_fields)
    details = result.model_dump(mode="json", include=set(DETAIL_FIELDS))
    return ImportedValue(
        series,
        import_run,
        result.status,
        result.value,
        result.reason,
        line,
        hop_busy_ns=result.hop_busy_ns,
        details=details if any(details.values()) else None,
        subject=result.subject,
        dependencies=result.dependencies,
        uses_build=result.uses_build,
    )


def _is_dated(result: Result) -> bool:
    return "measured_at" in result.model_fields_set


def _in_base_units(source: Source, fields: Any) -> Any:
    """A result that another program wrote to the documented minimum, as a whole one."""
    if not isinstance(fields, dict):
        return fields
    known = {key: fields[key] for key in Result.model_fields if fields.get(key) is not None}
    for key in known.keys() & {*Slot.model_fields, "status"}:
        if isinstance(known[key], str):
            known[key] = tidy(known[key]) if key in ("case_name", "metric") else keyword(known[key])
    metric, written, value = known.get("metric"), known.get("unit"), known.get("value")
    if not (metric and isinstance(metric, str) and isinstance(written, str)):
        return known
    unit, better = resolve_unit(source, (metric,), written, known.get("better"))
    known |= {"unit": unit.base, "better": better}
    if known.get("status") != "ok":
        return known | {"value": None}
    if value is None or isinstance(value, float) or (type(value) is int and abs(value) < 2**64):
        outcome = figure(value and unit.to_base(value))
        return known | {key: part for key, part in outcome._asdict().items() if part != ""}
    return known
