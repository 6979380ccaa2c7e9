"""A pool of 1,000 series over ten weeks, with losses, decisions and a night that failed."""

import random
from datetime import UTC, datetime, timedelta
from itertools import product

from raiden_perf.analysis import judge_all, triage
from raiden_perf.model.limits import Limits
from raiden_perf.regression.bisection import Answer, BisectionStep, Question
from raiden_perf.regression.comparison import Comparison
from raiden_perf.status import record_outcome
from raiden_perf.store.alerts import read_alerts
from raiden_perf.store.bisections import Bisection, BisectionFinding
from raiden_perf.store.operations import KnownBuild, StoredComparison
from raiden_perf.store.rows import NO_DETAILS, series_row
from raiden_perf.store.runs import finish_run, start_run
from raiden_perf.store.shared_files import WorkerLog, save_logs
from raiden_perf.store.tables.telemetry import measurement_details, measurements, series
from tests.support.telemetry import result

#: One every second day.
NIGHTS = 36
FAILED_NIGHT = 33
SPEEDS = {
    ("native", "jax"): 20,
    ("native", "torch"): 18,
    ("nixl", "jax"): 12,
    ("nixl", "torch"): 11,
}
#: By case, each on native and JAX: the first bad night, and the speed that is left.
OLD, ACCEPTED, SLOWER_TIME, WORST = range(4)
LOSSES = {OLD: (10, 0.5), ACCEPTED: (22, 0.55), SLOWER_TIME: (29, 0.75), WORST: (28, 0.6)}
LOSSES |= {case: (29, 0.7 + case / 200) for case in range(4, 25)}
#: By case: a metric of `d2d_load`, and its reads in flight.
LOAD = dict(enumerate(product(("bandwidth", "p50_latency", "p99_latency"), (1, 4, 16)), 200))
LOG = "starting\n<b>RESOURCE_EXHAUSTED</b>: out of HBM\n"


def figure(case, engine="native", framework="jax"):
    time = {"metric": "latency", "unit": "s", "better": "lower"} if case == SLOWER_TIME else {}
    name = '=odd, "name"' if case == 249 else f"bf16-16x128x8x2x128-L{case}"
    place = {"platform": "tpu", "hardware": "tpu-v6e"}
    own = {"case_name": name, **time}
    if case in LOAD:
        metric, in_flight = LOAD[case]
        own = {
            "benchmark": "d2d_load",
            "case_name": f"C{in_flight}",
            "role": "pair",
            "metric": metric,
        }
        own |= {"parameters": {"concurrency": in_flight}}
        own |= {"unit": "s", "better": "lower"} if "latency" in metric else {}
    return result(engine=engine, framework=framework, **place, **own)


def name_of(*key):
    return figure(*key).series_key("v6e").name


def fill(store):
    keys = [(case, *pair) for case in range(250) for pair in SPEEDS]
    generator, now = random.Random(0), datetime.now(UTC)
    with store.write() as connection:
        connection.execute(series.insert(), [series_row(figure(*key), "v6e") for key in keys])
        for night in range(NIGHTS):
            moment = now - timedelta(days=2 * (NIGHTS - 1 - night), hours=1)
            _add_night(connection, keys, night, moment, generator)
        _add_experiments(
            connection, now - timedelta(days=3), keys.index((WORST, "native", "jax")) + 1
        )
    judge_all(store, Limits())
    with store.write() as connection:
        for night in (FAILED_NIGHT, NIGHTS - 1):
            moment = now - timedelta(days=2 * (NIGHTS - 1 - night), minutes=30)
            record_outcome(connection, f"night-{night}", moment)
        incidents = {alert.series: alert.incident_id for alert in read_alerts(connection)}
    old, accepted, still_open = (incidents[name_of(case)] for case in (OLD, ACCEPTED, WORST))
    triage.accept(store, Limits(), old, "a new layout", incident=True, author="first")
    triage.accept(store, Limits(), accepted, "checksums", incident=True, author="first")
    mutes = triage.mute(
        store, still_open, now + timedelta(1), "soon", incident=True, author="first"
    )
    triage.undo(store, Limits(), mutes, "nobody is on it", author="second")
    return {"accepted": accepted, "open": still_open}


