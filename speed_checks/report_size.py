"""The dashboard of a long history: its size, and how long it takes to write and to open.

python -m speed_checks.report_size [--series 2000] [--nights 1000] [--keep FOLDER]
"""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from raiden_perf.analysis.nights import judge_series
from raiden_perf.benchmarks.h2h import H2hCase
from raiden_perf.model.config import Config
from raiden_perf.model.results import Result
from raiden_perf.report.dashboard import render_dashboard
from raiden_perf.store import Store, open_store
from raiden_perf.store.rows import series_row
from raiden_perf.store.tables.telemetry import measurement_details, measurements, runs, series
from raiden_perf.store.verdicts import series_in
from tests.support.screenshot import chromium, settle

SIZE_LIMIT_BYTES = 20_000_000
SAMPLES = 100
#: More nights than the page has room for the samples of.
SAMPLED_NIGHTS = 8
POOLS = ("v5e", "v6e")


def fill(store: Store, series_count: int, nights: int) -> None:
    """Noise of 0.5 to 3 %, a new build each night, and a passing step in every hundredth series.

    Judging millions of nights takes long, so only the series with a step go through the detector.
    The others get a rolling median and limit, which vary more and so take more room.
    """
    generator = np.random.default_rng(0)
    noise = generator.uniform(0.005, 0.03, series_count)
    values = generator.uniform(2e9, 40e9, series_count) * generator.normal(
        1, noise, (nights, series_count)
    )
    stepped = range(0, series_count, 100)
    for number, night in zip(
        stepped, np.linspace(nights - 6, nights // 20, len(stepped), dtype=int), strict=True
    ):
        values[night : night + 20, number] *= 0.85
    last_start = datetime.now(UTC) - timedelta(hours=2)
    with store.write() as connection:
        connection.execute(series.insert(), [_series(n) for n in range(series_count)])
        for night in range(nights):
            start = last_start - timedelta(days=nights - night - 1)
            _add_night(connection, night, start, values, generator)
            if night >= nights - SAMPLED_NIGHTS:
                _add_samples(connection, f"night-{night}", generator)
        chosen = [row for row in series_in(connection, None, None) if row.id - 1 in stepped]
    judge_series(store, Config().limits, chosen)


def _add_night(
    connection: sa.Connection,
    night: int,
    start: datetime,
    values: np.ndarray,
    generator: np.random.Generator,
) -> None:
    run_id, build = f"night-{night}", f"tpu_sync-{generator.bytes(6).hex()}"
    times = {"started_at": start, "finished_at": start + timedelta(hours=1)}
    connection.execute(runs.insert(), {"id": run_id, "kind": "nightly", "exit_status": 0, **times})
    count = values.shape[1]
    ids = range(night * count + 1, (night + 1) * count + 1)
    moments = (
        f"{start + timedelta(seconds=s):%Y-%m-%d %H:%M:%S.%f}"
        for s in np.sort(generator.uniform(0, 3600, count))
    )
    # The driver alone is several times quicker than SQLAlchemy at this.
    connection.exec_driver_sql(
        "INSERT INTO measurements (id, series_id, value, measured_at, run_id, build, "
        "kind, round, status, reason, verified, judged) "
        f"VALUES (?, ?, ?, ?, '{run_id}', '{build}', 'nightly', 0, 'ok', '', 1, 1)",
        list(zip(ids, range(1, count + 1), values[night].tolist(), moments, strict=True)),
    )
    recent = values[max(night - 30, 0) : night + 1]
    baselines = np.median(recent, axis=0)
    limits = baselines - 4.5 * np.median(abs(recent - baselines), axis=0)
    columns = (
        baselines.tolist(),
        limits.tolist(),
        (100 * (values[night] / baselines - 1)).tolist(),
    )
    connection.exec_driver_sql(
        "INSERT INTO verdicts (measurement_id, series_id, baseline, limit_value, change_pct, "
        "verdict, nights_used, provisional, reason) VALUES (?, ?, ?, ?, ?, 'ok', 30, 0, '')",
        list(zip(ids, range(1, count + 1), *columns, strict=True)),
    )


def _series(number: int) -> dict[str, object]:
    rest, pool = divmod(number, len(POOLS))
    layers, sweep = divmod(rest, 20)
    case = H2hCase(
        num_layers=layers + 1, block_size=4096 * 4 ** (sweep // 4), parallelism=2 ** (sweep % 4)
    )
    result = Result(
        **case.slots()[0].model_dump(),
        status="ok",
        value=1.0,
        unit="B/s",
        better="higher",
        hardware=f"tpu-{POOLS[pool]}-4",
        link="network",
        parameters=case.parameters,
        payload_bytes=case.payload_bytes,
    )
    return series_row(result, POOLS[pool])


def _add_samples(connection: sa.Connection, run_id: str, generator: np.random.Generator) -> None:
    stored = sa.select(measurements.c.id).where(measurements.c.run_id == run_id)
    rows = [
        {"measurement_id": key, "samples_ns": generator.normal(5e6, 2e5, SAMPLES).round().tolist()}
        for key in connection.scalars(stored).all()
    ]
    empty = {"payload_bytes": 0, "parameters": {}, "details": {}, "warnings": []}
    connection.execute(measurement_details.insert().values(empty), rows)


def _time(what: str, work: Callable[[], object]) -> None:
    started = time.perf_counter()
    work()
    print(f"{what:<28}{time.perf_counter() - started:6.1f} s", flush=True)


def open_in_browser(path: Path) -> None:
    with chromium() as browser:
        page = browser.new_page()

        def visit(address: str) -> None:
            page.goto(path.as_uri() + address)
            settle(page)

        def follow_first_series() -> None:
            page.locator("tbody a").first.click()
            settle(page)

        _time("open the first screen", lambda: visit("#/"))
        _time("list the series", lambda: visit("#/series"))
        _time("open a series", follow_first_series)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the dashboard of a long history.")
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--keep", type=Path, help="a folder to keep the history in, and reuse")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = (
            options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ).resolve()
        database, report = folder / "telemetry.db", folder / "report.html"
        is_new = not database.exists()
        store = stack.enter_context(open_store(f"sqlite:///{database}"))
        if is_new:
            _time("make up the history", lambda: fill(store, options.series, options.nights))
        _time(
            "write the report",
            lambda: report.write_text(render_dashboard(store, Config()), "utf-8"),
        )
        size = report.stat().st_size
        print(f"{'its size':<28}{size / 1e6:6.1f} MB")
        open_in_browser(report)
    if size > SIZE_LIMIT_BYTES:
        sys.exit(f"the report is larger than {SIZE_LIMIT_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
