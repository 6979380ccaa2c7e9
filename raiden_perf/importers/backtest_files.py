"""The files of `backtest`: series as `series,index,value`, and `series,better`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raiden_perf.errors import UsageError
from raiden_perf.importers.csv.numbers import possible_marks, split_quantity, stand_in, to_float
from raiden_perf.importers.csv.table import Table, find_table
from raiden_perf.importers.source import BadInputError, DecimalMark, excerpt, figure
from raiden_perf.importers.text import MAX_TEXT_CHARS, checked, open_text
from raiden_perf.model.results import Better

_HEADINGS = ("series", "index", "value", "better")


def read_series(path: Path) -> dict[str, dict[int, float]]:
    """Each series' values by index, in order. A row without a number is a gap.

    Without a `series` column the file is one series, and without `index` the rows are in order.
    """
    found: dict[str, dict[int, float | None]] = defaultdict(dict)
    with _open_table(path) as table:
        rows = list(_records(table, required=("value",)))
        mark = _decimal_mark(rows, table.separator)
        for line, cells in rows:
            name = cells.get("series", path.name.partition(".")[0])
            if not name:
                raise BadInputError("the series has no name", line)
            values = found[name]
            index = _index(cells["index"], line) if "index" in cells else len(values)
            if index in values:
                raise BadInputError(f"{excerpt(name)} has the index {index} twice", line)
            values[index] = _value(cells["value"], mark, line)
    return {
        name: {index: value for index, value in sorted(values.items()) if value is not None}
        for name, values in found.items()
    }


def read_directions(path: Path) -> dict[str, Better]:
    found: dict[str, Better] = {}
    with _open_table(path) as table:
        for line, cells in _records(table, required=("series", "better")):
            word = cells["better"].lower()
            if word not in ("higher", "lower"):
                raise BadInputError(f"better is higher or lower, not {excerpt(word)}", line)
            better: Better = "higher" if word == "higher" else "lower"
            if found.setdefault(cells["series"], better) != better:
                raise BadInputError(f"{excerpt(cells['series'])} has both directions", line)
    return found


@contextmanager
def _open_table(path: Path) -> Iterator[Table]:
    try:
        with open_text(path, None) as file:
            text = checked(file.read(MAX_TEXT_CHARS + 1))
        yield find_table(text, lambda heading: heading.lower() in _HEADINGS)
    except BadInputError as error:
        # The readers are those of `import`, whose flag this command lacks.
        problem = str(error).replace("name its encoding, such as --encoding cp1252", "save it so")
        raise UsageError(f"{path}: {problem.removesuffix('; pass --encoding')}") from None


def _records(table: Table, required: tuple[str, ...]) -> Iterator[tuple[int, dict[str, str]]]:
    headings = [heading.lower() for heading in table.headings]
    for name in _HEADINGS:
        if headings.count(name) > 1 or (name in required and name not in headings):
            present = excerpt(", ".join(table.headings))
            raise BadInputError(f"it needs one column '{name}' among {present}", table.header_line)
    # A column of names under another heading would have its series read as one.
    if "series" not in headings and (other := set(headings) - {*_HEADINGS, ""}):
        problem = f"it has a column {excerpt(min(other))} but none named 'series'"
        raise BadInputError(problem, table.header_line)
    for line, cells in table.rows():
        yield line, dict(zip(headings, cells, strict=True))


def _decimal_mark(rows: list[tuple[int, dict[str, str]]], separator: str) -> DecimalMark:
    """The mark that the file's first telling number has."""
    doubtful = None
    for line, cells in rows:
        number = (split_quantity(cells["value"]) or ("", ""))[0]
        marks = possible_marks(number)
        if len(marks) == 1:
            return marks[0]
        if "," in number or ("." in number and separator == ";"):
            doubtful = doubtful or (number, line)
    if doubtful:
        problem = f"the mark in {doubtful[0]} may be a decimal mark or group thousands"
        raise BadInputError(f"{problem}; write numbers as 1234.5", doubtful[1])
    return "point"


def _index(cell: str, line: int) -> int:
    digits = cell.removesuffix(".0")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 19):
        raise BadInputError(f"the index {excerpt(cell)} is not a whole number", line)
    return int(digits)


def _value(cell: str, mark: DecimalMark, line: int) -> float | None:
    if stand_in(cell):
        return None
    number, unit = split_quantity(cell) or ("", "")
    if not number or unit:
        raise BadInputError(f"the value {excerpt(cell)} is not a plain number", line)
    try:
        return figure(to_float(number, mark)).value
    except BadInputError as error:
        raise BadInputError(error.problem, line) from None
