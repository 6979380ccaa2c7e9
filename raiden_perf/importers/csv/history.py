"""CSV histories: long, with a `value` column, or wide, with a column for each metric."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache

from raiden_perf.importers.csv.columns import SERIES_PARTS, Column, find_layout, is_known_heading
from raiden_perf.importers.csv.numbers import STATUS_WORDS, split_quantity, stand_in, to_float
from raiden_perf.importers.csv.table import Row, find_table
from raiden_perf.importers.source import BadInputError, Figure, Source, excerpt, figure
from raiden_perf.importers.times import read_time
from raiden_perf.importers.units import Unit, resolve_unit, split_unit
from raiden_perf.model.imports import ImportedSeries, ImportedValue, ImportRun
from raiden_perf.model.results import Better
from raiden_perf.model.runs import UNDATED_START

FORMAT = "csv"

_SUMMARY = re.compile(r"(?:grand |sub)?totals?:?|sum|average|avg|mean|median", re.I)
#: What an `error` column holds for a run that went well, a margin of error included.
_NO_ERROR = re.compile(r"none|null|nil|nan|n/a|no|false|ok|[-–—]+|(?:±|\+/?-).*", re.I)
_DIRECTIONS: dict[str, Better] = {
    **dict.fromkeys(("higher", "high", "bigger", "larger", "more", "up", "max", "1"), "higher"),
    **dict.fromkeys(("lower", "low", "smaller", "less", "down", "min", "-1"), "lower"),
}
#: How an export keeps a spreadsheet from running a name as a formula.
_GUARD = re.compile(r"^'(?=[=+\-@])")
_EXTENSIONS = re.compile(r"(?:\.(?:csv|tsv|txt|gz))+$", re.I)


def read(source: Source, text: str) -> Iterator[ImportedValue]:
    return _History(source, text).records()


class _History:
    def __init__(self, source: Source, text: str) -> None:
        self._source = source
        self._table = find_table(text, is_known_heading)
        self._layout = find_layout(source, self._table)
        roles = self._layout.roles
        describing = ("case", "metric", "unit", "better", *SERIES_PARTS)
        self._describing = [roles[role] for role in describing if role in roles] + self._layout.keys
        self._described: dict[tuple[object, ...], tuple[ImportedSeries, Unit]] = {}
        self._series: dict[tuple[str, ...], ImportedSeries] = {}
        self._import_run = lru_cache(maxsize=4096)(self._new_import_run)
        self._nights = {} if "time" in roles else self._number_nights()
        #: Rows so far for each case, and for each case and run by their hash.
        self._counts: Counter[object] = Counter()

    def records(self) -> Iterator[ImportedValue]:
        # A row without a number often leaves out its unit too, so it waits for the other rows.
        waiting: list[Row] = []
        rows = itertools.chain(self._with_units(waiting), waiting)
        for line, cells in rows:
            try:
                yield from self._read_row(line, cells)
            except BadInputError as error:
                raise BadInputError(error.problem, line) from None

    def _with_units(self, waiting: list[Row]) -> Iterator[Row]:
        """The rows of data, but for those that it puts in `waiting`."""
        roles = self._layout.roles
        # Where a row's place is its only time, none may be moved.
        can_wait = {"value", "unit"} <= roles.keys() and roles.keys() & {"time", "index", "build"}
        for line, cells in self._table.rows():
            if self._is_summary(cells):
                continue
            if can_wait and not self._cell(cells, "unit") and stand_in(self._cell(cells, "value")):
                waiting.append((line, cells))
            else:
                yield line, cells

    def _read_row(self, line: int, cells: list[str]) -> Iterator[ImportedValue]:
        description = tuple(cells[column.index] for column in self._describing)
        import_run = None
        for column in self._layout.values:
            cell = cells[column.index]
            quantity = split_quantity(cell)
            if not quantity and not stand_in(cell) and not self._stated_status(cells):
                raise BadInputError(f"{excerpt(cell)} in {excerpt(column.heading)} is no number")
            # A cell without a number has no unit of its own, so it goes by its column's first.
            _, unit_in_cell = quantity or split_quantity(column.first) or ("", "")
            key = (column.index, unit_in_cell, description, bool(quantity))
            if key not in self._described:
                self._described[key] = self._describe(column, cells, unit_in_cell, bool(quantity))
            series, unit = self._described[key]
            if import_run is None:
                import_run = self._import_run(self._when(cells, series), self._cell(cells, "build"))
                repeat = self._count_repeat(series, import_run)
            outcome = self._stated_status(cells) or self._figure(cell, quantity, unit)
            yield ImportedValue(series, import_run, *outcome, line, repeat)

    def _cell(self, cells: list[str], role: str) -> str:
        column = self._layout.roles.get(role)
        cell = cells[column.index] if column else ""
        return _GUARD.sub("", cell) if cell.startswith("'") else cell

    def _figure(self, cell: str, quantity: tuple[str, str] | None, unit: Unit) -> Figure:
        if quantity:
            return unit.figure(to_float(quantity[0], self._layout.decimal))
        return stand_in(cell) or figure(None)

    def _stated_status(self, cells: list[str]) -> Figure | None:
        """What the `status` column says, or else `error`, unless it is that all went well."""
        word, error = self._cell(cells, "status"), self._cell(cells, "error")
        if _NO_ERROR.fullmatch(error):
            error = ""
        status = STATUS_WORDS.get(word.lower()) if word else "failed" if error else "ok"
        if status is None:
            raise BadInputError(
                f"the status {excerpt(word)} is none of ok, failed, missing and skipped; "
                "--ignore leaves a column out"
            )
        reason = self._cell(cells, "reason") or error or word
        return None if status == "ok" else Figure(status, None, reason)

    def _describe(
        self, column: Column, cells: list[str], unit: str, has_number: bool
    ) -> tuple[ImportedSeries, Unit]:
        metric, unit_in_name = split_unit(self._cell(cells, "metric"))
        if column is not self._layout.roles.get("value"):
            metric = f"{metric}/{column.name}".removeprefix("/")
        metric = metric or "value"
        case = self._case_name(cells, metric)
        written = unit or column.unit or self._cell(cells, "unit") or unit_in_name
        parts = {part: self._cell(cells, part) for part in SERIES_PARTS}
        identity = (case, metric, *parts.values())
        # A row without a number often leaves out its unit too.
        if not has_number and identity in self._series:
            return self._series[identity], Unit("")
        names = (metric, column.heading, case)
        found, better = self._unit(column, names, written, self._direction(cells))
        series = self._source.series(case, metric, found.base, better, **parts)
        first = self._series.setdefault(identity, series)
        if (first.unit, first.better) != (series.unit, series.better):
            raise BadInputError(
                f"{excerpt(case)} is in '{series.unit}' with {better} as better here, but in "
                f"'{first.unit}' with {first.better} above; tell them apart in a 'metric' column"
            )
        return first, found

    def _unit(
        self, column: Column, names: tuple[str, ...], written: str, better: Better | None
    ) -> tuple[Unit, Better]:
        try:
            return resolve_unit(self._source, names, written, better)
        except BadInputError as error:
            if len(self._layout.values) == 1:
                raise
            others = f"--key '{column.name}' if it is a parameter, or --ignore '{column.name}'"
            raise BadInputError(f"{error.problem}; or {others}") from None

    def _case_name(self, cells: list[str], metric: str) -> str:
        if "case" in self._layout.roles:
            name = self._cell(cells, "case")
        else:
            file_name = _EXTENSIONS.sub("", self._source.path.name)
            name = self._source.options.name or (file_name if metric == "value" else metric)
        keys = [f"{key.name}={cells[key.index]}" for key in self._layout.keys if cells[key.index]]
        return "/".join([name, *keys]) if name else ""

    def _direction(self, cells: list[str]) -> Better | None:
        word = self._cell(cells, "better")
        first_word = re.split(r"[\s_]", word.lower())[0]
        if word and first_word not in _DIRECTIONS:
            raise BadInputError(
                f"the direction {excerpt(word)} is neither higher nor lower; "
                "--key makes a column part of the series"
            )
        return _DIRECTIONS.get(first_word)

    def _is_summary(self, cells: list[str]) -> bool:
        """Whether it is a spreadsheet's row of totals, which has a label and no time."""
        when = self._cell(cells, "time") or self._cell(cells, "index")
        if when[:1].isdigit() or not self._layout.roles.keys() & {"time", "index"}:
            return False
        if label := next(filter(_SUMMARY.fullmatch, [when] if when else cells), None):
            self._source.note(f"left out the row {excerpt(label)}")
        return bool(label)

    def _number_nights(self) -> dict[str, int]:
        """For a table without times: the place of each index, or else of each build."""
        start = self._source.options.time or UNDATED_START
        self._source.note(
            f"it has no times, so its rows are a day apart from {start:%Y-%m-%d}; "
            "--time sets another start, and --time-column names a column of times"
        )
        role = "index" if "index" in self._layout.roles else "build"
        labels = list(dict.fromkeys(self._cell(cells, role) for _, cells in self._table.rows()))
        if role == "index":
            labels = sorted(filter(re.compile(r"\d+(\.0*)?").fullmatch, labels), key=float)
        return {label: night for night, label in enumerate(filter(None, labels))}

    def _when(self, cells: list[str], series: ImportedSeries) -> str | int:
        """A row's time as written, or the number of its night."""
        if "time" in self._layout.roles:
            return f"{self._cell(cells, 'time')} {self._cell(cells, 'clock')}".strip()
        role = next((role for role in ("index", "build") if role in self._layout.roles), None)
        if role is None:
            self._counts[series.name] += 1
            return self._counts[series.name] - 1
        if (label := self._cell(cells, role)) not in self._nights:
            raise BadInputError(f"the row has no time, and {excerpt(label)} is no {role}")
        return self._nights[label]

    def _new_import_run(self, when: str | int, build: str) -> ImportRun:
        if isinstance(when, str):
            moment = read_time(self._source, when, self._layout.roles["time"].date_order)
        else:
            try:
                moment = (self._source.options.time or UNDATED_START) + timedelta(days=when)
            except OverflowError:
                raise BadInputError("the table has too many rows to go without times") from None
        return self._source.import_run(moment, build)

    def _count_repeat(self, series: ImportedSeries, import_run: ImportRun) -> int:
        """How many rows above measured the same thing in the same run."""
        key = hash((series.name, import_run.run.id, import_run.build))
        self._counts[key] += 1
        varying = [column for column in self._layout.unused if column.varies]
        if self._counts[key] > 1 and varying:
            name = varying[0].name or varying[0].heading
            raise BadInputError(
                f"{excerpt(series.key.case_name)} has a row for this time already; pass "
                f"--key '{name}' if that column tells them apart, or else --ignore '{name}'"
            )
        return self._counts[key] - 1
