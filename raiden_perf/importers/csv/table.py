"""Finding the table in a text: its separator, its header and its rows."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from raiden_perf.importers.csv.numbers import STATUS_WORDS, split_quantity
from raiden_perf.importers.source import BadInputError, tidy
from raiden_perf.importers.text import UnknownFormatError
from raiden_perf.importers.times import is_date
from raiden_perf.importers.units import known_unit

MAX_COLUMNS = 10_000
#: Counted before a row is split, so it leaves room for those within quoted cells.
_MAX_ROW_SEPARATORS = 20 * MAX_COLUMNS
#: The header is looked for in this many rows.
_OPENING_ROWS = 50
#: The comma comes last, since the others go with decimal commas.
_SEPARATORS = "\t;|,"
_LINE = re.compile(r"[^\n]*+\n|[^\n]++")
#: `#12` is a build's number and `#N/A` a spreadsheet's error.
_COMMENT = re.compile(r"""\s*(?:```|//|sep=.$|"?#(?!\d+"?[\t;|,]|N/A|[A-Z/0]+[!?]))""")
_LEADING_COMMENTS = re.compile(r"(?:\s*+(#++)[^\n]*+\n)+")
_RULE = re.compile(r":?-{3,}:?")
_NO_VALUES = {word for word in STATUS_WORDS if word[0].isalpha()}

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    text: str
    separator: str
    header_line: int
    headings: list[str]
    #: From a row of units below the header; "" where there is none.
    units: list[str]
    last_heading_line: int

    def rows(self) -> Iterator[Row]:
        """Each row of data with its line, from the start each time."""
        width = len(self.headings)
        named_width = max(index for index, heading in enumerate(self.headings) if heading) + 1
        for line, cells in _rows(self.text, self.separator):
            # Files that were joined repeat their header.
            if line <= self.last_heading_line or cells == self.headings:
                continue
            if len(cells) != width:
                if len(cells) < named_width or any(cells[width:]):
                    problem = f"the row has {len(cells)} cells where the header has {width}"
                    raise BadInputError(problem, line)
                cells = (cells + [""] * width)[:width]
            yield line, cells


def find_table(text: str, is_known: Callable[[str], bool]) -> Table:
    """`is_known` tells the headings that have a meaning, which settles a doubtful header."""
    table = _find(text, is_known)
    # NumPy and gnuplot write the header as the last comment above the rows.
    if not table and (comments := _LEADING_COMMENTS.match(text)):
        table = _find(text[: comments.start(1)] + text[comments.end(1) :], is_known)
    if not table:
        raise UnknownFormatError("it is neither JSON nor a table with a header and rows of numbers")
    return table


def _find(text: str, is_known: Callable[[str], bool]) -> Table | None:
    candidates = [each for each in _SEPARATORS if each in text] or [","]
    for separator in candidates:
        opening = _opening(text, separator, is_last=separator == candidates[-1])
        header = _header(opening, is_known)
        below = [row for row in opening if header and row[0] > header[0]]
        if not header or not below:
            continue
        line, headings = header
        is_split = len(headings) > 1 and 2 * sum(len(row) > 1 for _, row in below) > len(below)
        if not is_split and separator != candidates[-1]:
            continue
        if len(headings) > MAX_COLUMNS:
            raise BadInputError(f"the table has more than {MAX_COLUMNS} columns", line)
        units, last_line = [""] * len(headings), line
        if _is_row_of_units(below[0][1]):
            last_line, cells = below[0]
            units = [cell.strip("()[]-–") for cell in cells + units][: len(headings)]
        return Table(text, separator, line, headings, units, last_line)
    return None


def _opening(text: str, separator: str, is_last: bool) -> list[Row]:
    try:
        return list(itertools.islice(_rows(text, separator), _OPENING_ROWS))
    except BadInputError:
        # Quoted cells do not parse with a wrong separator.
        if is_last:
            raise
        return []


def _header(opening: list[Row], is_known: Callable[[str], bool]) -> Row | None:
    """The fullest row of words; titles and notes above it have fewer cells."""

    def rank(row: Row) -> tuple[int, int]:
        return len(set(row[1]) - {""}), sum(map(is_known, row[1]))

    of_words = [row for row in opening if not any(map(_is_data, row[1]))]
    # Columns may be named by numbers, such as sizes.
    named_first = [row for row in opening if is_known(row[1][0]) and not any(map(is_date, row[1]))]
    header = max(of_words or named_first[:1], key=rank, default=None)
    above = (cells for line, cells in opening if header and line < header[0])
    if header and any(sum(map(_is_data, cells)) > 1 and all(cells) for cells in above):
        return None
    return header


def _is_data(cell: str) -> bool:
    return bool(split_quantity(cell)) or is_date(cell)


def _is_row_of_units(cells: list[str]) -> bool:
    has_unit = not cells[0] or any(
        cell.startswith(("(", "[")) or known_unit(cell) for cell in cells
    )
    return has_unit and not any(_is_data(cell) or cell.lower() in _NO_VALUES for cell in cells)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that are neither empty nor comments."""
    start: int | None = None

    def lines() -> Iterator[str]:
        nonlocal start
        separators = 0
        for number, match in enumerate(_LINE.finditer(text), start=1):
            # Within a quoted cell, a line that looks like a comment is none.
            if start or not _COMMENT.match(match[0]):
                separators = (separators if start else 0) + match[0].count(separator)
                start = start or number
                if separators > _MAX_ROW_SEPARATORS:
                    raise BadInputError(f"the table has more than {MAX_COLUMNS} columns", start)
                yield match[0]

    try:
        for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True):
            line, start = start or 0, None
            cells = list(map(tidy, row))
            if any(cells) and not _RULE.fullmatch(cells[min(1, len(cells) - 1)]):
                yield line, cells
    except csv.Error as error:
        raise BadInputError(f"not valid CSV: {error}", start) from None
