"""The stored nights of a pool, judged together."""

import gzip
import json
import re
from datetime import timedelta
from pathlib import Path

import pytest

from raiden_perf import analysis
from raiden_perf.analysis import triage
from raiden_perf.analysis.nights import backtest_stored
from raiden_perf.model.limits import Limits
from raiden_perf.store import open_store, verdicts
from raiden_perf.store.tables.judgement import detector_states
from raiden_perf.store.tables.telemetry import measurements
from tests.support.nights import STEADY, Pool
from tests.support.pool_values import pool_values
from tests.support.telemetry import result, store_night, time_of

JUDGED = [f"SELECT * FROM {name} ORDER BY 1" for name in ("verdicts", "alerts", "incidents")]


def forget_states(store):
    with store.write() as connection:
        connection.execute(detector_states.delete())


def nights_of(values):
    for night in zip(*values.values(), strict=True):
        yield [result(case_name=n, value=value) for n, value in zip(values, night, strict=True)]


@pytest.mark.parametrize("is_nightly", [True, False], ids=["night-by-night", "all-at-once"])
def test_the_night_finds_what_its_backtest_finds_on_two_kinds_of_host(store, is_nightly):
    pool = Pool(store)
    for night, results in enumerate(nights_of(pool_values(1, [0.08, 0, 0, 0, 0], nights=46))):
        pool.night(results) if is_nightly else store_night(store, night, results)
    analysis.judge_all(store, pool.limits)
    [alert] = analysis.open_alerts(store)
    assert (alert.case_name, alert.first_bad_at) == ("s0", time_of(40))
    [(_, replayed)] = backtest_stored(store, pool.limits)
    [same] = [each for own in replayed.values() for each in own]
    assert (same.raised, same.change_pct) == (alert.raised_id, pytest.approx(alert.change_pct))
    [(reason,)] = pool.rows("SELECT reason FROM v_latest WHERE case_name = 's1'")
    assert re.match("OK: .* adjusted for tonight's hosts", reason)

    before = [pool.rows(query) for query in JUDGED]
    forget_states(store)
    analysis.judge_all(store, pool.limits)
    assert [pool.rows(query) for query in JUDGED] == before


@pytest.mark.parametrize("rerun_nights", [2, 5])
def test_nights_whose_reruns_showed_noise_add_up_to_nothing(store, rerun_nights):
    pool = Pool(store)
    pool.measure(*STEADY)
    for night in range(max(3, rerun_nights)):
        found = analysis.suspects(store, pool.measure(85), "local")
        rounds = {s.slot: dict.fromkeys(range(6), 100) for s in found if night < rerun_nights}
        findings = analysis.diagnose_suspects(found, rounds, {}, pool.limits)
        analysis.record_confirmations(store, pool.limits, findings)
    assert (set(pool.verdicts()[len(STEADY) :]), pool.alerts()) == ({"suspect"}, [])


def test_a_collapse_in_a_restless_series_is_regressed_once_its_reruns_repeat_it(sqlite_store):
    pool = Pool(sqlite_store)
    found = analysis.suspects(pool.store, pool.measure(*[100, 106, 95] * 4, 30), "local")
    assert pool.verdicts()[-1] == "suspect"
    rounds = {found[0].slot: dict.fromkeys(range(6), 30)}
    findings = analysis.diagnose_suspects(found, rounds, {}, pool.limits)
    analysis.record_confirmations(pool.store, pool.limits, findings)
    assert pool.alerts("state, kind") == [("open", "collapse")]


def test_a_night_keeps_the_rules_of_release_0_1_0_and_so_its_decision(store):
    """That release took this one night for a collapse, and today's rules would wait."""
    pool = Pool(store)
    pool.measure(*[100, 106, 95] * 4, 30)
    with store.write() as connection:
        connection.execute(measurements.update().values(rules_version=None))
    forget_states(store)
    analysis.judge_all(store, pool.limits)
    triage.accept(store, pool.limits, 1, "a smaller link", incident=False)
    pool.measure(*[30, 31, 29] * 3)
    forget_states(store)
    analysis.judge_all(store, pool.limits)
    assert pool.alerts("alert_id, state") == [(1, "accepted")]
    assert pool.verdicts()[-1] == "ok"


def test_the_stored_detectors_of_release_0_1_0_carry_on(home, monkeypatch):
    home.mkdir()
    packed = Path(__file__).parents[1] / "formats/0.1.0/telemetry.db.gz"
    (home / "telemetry.db").write_bytes(gzip.decompress(packed.read_bytes()))
    with open_store() as store:
        pool = Pool(store)
        kept = ["SELECT id, state, muted_until, incident_id FROM alerts", "SELECT * FROM triage"]
        before = [pool.rows(query) for query in kept]
        assert all(before)
        [(series_id, memory)] = pool.rows(
            "SELECT series_id, memory FROM detector_states JOIN alerts USING (series_id)"
        )
        with store.write() as connection:
            own = measurements.select().where(measurements.c.series_id == series_id)
            rows = connection.execute(own.where(verdicts.COUNTS)).mappings()
            last = max(rows, key=lambda row: row["measured_at"])
            tomorrow = {"id": None, "round": 1, "judged": False}
            tomorrow["measured_at"] = last["measured_at"] + timedelta(days=1)
            connection.execute(measurements.insert(), {**last, **tomorrow})
        with monkeypatch.context() as patch:
            patch.delattr(verdicts, "read_history")
            analysis.judge_run(store, Limits(), last["run_id"], "test")
        [(now,)] = pool.rows(f"SELECT memory FROM detector_states WHERE series_id = {series_id}")
        assert len(json.loads(now)["moves"]) == len(json.loads(memory)["moves"]) + 1
        assert [pool.rows(query) for query in kept] == before
        forget_states(store)
        analysis.judge_all(store, Limits())
        assert [pool.rows(query) for query in kept] == before
