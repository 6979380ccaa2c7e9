"""Results and nights to fill a store with."""

from datetime import UTC, datetime, timedelta

from raiden_perf.model.results import Result, ResultDocument
from raiden_perf.store.measurements import Batch, ingest
from raiden_perf.store.runs import finish_run, plan_slots, start_run


def time_of(night):
    return datetime(2025, 1, 1, 2, tzinfo=UTC) + timedelta(days=night)


def result(**fields):
    """A verified `dma` result, with these fields changed."""
    is_ok = fields.get("status", "ok") == "ok"
    defaults = {
        "benchmark": "dma",
        "case_name": "bf16-16x128x8x2x128-L64",
        "metric": "d2h_bandwidth",
        "engine": "native",
        "framework": "jax",
        "role": "sender",
        "cache_mode": "warm",
        "status": "ok",
        "value": 10e9 if is_ok else None,
        "unit": "B/s",
        "better": "higher",
        "verified": is_ok,
        "platform": "cpu",
        "hardware": "cpu-x86_64",
    }
    return Result(**defaults | fields)


def store_night(store, night, results, *, pool="local", build="b1", environment=None):
    """Store results as a finished night, counted from 1 January 2025, and return its run's id."""
    run_id, moment = f"night-{night}", time_of(night)
    dated = tuple(each.model_copy(update={"measured_at": moment}) for each in results)
    document = ResultDocument(environment=environment or {}, results=dated)
    with store.write() as connection:
        start_run(connection, run_id, "nightly", suite="smoke", started_at=moment)
        plan_slots(connection, run_id, pool, dated)
        ingest(connection, Batch(run_id, pool, build=build), document)
        finish_run(connection, run_id, 0, finished_at=moment + timedelta(minutes=5))
    return run_id