def _add_experiments(connection, moment, series_id):
    """A build check and a bisection of the largest loss."""
    for run_id, kind in (("check", "build_check"), ("search", "bisect")):
        start_run(connection, run_id, kind, started_at=moment)
        finish_run(connection, run_id, 1, finished_at=moment + timedelta(minutes=9))
    size = {
        "series_id": series_id,
        "ratio": 0.6,
        "ratio_low": 0.58,
        "ratio_high": 0.62,
        "rounds": 8,
    }
    arms = {"build": "b28", "against_build": "b27", "value": 12e9, "against_value": 20e9}
    StoredComparison(run_id="check", pool="v6e", outcome="slower", hop="d2h", **arms, **size).add(
        connection
    )
    slower = Answer(compared={name_of(WORST): Comparison(8, "slower", 0.6, 0.58, 0.62)})
    steps = [
        BisectionStep(
            question=Question(purpose=purpose, old=0, new=1),
            answer=answer,
            old_build="b27",
            new_build=build,
        ).model_dump(mode="json")
        for purpose, build, answer in (
            ("reproduce", "b28", slower),
            ("halve", "c2", Answer(failure="it does not compile")),
            ("verify", "c1", slower),
        )
    ]
    ends = {"good_build": "b27", "bad_build": "b28", "sources": ("b27", "c1", "c2", "b28")}
    run = {"id": "search-v6e", "run_id": "search", "pool": "v6e", "created_at": moment}
    Bisection(outcome="culprit", cases=(), steps=steps, **ends, **run).add(connection)
    found = {"culprit": "c1", "after_build": "b27", "up_to_build": "c1", "reason": ""}
    BisectionFinding(bisection_id="search-v6e", number=0, **found, **size).add(connection)
    for digit, build in enumerate(("b27", "c1", "b28")):
        commit = {"repository": "https://git.example/kv", "commit_sha": str(digit) * 40}
        used = {"first_used_at": moment, "last_used_at": moment}
        KnownBuild(id=build, kind="git", subject="Copy <twice>", **commit, **used).add(connection)


def _add_night(connection, keys, night, moment, generator):
    run_id, rows, details = f"night-{night}", [], []
    start_run(connection, run_id, "nightly", suite="tpu", started_at=moment)
    for series_id, (case, *pair) in enumerate(keys, 1):
        first_bad, left = LOSSES.get(case, (0, 1)) if pair == ["native", "jax"] else (0, 1)
        share = left if night >= first_bad else 1
        speed = SPEEDS[tuple(pair)] * share * generator.uniform(0.998, 1.002)
        value = 0.02 / speed if case == SLOWER_TIME else speed * 1e9
        if case in LOAD and "latency" in LOAD[case][0]:
            value = LOAD[case][1] * (0.1 if "p99" in LOAD[case][0] else 0.02) / speed
        row = {"id": night * len(keys) + series_id, "series_id": series_id, "run_id": run_id}
        row |= {"kind": "nightly", "build": f"b{night}", "measured_at": moment, "verified": True}
        outcome = {"status": "ok", "value": value, "reason": ""}
        if (night, case) == (FAILED_NIGHT, 100):
            outcome = {"status": "failed", "value": None, "reason": "the receiver crashed"}
        rows.append(row | outcome)
        if case == WORST:
            counters = {"sender": {"cpu_s_per_byte": 1e-10 / share, "minor_faults": 12}}
            details.append({**NO_DETAILS, "measurement_id": row["id"], "counters": counters})
    connection.execute(measurements.insert(), rows)
    connection.execute(measurement_details.insert(), details)
    if night == FAILED_NIGHT:
        key = (run_id, "v6e", "measure-0-try1", "receiver", "worker.log")
        save_logs(connection, [WorkerLog(*key, moment, 0, "a line\n" * 9000 + LOG)])
    elif night < NIGHTS - 1:
        finish_run(connection, run_id, 0, finished_at=moment + timedelta(minutes=30))
