"""Whole nights through the DAG, with someone else's engine or program as the subject."""

import shutil

import pytest

from raiden_perf.store.results import read_results
from tests.support import tpu_sync
from tests.support.cli import cli_process
from tests.support.needs import missing
from tests.support.pipeline import QUICK_CASE, Night, configure, query
from tests.support.pools import site
from tests.support.telemetry import store_night

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

ENGINES = ("native", "nixl", "mooncake", "gloo")
IPERF3 = {
    "benchmark": "command",
    "name": "iperf3",
    "receiver": ["iperf3", "--server", "--one-off", "--port", "{port}"],
    "sender": ["iperf3", "--client", "{peer}", "--port", "{port}", "--json", "--time", "1"],
}


@pytest.mark.parametrize(("kind", "link"), [("local", "loopback"), ("ssh", "network")])
def test_one_night_measures_four_engines_and_iperf3(kind, link, tmp_path, monkeypatch):
    if not shutil.which("iperf3"):
        missing("iperf3")
    cases = [*(QUICK_CASE | {"engine": engine} for engine in ENGINES), IPERF3]
    with site(kind, tmp_path) as hosts:
        configure(tmp_path, monkeypatch, cases, **hosts.settings)
        done = cli_process("nightly")
        assert done.returncode == 0, done.stdout + done.stderr
        assert hosts.leftovers() == []
    rows = query("SELECT * FROM v_measurements")
    assert {(row.status, row.link, row.value > 0) for row in rows} == {("ok", link, True)}
    assert sorted(row.engine for row in rows if row.verified) == sorted(ENGINES)
    assert {row.case_name for row in rows if not row.verified} == {"iperf3"}
    assert all(row.subject_version for row in rows if row.verified)
    assert len({row.subject_name for row in rows}) == 5
    assert "Not verified" in done.stdout


READ = {
    "benchmark": "d2d_read",
    "engine": "tpu_sync",
    "framework": "jax",
    "shape": [4, 2, 8, 16],
    "num_layers": 4,
}
#: So slow that the pace, and no load on the machine, sets the rate.
BYTES_PER_S = 2048 * 20


def steady_history(store, **params):
    """A real night, and ten like it before."""
    first = Night(**params)
    assert first.finish().status == 0
    with store.read() as connection:
        stored = read_results(connection, first.run_id)
    for night in range(10):
        results = [entry.result for entry in stored]
        store_night(store, night, results, pool="test", build=stored[0].batch.build)


def alert_on_the_read():
    [alert] = query("SELECT hop, cause, software_changes FROM v_alerts WHERE series LIKE 'd2d%'")
    return tuple(alert)


@pytest.mark.slow
def test_a_slower_transport_in_a_new_wheel_is_the_wire_and_the_build(
    sqlite_store, tmp_path, monkeypatch
):
    old, new = (
        tpu_sync.build_wheel(tmp_path, "jax", version, bytes_per_s={"wire": rate}, any_python=True)
        for version, rate in (("1.0", BYTES_PER_S), ("1.1", 0.7 * BYTES_PER_S))
    )
    limits = {"series": [{"pattern": "d2d_read/*", "collapse_pct": 20}]}
    extra = {"builds": {"allow": [tmp_path]}, "limits": limits}
    pool = {"frameworks": ["jax"], "confirm_budget_s": 0}
    # Our own h2h is as fast as ever, which must not clear the wire.
    configure(tmp_path, monkeypatch, [READ, QUICK_CASE], extra=extra, **pool)
    steady_history(sqlite_store, build=str(old))
    done = cli_process("nightly", "--build", new)
    assert done.returncode == 1, done.stdout + done.stderr
    assert alert_on_the_read() == ("wire", "build", "tpu_sync_jax 1.0 -> 1.1")


@pytest.mark.slow
def test_an_upgrade_in_place_is_the_build_and_not_the_machine(sqlite_store, tmp_path, monkeypatch):
    folder = tmp_path / "packages"
    folder.mkdir()
    tpu_sync.install(folder, version="1.0", frameworks=["jax"], bytes_per_s={"h2d": BYTES_PER_S})
    pool = {"frameworks": ["jax"], "env": {"PYTHONPATH": folder}, "confirm_budget_s": 10}
    configure(tmp_path, monkeypatch, [READ], **pool)
    steady_history(sqlite_store)
    slower = {"h2d": BYTES_PER_S / 4}
    tpu_sync.install(folder, version="1.1", frameworks=["jax"], bytes_per_s=slower)
    done = cli_process("nightly")
    assert done.returncode == 1, done.stdout + done.stderr
    assert alert_on_the_read() == ("h2d", "build", "tpu_sync_jax 1.0 -> 1.1")
