"""`raiden-perf sql`."""

import csv
import itertools
import json
import math
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated

import typer

from raiden_perf.cli.columns import print_columns
from raiden_perf.cli.common import JsonOption
from raiden_perf.errors import UsageError
from raiden_perf.store import open_store
from raiden_perf.store.export import csv_cell
from raiden_perf.store.query import streaming

MAX_QUERY_CHARS = 1_000_000


def sql(
    query: Annotated[str, typer.Argument(help="One statement; - reads it from standard input.")],
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, numbers in full.")] = False,
    timeout_s: Annotated[
        float, typer.Option(min=0.001, max=86400, help="Give up after this long.")
    ] = 300,
    max_rows: Annotated[
        int, typer.Option(min=1, max=10**15, help="Give up after this many rows.")
    ] = 10_000_000,
) -> None:
    """Run a read-only query, such as "SELECT * FROM v_latest"."""
    if as_json and as_csv:
        raise UsageError("choose one of --json and --csv")
    query = sys.stdin.read(MAX_QUERY_CHARS + 1) if query == "-" else query
    if len(query) > MAX_QUERY_CHARS:
        raise UsageError(f"the query has more than {MAX_QUERY_CHARS:,} characters")
    if math.isnan(timeout_s):
        raise UsageError("--timeout-s must be a number")
    with open_store() as store, streaming(store, query, timeout_s) as (columns, rows):
        rows = _at_most(max_rows, rows)
        if as_json:
            _print_objects(columns, rows)
        elif as_csv:
            _print_csv(columns, rows)
        else:
            print_columns(columns, ([_for_people(cell) for cell in row] for row in rows))


def _at_most(max_rows: int, rows: Iterator[tuple[object, ...]]) -> Iterator[tuple[object, ...]]:
    yield from itertools.islice(rows, max_rows)
    if next(rows, None) is not None:
        raise UsageError(
            f"the result has more than {max_rows:,} rows; narrow it, or raise --max-rows"
        )


def _print_objects(columns: list[str], rows: Iterator[tuple[object, ...]]) -> None:
    """A list that an error cuts short stays open, so that no program takes it for the whole."""
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise UsageError(f"two columns are named '{repeated[0]}'; rename one with AS")
    encoder = json.JSONEncoder(indent=2, default=str, allow_nan=False)
    opening = "["
    for row in rows:
        text = encoder.encode(dict(zip(columns, map(_for_json, row), strict=True)))
        sys.stdout.write(opening + f"\n{text}".replace("\n", "\n  "))
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _print_csv(columns: list[str], rows: Iterator[tuple[object, ...]]) -> None:
    writer = csv.writer(sys.stdout)
    for row in itertools.chain([columns], rows):
        cells = [_for_json(cell) for cell in row]
        writer.writerow(csv_cell(json.dumps(c) if isinstance(c, dict | list) else c) for c in cells)


def _for_json(value: object) -> object:
    if isinstance(value, Decimal):
        if value.adjusted() > sys.float_info.max_10_exp:
            return str(value)
        is_whole = value.is_finite() and value == value.to_integral_value()
        value = int(value) if is_whole else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, list):
        return list(map(_for_json, value))
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, date) else value


def _for_people(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    value = _for_json(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, bool | dict | list):
        return json.dumps(value)
    return "" if value is None else str(value)
