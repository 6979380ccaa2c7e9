"""Nights whose subject is a user's program, and the builds that it loads or does not."""

import pytest

from raiden_perf.errors import ExitStatus, UsageError
from raiden_perf.model.config import load_config
from raiden_perf.model.requests import BuildCheckRequest, NightlyRequest
from raiden_perf.pipeline import planning
from tests.report.test_terminal import prose
from tests.support.cli import cli
from tests.support.pipeline import QUICK_CASE, Night, configure, query, toml
from tests.support.probe import wheel_build
from tests.support.telemetry import store_night

pytestmark = pytest.mark.usefixtures("sqlite_store")

PRINT = (
    "import json, rates; print(json.dumps({'name': 'rate', 'value': rates.RATE, 'unit': 'ops/s'}))"
)
SCRIPT = {"benchmark": "command", "name": "script", "receiver": ["{python}", "-c", PRINT]}


def rates(folder, rate):
    return wheel_build(folder, f"1.{rate}", "rates", {"rates.py": f"RATE = {rate}"}).source


def test_only_a_trusted_suite_may_run_commands(tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, [SCRIPT], extra={"suites": {"allow": ["trusted"]}})
    (tmp_path / "trusted").mkdir()
    for name in ("trusted/a.toml", "b.toml"):
        (tmp_path / name).write_text(toml({"cases": [QUICK_CASE, SCRIPT]}))
    (tmp_path / "trusted/link.toml").symlink_to(tmp_path / "b.toml")

    def cases(suite):
        return planning.cases_of(load_config(), "test", NightlyRequest(suite=suite))

    assert [len(cases(each)) for each in (None, "suite.toml", "trusted/a.toml")] == [1, 1, 2]
    for suite in ("b.toml", "trusted/link.toml", "trusted/../b.toml"):
        with pytest.raises(UsageError, match=r"b\.toml runs commands.*under \[suites\]"):
            cases(suite)
    with pytest.raises(UsageError, match="runs commands"):
        planning.plan_run("run", NightlyRequest, {"suite": "b.toml"})
    assert query("SELECT state, planned FROM v_runs") == [("refused", 0)]
    for flags in ([], ["--dry-run"]):
        assert cli("nightly", "--suite", tmp_path / "b.toml", *flags).returncode == 2


@pytest.mark.full
@pytest.mark.slow
def test_each_build_measures_its_cases_and_a_slower_one_is_found(
    tmp_path, monkeypatch, sqlite_store
):
    extra = {"builds": {"allow": [tmp_path]}, "limits": {"collapse_pct": 100}}
    pool = {"builds": {"native": "installed"}, "confirm_budget_s": 900}
    good, slow = rates(tmp_path, 100), rates(tmp_path, 50)
    monkeypatch.setattr("raiden_perf.pipeline.experiments.rounds.MAX_ROUNDS", 4)
    configure(tmp_path, monkeypatch, [SCRIPT, QUICK_CASE], extra=extra, build=good, **pool)
    first = Night()
    assert first.finish().status == ExitStatus.OK
    columns = "benchmark, build, uses_build, verified, round"
    [script, wire] = query(f"SELECT {columns} FROM v_measurements ORDER BY benchmark")
    assert (script.build[:11], *script[2:]) == ("rates-1.100", 1, 0, 0)
    assert (wire.build != script.build, wire.round) == (True, 0)
    assert query("SELECT planned, measured, gaps FROM v_runs") == [(2, 2, 0)]
    assert "Not verified: 1 result of command" in prose(sqlite_store, first.run_id)

    [stored] = [entry.result for entry in first.results() if entry.result.benchmark == "command"]
    for night in range(8):
        store_night(sqlite_store, night, [stored], pool="test", build=script.build)
    assert Night(build=slow, filter=["command"]).finish().status == ExitStatus.REGRESSION
    assert query("SELECT kind, last_good_build FROM v_alerts") == [("rerun", script.build)]
    arms = "SELECT arm, experiment_round, value FROM v_measurements WHERE arm <> '' ORDER BY round"
    assert query(arms)[:4] == [
        ("candidate", 0, 50),
        ("baseline", 0, 100),
        ("baseline", 1, 100),
        ("candidate", 1, 50),
    ]


@pytest.mark.full
@pytest.mark.parametrize("is_check", [False, True])
def test_a_build_that_no_case_loads_is_an_error(tmp_path, monkeypatch, is_check):
    configure(tmp_path, monkeypatch, extra={"builds": {"allow": [tmp_path]}})
    unused = wheel_build(tmp_path, "1", "tpu_sync", {"tpu_sync/api.py": "raise SystemExit"}).source
    if is_check:
        run = Night(BuildCheckRequest, build=unused, against="installed")
    else:
        run = Night(build=unused)
    outcome = run.finish()
    assert outcome.status == ExitStatus.FAILED
    assert "no selected case loads the build tpu-sync-1-" in outcome.cause
    assert len(run.attempts("compare" if is_check else "measure")) == 1


@pytest.mark.full
@pytest.mark.slow
def test_a_command_is_compared_like_any_other_case(tmp_path, monkeypatch):
    monkeypatch.setattr("raiden_perf.pipeline.experiments.rounds.MAX_ROUNDS", 4)
    configure(tmp_path, monkeypatch, [SCRIPT], extra={"builds": {"allow": [tmp_path]}})
    check = Night(BuildCheckRequest, build=rates(tmp_path, 50), against=rates(tmp_path, 100))
    assert check.finish().status == ExitStatus.REGRESSION
    compared = query("SELECT metric, ratio, rounds, outcome FROM v_comparisons")
    assert compared == [("rate", pytest.approx(0.5), 4, "slower")]
