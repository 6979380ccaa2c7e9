"""What the formats without a time or a build share: all the values of a file are one run."""

from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple

from pydantic import BaseModel, BeforeValidator

from raiden_perf.importers.source import BadInputError, Figure, Source, excerpt, figure
from raiden_perf.importers.units import resolve_unit
from raiden_perf.model.imports import ImportedSeries, ImportedValue
from raiden_perf.model.results import Better


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it should be a number, not true or false")
    return value


#: Scripts often put a number in quotes, which is accepted.
Number = Annotated[float | None, BeforeValidator(_not_a_truth_value)]


class BareValue(NamedTuple):
    case_name: str
    metric: str
    value: float | None
    #: As the file or its format states them.
    unit: str
    better: Better | None
    line: int
    #: In place of the value, where the file says that it is none.
    outcome: Figure | None = None


def number_in(cell: str, line: int) -> float:
    """As C prints it."""
    try:
        return float(cell)
    except ValueError:
        raise BadInputError(f"{excerpt(cell)} is no number", line) from None


def note_left_out(source: Source, entry: BaseModel) -> None:
    for key in entry.model_extra or ():
        source.note(f"left out the key {excerpt(key)}; only `value` is read as a figure")


def read(source: Source, values: Iterable[BareValue]) -> Iterator[ImportedValue]:
    found: dict[str, tuple[ImportedSeries, Figure, int]] = {}
    for value in values:
        try:
            series, outcome = resolve(source, value)
        except BadInputError as error:
            raise BadInputError(error.problem, value.line) from None
        *first, first_line = found.setdefault(series.name, (series, outcome, value.line))
        if first != [series, outcome]:
            # They may be repetitions, nights or sizes: no one value stands for both.
            raise BadInputError(
                f"{excerpt(value.metric)} of {excerpt(value.case_name)} has another value on line "
                f"{first_line}; give each figure a name of its own, and each run a file",
                value.line,
            )
    content = sorted((name, outcome) for name, (_, outcome, _) in found.items())
    import_run = source.undated(content)
    for series, outcome, line in found.values():
        yield ImportedValue(series, import_run, *outcome, line)


def resolve(source: Source, value: BareValue) -> tuple[ImportedSeries, Figure]:
    if not value.metric:
        raise BadInputError("a value has no name")
    unit, better = resolve_unit(source, (value.metric,), value.unit, value.better)
    series = source.series(value.case_name, value.metric, unit.base, better)
    measured = figure(None) if value.value is None else unit.figure(value.value)
    return series, value.outcome or measured
