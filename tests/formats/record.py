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
from raiden_perf.model.requests import BisectRequest, BuildCheckRequest
from raiden_perf.pipeline import closing
from raiden_perf.store import open_store
from raiden_perf.store.results import read_results
from tests.soak.forty_nights import webhook
from tests.support.cli import cli
from tests.support.needs import CHECKOUT
from tests.support.pipeline import QUICK_CASE, Night, configure
from tests.support.probe import wheel_build
from tests.support.telemetry import store_night

DASHBOARD_URL = "https://perf.example.com/report.html"
SIZES = {"dtype": "fp32", "shape": [2, 32, 2, 8, 128], "num_layers": 2}
#: Times the example's build, or nothing if the night has none.
SCRIPT = """
import contextlib, time
start_s = time.monotonic()
with contextlib.suppress(ImportError):
    import example
print('{"name": "import", "value": %f, "unit": "s"}' % (time.monotonic() - start_s))
"""
CASES = [
    QUICK_CASE,
    {"benchmark": "dma", **SIZES},
    {"benchmark": "d2d_read", "framework": "jax", **SIZES},
    {"benchmark": "command", "name": "script", "sender": ["{python}", "-c", SCRIPT]},
]


def run(*args):
    done = cli(*args)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel_that_waits(folder, version, tenths_s):
    folder.mkdir(exist_ok=True)
    files = {"example.py": f"import time; time.sleep({tenths_s / 10})"}
    return wheel_build(folder, version, "example", files).source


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
    good, _, bad = (wheel_that_waits(folder / "wheels", *each) for each in enumerate([1, 1, 3]))
    Night(BisectRequest, good=good, bad=bad, filter=["script"]).finish()
    run("alerts", "mute", 1, "--for", "1d", "--reason", "an example")
    history = folder / "history.csv"
    history.write_text("date,read (GB/s)\n2025-01-01,10.5\n2025-01-02,10.25\n")
    run("import", history)
    run("db", "rename", "pool", "", "imported", "--reason", "an example")
    # A wait below zero fails, which leaves a worker's log.
    Night(build=wheel_that_waits(folder / "wheels", 3, -1), filter=["script"]).finish()


def without_checkout(text):
    return text.replace(str(CHECKOUT), "/srv/raiden-perf")


def packed_copy(path):
    with (
        contextlib.closing(sqlite3.connect(path)) as database,
        contextlib.closing(sqlite3.connect(":memory:")) as copy,
    ):
        copy.executescript(without_checkout("\n".join(database.iterdump())))
        return gzip.compress(copy.serialize(), mtime=0)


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
        extra = {"notifications": notifications, "builds": {"allow": ["wheels"]}}
        configure(folder, patch, CASES, extra=extra, **pool)
        fill_database(folder)
        (release / "telemetry.db.gz").write_bytes(packed_copy(folder / "home" / "telemetry.db"))
        document = run("bench", "d2d-read", "--num-blocks", 2, "--benchmark-runs", 6, "--json")
        (release / "result.json").write_text(without_checkout(document))


if __name__ == "__main__":
    main()
