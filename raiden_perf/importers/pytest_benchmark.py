"""pytest-benchmark's JSON: each test's median time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC
from typing import Any

from pydantic import BaseModel, JsonValue

from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Figure, Source, figure, tidy
from raiden_perf.importers.times import read_time
from raiden_perf.importers.units import Unit
from raiden_perf.model.imports import FULL_NAME, ImportedValue

FORMAT = "pytest_benchmark"


class _Stats(BaseModel):
    median: float | None
    rounds: int = 1


class _Benchmark(BaseModel):
    name: str
    fullname: str = ""
    stats: _Stats | None = None


class _Commit(BaseModel):
    id: str | None = None


class _File(BaseModel):
    machine_info: dict[str, Any] | None = None
    commit_info: _Commit | None = None
    datetime: str | None = None
    benchmarks: list[_Benchmark]


def recognises(document: Document) -> bool:
    return document.has("benchmarks", "machine_info") or document.has("benchmarks", "commit_info")


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    file = document.parse(_File)
    commit = file.commit_info.id if file.commit_info else None
    build = commit if commit and commit not in ("unversioned", "unknown") else ""
    if file.datetime:
        # Its times are in UTC, whether they say so or not.
        in_utc = Source(source.path, replace(source.options, zone=UTC))
        import_run = source.import_run(read_time(in_utc, file.datetime), build, file.machine_info)
    else:
        import_run = source.undated(document.data, build, file.machine_info)
    uses = Counter(benchmark.name for benchmark in file.benchmarks)
    for benchmark in file.benchmarks:
        name = benchmark.name if uses[benchmark.name] == 1 else benchmark.fullname
        parameters: dict[str, JsonValue] = {}
        if benchmark.fullname:
            name = source.case_name(name, benchmark.fullname)
            parameters[FULL_NAME] = tidy(benchmark.fullname)
        stats = benchmark.stats
        never_ran = Figure("failed", reason="the test finished no round")
        outcome = _time(stats.median) if stats and stats.rounds else never_ran
        series = source.series(name, "time", "s", "lower", parameters=parameters)
        yield ImportedValue(series, import_run, *outcome, document.line)


def _time(seconds: float | None) -> Figure:
    return figure(None) if seconds is None else Unit("s", "lower").figure(seconds)
