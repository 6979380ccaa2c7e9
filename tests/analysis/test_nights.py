import pytest

from raiden_perf import analysis
from raiden_perf.analysis import triage
from raiden_perf.model.limits import Limits
from raiden_perf.store import verdicts
from tests.support.nights import STEADY, Pool
from tests.support.telemetry import result, store_night

EVERYTHING = [f"SELECT * FROM {name} ORDER BY 1" for name in ("verdicts", "alerts", "incidents")]


@pytest.fixture
def pool(store):
    return Pool(store)


def test_a_history_much_faster_than_tonight_is_regressed_at_once(pool):
    for night in range(10):
        store_night(pool.store, night, [result(value=300 + night % 2)])
    pool.nights = 10
    pool.measure(100, build="b2")
    assert pool.verdicts() == ["no_baseline"] * 5 + ["ok"] * 5 + ["regressed"]
    assert pool.alerts("state, last_good_build, first_bad_build, cause, hop") == [
        ("open", "b1", "b2", "unknown", "d2h")
    ]
    assert [alert.change_pct for alert in analysis.open_alerts(pool.store)] == [
        pytest.approx(-66.7, abs=0.1)
    ]
    assert analysis.open_alerts(pool.store, ["another"]) == []


def test_judging_again_changes_nothing_and_neither_does_judging_afresh(pool):
    run_id = pool.measure(*STEADY, *[80] * 5, *STEADY[:5], *[70] * 4)
    before = [pool.rows(query) for query in EVERYTHING]
    assert pool.alerts() == [("recovered",), ("open",)]
    analysis.judge_run(pool.store, pool.limits, run_id, "local")
    assert analysis.judge_all(pool.store, pool.limits) == 0
    with pool.store.write() as connection:
        verdicts.forget_states(connection, [1])
    assert analysis.judge_all(pool.store, pool.limits) == 1
    assert [pool.rows(query) for query in EVERYTHING] == before


def test_a_new_night_reads_no_history(pool, monkeypatch):
    pool.measure(*STEADY[:6])
    monkeypatch.delattr(verdicts, "read_history")
    pool.measure(80)
    assert pool.verdicts()[-1] == "suspect"


def test_a_late_result_takes_its_place_and_the_alert_keeps_its_id(pool):
    pool.measure(*STEADY)
    pool.nights += 1
    pool.measure(80, 80, 80, build="b3")
    assert pool.alerts("alert_id, first_bad_build") == [(1, "b3")]
    store_night(pool.store, len(STEADY), [result(value=80)], build="b2")
    analysis.judge_all(pool.store, pool.limits)
    assert pool.alerts("alert_id, state, first_bad_build") == [(1, "open", "b2")]
    assert pool.verdicts()[-4:] == ["suspect", "suspect", "regressed", "regressed"]


def test_gaps_get_no_verdict_and_do_not_break_a_step(pool):
    pool.measure(*STEADY, 80)
    pool.night([result(status="failed", reason="lost")])
    pool.measure(80, 80)
    assert pool.verdicts()[len(STEADY) :] == ["suspect", "suspect", "regressed"]


def test_a_result_that_turns_out_corrupt_loses_its_verdict_and_its_alert(pool):
    pool.measure(*STEADY[:10], 10)
    store_night(pool.store, 10, [result(status="corrupt", reason="byte 3")])
    analysis.judge_all(pool.store, pool.limits)
    assert (len(pool.verdicts()), pool.alerts()) == (10, [("withdrawn",)])
    assert pool.rows("SELECT state FROM incidents") == [("closed",)]


def test_new_limits_apply_to_what_is_stored(pool):
    pool.measure(*STEADY[:6])
    analysis.judge_all(pool.store, Limits(series=[{"pattern": "dma/*", "floor": 200}]))
    assert pool.alerts("state, kind") == [("open", "floor")]
    analysis.judge_all(pool.store, Limits())
    assert pool.alerts() == [("withdrawn",)]


