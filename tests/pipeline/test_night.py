import json
import sqlite3
from dataclasses import replace
from textwrap import indent

import pytest

from raiden_perf import analysis
from raiden_perf.analysis import reruns
from raiden_perf.errors import ExitStatus, RaidenPerfError
from raiden_perf.model.limits import Limits
from raiden_perf.model.requests import NightlyRequest
from raiden_perf.pipeline import closing, planning
from raiden_perf.pipeline.context import run_dir
from raiden_perf.pipeline.progress import Waiting, poll_interval_s
from raiden_perf.pipeline.tokens import attempt_token
from raiden_perf.regression.comparison import Comparison
from raiden_perf.store import open_store
from tests.support.cli import cli
from tests.support.pipeline import (
    ENDLESS_CASE,
    FLIP_A_BYTE,
    OTHER_QUICK_CASE,
    QUICK_CASE,
    QUICK_NAME,
    Night,
    configure,
    query,
    running_first,
    statuses,
    store_faster_history,
)
from tests.support.pools import KINDS, site

pytestmark = pytest.mark.usefixtures("sqlite_store")


def dump(home):
    with sqlite3.connect(home / "telemetry.db") as connection:
        return list(connection.iterdump())


@pytest.mark.parametrize("kind", KINDS)
def test_a_night_passes_through_each_provider(kind, tmp_path, monkeypatch, home):
    with site(kind, tmp_path) as hosts:
        configure(tmp_path, monkeypatch, [QUICK_CASE, OTHER_QUICK_CASE], **hosts.settings)
        night = Night()
        assert night.finish() == closing.Outcome(ExitStatus.OK)
        assert hosts.leftovers() == []
    rows = query("SELECT benchmark, verified, series FROM v_measurements ORDER BY benchmark")
    assert [row[:2] for row in rows] == [("d2d_read", 1), ("h2h", 1)]
    assert all(("/loopback/" in row.series) == (kind == "local") for row in rows)
    assert night.logs() == ["receiver", "sender"]

    before = dump(home)
    assert night.finish() == closing.Outcome(ExitStatus.OK)
    assert dump(home) == before

    kept = [path for path in run_dir(night.run_id).rglob("*") if path.is_file()]
    everything = "".join([*before, *(path.read_text() for path in kept)])
    with open_store() as store:
        assert attempt_token(store, night.attempts()[0].id) not in everything
    assert (home / "secret").read_text() not in everything


def test_a_night_that_was_not_judged_cannot_pass(tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch)
    night = Night().take(*Night.WORK, "ingest", "release")
    outcome = closing.gate(night.run_id)
    assert statuses() == [(QUICK_NAME, "ok")]
    assert (outcome.status, "did not finish" in outcome.cause) == (ExitStatus.FAILED, True)


def test_an_absent_device_fails_the_preflight_once(tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, frameworks=["torch"], devices={"torch": "tpu"})
    night = Night()
    outcome = night.finish()
    assert (outcome.status, "tpu" in outcome.cause) == (ExitStatus.FAILED, True)
    assert query("SELECT failure_kind FROM assignments") == [("check_failed",)]
    assert (len(night.attempts("preflight")), night.attempts()) == (1, [])
    assert statuses() == [(QUICK_NAME, "missing")]


def test_a_case_too_large_for_the_hosts_fails_the_preflight(tmp_path, monkeypatch):
    huge = QUICK_CASE | {"num_layers": 64, "num_blocks": 2**14, "block_size": 2**19}
    configure(tmp_path, monkeypatch, [QUICK_CASE, huge])
    night = Night()
    outcome = night.finish()
    assert (outcome.status, "GiB of memory" in outcome.cause) == (ExitStatus.FAILED, True)
    assert (len(night.attempts("preflight")), night.attempts()) == (1, [])


def test_bad_params_are_a_failed_run(tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch)
    with pytest.raises(RaidenPerfError, match="did you mean 'build'"):
        planning.plan_run("run", NightlyRequest, {"biuld": "x"})
    assert closing.gate("run").status == ExitStatus.FAILED


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"build": "no/wheels"}, "no wheel or folder"),
        ({"suite": "gone.toml"}, "cannot read gone.toml"),
        ({"build": "http://127.0.0.1:80a/x-1-py3-none-any.whl"}, "cannot download"),
        ({"build": "git+https://bot:hunter2@example.org/repo"}, "credentials"),
    ],
)
def test_one_pools_bad_settings_spare_the_others(tmp_path, monkeypatch, home, settings, cause):
    configure(tmp_path, monkeypatch, pools={"a": settings, "b": {}})
    assert planning.plan_run("run", NightlyRequest, {}) == ["a", "b"]
    a, b = query("SELECT failure FROM assignments ORDER BY pool")
    assert (cause in a.failure, b.failure) == (True, "")
    assert "hunter2" not in "".join(dump(home))


