"""Google Benchmark's CSV, which gives the same series as its JSON."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from raiden_perf.importers import google_benchmark
from raiden_perf.importers.bare_values import number_in
from raiden_perf.importers.google_benchmark import Row
from raiden_perf.importers.source import BadInputError, Source, tidy
from raiden_perf.importers.times import is_date
from raiden_perf.importers.units import identifier
from raiden_perf.model.imports import ImportedValue

FORMAT = google_benchmark.FORMAT

#: Also as a spreadsheet saves it, since as a plain table it would lose its units.
_HEADER = re.compile(r"^(?=.*name)(?=.*real[_ ]time)(?=.*time[_ ]unit).*?([,;\t])", re.M | re.I)
_TEXTS = ("name", "time_unit", "label", "error_occurred", "error_message")


def recognises(text: str) -> bool:
    return bool(_HEADER.search(text))


def read(source: Source, text: str) -> Iterator[ImportedValue]:
    header, *others = _HEADER.finditer(text)
    above = text[: header.start()].split("\n")
    if others:
        line = text.count("\n", 0, others[0].start()) + 1
        raise BadInputError("a second run begins here; give each run a file", line)
    # A file of its own begins with the context that the console gets too.
    date = next((line for line in map(tidy, above) if is_date(line)), None)
    context = {"date": date} if date else {}
    rows = list(_rows(text[header.start() :], header[1], len(above) - 1))
    import_run = google_benchmark.import_run_of(source, context, [*map(Row.model_dump, rows)])
    return google_benchmark.read_rows(source, rows, import_run, len(above))


def _rows(table: str, separator: str, lines_above: int) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(table), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        headings = [*map(identifier, next(reader))]
        if "time_unit" not in headings:
            raise BadInputError("the header has no column time_unit", lines_above + 1)
        for cells in filter(any, ([*map(tidy, row)] for row in reader)):
            line = lines_above + reader.line_num
            # A row that was skipped has no cells for the counters.
            if not headings.index("time_unit") < len(cells) <= len(headings):
                problem = f"the row has {len(cells)} cells where the header has {len(headings)}"
                raise BadInputError(problem, line)
            yield _row({k: v for k, v in zip(headings, cells, strict=False) if k and v}, line)
    except csv.Error as error:
        raise BadInputError(f"not valid CSV: {error}", lines_above + reader.line_num) from None


def _row(cells: dict[str, str], line: int) -> Row:
    fields: dict[str, Any] = {k: v if k in _TEXTS else number_in(v, line) for k, v in cells.items()}
    if cells.get("error_occurred", "").lower() == "false":
        fields |= {"skipped": True, "skip_message": cells.get("error_message", "")}
    if cells.get("name", "").endswith("_BigO"):
        # There it is the complexity.
        fields.pop("time_unit", None)
    elif "real_time" in cells and "time_unit" not in cells and not _is_ratio(cells.get("name", "")):
        raise BadInputError("the row has a time but no time_unit", line)
    try:
        return Row.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInputError(f"{first['loc'][0]}: {first['msg']}", line) from None


def _is_ratio(name: str) -> bool:
    return name.endswith(("_cv", "_RMS"))
