"""Real wheels of this package: installed by a user, and as builds under test."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from raiden_perf.airflow.once import AIRFLOW_LOG
from raiden_perf.errors import ExitStatus
from raiden_perf.pipeline.context import run_dir
from raiden_perf.store import open_store
from raiden_perf.store.results import read_results
from tests.support.cli import cli_process
from tests.support.pipeline import Night, configure, query
from tests.support.telemetry import store_night
from tests.support.wheels import good_and_slow_wheels

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

DMA = {
    "benchmark": "dma",
    "dtype": "fp32",
    "shape": [16, 32, 2, 8, 128],
    "num_layers": 4,
    "sampling": {"min_samples": 9, "max_samples": 9},
}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """The slowdown is so large that no load on the machine can hide it."""
    return good_and_slow_wheels(tmp_path_factory.mktemp("wheels"), speed=0.1)


def test_an_installed_wheel_runs_a_night_from_any_folder(wheels, tmp_path, monkeypatch):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", wheels[0]], check=True)
    # A plain path brings the dependencies, but not the checkout.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    configure(tmp_path, monkeypatch)

    done = subprocess.run(
        [venv / "bin" / "raiden-perf", "nightly"], cwd="/", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Dashboard: " in done.stdout
    assert (venv / "bin" / "h2h_benchmark_runner").is_file()


@pytest.mark.slow
def test_compare_finds_the_slower_hop(wheels, tmp_path, monkeypatch):
    good, slow = wheels
    extra = {"builds": {"allow": [good.parents[1]]}, "limits": {"min_effect_pct": 50}}
    configure(tmp_path, monkeypatch, [DMA], extra=extra)
    done = cli_process("compare", "--build", slow, "--against", good, "--budget-s", 60, "--json")
    assert done.returncode == 1, done.stderr
    rows = json.loads(done.stdout)["comparisons"]
    assert [row["outcome"] for row in rows if row["metric"] == "h2d_bandwidth"] == ["slower"] * 2
    order = [build for (build,) in query(ROUNDS)][:4]
    assert order[0] == order[3] != order[1] == order[2]
    log = run_dir(json.loads(done.stdout)["run_id"]) / AIRFLOW_LOG
    assert "ParamValidationError" not in log.read_text()


ROUNDS = "SELECT build FROM measurements GROUP BY round, build ORDER BY round"


@pytest.mark.slow
def test_a_slower_build_is_regressed_that_night(wheels, tmp_path, monkeypatch, sqlite_store):
    good, slow = wheels
    extra = {"builds": {"allow": [good.parents[1]]}, "limits": {"collapse_pct": 100}}
    # Rounds end the reruns, not time: a busy machine must not get fewer.
    monkeypatch.setattr("raiden_perf.pipeline.experiments.rounds.MAX_ROUNDS", 10)
    configure(tmp_path, monkeypatch, [DMA], extra=extra, confirm_budget_s=900)
    first = Night(build=str(good))
    assert first.finish().status == ExitStatus.OK
    with open_store() as store, store.read() as connection:
        stored = read_results(connection, first.run_id)
    for night in range(8):
        results = [entry.result for entry in stored]
        store_night(sqlite_store, night, results, pool="test", build=stored[0].batch.build)

    assert Night(build=str(slow)).finish().status == ExitStatus.REGRESSION
    alerts = query("SELECT cause, last_good_build FROM v_alerts WHERE hop = 'h2d'")
    assert alerts.count(("build", stored[0].batch.build)) == 2
