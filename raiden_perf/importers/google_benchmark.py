"""Google Benchmark's JSON: a benchmark's value is the median of its repetitions."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeGuard

from pydantic import BaseModel, BeforeValidator, ConfigDict

from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Figure, Source, figure, keyword
from raiden_perf.importers.times import read_time
from raiden_perf.importers.units import identifier, resolve_unit
from raiden_perf.model.imports import ImportedValue, ImportRun

FORMAT = "google_benchmark"
_TIMES = ("real_time", "cpu_time")
_RATES = {"bytes_per_second": "B/s", "items_per_second": "items/s"}
#: How old versions wrote the date on Windows.
_C_DATE = re.compile(r"\d\d/\d\d/\d\d ")
_BOOKKEEPING = {
    *("per_family_instance_index", "repetitions", "repetition_index"),
    *("threads", "iterations"),
}


class Row(BaseModel):
    #: The benchmark's own counters are further keys.
    model_config = ConfigDict(extra="allow")

    name: str
    run_name: str = ""
    run_type: str = ""
    aggregate_name: str = ""
    family_index: int | None = None
    label: str = ""
    time_unit: Annotated[Literal["ns", "us", "ms", "s"], BeforeValidator(keyword)] = "ns"
    real_time: float | None = None
    cpu_time: float | None = None
    bytes_per_second: float | None = None
    items_per_second: float | None = None
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""

    def counters(self) -> set[str]:
        numbers = {key for key, value in (self.model_extra or {}).items() if _is_number(value)}
        return numbers - _BOOKKEEPING


class _File(BaseModel):
    context: dict[str, Any] = {}
    benchmarks: list[Row]


def recognises(document: Document) -> bool:
    return document.has("benchmarks")


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    file = document.parse(_File)
    import_run = import_run_of(source, file.context, document.data)
    return read_rows(source, file.benchmarks, import_run, document.line)


def import_run_of(source: Source, context: dict[str, Any], content: object) -> ImportRun:
    if date := context.get("date"):
        moment = read_time(source, str(date), "month-first" if _C_DATE.match(str(date)) else None)
        return source.import_run(moment, environment=context)
    return source.undated(content, environment=context)


def read_rows(
    source: Source, all_rows: list[Row], import_run: ImportRun, line: int
) -> Iterator[ImportedValue]:
    # A counter's unit is not in the file, so only one that the flags name is taken.
    named = source.options.units.keys() | source.options.directions.keys()
    left_out: set[str] = set()
    for name, rows in _repetitions(all_rows).items():
        counters = set().union(*(row.counters() for row in rows))
        wanted = sorted(counter for counter in counters if identifier(counter) in named)
        source.metric_names.update(map(identifier, counters))
        left_out |= counters.difference(wanted)
        rates = [rate for rate in _RATES if any(getattr(row, rate) is not None for row in rows)]
        for metric in (*_TIMES, *rates, *wanted):
            values = []
            for row in rows:
                written = row.time_unit if metric in _TIMES else _RATES.get(metric, "")
                unit, better = resolve_unit(source, (metric,), written)
                value = dict(row).get(metric)
                values.append(unit.to_base(value) if _is_number(value) else None)
            series = source.series(name, metric, unit.base, better)
            outcome = _outcome(rows, values, is_time=unit.base == "s")
            repeated = outcome.status == "ok" and len(values) > 1
            details = {"details": {"repetitions": values}} if repeated else None
            yield ImportedValue(series, import_run, *outcome, line, details=details)
    if left_out:
        names = ", ".join(sorted(left_out))
        source.note(
            f"left out the counters {names}; --unit NAME=UNIT or --better NAME=... adds one"
        )


def _repetitions(rows: list[Row]) -> dict[str, list[Row]]:
    """Each benchmark's runs; or, if only aggregates were kept, its median or else its mean."""
    names = {row.name for row in rows}
    groups: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        name, aggregate = _split_name(row, names)
        groups[name][aggregate].append(row)
    found: dict[str, list[Row]] = {}
    for name, kinds in groups.items():
        runs = kinds[""] or kinds["median"] or kinds["mean"]
        found |= _namesakes_apart(name, runs, is_repeated=bool(kinds[""] and kinds["mean"]))
    return found


def _namesakes_apart(name: str, runs: list[Row], *, is_repeated: bool) -> dict[str, list[Row]]:
    """Two benchmarks may have one name. A label may also differ from repetition to repetition."""
    groups = defaultdict(list)
    for row in runs:
        label = "" if is_repeated or row.family_index is not None else row.label
        groups[row.family_index, label].append(row)
    endings = [f"/{rows[0].label}" for rows in groups.values()]
    if len(groups) == 1:
        endings = [""]
    elif len(set(endings) - {"/"}) < len(groups):
        endings = [f"#{number + 1}" for number in range(len(groups))]
    return {name + ending: rows for ending, rows in zip(endings, groups.values(), strict=True)}


def _split_name(row: Row, names: set[str]) -> tuple[str, str]:
    """The benchmark that a row is of, and which aggregate of it, if any."""
    stem, _, suffix = row.name.rpartition("_")
    if row.run_type == "aggregate":
        return row.run_name or stem, row.aggregate_name or suffix
    # Old versions mark an aggregate by its name alone. Its siblings tell it from `BM_mean`.
    has_siblings = {f"{stem}_mean", f"{stem}_stddev"} <= names
    if not row.run_type and (suffix in ("BigO", "RMS") or has_siblings):
        return stem, suffix
    return row.name, ""


def _outcome(rows: list[Row], values: list[float | None], *, is_time: bool) -> Figure:
    for row in rows:
        if row.error_occurred:
            return Figure("failed", reason=row.error_message)
        if row.skipped:
            return Figure("unsupported", reason=row.skip_message)
    for value in values:
        if value is None or not math.isfinite(value):
            return figure(value)
        if is_time and value <= 0:
            return Figure("failed", reason=f"the value is {value:g}")
    return figure(statistics.median(value for value in values if value is not None))


def _is_number(value: object) -> TypeGuard[float]:
    return type(value) is float or (type(value) is int and abs(value) < 2**64)
