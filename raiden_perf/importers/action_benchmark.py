"""github-action-benchmark's `data.js`: the whole history of a repository's charts."""

import re
from collections.abc import Iterator

from pydantic import BaseModel

from raiden_perf.importers.bare_values import BareValue, Number, resolve
from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Source, excerpt, tidy
from raiden_perf.importers.times import read_time
from raiden_perf.importers.units import known_unit
from raiden_perf.model.imports import ImportedSeries, ImportedValue
from raiden_perf.model.results import Better

FORMAT = "github_action_benchmark"

_ASSIGNMENT = re.compile(r"\A(\s*+)window\.BENCHMARK_DATA[ \t]*+=")
_STATED: dict[str, Better] = {"customBiggerIsBetter": "higher", "customSmallerIsBetter": "lower"}
_RATE_TOOLS = ("benchmarkjs", "pytest")


class _Bench(BaseModel):
    name: str
    value: Number
    unit: str = ""


class _Commit(BaseModel):
    id: str = ""


class _Entry(BaseModel):
    commit: _Commit = _Commit()
    date: int
    tool: str = ""
    benches: list[_Bench]


class _File(BaseModel):
    #: By the chart's name.
    entries: dict[str, list[_Entry]]


def without_assignment(text: str) -> str:
    """The JSON in the script. Any other text stays as it is."""
    return _ASSIGNMENT.sub(r"\1", text)


def recognises(document: Document) -> bool:
    return document.has("lastUpdate", "entries")


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    seen: dict[str, ImportedSeries] = {}
    for chart, entries in document.parse(_File).entries.items():
        for index, entry in enumerate(entries):
            import_run = source.import_run(read_time(source, str(entry.date)), entry.commit.id)
            for bench in entry.benches:
                unit = tidy(bench.unit)
                better = _direction(entry.tool, unit)
                found = BareValue(bench.name, tidy(chart), bench.value, unit, better, document.line)
                series, outcome = resolve(source, found)
                first = seen.setdefault(series.name, series)
                if first != series:
                    problem = (
                        f"{excerpt(bench.name)} is in '{series.unit}' with {series.better} as "
                        f"better here, but in '{first.unit}' with {first.better} before"
                    )
                    raise document.error(problem, "entries", chart, index)
                yield ImportedValue(series, import_run, *outcome, document.line)


def _direction(tool: str, unit: str) -> Better | None:
    """The action takes JMH's throughputs for times, so a unit beats a tool's habit."""
    known = known_unit(unit)
    habit: Better | None = "higher" if tool in _RATE_TOOLS else "lower" if tool else None
    return _STATED.get(tool) or (known and known.better) or habit
