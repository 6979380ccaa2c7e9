"""`raiden-perf import`."""

import itertools
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, cast
from zoneinfo import ZoneInfo

import typer

from raiden_perf.cli.columns import print_columns, printable
from raiden_perf.cli.common import JsonOption, print_json
from raiden_perf.errors import UsageError, suggest
from raiden_perf.importers.digest import Digest
from raiden_perf.importers.reading import read_records
from raiden_perf.importers.source import DateOrder, DecimalMark, Options, Source
from raiden_perf.importers.times import time_of_flag
from raiden_perf.importers.units import identifier
from raiden_perf.model.results import Better
from raiden_perf.model.units import format_value
from raiden_perf.pipeline.publishing import config_or_defaults, publish
from raiden_perf.store import open_store
from raiden_perf.store.imports import Written, store_records, stored_full_names

_HARDWARE = r"(cpu|gpu|tpu)(-[a-z0-9]+){2,20}"


def _option(text: str, metavar: str | None = None) -> typer.models.OptionInfo:
    return cast(typer.models.OptionInfo, typer.Option(help=text, metavar=metavar))


def import_files(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Each is recognised by its content.")
    ],
    pool: Annotated[str, _option("The pool whose machines measured them.", "NAME")] = "",
    build: Annotated[str, _option("The build of results that name none.", "ID")] = "",
    hardware: Annotated[
        str, _option("That of results that name none, such as tpu-v6e-4.", "CLASS")
    ] = "",
    name: Annotated[str, _option("The benchmark's name, where a file has none.", "NAME")] = "",
    unit: Annotated[list[str] | None, _option("Such as ms or GB/s.", "[METRIC=]UNIT")] = None,
    better: Annotated[list[str] | None, _option("higher or lower.", "[METRIC=]WAY")] = None,
    key: Annotated[list[str] | None, _option("A column that tells series apart.", "COLUMN")] = None,
    ignore: Annotated[list[str] | None, _option("A column to leave out.", "COLUMN")] = None,
    time: Annotated[str, _option("When a file without times was measured.", "DATE")] = "",
    time_column: Annotated[str, _option("The column that has the times.", "COLUMN")] = "",
    timezone: Annotated[str, _option("The zone of times that have none; else UTC.", "ZONE")] = "",
    date_order: Annotated[DateOrder | None, _option("How to read 01/02/2025.")] = None,
    decimal: Annotated[DecimalMark | None, _option("How to read 1.234 and 1,234.")] = None,
    encoding: Annotated[str, _option("For files that are not UTF-8 or UTF-16.", "NAME")] = "",
    overwrite: Annotated[
        bool, typer.Option("--replace", help="Overwrite stored values that the files contradict.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what was understood, and store nothing.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Store other tools' results. If any file is refused, nothing is stored."""
    options = Options(
        pool=pool,
        build=build,
        hardware=_hardware(hardware),
        name=name,
        units=_by_metric(unit),
        directions=_directions(better),
        key_columns=tuple(map(identifier, key or ())),
        ignored_columns=tuple(map(identifier, ignore or ())),
        time_column=identifier(time_column),
        zone=_zone(timezone),
        date_order=date_order,
        decimal=decimal,
        encoding=_encoding(encoding),
    )
    options = replace(options, time=time_of_flag("--time", time, options))
    sources = {Source(path, options): Digest() for path in dict.fromkeys(files)}
    records = {str(each.path): digest.watch(read_records(each)) for each, digest in sources.items()}
    written: dict[str, Written] = {}
    if dry_run:
        deque(itertools.chain(*records.values()), maxlen=0)
        _require_named_metrics(options, sources)
    else:
        with open_store() as store:
            with store.write() as connection:
                options.full_names.update(stored_full_names(connection, pool))
                written = store_records(connection, records, replace=overwrite)
                _require_named_metrics(options, sources)
            publish(store, config_or_defaults())
    reports = [(each, digest, written.get(str(each.path))) for each, digest in sources.items()]
    if as_json:
        print_json([_as_json(*report) for report in reports])
        return
    for report in reports:
        _print_report(*report)
    print("Nothing was stored." if dry_run else "`raiden-perf check` judges what is stored.")


def _require_named_metrics(options: Options, sources: Iterable[Source]) -> None:
    """A misspelt name would leave its metric in the wrong unit or direction."""
    known = set().union(*(source.metric_names for source in sources))
    for flag, names in (("--unit", options.units), ("--better", options.directions)):
        if unknown := min(names.keys() - known - {""}, default=None):
            raise UsageError(f"{flag} has no metric '{unknown}' to set; {suggest(unknown, known)}")


def _by_metric(flags: list[str] | None) -> dict[str, str]:
    pairs = (flag.rpartition("=") for flag in flags or ())
    return {identifier(metric): value.strip() for metric, _, value in pairs}


def _directions(flags: list[str] | None) -> dict[str, Better]:
    directions = {metric: way.lower() for metric, way in _by_metric(flags).items()}
    if wrong := set(directions.values()) - {"higher", "lower"}:
        raise UsageError(f"--better takes higher or lower, not '{wrong.pop()}'")
    return cast(dict[str, Better], directions)


def _hardware(name: str) -> str:
    """A class that no result can have would leave a floor holding for nothing."""
    if name and not re.fullmatch(rf"{_HARDWARE}(\+{_HARDWARE})?", name):
        raise UsageError(
            f"--hardware takes a class such as tpu-v6e-4, not '{name}'; "
            "the column hardware of v_measurements has those of your pools"
        )
    return name


def _zone(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        raise UsageError(f"--timezone takes a name such as Europe/Berlin, not '{name}'") from None


def _encoding(name: str) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except (LookupError, UnicodeError):
        raise UsageError(f"--encoding takes a name such as cp1252, not '{name}'") from None
    return name or None


def _as_json(source: Source, digest: Digest, written: Written | None) -> dict[str, object]:
    return {
        "file": str(source.path),
        "format": source.format,
        "notes": source.notes,
        "written": asdict(written) if written else None,
        "series": [digest.series[name].as_json() for name in sorted(digest.series)],
    }


def _print_report(source: Source, digest: Digest, written: Written | None) -> None:
    statuses = digest.statuses
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    line = f"{source.path}: {source.format}, {len(digest.series)} series, {counts}"
    if written:
        unchanged = statuses.total() - written.added - written.replaced
        line += f"; added {written.added} ({written.new_series} new series)"
        line += f", replaced {written.replaced}" if written.replaced else ""
        line += f", {unchanged} already stored" if unchanged else ""
        line += f"; {written.renamed_series} series renamed since" if written.renamed_series else ""
    print(printable(line))
    for note in source.notes:
        print(printable(f"  note: {note}"))
    if written is None:
        _print_series(digest)


def _print_series(digest: Digest) -> None:
    rows = [
        [
            each.series.key.case_name,
            each.series.key.metric,
            format_value(each.median, each.series.unit),
            each.series.better,
            ", ".join(f"{count} {status}" for status, count in each.statuses.most_common()),
            f"{each.first_at:%Y-%m-%d %H:%M}",
            f"{each.last_at:%Y-%m-%d %H:%M}",
        ]
        for each in digest.series.values()
    ]
    print_columns(["case", "metric", "median", "better", "rows", "first (UTC)", "last (UTC)"], rows)
