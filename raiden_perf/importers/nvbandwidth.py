"""nvbandwidth's `--json`: each test's mean over its matrix, and each cell if it has several."""

import math
import re
import statistics
from collections.abc import Iterator
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from raiden_perf.importers.documents import Document
from raiden_perf.importers.source import Figure, Source, figure, keyword
from raiden_perf.importers.units import resolve_unit
from raiden_perf.model.imports import ImportedValue

FORMAT = "nvbandwidth"

_Cell = Annotated[float | None, BeforeValidator(lambda cell: None if cell == "N/A" else cell)]


class _Test(BaseModel):
    name: str
    status: str
    error: str = ""
    waiver_reason: str = ""
    bandwidth_description: str = ""
    bandwidth_matrix: list[list[_Cell]] = []
    sum: float | None = None


class _Run(BaseModel):
    #: The rest describes the machine.
    model_config = ConfigDict(extra="allow")

    testcases: list[_Test] = []
    error: str = ""


class _File(BaseModel):
    nvbandwidth: _Run


def recognises(document: Document) -> bool:
    return document.has("nvbandwidth")


def read(source: Source, document: Document) -> Iterator[ImportedValue]:
    run = document.parse(_File).nvbandwidth
    if run.error and not run.testcases:
        raise document.error(f"it ran no test: {run.error}", "nvbandwidth", "error")
    import_run = source.undated(document.data, environment=run.model_extra)
    for test in run.testcases:
        # A test that did not run has no description, and so no unit.
        stated = re.search(r"\(([^()]+)\)\s*$", test.bandwidth_description)
        written = stated[1] if stated else "ns" if "latency" in test.name else "GB/s"
        unit, better = resolve_unit(source, (test.name,), written)
        metric = "latency" if unit.base == "s" else "bandwidth"
        cells = {place: unit.to_base(value) for place, value in _cells(test).items()}
        figures = {metric: _failure(test) or figure(_mean(list(cells.values())))}
        if len(cells) > 1 and not _failure(test):
            figures |= {f"{metric}_{place}": figure(value) for place, value in cells.items()}
        for name, outcome in figures.items():
            series = source.series(test.name, name, unit.base, better, platform="gpu")
            yield ImportedValue(series, import_run, *outcome, document.line)


def _failure(test: _Test) -> Figure | None:
    status = keyword(test.status)
    if status == "waived":
        return Figure("unsupported", reason=test.waiver_reason or "waived")
    if test.error or status != "passed":
        return Figure("failed", reason=test.error or f"its status is {test.status}")
    return None


def _mean(values: list[float]) -> float | None:
    return statistics.mean(values) if values else None


def _cells(test: _Test) -> dict[str, float]:
    """The figures by `ROW_COLUMN`.

    A test with several matrices appends them all. The description and the sum are the last one's.
    """
    rows = test.bandwidth_matrix
    for height in (height for height in range(1, len(rows)) if len(rows) % height == 0):
        total = sum(cell or 0 for row in rows[-height:] for cell in row)
        if test.sum and math.isclose(total, test.sum, rel_tol=1e-4):
            rows = rows[-height:]
            break
    return {
        f"{row_number}_{column_number}": cell
        for row_number, row in enumerate(rows)
        for column_number, cell in enumerate(row)
        if cell
    }
