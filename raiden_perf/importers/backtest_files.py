"""The files of `backtest`: the series with their values, their directions and their groups."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from raiden_perf.errors import UsageError
from raiden_perf.importers.csv.numbers import possible_marks, split_quantity, stand_in, to_float
from raiden_perf.importers.csv.table import Table, find_table
from raiden_perf.importers.source import BadInputError, DecimalMark, excerpt, figure
from raiden_perf.importers.text import MAX_TEXT_CHARS, checked, open_text
from raiden_perf.model.results import Better

_HEADINGS = ("series", "index", "value", "night", "better", "pool", "group")


class Point(NamedTuple):
    value: float
    #: None in a file without that column.
    night: int | None


class Place(NamedTuple):
    pool: str = ""
    group: str = ""


def read_series(path: Path) -> dict[str, dict[int, Point]]:
    """Each series' values by index, in order. A row without a number is a gap.

    Without a `series` column the file is one series, and without `index` the night is the
    index, or the rows are in order.
    """
    found: dict[str, dict[int, Point | None]] = defaultdict(dict)
    with _open_table(path) as table:
        rows = list(_records(table, required=("value",)))
        mark = _decimal_mark(rows, table.separator)
        for line, cells in rows:
            name = cells.get("series", path.name.partition(".")[0])
            if not name:
                raise BadInputError("the series has no name", line)
            values = found[name]
            key = next((heading for heading in ("index", "night") if heading in cells), None)
            index = _whole(cells, key, line) if key else len(values)
            if index in values:
                raise BadInputError(f"{excerpt(name)} has the {key} {index} twice", line)
            value = _value(cells["value"], mark, line)
            is_dated = "night" in cells and value is not None
            night = _whole(cells, "night", line) if is_dated else None
            values[index] = None if value is None else Point(value, night)
        series = {
            name: {index: point for index, point in sorted(values.items()) if point}
            for name, values in found.items()
        }
        for name, points in series.items():
            nights = [point.night for point in points.values() if point.night is not None]
            if nights != sorted(nights):
                raise BadInputError(f"the nights of {excerpt(name)} fall while its index rises")
    return series


def read_groups(path: Path) -> dict[str, Place]:
    found: dict[str, Place] = {}
    with _open_table(path) as table:
        if not {"pool", "group"} & {heading.lower() for heading in table.headings}:
            raise BadInputError("it needs a column 'pool' or 'group'", table.header_line)
        for line, cells in _records(table, required=("series",)):
            place = Place(cells.get("pool", ""), cells.get("group", ""))
            if found.setdefault(cells["series"], place) != place:
                raise BadInputError(f"{excerpt(cells['series'])} is in two places", line)
    return found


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
    if "series" not in headings and (
        other := set(headings) - {"index", "value", "night", "better", ""}
    ):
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


def _whole(cells: dict[str, str], heading: str, line: int) -> int:
    cell = cells[heading]
    digits = cell.removesuffix(".0")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 19):
        raise BadInputError(f"the {heading} {excerpt(cell)} is not a whole number", line)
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
