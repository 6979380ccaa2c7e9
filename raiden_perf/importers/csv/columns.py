"""What each column of a history holds, from its heading and from all its cells."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from raiden_perf.errors import suggest
from raiden_perf.importers.csv.numbers import STATUS_WORDS, possible_marks, split_quantity, stand_in
from raiden_perf.importers.csv.table import Table
from raiden_perf.importers.source import BadInputError, DateOrder, DecimalMark, Source, excerpt
from raiden_perf.importers.text import UnknownFormatError
from raiden_perf.importers.times import evident_order, is_date, is_epoch, is_serial
from raiden_perf.importers.units import identifier, split_unit

#: Parts of a series that a column of the same name gives.
SERIES_PARTS = ("engine", "framework", "role", "cache_mode", "pool", "hardware", "link", "platform")
#: The headings of each role, the most telling first.
_HEADINGS = {
    "time": "measured_at timestamp time_stamp datetime date_time date run_date created_at "
    "started_at start_time unix_timestamp unix_time unix_ts epoch ts day time",
    "index": "index night sequence seq",
    "case": "case_name case benchmark_name name test_name benchmark bench test series",
    "metric": "metric metric_name",
    "value": "value result measurement",
    "unit": "unit units",
    "better": "better direction",
    "build": "build build_id commit commit_id commit_hash commit_sha git_commit git_sha git_hash "
    "sha hash revision rev version build_number",
    "status": "status outcome",
    "reason": "reason",
    "error": "error_message error",
} | {part: part for part in SERIES_PARTS}
_ROLES = {name: role for role, names in _HEADINGS.items() for name in names.split()}
#: Parameters, not measurements: each of their values is a case of its own.
_KEYS = ("dtype", "shape", "num_layers", "num_blocks", "block_size", "parallelism", "threads")
_IDENTIFIERS = ("id", "run", "run_id", "iteration", "row")
#: They describe a measurement without being one, so only a flag makes them metrics.
_STATISTICS = re.compile(
    r"(?:.*_)?(?:std_?dev|stdev|std|stderr|variance|iqr|mad|cv)|iterations|repetitions|rounds"
)
#: They are the status if they hold words such as PASS or FALSE.
_OUTCOMES = ("result", "state", "passed", "pass", "success", "succeeded", "ok")
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.")
_CLOCK = re.compile(r"\d\d?:\d\d.*")


@dataclass(eq=False)
class Column:
    index: int
    heading: str
    #: The heading without its unit, in one spelling.
    name: str
    unit: str
    #: The first cell that is not empty.
    first: str = ""
    numbers: int = 0
    words: int = 0
    varies: bool = False
    #: The first line and number that allow just these decimal marks.
    marks: dict[tuple[DecimalMark, ...], tuple[int, str]] = field(default_factory=dict)
    date_order: DateOrder | None = None

    def observe(self, line: int, cell: str) -> None:
        self.first = self.first or cell
        self.varies = self.varies or cell != self.first
        if quantity := split_quantity(cell):
            self.numbers += 1
            if "." in cell or "," in cell:
                self.marks.setdefault(possible_marks(quantity[0]), (line, cell))
        elif not stand_in(cell):
            self.words += 1
        self.date_order = self.date_order or evident_order(cell)

    def is_named(self, names: Collection[str]) -> bool:
        return self.name in names or identifier(self.heading) in names


@dataclass(frozen=True)
class Layout:
    roles: dict[str, Column]
    #: One in a long table, one for each metric in a wide one.
    values: list[Column]
    keys: list[Column]
    #: Those that nobody explained, which may be what tells rows apart.
    unused: list[Column]
    decimal: DecimalMark


def is_known_heading(heading: str) -> bool:
    return identifier(heading) in _ROLES or bool(split_unit(heading)[1])


def find_layout(source: Source, table: Table) -> Layout:
    options = source.options
    columns = _survey(table)
    for name in filter(None, (*options.key_columns, *options.ignored_columns, options.time_column)):
        if not any(column.is_named([name]) for column in columns):
            known = suggest(name, (column.name for column in columns))
            raise BadInputError(f"it has no column {excerpt(name)}; {known}")
    columns = [column for column in columns if not column.is_named(options.ignored_columns)]
    keys = [column for column in columns if column.is_named((*options.key_columns, *_KEYS))]
    rest = [column for column in columns if column not in keys]
    roles = _assign_roles(source, rest)
    rest = [column for column in rest if column not in roles.values()]
    values = [roles["value"]] if "value" in roles else _metrics(source, rest)
    # Any text is a table of one column.
    if not values or (len(table.headings) == 1 and not values[0].numbers and values[0].words):
        raise UnknownFormatError("no column holds numbers", table.header_line)
    _name_apart(values)
    unused = [column for column in rest if column not in values and column.first]
    statistics = [column for column in unused if _STATISTICS.fullmatch(column.name)]
    unused = [column for column in unused if column not in statistics]
    if unused:
        source.note(f"left out the columns {_listed(unused)}; --key makes one part of the series")
    if statistics:
        remedy = "" if "value" in roles else "; --better NAME=WAY adds one"
        source.note(f"left out the statistics {_listed(statistics)}{remedy}")
    if {"series", "run_id", "run_kind"} <= {column.name for column in columns}:
        source.note("an exported CSV makes `csv` series; only JSONL restores them as they were")
    # Where cells end in semicolons or dates have dots, a point may well group thousands.
    has_dotted_dates = "time" in roles and bool(_DOTTED_DATE.match(roles["time"].first))
    points_may_group = table.separator == ";" or (table.separator != "," and has_dotted_dates)
    decimal = options.decimal or _decimal_mark(values, points_may_group)
    return Layout(roles, values, sorted(keys, key=lambda column: column.name), unused, decimal)


def _listed(columns: list[Column]) -> str:
    return ", ".join(excerpt(column.heading) for column in columns)


def _survey(table: Table) -> list[Column]:
    columns = []
    for index, heading in enumerate(table.headings):
        name, unit = split_unit(heading)
        columns.append(Column(index, heading, identifier(name), unit or table.units[index]))
    named = Counter(identifier(heading) for heading in table.headings if heading)
    if repeated := [name for name, count in named.items() if count > 1]:
        raise BadInputError(f"two columns are named {excerpt(repeated[0])}", table.header_line)
    for line, cells in table.rows():
        for column, cell in zip(columns, cells, strict=True):
            if cell:
                column.observe(line, cell)
    return columns


def _assign_roles(source: Source, columns: list[Column]) -> dict[str, Column]:
    roles: dict[str, Column] = {}
    if named := source.options.time_column:
        roles.update(("time", each) for each in columns if each.is_named([named]))
    by_name = {column.name: column for column in columns if column not in roles.values()}
    for name, role in _ROLES.items():
        column = by_name.get(name)
        if column and role not in roles and _fits(source, column, role):
            roles[role] = column
    free = [column for column in columns if column not in roles.values()]
    outcomes = [c for c in free if c.name in _OUTCOMES and c.first.lower() in STATUS_WORDS]
    if outcomes:
        roles.setdefault("status", outcomes[0])
    if "time" not in roles and (dated := [column for column in free if is_date(column.first)]):
        roles["time"] = dated[0]
    clocks = [column for column in free if _CLOCK.fullmatch(column.first) and "time" in column.name]
    if clocks and "time" in roles and ":" not in roles["time"].first:
        roles["clock"] = clocks[0]
    return roles


def _fits(source: Source, column: Column, role: str) -> bool:
    """Whether a column's cells bear out what its heading suggests."""
    if role == "time":
        return _holds_times(source, column)
    if role == "value":
        return column.name == "value" or _is_numeric(column)
    if role == "index":
        return _is_numeric(column)
    return bool(column.first) and (role in ("build", "case", "better") or not column.numbers)


