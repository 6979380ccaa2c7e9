"""A case whose figures are known only once it has run."""

import pytest

from raiden_perf.analysis.triage import accept_series
from raiden_perf.model.results import ResultDocument
from raiden_perf.model.series import ANY_METRIC
from raiden_perf.store import runs
from raiden_perf.store.measurements import Batch, close_gaps, ingest
from raiden_perf.store.query import run_query
from tests.support.telemetry import result, time_of

CASE = {"benchmark": "script", "case_name": "mine", "engine": "", "framework": "", "role": "pair"}
FAILURE = [result(**CASE, metric=ANY_METRIC, status="failed", reason="exit status 1", hardware="")]


def figures(*metrics, unit="ops/s"):
    return [result(**CASE, metric=metric, unit=unit) for metric in metrics]


@pytest.fixture
def night(store):
    """Store a night's attempts; give its statuses, and its planned, measured and gaps."""
    numbers = iter(range(100))

    def add(*attempts):
        number = next(numbers)
        batch, dated = Batch(f"n{number}", "local"), {"measured_at": time_of(number)}
        with store.write() as connection:
            runs.start_run(connection, batch.run_id, "nightly")
            runs.plan_slots(connection, batch.run_id, "local", FAILURE)
            for results in attempts:
                document = ResultDocument(results=[r.model_copy(update=dated) for r in results])
                for _ in range(2):
                    ingest(connection, batch, document)
            close_gaps(connection, batch, "missing", "no result arrived")
            problems = {(p.slot.metric, p.status) for p in runs.problems(connection, batch.run_id)}
        where = f"WHERE run_id = '{batch.run_id}'"
        rows = run_query(store, f"SELECT metric, status FROM v_measurements {where}", 60).rows
        assert problems == {row for row in rows if row[1] != "ok"}
        [counts] = run_query(store, f"SELECT planned, measured, gaps FROM v_runs {where}", 60).rows
        return dict(rows), counts

    return add


def series(store):
    return run_query(store, "SELECT metric, unit FROM series ORDER BY metric", 60).rows


def test_its_figures_replace_its_slot_and_its_first_failures_series(night, store):
    assert night(FAILURE) == ({ANY_METRIC: "failed"}, (1, 0, 1))
    assert night(FAILURE, figures("a", "b")) == ({"a": "ok", "b": "ok"}, (2, 2, 0))
    assert series(store) == [("a", "ops/s"), ("b", "ops/s")]


def test_a_failure_or_a_gap_is_one_of_each_figure_that_it_last_had(night, store):
    night(figures("a", "b"))
    assert night(FAILURE) == ({"a": "failed", "b": "failed"}, (1, 0, 2))
    assert night() == ({"a": "missing", "b": "missing"}, (1, 0, 2))
    assert series(store) == [("a", "ops/s"), ("b", "ops/s")]


def test_a_figure_that_is_gone_fails_every_night_until_that_is_accepted(night, store):
    night(figures("a", "b"))
    night(FAILURE)
    assert night(FAILURE, figures("a", "c")) == ({"a": "ok", "b": "missing", "c": "ok"}, (3, 2, 1))
    assert night(figures("a", "c"))[0] == {"a": "ok", "b": "missing", "c": "ok"}
    [(newest,)] = run_query(store, "SELECT MAX(run_id) FROM v_runs", 60).rows
    accept_series(store, newest, "b is gone for good", keep_old=False)
    assert night(figures("a", "c")) == ({"a": "ok", "c": "ok"}, (2, 2, 0))


def test_a_figure_in_another_unit_is_not_judged_against_the_old_ones(night, store):
    night(figures("a"))
    assert night(figures("a", unit="B/s"))[0] == {"a": "failed"}
    assert series(store) == [("a", "ops/s")]
