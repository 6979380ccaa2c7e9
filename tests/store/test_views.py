"""The views give the same answers on every database, and the documented queries run."""

import json
import re

import pytest

from raiden_perf.analysis import judge_all
from raiden_perf.model.limits import Limits
from raiden_perf.model.results import ResultDocument
from raiden_perf.store import runs
from raiden_perf.store.measurements import Batch, ingest
from raiden_perf.store.query import run_query
from raiden_perf.store.tables.judgement import triage
from raiden_perf.store.tables.operations import comparisons, leases
from tests.support.cli import cli
from tests.support.needs import CHECKOUT
from tests.support.telemetry import result, store_night, time_of

BUSY_NS = {"d2h": 100_000_000, "wire": 400_000_000, "h2d": 200_000_000}
#: Steady, then down for five nights, back, and at last up for good.
LEVELS = [10] * 10 + [8] * 5 + [10] * 6 + [13] * 14
LAST = len(LEVELS) - 1


def tonight(level):
    d2d = {"benchmark": "d2d_read", "metric": "bandwidth", "role": "pair", "hop_busy_ns": BUSY_NS}
    latency = {"benchmark": "attention", "metric": "latency", "unit": "s", "better": "lower"}
    return [
        result(value=level * 1e9),
        result(value=5e9, framework="torch"),
        result(value=2e9, engine="standard"),
        result(status="unsupported", engine="pinned"),
        result(value=2e9, payload_bytes=10**9, **d2d),
        result(value=0.25, **latency),
        result(value=1.0, framework="torch", **latency),
    ]


@pytest.fixture
def history(store):
    for night, level in enumerate(LEVELS):
        store_night(store, night, tonight(level), build=f"b{night}")
    # A run that was thrown out, with a gap of each kind, a rerun and a lease that it kept.
    bad = store_night(store, LAST + 1, [result(value=1), result(engine="x", status="corrupt")])
    moment = time_of(LAST + 2)
    with store.write() as connection:
        runs.plan_slots(connection, bad, "local", [result(case_name="absent")])
        ingest(connection, Batch(bad, "local", "confirm"), ResultDocument(results=tonight(1)))
        exclusion = {"action": "exclude", "reason": "", "author": "", "created_at": moment}
        connection.execute(triage.insert().values(run_id=bad, **exclusion))
        for state, chip_hours in (("released", 1.5), ("held", 0.25)):
            lease = dict.fromkeys(("id", "state", "pool", "provider", "owner", "detail"), state)
            lease |= dict.fromkeys(("state_since", "created_at", "expires_at"), moment)
            lease |= {"run_id": bad, "generation": 1, "chips": 4, "chip_hours": chip_hours}
            connection.execute(leases.insert(), lease)
        runs.start_run(connection, "check", "build_check", started_at=moment)
        compared = {"pool": "local", "build": "new", "against_build": "old", "outcome": "slower"}
        compared |= {"run_id": "check", "series_id": 1, "ratio": 0.8, "rounds": 6}
        connection.execute(comparisons.insert(), compared)
    judge_all(store, Limits())
    return lambda query: run_query(store, query, 60).rows


MAIN = f"series = '{result().series_key('local').name}'"
NEWEST = f"run_id = 'night-{LAST}'"


def test_a_trend_has_each_night_that_counts_with_its_baseline_and_limit(history):
    columns = "value, verdict, baseline, limit_value"
    rows = history(f"SELECT {columns} FROM v_trend WHERE {MAIN} ORDER BY measured_at")
    assert [row[0] for row in rows] == [level * 1e9 for level in LEVELS]
    assert rows[0][1:] == ("no_baseline", None, None)
    _, verdict, baseline, limit = rows[14]
    assert (verdict, baseline) == ("regressed", 10e9)
    assert 8e9 < limit < 10e9
    latest = history(f"SELECT measured_at, value, provisional FROM v_latest WHERE {MAIN}")
    assert latest == [(time_of(LAST), 13e9, False)]


def test_runs_count_their_gaps_and_chip_hours(history):
    columns = "planned, measured, unsupported, gaps, chip_hours, open_leases"
    rows = history(f"SELECT {columns} FROM v_runs WHERE run_kind = 'nightly' ORDER BY started_at")
    assert rows[-2:] == [(7, 6, 1, 0, 0, 0), (3, 1, 0, 2, 1.75, 1)]


def test_figures_of_one_night_are_set_side_by_side(history):
    speedups = history(f"SELECT benchmark, jax_speedup FROM v_frameworks WHERE {NEWEST} ORDER BY 1")
    assert speedups == [("attention", 4.0), ("dma", 2.6)]
    baselines = history(f"SELECT baseline_engine, speedup FROM v_engine_baselines WHERE {NEWEST}")
    assert baselines == [("standard", 6.5)]
    hops = history("SELECT DISTINCT end_to_end_s, d2h_s, wire_s, h2d_s, slowest_hop FROM v_hops")
    assert hops == [(0.5, 0.1, 0.4, 0.2, "wire")]
    assert history(f"SELECT ratio, outcome FROM v_comparisons WHERE {MAIN}") == [(0.8, "slower")]