def _holds_times(source: Source, column: Column) -> bool:
    if column.name not in ("time", "day", "epoch"):
        return bool(column.first)
    if column.name == "time" and (column.unit or "time" in source.options.units):
        return False
    if column.name == "time" and is_serial(column.first):
        raise BadInputError(
            f"the column {excerpt(column.heading)} may hold a spreadsheet's dates or durations; "
            "rename it 'date', or pass --unit with its unit, such as 'time=ms'"
        )
    return is_date(column.first) or is_epoch(column.first) or is_serial(column.first)


def _is_numeric(column: Column) -> bool:
    return column.numbers > 0 and column.numbers >= column.words


def _metrics(source: Source, columns: list[Column]) -> list[Column]:
    named = source.options.units.keys() | source.options.directions.keys()
    return [
        column
        for column in filter(_is_metric, columns)
        if column.is_named(named) or not _STATISTICS.fullmatch(column.name)
    ]


def _is_metric(column: Column) -> bool:
    is_label = not column.name or column.name in _IDENTIFIERS or _ROLES.get(column.name) == "build"
    is_measured = _is_numeric(column) or bool(column.unit and column.first)
    return is_measured and not is_label and not is_date(column.first)


def _name_apart(values: list[Column]) -> None:
    """`copy (ms)` and `copy (GB/s)` keep their units in their names."""
    counts = Counter(column.name for column in values)
    for column in values:
        if counts[column.name] > 1:
            column.name = identifier(column.heading)


def _decimal_mark(values: list[Column], points_may_group: bool) -> DecimalMark:
    """The mark that the file's first telling number has."""
    seen = sorted((place, marks) for column in values for marks, place in column.marks.items())
    if telling := [marks[0] for _, marks in seen if len(marks) == 1]:
        return telling[0]
    for (line, cell), marks in seen:
        if marks and ("," in cell or points_may_group):
            raise BadInputError(
                f"the mark in {excerpt(cell)} may be a decimal mark or group thousands; "
                "pass --decimal point or --decimal comma",
                line,
            )
    return "point"