def test_only_series_that_move_on_about_the_same_night_share_an_incident(pool):
    first_bad = {"a": 12, "b": 12, "c": 13, "d": 19}
    for night in range(23):
        values = {
            case: STEADY[night % 5] * (1 - 0.2 * (night >= n)) for case, n in first_bad.items()
        }
        pool.night([result(case_name=case, value=value) for case, value in values.items()])
    assert pool.alerts("incident_id") == [(1,), (1,), (1,), (2,)]


def test_the_last_good_build_is_that_of_a_whole_night_above_suspicion(pool):
    assert analysis.last_good_build(pool.store, "local") is None
    pool.measure(*STEADY[:10], build="a")
    pool.measure(100, build="b")
    pool.night([result(status="failed", reason="crashed")], build="c")
    assert analysis.last_good_build(pool.store, "local") == "b"
    for _ in range(3):
        pool.measure(70, build="d")
        assert analysis.last_good_build(pool.store, "local") == "b"


def test_a_suspect_is_rerun_once_against_its_last_good_build(pool):
    def night(value, build):
        copies = [result(value=value), result(engine="standard", value=50)]
        return pool.night(copies, build=build)

    for value in STEADY[:10]:
        night(value, "old")
    run_id = night(80, "new")
    [suspect] = analysis.suspects(pool.store, run_id, "local")
    assert (suspect.baseline, suspect.last_good_build) == (100, "old")
    assert suspect.control.engine == "standard"
    new, old = ({suspect.slot: dict.fromkeys(range(6), value)} for value in (80, 100))
    findings = analysis.diagnose_suspects([suspect], new, old, pool.limits)
    for _ in range(2):
        analysis.record_confirmations(pool.store, pool.limits, findings)
        assert pool.alerts("state, kind, cause, last_good_build") == [
            ("open", "rerun", "build", "old")
        ]
    assert analysis.suspects(pool.store, run_id, "local") == []
    assert analysis.suspects(pool.store, night(80, "new"), "local") == []


def test_a_build_too_slow_for_nights_to_show_is_cleared_by_a_rerun_of_its_fix(pool):
    def night(build, speed):
        found = analysis.suspects(pool.store, pool.measure(95, build=build), "local")
        new, old = ({s.slot: dict.fromkeys(range(6), x) for s in found} for x in (speed, 100))
        analysis.record_confirmations(
            pool.store, pool.limits, analysis.diagnose_suspects(found, new, old, pool.limits)
        )
        return [suspect.last_good_build for suspect in found], pool.alerts()

    pool.measure(100, 115, 90, 105, 85, 110, 95, build="old")
    assert night("slow", 88) == (["old"], [("open",)])
    assert night("slow", 88) == ([], [("open",)])
    assert night("still-slow", 88) == (["old"], [("open",)])
    assert night("fixed", 100) == (["old"], [("recovered",)])


@pytest.mark.parametrize("is_accepted", [False, True])
def test_a_loss_that_has_its_alert_is_not_rerun_against_the_build_before_it(pool, is_accepted):
    pool.measure(*STEADY[:10], build="old")
    for _ in range(3):
        found = analysis.suspects(pool.store, pool.measure(85, build="slow"), "local")
        unsettled = analysis.diagnose_suspects(found, {}, {}, pool.limits)
        analysis.record_confirmations(pool.store, pool.limits, unsettled)
    assert pool.alerts("kind") == [("step",)]
    if is_accepted:
        triage.accept(pool.store, pool.limits, 1, "intended", incident=False)
    [dip] = analysis.suspects(pool.store, pool.measure(75, build="slow"), "local")
    assert (dip.baseline, dip.last_good_build) == (85, "slow")


def test_an_alert_on_the_frameworks_own_copy_is_rechecked_on_a_newer_build(pool):
    def night(value, build):
        run_id = pool.night([result(engine="standard", value=value)], build=build)
        return analysis.suspects(pool.store, run_id, "local")

    for value in (100, 115, 90, 105, 85, 110, 95) * 3:
        night(value, "old")
    [suspect] = found = night(42, "slow")
    new, old = ({suspect.slot: dict.fromkeys(range(6), value)} for value in (88, 100))
    analysis.record_confirmations(
        pool.store, pool.limits, analysis.diagnose_suspects(found, new, old, pool.limits)
    )
    assert [each.last_good_build for each in night(100, "fixed")] == ["old"]
