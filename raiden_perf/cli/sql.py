"""`raiden-perf sql`."""

import json
import math
import sys
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated

import typer

from raiden_perf.cli.columns import print_columns
from raiden_perf.cli.common import JsonOption, print_json
from raiden_perf.errors import UsageError
from raiden_perf.store import open_store
from raiden_perf.store.query import run_query


def sql(
    query: Annotated[str, typer.Argument(help="One statement; - reads it from standard input.")],
    as_json: JsonOption = False,
    timeout_s: Annotated[
        float, typer.Option(min=0.001, max=86400, help="Give up after this long.")
    ] = 300,
) -> None:
    """Run a read-only query, such as "SELECT * FROM v_latest"."""
    with open_store() as store:
        answer = run_query(store, sys.stdin.read() if query == "-" else query, timeout_s)
    if not as_json:
        print_columns(answer.columns, [[_for_people(cell) for cell in row] for row in answer.rows])
        return
    if repeated := [name for name, count in Counter(answer.columns).items() if count > 1]:
        raise UsageError(f"two columns are named '{repeated[0]}'; rename one with AS")
    print_json([dict(zip(answer.columns, map(_for_json, row), strict=True)) for row in answer.rows])


def _for_json(value: object) -> object:
    if isinstance(value, Decimal):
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
