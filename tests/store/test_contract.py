"""What the store promises, on every database."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
import sqlalchemy as sa

from raiden_perf.model.results import ResultDocument, Subject, Summary
from raiden_perf.model.runs import Trial
from raiden_perf.store import StoreError, open_store, runs
from raiden_perf.store.measurements import Batch, close_gaps, ingest, stored_slots
from raiden_perf.store.results import read_environment, read_results
from raiden_perf.store.tables import telemetry
from raiden_perf.store.tables.base import metadata
from tests.support.cli import cli
from tests.support.telemetry import result, store_night, time_of

BATCH = Batch("run", "local", build="b1")


@pytest.fixture
def connection(store):
    with store.write() as opened:
        runs.start_run(opened, "run", "nightly")
        yield opened


def put(connection, *results, batch=BATCH):
    return ingest(connection, batch, ResultDocument(environment={"cpu": "x"}, results=results))


def view(connection, columns):
    query = f"SELECT {columns} FROM v_measurements ORDER BY measured_at"
    return connection.exec_driver_sql(query).all()


def test_a_result_reads_back_whole(connection):
    summary = Summary(
        count=2,
        median_ns=2,
        mean_ns=2,
        stddev_ns=1,
        p90_ns=3,
        p99_ns=3,
        median_interval_ns=(1, 3),
        mean_interval_ns=None,
    )
    original = result(
        value=1 / 3,
        payload_bytes=2**40,
        samples_ns=(2**53 + 1, 1),
        summary=summary,
        hop_busy_ns={"d2h": 0, "wire": 2**40},
        parameters={"shape": [1, 2]},
        details={"avx2": True},
        warnings=("busy",),
        subject=Subject(name="tpu_sync", version="1.0", origin="/site", digest="aa"),
        dependencies={"jax": "0.6"},
        uses_build=True,
        measured_at=datetime(2025, 3, 1, 1, 2, 3, 4, timezone(timedelta(hours=-8))),
    )
    put(connection, original)
    (stored,) = read_results(connection, "run")
    assert (stored.result, stored.batch) == (original, BATCH)
    assert stored.result.measured_at.utcoffset() == timedelta(0)
    assert read_environment(connection, stored.environment_id) == {"cpu": "x"}


def test_what_was_loaded_and_the_arm_survive_an_export(sqlite_store, tmp_path, monkeypatch):
    subject = Subject(name="tpu_sync", version="1.0", origin="/site", digest="aa")
    original = result(subject=subject, dependencies={"jax": "0.6"}, uses_build=False)
    batch = Batch("run", "local", "confirm", "b1", 3, Trial("first", "baseline", 1))
    with sqlite_store.write() as connection:
        runs.start_run(connection, "run", "nightly")
        put(connection, original, batch=batch)
    assert "tpu_sync,1.0,/site,false,first,baseline,1" in cli("export").stdout
    assert cli("export", "--out", tmp_path / "all.jsonl").returncode == 0
    monkeypatch.setenv("RAIDEN_PERF_DB_URL", f"sqlite:///{tmp_path}/other.db")
    assert cli("import", tmp_path / "all.jsonl").returncode == 0
    with open_store() as other, other.read() as connection:
        (stored,) = read_results(connection, "run")
        columns = "subject_name, subject_version, subject_origin, arm"
        assert view(connection, columns) == [("tpu_sync", "1.0", "/site", "baseline")]
    assert (stored.result.subject, stored.result.dependencies) == (subject, {"jax": "0.6"})
    assert (stored.result.uses_build, stored.batch) == (False, batch)


def test_ingesting_twice_changes_nothing(connection):
    def everything():
        return {name: connection.execute(t.select()).all() for name, t in metadata.tables.items()}

    results = (result(), result(metric="h2d_bandwidth", status="failed"))
    assert put(connection, *results) == 2
    before = everything()
    assert put(connection, *results) == 0
    assert everything() == before


def test_writers_that_race_store_one_row(store):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: store_night(store, 0, [result()]), range(4)))
    with store.read() as connection:
        assert len(view(connection, "value")) == 1


def test_a_failed_transaction_stores_nothing(store):
    def fail_halfway():
        with store.write() as connection:
            runs.start_run(connection, "run", "nightly")
            put(connection, result())
            raise KeyError

    with pytest.raises(KeyError):
        fail_halfway()
    with store.read() as connection:
        assert (runs.get_run(connection, "run"), view(connection, "value")) == (None, [])


def test_a_reader_sees_one_snapshot_and_cannot_write(store):
    with store.read() as connection:
        assert view(connection, "value") == []
        store_night(store, 0, [result()])
        assert view(connection, "value") == []
    with pytest.raises((StoreError, sa.exc.InternalError)), store.read() as connection:
        runs.start_run(connection, "run", "nightly")


def test_a_retry_mends_a_failure_and_nothing_hides_corruption(connection):
    ranked = ["missing", "failed", "unsupported", "ok", "corrupt"]
    for number, pair in enumerate(itertools.permutations(ranked, 2)):
        for status in pair:
            put(connection, result(case_name=str(number), status=status))
        slot = result(case_name=str(number)).slot
        assert stored_slots(connection, BATCH)[slot] == max(pair, key=ranked.index)


def test_kinds_builds_and_rounds_are_kept_apart(connection):
    put(connection, result(value=1))
    for value, (build, number) in enumerate(itertools.product("ab", (0, 1)), start=2):
        put(connection, result(value=value), batch=Batch("run", "local", "confirm", build, number))

    def values(**wanted):
        return [stored.result.value for stored in read_results(connection, "run", **wanted)]

    assert values(kind="nightly") == [1]
    assert values(kind="confirm", round=0) == [2, 4]
    assert values(build="b", round=1) == [5]
    assert values(pool="other") == []


def test_a_gap_joins_the_series_that_its_slot_was_last_in(store):
    for night, hardware in enumerate(["old", "new", "old"]):
        store_night(store, night, [result(hardware=hardware)])
    with store.write() as connection:
        runs.start_run(connection, "run", "nightly")
        runs.plan_slots(connection, "run", "local", [result()])
        assert close_gaps(connection, BATCH, "failed", "the sender died") == 1
        assert close_gaps(connection, BATCH, "missing", "again") == 0
        assert view(connection, "hardware, value, reason")[-1] == ("old", None, "the sender died")


def test_a_first_failure_and_the_first_value_share_a_series(store):
    store_night(store, 0, [result(status="failed", hardware="", platform="")])
    store_night(store, 1, [result()])
    with store.read() as connection:
        assert (
            view(connection, "series, platform") == [(result().series_key("local").name, "cpu")] * 2
        )


def test_problems_are_what_keeps_a_run_from_passing(store):
    store_night(store, 0, [result(case_name="worked")])
    tonight = [
        result(case_name="fine"),
        result(case_name="worked", status="unsupported"),
        result(case_name="never", status="unsupported"),
        result(case_name="flipped", status="corrupt"),
        result(case_name="trusted", verified=False),
    ]
    run_id = store_night(store, 1, tonight)
    with store.write() as connection:
        runs.plan_slots(connection, run_id, "other", [result(case_name="fine")])
        put(connection, result(status="failed"), batch=Batch(run_id, "local", "confirm"))
        found = [(p.pool, p.slot.case_name, p.status) for p in runs.problems(connection, run_id)]
    assert found == [
        ("local", "worked", "unsupported"),
        ("local", "flipped", "corrupt"),
        ("local", "trusted", "unverified"),
        ("other", "fine", "missing"),
    ]


def test_a_run_starts_and_finishes_once(connection):
    started = runs.get_run(connection, "run")
    runs.start_run(connection, "run", "nightly", started_at=time_of(0))
    assert runs.unfinished_runs(connection) == [started]
    runs.finish_run(connection, "run", 3, "gaps", finished_at=time_of(1))
    runs.finish_run(connection, "run", 3, "gaps", finished_at=time_of(2))
    assert runs.get_run(connection, "run").finished_at == time_of(1)
    assert runs.unfinished_runs(connection) == []


def test_only_nightly_values_are_fresh_data(store):
    store_night(store, 0, [result()])
    run_id = store_night(store, 1, [result(status="failed")])
    store_night(store, 1, [result(status="failed")], pool="broken")
    with store.write() as connection:
        put(connection, result(), batch=Batch(run_id, "local", "confirm"))
        assert runs.last_fresh_data(connection) == {"local": time_of(0)}


def test_any_text_can_be_stored(connection):
    put(
        connection, result(case_name="'; DROP TABLE runs; -- %s :x", status="failed", reason="a\0b")
    )
    assert view(connection, "case_name, reason") == [("'; DROP TABLE runs; -- %s :x", "a\ufffdb")]


def test_the_database_refuses_a_value_that_is_not_ok(connection):
    put(connection, result())
    with pytest.raises(sa.exc.IntegrityError), connection.begin_nested():
        connection.execute(telemetry.measurements.update().values(status="corrupt"))
