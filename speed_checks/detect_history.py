"""What judging one night costs after 100 nights and after 1,000.

    python -m speed_checks.detect_history [--series 2000] [--database sqlite|postgres]

Two databases get the same new nights in turns. In both, the last 60 nights of the history went
through the detector, which remembers no more; the older ones and their verdicts are made by SQL.
The exit status is 1 if the long history takes more than 1.5 times as long.
"""

import argparse
import random
import sys
import time
from contextlib import ExitStack
from datetime import timedelta
from statistics import median

from raiden_perf import analysis
from raiden_perf.model.limits import Limits
from raiden_perf.regression.memory import WINDOW_NIGHTS
from raiden_perf.store import Store, open_store
from raiden_perf.store.tables.telemetry import measurements, runs
from speed_checks.store_queries import START, add_nights, add_series, empty_database

HISTORIES = (100, 1000)
TONIGHT = max(HISTORIES)
TIMED_NIGHTS = 7
TARGET = 1.5


def measure_night(store: Store, night: int, series_count: int) -> str:
    """A night with 2 % of noise. From tonight on, one series in a hundred is 15 % slower."""
    noise, run_id, moment = random.Random(night), f"night-{night}", START + timedelta(days=night)
    common = {"run_id": run_id, "kind": "nightly", "measured_at": moment, "status": "ok"}
    rows = []
    for number in range(1, series_count + 1):
        level = 0.85e9 if night >= TONIGHT and number % 100 == 0 else 1e9
        rows.append({"series_id": number, "value": level * noise.gauss(1, 0.02), **common})
    with store.write() as connection:
        run = {"id": run_id, "kind": "nightly", "started_at": moment, "finished_at": moment}
        connection.execute(runs.insert(), run)
        connection.execute(measurements.insert(), rows)
    return run_id


def fill(store: Store, nights: int, series_count: int) -> None:
    with store.write() as connection:
        add_series(connection, series_count)
    for night in range(TONIGHT - WINDOW_NIGHTS, TONIGHT):
        measure_night(store, night, series_count)
    analysis.judge_all(store, Limits())
    with store.write() as connection:
        add_nights(connection, range(TONIGHT - nights, TONIGHT - WINDOW_NIGHTS))


def judging_s(store: Store, run_id: str) -> float:
    start = time.perf_counter()
    analysis.judge_run(store, Limits(), run_id, "local")
    analysis.suspects(store, run_id, "local")
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--database", choices=("sqlite", "postgres"), default="sqlite")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        stores = {}
        for nights in HISTORIES:
            url = stack.enter_context(empty_database(arguments.database))
            stores[nights] = stack.enter_context(open_store(url))
            fill(stores[nights], nights, arguments.series)
        times: dict[int, list[float]] = {nights: [] for nights in HISTORIES}
        for night in range(TONIGHT, TONIGHT + TIMED_NIGHTS):
            for nights, store in stores.items():
                run_id = measure_night(store, night, arguments.series)
                times[nights].append(judging_s(store, run_id))
        alerts = [len(analysis.open_alerts(store)) for store in stores.values()]
    short_s, long_s = (median(times[nights]) for nights in HISTORIES)
    print(f"{arguments.series} series on {arguments.database}; open alerts: {alerts}")
    print(f"one night after {HISTORIES[0]}: {short_s:.2f} s; after {HISTORIES[1]}: {long_s:.2f} s")
    print(f"ratio {long_s / short_s:.2f}; the target is at most {TARGET}")
    return int(long_s > TARGET * short_s)


if __name__ == "__main__":
    sys.exit(main())
