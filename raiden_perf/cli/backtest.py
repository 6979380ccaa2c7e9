"""`raiden-perf backtest`."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer

from raiden_perf.analysis.nights import backtest_stored
from raiden_perf.cli.columns import print_columns
from raiden_perf.cli.common import ConfigOption
from raiden_perf.cli.output_files import require_safe_output
from raiden_perf.errors import UsageError
from raiden_perf.importers.backtest_files import read_directions, read_series
from raiden_perf.model.config import config_path, load_config
from raiden_perf.model.limits import Limits
from raiden_perf.model.results import Better
from raiden_perf.model.words import percent
from raiden_perf.regression.backtest import Raised, replay
from raiden_perf.regression.detector import Detector
from raiden_perf.regression.memory import Night
from raiden_perf.store import open_store


class Replayed(NamedTuple):
    series: str
    #: What the output calls each night: its index in a file, else its time.
    nights: dict[int, str]
    alerts: list[Raised]


def backtest(
    history: Annotated[
        Path | None,
        typer.Argument(metavar="[SERIES.csv]", help="series,index,value; else what is stored."),
    ] = None,
    directions: Annotated[Path | None, typer.Option(help="A file of series,better.")] = None,
    better: Annotated[
        Literal["higher", "lower"] | None,
        typer.Option(help="For the series that --directions does not name."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write series,raised_at,change_at here, not a table.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Replay the detector night by night with the configured limits. Nothing is stored."""
    limits = load_config(config).limits
    if out:
        require_safe_output(out, history, directions, config_path(config))
    if history:
        replayed = list(_from_file(history, directions, better, limits))
    elif directions or better:
        raise UsageError("--directions and --better go with a file; stored series have their own")
    else:
        replayed = list(_from_store(limits))
    alerts = [(each, alert) for each in replayed for alert in each.alerts]
    if out:
        _write(out, alerts)
    elif alerts:
        headings = ("kind", "change", "first bad", "raised", "recovered", "series")
        print_columns(headings, [_cells(*pair) for pair in alerts])
    nights = sum(len(each.nights) for each in replayed)
    print(f"Series: {len(replayed)}. Nights: {nights}. Alerts: {len(alerts)}.")


def _from_file(
    path: Path, directions: Path | None, fallback: Better | None, limits: Limits
) -> Iterator[Replayed]:
    series = read_series(path)
    known = read_directions(directions) if directions else {}
    if not fallback and (unknown := next((name for name in series if name not in known), None)):
        raise UsageError(
            f"is a higher or a lower value of {unknown!r} better? "
            "Name it in --directions, or pass --better"
        )
    for name, values in series.items():
        higher_is_better = known.get(name, fallback) == "higher"
        detector = Detector(limits.for_series(name), higher_is_better=higher_is_better)
        alerts = replay(detector, ((Night(*each), None) for each in values.items()))
        yield Replayed(name, {index: str(index) for index in values}, alerts)


def _from_store(limits: Limits) -> Iterator[Replayed]:
    with open_store() as store:
        for name, times, alerts in backtest_stored(store, limits):
            nights = {key: time.isoformat(timespec="seconds") for key, time in times.items()}
            yield Replayed(name, nights, alerts)


def _cells(each: Replayed, alert: Raised) -> list[str]:
    recovered = "still open" if alert.recovered is None else each.nights[alert.recovered]
    when = (each.nights[alert.first_bad], each.nights[alert.raised], recovered)
    return [alert.kind, percent(alert.change_pct), *when, each.series]


def _write(path: Path, alerts: list[tuple[Replayed, Raised]]) -> None:
    rows = [(s.series, s.nights[alert.raised], s.nights[alert.first_bad]) for s, alert in alerts]
    try:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerows([("series", "raised_at", "change_at"), *rows])
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
