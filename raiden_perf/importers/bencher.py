"""Bencher Metric Format: each benchmark's measures, and each measure's `value`."""

import re
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict, RootModel

from raiden_perf.importers.bare_values import BareValue, Number, note_left_out
from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Source, keyword, tidy
from raiden_perf.model.results import Better

FORMAT = "bencher"

#: Bencher keeps a measure's unit in its own database, and no direction at all. These are its
#: built-in measures whose direction is beyond doubt. More cache hits, say, may be good or bad.
_BUILT_IN: dict[str, tuple[str, Better | None]] = {
    "latency": ("ns", None),
    "cpu-time": ("ns", None),
    "build-time": ("s", None),
    "throughput": ("ops/s", None),
    "bytes-throughput": ("B/s", None),
    "file-size": ("B", "lower"),
    "allocated": ("B", "lower"),
    "allocations": ("allocations", "lower"),
    "instructions": ("instructions", "lower"),
    "cycles": ("cycles", "lower"),
    "estimated-cycles": ("cycles", "lower"),
}


class _Metric(BaseModel):
    model_config = ConfigDict(extra="allow")

    value: Number
    lower_value: object = None
    upper_value: object = None


class _File(RootModel[dict[str, dict[str, _Metric]]]):
    pass


def recognises(document: Document) -> bool:
    benchmarks = document.data.values() if isinstance(document.data, dict) else ()
    return all(isinstance(measures, dict) for measures in benchmarks) and any(
        isinstance(metric, dict) and "value" in metric
        for measures in benchmarks
        for metric in measures.values()
    )


def values(source: Source, document: Document) -> Iterator[BareValue]:
    document.require_unique_keys()
    for benchmark, measures in document.parse(_File).root.items():
        for measure, metric in measures.items():
            # A measure goes by its name, `Build Time`, or by its slug, `build-time`.
            slug = re.sub(r"\s+", "-", keyword(measure))
            name = slug if slug in _BUILT_IN else tidy(measure)
            unit, better = _BUILT_IN.get(slug, ("", None))
            note_left_out(source, metric)
            yield BareValue(benchmark, name, metric.value, unit, better, document.line)