@pytest.mark.full
def test_a_case_that_fails_once_is_run_again(tmp_path, monkeypatch):
    sabotage = f"""
import os
from raiden_perf import _native
def client(*args, real=_native.BlockClient):
    if args[0].num_blocks > 1 and not os.path.exists({str(tmp_path / "broken")!r}):
        os.mkdir({str(tmp_path / "broken")!r})
        raise _native.TransferError("connection reset")
    return real(*args)
_native.BlockClient = client
"""
    configure(tmp_path, monkeypatch, env=running_first(tmp_path, sabotage))
    night = Night()
    assert night.finish().status == ExitStatus.OK
    assert [bool(attempt.cause) for attempt in night.attempts()] == [True, False]
    assert statuses() == [(QUICK_NAME, "ok")]


@pytest.mark.full
def test_a_corrupt_rerun_fails_the_night(tmp_path, monkeypatch, sqlite_store):
    only_in_reruns = f"import os\nif 'confirm0' in os.getcwd():\n{indent(FLIP_A_BYTE, '  ')}"
    limits = {"limits": {"collapse_pct": 100}}
    configure(tmp_path, monkeypatch, env=running_first(tmp_path, only_in_reruns), extra=limits)
    night = Night().take(*Night.WORK)
    store_faster_history(sqlite_store, night)
    outcome = night.finish()
    assert (outcome.status, "a rerun of h2h/" in outcome.cause) == (ExitStatus.FAILED, True)


def test_a_confirm_that_died_after_its_finding_still_fails_the_night(
    tmp_path, monkeypatch, sqlite_store
):
    configure(tmp_path, monkeypatch, extra={"limits": {"collapse_pct": 100}})
    night = Night().take(*Night.WORK)
    store_faster_history(sqlite_store, night)
    night.take("ingest", "judge")
    [suspect] = analysis.suspects(sqlite_store, night.run_id, night.pool)
    slower = Comparison(6, "slower", 0.5, 0.4, 0.6)
    suspect = replace(suspect, last_good_build="old")
    finding = analysis.Confirmation("build", "The build is slower.", True, 6, slower, suspect)
    with monkeypatch.context() as patch:
        patch.setattr(reruns, "judge_series", lambda *_: None)
        analysis.record_confirmations(sqlite_store, Limits(), [finding])
    night.take("confirm", "release")
    assert closing.gate(night.run_id).status == ExitStatus.REGRESSION


def test_machines_with_different_secrets_are_told_so(tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, [ENDLESS_CASE])
    night = Night().take(*Night.WORK[:4])
    monkeypatch.setenv("RAIDEN_PERF_SECRET", "another machine's secret")
    assert "the same $RAIDEN_PERF_SECRET" in night.finish().cause


def test_doctor_checks_both_sides_and_leaves_no_trace(tmp_path, monkeypatch):
    with site("local", tmp_path) as hosts:
        configure(tmp_path, monkeypatch)
        done = cli("doctor", "--json")
        assert hosts.leftovers() == []
    assert done.returncode == 0
    assert {finding["role"] for finding in json.loads(done.stdout)} == {"", "sender", "receiver"}
    assert query("SELECT id FROM runs") == []


def test_doctor_goes_on_without_the_database(tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, frameworks=["torch"], devices={"torch": "tpu"})
    (tmp_path / "damaged.db").write_text("not a database" * 100)
    monkeypatch.setenv("RAIDEN_PERF_DB_URL", f"sqlite:///{tmp_path}/damaged.db")
    done = cli("doctor")
    errors = [line for line in done.stdout.splitlines() if line.startswith("error")]
    assert done.returncode == 3
    assert "damaged.db" in errors[0]
    assert "tpu" in errors[1]


@pytest.mark.full
def test_hosts_are_asked_seldom_while_they_measure(tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, [ENDLESS_CASE])
    night = Night().start()
    measuring = night.poke("await_pair")
    night.take("release")
    assert poll_interval_s(replace(measuring, elapsed_s=0), 0) == 2
    assert poll_interval_s(Waiting("installing"), 0) == 0.25