def test_changes_are_listed_once_each(history):
    rows = history("SELECT change, changed_at, build FROM v_changes ORDER BY changed_at")
    assert [row[0] for row in rows] == ["regressed", "recovered", "improved"]
    assert rows[0][1:] == (time_of(10), "b10")
    assert all(changed_at == time_of(int(build[1:])) for _, changed_at, build in rows)


def test_a_loss_has_one_sign_and_size_for_rates_and_times(store):
    latency = {"metric": "latency", "unit": "s", "better": "lower"}
    for night, speed in enumerate([4] * 10 + [2] * 4):
        store_night(store, night, [result(value=speed), result(value=1 / speed, **latency)])
    judge_all(store, Limits())
    for view in ("v_latest", "v_alerts", "v_changes"):
        rows = run_query(store, f"SELECT change_pct, loss_pct FROM {view} ORDER BY 1", 60).rows
        assert rows == [(-50, 50), (100, 50)], view


def test_a_review_has_builds_incidents_and_each_pool_s_runs(history):
    columns = "nights, series_count, measured, gaps, worst_loss_pct, mean_loss_pct, alerts"
    builds = history(
        f"SELECT {columns} FROM v_builds WHERE build IN ('b9', 'b10') ORDER BY first_at"
    )
    assert builds == [(1, 7, 6, 0, 0, 0, 0), (1, 7, 6, 0, 20, pytest.approx(20 / 6), 1)]
    columns = "state, series_count, open_alerts, loss_pct, last_good_build, first_bad_build"
    assert history(f"SELECT {columns} FROM v_incidents") == [("recovered", 1, 0, 20, "b9", "b10")]
    columns = "pool, planned, measured, gaps, chip_hours, open_leases"
    assert history(f"SELECT {columns} FROM v_pool_runs WHERE run_id = 'night-35' ORDER BY 1") == [
        ("held", 0, 0, 0, 0.25, 1),
        ("local", 3, 1, 2, 0, 0),
        ("released", 0, 0, 0, 1.5, 0),
    ]
    assert history("SELECT loss_pct FROM v_comparisons") == [(pytest.approx(20),)]


def test_a_trend_is_read_through_indexes(sqlite_store):
    plan = run_query(sqlite_store, f"EXPLAIN QUERY PLAN SELECT * FROM v_trend WHERE {MAIN}", 60)
    scans = [row[-1] for row in plan.rows if row[-1].startswith("SCAN")]
    assert scans == ["SCAN triage"]


def test_the_manual_lists_every_column_and_its_queries_give_rows(history, store):
    manual = (CHECKOUT / "docs" / "sql.md").read_text()
    cli("check")
    for query in re.findall(r"```sql\n(.*?)```", manual, re.DOTALL):
        answer = cli("sql", "--json", query)
        assert json.loads(answer.stdout or "[]"), f"{query}\n{answer.stderr}"

    def listed(row_name):
        cells = re.search(rf"^\| {row_name} \|.*\|(.*)\|$", manual, re.MULTILINE)[1]
        words = re.findall(r"`(\w+)`|\*(\w+)\*", cells)
        return {name for one, group in words for name in (listed(f".{group}.") if group else [one])}

    with store.read() as connection:
        views = connection.dialect.get_view_names(connection)
    assert set(views) == set(re.findall(r"^\| `(v_\w+)` \|", manual, re.MULTILINE))
    for view in views:
        assert listed(f"`{view}`") == set(run_query(store, f"SELECT * FROM {view}", 60).columns)


@pytest.mark.full
def test_the_example_with_pandas_finds_the_losses_of_rates_and_times(
    sqlite_store, tmp_path, monkeypatch
):
    for night in range(14):
        speed = 1 if night < 9 else 0.5
        time = result(case_name="time", value=1 / speed**2, unit="s", better="lower")
        store_night(
            sqlite_store, night, [result(value=speed), time, result(status="failed", role="")]
        )
    page = (CHECKOUT / "docs" / "sql.md").read_text()
    query, program = re.search(
        r'--csv "([^"]*)" > trend.csv.*?```python(.*?)```', page, re.S
    ).groups()
    (tmp_path / "trend.csv").write_text(cli("sql", "--csv", query).stdout)
    monkeypatch.chdir(tmp_path)
    exec(program, names := {})
    assert names["loss_pct"].nlargest(5).tolist() == [75, 50]
