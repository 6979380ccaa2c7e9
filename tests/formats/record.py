"""Write this release's fixtures: a database with a row of every kind, and a result document.

    python -m tests.formats.record

Run it once for a release, and add a configuration file by hand. The nights are real, on the
`local` provider, after a made-up history that is fast enough to open an alert.
"""

import contextlib
import gzip
import os
import sqlite3
import tempfile
from pathlib import Path

import pytest

import tests.conftest  # noqa: F401 (keeps the frameworks away from the cloud's metadata server)
from raiden_perf import __version__
from raiden_perf.model.requests import BuildCheckRequest
from raiden_perf.pipeline import closing
from raiden_perf.store import open_store
from raiden_perf.store.results import read_results
from tests.soak.forty_nights import webhook
from tests.support.cli import cli
from tests.support.pipeline import QUICK_CASE, Night, configure
from tests.support.telemetry import store_night

DASHBOARD_URL = "https://perf.example.com/report.html"
SIZES = {"dtype": "fp32", "shape": [2, 32, 2, 8, 128], "num_layers": 2}
CASES = [
    QUICK_CASE,
    {"benchmark": "dma", **SIZES},
    {"benchmark": "d2d_read", "framework": "jax", **SIZES},
]


def run(*args):
    done = cli(*args)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fill_database(folder):
    first = Night().take(*Night.WORK, "ingest")
    with open_store() as store:
        with store.read() as connection:
            [wire] = [
                e for e in read_results(connection, first.run_id) if e.result.benchmark == "h2h"
            ]
        for night in range(6):
            faster = wire.result.model_copy(update={"value": 1e12 + night * 1e9})
            store_night(store, night, [faster], pool="test", build=wire.batch.build)
    first.finish()
    closing.send_notifications()
    Night().finish()
    builds = {"build": "installed", "against": "installed"}
    check = Night(BuildCheckRequest, **builds, filter=["h2h"], budget_s=10)
    check.finish()
    run("alerts", "mute", 1, "--for", "1d", "--reason", "an example")
    history = folder / "history.csv"
    history.write_text("date,read (GB/s)\n2025-01-01,10.5\n2025-01-02,10.25\n")
    run("import", history)


def main():
    release = Path(__file__).parent / __version__
    release.mkdir()
    with (
        tempfile.TemporaryDirectory() as name,
        webhook() as (url, _),
        pytest.MonkeyPatch.context() as patch,
    ):
        folder = Path(name)
        os.environ["RAIDEN_PERF_HOME"] = str(folder / "home")
        os.environ["LOGNAME"] = "example"
        notifications = {"dashboard_url": DASHBOARD_URL, "destinations": {"hook": {"url": url}}}
        pool = {"frameworks": ["jax", "torch"], "confirm_budget_s": 10}
        configure(folder, patch, CASES, extra={"notifications": notifications}, **pool)
        fill_database(folder)
        with contextlib.closing(sqlite3.connect(folder / "home" / "telemetry.db")) as database:
            database.execute("VACUUM INTO ?", [str(folder / "copy.db")])
        packed = gzip.compress((folder / "copy.db").read_bytes(), mtime=0)
        (release / "telemetry.db.gz").write_bytes(packed)
        document = run("bench", "d2d-read", "--num-blocks", 2, "--benchmark-runs", 6, "--json")
        (release / "result.json").write_text(document)


if __name__ == "__main__":
    main()
