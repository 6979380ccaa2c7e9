"""`raiden-perf backtest`."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer

from raiden_perf.analysis.nights import backtest_stored
from raiden_perf.cli.columns import print_columns
from raiden_perf.cli.common import ConfigOption
from raiden_perf.cli.output_files import require_safe_output
from raiden_perf.errors import UsageError
from raiden_perf.importers.backtest_files import Place, read_directions, read_groups, read_series
from raiden_perf.model.config import config_path, load_config
from raiden_perf.model.limits import Limits
from raiden_perf.model.results import Better
from raiden_perf.model.words import percent
from raiden_perf.regression.backtest import History, Raised, replay_pool
from raiden_perf.regression.detector import Detector
from raiden_perf.regression.memory import Night
from raiden_perf.store import open_store


class Replayed(NamedTuple):
    #: What the output calls each night: its index in a file, else its time.
    labels: dict[int, str]
    values: int
    alerts: dict[str, list[Raised]]


class Row(NamedTuple):
    series: str
    raised_at: str
    change_at: str
    recovered_at: str
    incident: int
    kind: str
    change_pct: float | None


#: The columns of `--out`.
_WRITTEN = Row._fields.index("kind")


def backtest(
    history: Annotated[
        Path | None,
        typer.Argument(
            metavar="[SERIES.csv]", help="series,index,value,night; else what is stored."
        ),
    ] = None,
    directions: Annotated[Path | None, typer.Option(help="A file of series,better.")] = None,
    better: Annotated[
        Literal["higher", "lower"] | None,
        typer.Option(help="For the series that --directions does not name."),
    ] = None,
    groups: Annotated[
        Path | None, typer.Option(help="A file of series,pool,group: what ran together.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Write series,raised_at,change_at,recovered_at,incident here."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Replay the detector night by night with the configured limits. Nothing is stored."""
    limits = load_config(config).limits
    if out:
        require_safe_output(out, history, directions, groups, config_path(config))
    if history:
        replayed = list(_from_file(history, directions, better, groups, limits))
    elif directions or better or groups:
        raise UsageError(
            "--directions, --better and --groups go with a file; stored series have their own"
        )
    else:
        replayed = list(_from_store(limits))
    rows = list(_rows(replayed))
    if out:
        _write(out, rows)
    elif rows:
        headings = ("kind", "change", "first bad", "raised", "recovered", "incident", "series")
        print_columns(headings, [_cells(row) for row in rows])
    series = sum(len(pool.alerts) for pool in replayed)
    nights, incidents = sum(pool.values for pool in replayed), {row.incident for row in rows}
    print(f"Series: {series}. Nights: {nights}. Alerts: {len(rows)}. Incidents: {len(incidents)}.")


def _from_file(
    path: Path,
    directions: Path | None,
    fallback: Better | None,
    groups: Path | None,
    limits: Limits,
) -> Iterator[Replayed]:
    series = read_series(path)
    known = read_directions(directions) if directions else {}
    if not fallback and (unknown := next((name for name in series if name not in known), None)):
        raise UsageError(
            f"is a higher or a lower value of {unknown!r} better? "
            "Name it in --directions, or pass --better"
        )
    places = read_groups(groups) if groups else dict.fromkeys(series, Place())
    if unplaced := next((name for name in series if name not in places), None):
        raise UsageError(f"{groups}: it has no row for the series {unplaced!r}")
    pools: dict[str, dict[str, History]] = defaultdict(dict)
    for name, points in series.items():
        higher_is_better = known.get(name, fallback) == "higher"
        pools[places[name].pool][name] = History(
            Detector(limits.for_series(name), higher_is_better=higher_is_better),
            places[name].group,
            [(Night(index, point.value), None) for index, point in points.items()],
            {index: index if p.night is None else p.night for index, p in points.items()},
        )
    # Nothing but the user's word says that two series' values of one index ran together.
    has_nights = any(p.night is not None for points in series.values() for p in points.values())
    for histories in pools.values():
        labels = {index: str(index) for name in histories for index in series[name]}
        count = sum(len(history.nights) for history in histories.values())
        alerts = replay_pool(histories, together=has_nights or groups is not None)
        yield Replayed(labels, count, alerts)


def _from_store(limits: Limits) -> Iterator[Replayed]:
    with open_store() as store:
        for times, alerts in backtest_stored(store, limits):
            labels = {key: time.isoformat(timespec="seconds") for key, time in times.items()}
            yield Replayed(labels, len(labels), alerts)


def _rows(pools: list[Replayed]) -> Iterator[Row]:
    """Incidents are numbered through all pools."""
    earlier = 0
    for pool in pools:
        alerts = [(name, alert) for name, own in pool.alerts.items() for alert in own]
        for name, alert in alerts:
            yield Row(
                name,
                pool.labels[alert.raised],
                pool.labels[alert.first_bad],
                "" if alert.recovered is None else pool.labels[alert.recovered],
                earlier + alert.incident,
                alert.kind,
                alert.change_pct,
            )
        earlier += max((alert.incident for _, alert in alerts), default=0)


def _cells(row: Row) -> list[str]:
    when = (row.change_at, row.raised_at, row.recovered_at or "still open")
    return [row.kind, percent(row.change_pct), *when, str(row.incident), row.series]


def _write(path: Path, rows: list[Row]) -> None:
    try:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerows([Row._fields[:_WRITTEN], *(row[:_WRITTEN] for row in rows)])
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
