"""`raiden-perf export`."""

import gzip
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Literal, TextIO

import typer

from raiden_perf.cli.output_files import require_safe_output
from raiden_perf.errors import UsageError, suggest
from raiden_perf.files import replacing
from raiden_perf.importers.source import Options
from raiden_perf.importers.times import time_of_flag
from raiden_perf.model.words import counted
from raiden_perf.store import open_store
from raiden_perf.store.export import pool_names, write_csv, write_jsonl
from raiden_perf.store.series import matching_series


def export(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Else standard output; .gz compresses.")
    ] = None,
    file_format: Annotated[
        Literal["csv", "jsonl"] | None,
        typer.Option("--format", help="By default jsonl for a .jsonl file, else csv."),
    ] = None,
    pool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this pool's measurements.")
    ] = None,
    since: Annotated[
        str, typer.Option(metavar="DATE", help="Only measurements from this time on.")
    ] = "",
    series: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only these series; may be repeated.")
    ] = None,
) -> None:
    """Write the measurements as CSV, or as JSONL that imports back whole."""
    start = time_of_flag("--since", since, Options())
    is_jsonl = out and {".jsonl", ".ndjson", ".json"} & {each.lower() for each in out.suffixes}
    write = write_jsonl if (file_format or (is_jsonl and "jsonl")) == "jsonl" else write_csv
    if out:
        require_safe_output(out)
    with open_store() as store, store.read() as connection:
        pools = pool_names(connection)
        if pool and pool not in pools:
            raise UsageError(f"no measurement has the pool '{pool}'; {suggest(pool, pools - {''})}")
        ids = list(matching_series(connection, series, pool).values()) if series else None
        with _output(out) if out else nullcontext(sys.stdout) as file:
            count = write(connection, file, pool, start, ids)
    if out:
        print(f"Wrote {counted(count, 'measurement')} to {out}.", file=sys.stderr)


@contextmanager
def _output(path: Path) -> Iterator[TextIO]:
    """A file that appears only once it is whole."""
    # A pipe or a device must be written to, not replaced.
    is_special = path.exists() and not path.is_file()
    try:
        with (
            nullcontext(path) if is_special else replacing(path) as target,
            gzip.open(target, "wb") if path.suffix == ".gz" else target.open("wb") as raw,
            io.TextIOWrapper(raw, encoding="utf-8", newline="") as file,
        ):
            yield file
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
