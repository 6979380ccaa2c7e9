"""How the views' queries scale with the history, on SQLite and on PostgreSQL.

    python -m speed_checks.store_queries [--series 2000] [--nights 1000] [--database sqlite]

Each query runs on a tenth of the nights and on all of them. The exit status is 1 if a series'
trend is not read through the index of its measurements.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from raiden_perf.store import Store, open_store
from raiden_perf.store.query import run_query
from raiden_perf.store.tables.telemetry import runs, series

START = datetime(2023, 1, 1, tzinfo=UTC)
TREND = "SELECT * FROM v_trend WHERE series = 'series-7' ORDER BY measured_at"
QUERIES = {
    "one series' trend": TREND,
    "every series' latest": "SELECT * FROM v_latest",
    "the last 7 runs": "SELECT * FROM v_runs ORDER BY started_at DESC LIMIT 7",
    "one night's JAX against PyTorch": "SELECT * FROM v_frameworks WHERE run_id = 'night-9'",
    "all changes": "SELECT * FROM v_changes",
}


def add_series(connection: sa.Connection, count: int) -> None:
    common = {"benchmark": "dma", "pool": "local", "unit": "B/s", "better": "higher"}
    rows = [
        {"name": f"series-{n}", "case_name": f"case-{n // 2}", "framework": ("jax", "torch")[n % 2]}
        | common
        for n in range(count)
    ]
    connection.execute(series.insert(), rows)


def add_nights(connection: sa.Connection, nights: range) -> None:
    """A value and a verdict for every series, made by the database: Python would take minutes."""
    rows = [
        {"id": f"night-{night}", "kind": "nightly", "started_at": START + timedelta(days=night)}
        for night in nights
    ]
    connection.execute(runs.insert(), rows)
    connection.exec_driver_sql(
        """INSERT INTO measurements (run_id, series_id, kind, build, round, measured_at, status,
                                     reason, value, verified, judged)
        SELECT r.id, s.id, 'nightly', 'b', 0, r.started_at, 'ok', '', 1e9 + s.id, true, true
        FROM runs r CROSS JOIN series s WHERE r.finished_at IS NULL ORDER BY r.started_at, s.id"""
    )
    connection.exec_driver_sql(
        """INSERT INTO verdicts (measurement_id, series_id, verdict, baseline, nights_used,
                                 provisional, reason)
        SELECT id, series_id, 'ok', value, 30, false, 'within its limit' FROM measurements
        WHERE id > (SELECT COALESCE(MAX(measurement_id), 0) FROM verdicts)"""
    )
    connection.execute(runs.update().values(finished_at=runs.c.started_at))
    # PostgreSQL does this by itself within a minute. SQLite never does, so it gets no help here.
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("ANALYZE")


def best_ms(store: Store, query: str) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        run_query(store, query, 600)
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


@contextmanager
def empty_database(kind: str) -> Iterator[str]:
    if kind == "postgres":
        from tests.support.databases import running_postgres

        with running_postgres() as server:
            yield server.create_database()
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/telemetry.db"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--database", choices=("sqlite", "postgres"), default="sqlite")
    arguments = parser.parse_args()
    few, all_nights = arguments.nights // 10, arguments.nights
    with empty_database(arguments.database) as url, open_store(url) as store:
        with store.write() as connection:
            add_series(connection, arguments.series)
        timings = []
        for nights in (range(few), range(few, all_nights)):
            with store.write() as connection:
                add_nights(connection, nights)
            timings.append([best_ms(store, query) for query in QUERIES.values()])
        explain = "EXPLAIN QUERY PLAN" if store.path else "EXPLAIN"
        plan = "\n".join(row[-1] for row in run_query(store, f"{explain} {TREND}", 60).rows)
    print(f"{arguments.series} series on {arguments.database}; {few} and {all_nights} nights")
    for name, before_ms, after_ms in zip(QUERIES, *timings, strict=True):
        print(f"{name:32} {before_ms:8.1f} ms {after_ms:8.1f} ms  {after_ms / before_ms:5.1f}×")
    print(f"\nThe plan of the trend:\n{plan}")
    return 0 if "ix_measurements_series_id_measured_at" in plan else 1


if __name__ == "__main__":
    sys.exit(main())
