"""Seeded histories with everything that upkeep must keep, and all that can be read of one."""

import json
import random
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from raiden_perf.analysis import judge_run, triage
from raiden_perf.model.limits import Limits
from raiden_perf.status import record_outcome
from raiden_perf.store.alerts import read_alerts
from raiden_perf.store.bisections import Bisection, BisectionFinding
from raiden_perf.store.query import run_query
from raiden_perf.store.tables.operations import comparisons, leases
from raiden_perf.store.tables.shared_files import deployment_secret, wheel_parts, worker_logs
from tests.support.cli import cli
from tests.support.telemetry import result, store_night, time_of

NIGHTS = 16
POOLS = ("alpha", "beta")
CASES = ("first", "sec/ond 'é' 100%", "third")


def done(*words):
    answer = cli(*words)
    assert answer.returncode == 0, answer.stderr
    return answer.stdout


def fill(store, seed):
    """Two pools' nights with losses and gaps, a lease, a log, a comparison and every decision."""
    generator = random.Random(seed)
    steps = {(pool, case): generator.randrange(8, 13) for pool in POOLS for case in CASES}
    for night in range(NIGHTS):
        for pool in POOLS:
            results = [_result(generator, case, night, steps[pool, case]) for case in CASES]
            run_id = store_night(store, night, results, pool=pool, build=f"b{night // 3}")
    for pool in POOLS:
        judge_run(store, Limits(), run_id, pool)
    with store.write() as connection:
        _add_operations(connection, generator, run_id)
        record_outcome(connection, run_id, time_of(NIGHTS))
        ids = [alert.id for alert in read_alerts(connection, state="open")]
    accepted, muted, undone = generator.sample(ids, 3)
    triage.exclude(store, Limits(), f"night-{generator.randrange(3)}", "a bad host")
    triage.accept(store, Limits(), accepted, "expected", incident=False)
    triage.mute(store, muted, datetime.now(UTC) + timedelta(days=9), "known", incident=False)
    [decision] = triage.accept(store, Limits(), undone, "too soon", incident=False)
    triage.undo(store, Limits(), decision, "it was real")
    done("report")


def _result(generator, case, night, step):
    if night == 4 and generator.random() < 0.3:
        return result(case_name=case, status="failed", reason="lost \0 it")
    speed = generator.gauss(1, 0.003) * (0.7 if night >= step else 1)
    is_time = case == CASES[2]
    figure = {"value": 0.1 / speed, "unit": "s", "better": "lower"} if is_time else {}
    samples = tuple(generator.randrange(10**9) for _ in range(20))
    figure |= {"counters": {"sender": {"minor_faults": generator.random()}}}
    return result(**{"value": 1e10 * speed} | figure, case_name=case, samples_ns=samples)


def _add_operations(connection, generator, last_run):
    moment, pool = time_of(0), generator.choice(POOLS)
    lease = dict.fromkeys(("id", "state", "provider", "owner", "detail"), "released")
    lease |= dict.fromkeys(("state_since", "created_at", "expires_at"), moment)
    lease |= {"run_id": last_run, "pool": pool, "generation": 1, "chips": 4}
    connection.execute(leases.insert(), lease | {"chip_hours": generator.random()})
    compared = {"pool": POOLS[0], "build": "new", "against_build": "old", "outcome": "same"}
    compared |= {"run_id": last_run, "series_id": 1, "ratio": -0.0, "rounds": 6}
    connection.execute(comparisons.insert(), compared)
    _add_bisection(connection, last_run, moment)
    log = {"pool": pool, "attempt": "a", "member": "sender", "file": "log", "omitted_bytes": 0}
    for run_id in ("night-1", last_run):
        connection.execute(
            worker_logs.insert(), log | {"run_id": run_id, "fetched_at": moment, "text": "boom"}
        )
    part = {"sha256": "f" * 64, "number": 0, "data": generator.randbytes(1000)}
    connection.execute(wheel_parts.insert(), part)
    connection.execute(deployment_secret.insert(), {"secret": "s3cret"})


def _add_bisection(connection, run_id, moment):
    name = result(case_name=CASES[0]).series_key(POOLS[0]).name
    step = {
        "question": {"purpose": "verify", "old": 0, "new": 1, "series": [name]},
        "answer": {"compared": {name: {"rounds": 8, "outcome": "slower"}}},
        "old_build": "b0",
        "new_build": "b1",
    }
    search = {"good_build": "b0", "bad_build": "b1", "sources": (), "cases": (), "steps": (step,)}
    Bisection(id="s", run_id=run_id, pool=POOLS[0], created_at=moment, **search).add(connection)
    found = {"culprit": "b1", "after_build": "b0", "up_to_build": "b1", "reason": "", "rounds": 8}
    ratios = dict.fromkeys(("ratio", "ratio_low", "ratio_high"), 0.7)
    BisectionFinding(bisection_id="s", number=0, series_id=1, **found, **ratios).add(connection)


def readable(store, *without):
    """Every view's rows, and the decisions, as text. Averages may differ in their last bits."""
    with store.read() as connection:
        views = sorted(set(sa.inspect(connection).get_view_names()) - set(without))
    found = {"decisions": json.loads(done("alerts", "log", "--json"))}
    for view in views:
        answer = run_query(store, f"SELECT * FROM {view}", 60)
        rows = [dict(zip(answer.columns, map(_plain, row), strict=True)) for row in answer.rows]
        found[view] = [{k: v for k, v in row.items() if k != "decided_at"} for row in rows]
    return found


def _plain(cell):
    if cell is None or isinstance(cell, str | datetime | dict | list):
        return cell
    return float(f"{float(cell):.12g}") + 0.0


def in_order(found, *replacements):
    """What `readable` found, with some words changed, in a form that can be compared."""

    def text(view, column, cell):
        words = str(cell)
        # How a run ended is told in the words of its day.
        if not (column == "cause" and view.endswith("_runs")):
            for old, new in replacements:
                words = words.replace(old, new)
        return column, words

    return {
        name: sorted([text(name, *item) for item in row.items()] for row in rows)
        for name, rows in found.items()
    }
