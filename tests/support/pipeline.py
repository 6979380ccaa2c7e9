"""Nights on real workers, taken step by step as the DAG takes them, without Airflow."""

import contextlib
import json
import uuid
from pathlib import Path

import psutil

from raiden_perf.errors import RaidenPerfError
from raiden_perf.model.cases import Sampling
from raiden_perf.model.requests import NightlyRequest
from raiden_perf.pipeline import closing, planning, steps
from raiden_perf.pipeline.context import PoolRun, run_dir
from raiden_perf.pipeline.order import STAGES
from raiden_perf.store import open_store
from raiden_perf.store.operations import Assignment
from raiden_perf.store.results import read_results
from tests.support.telemetry import store_night
from tests.support.waiting import wait_for

QUICK_SAMPLING = {"budget_s": 0.01, "min_samples": 3, "max_samples": 3, "warmups": 1}
QUICK_CASE = {"benchmark": "h2h", "num_layers": 1, "num_blocks": 4, "block_size": 65536}
OTHER_QUICK_CASE = {"benchmark": "d2d_read", "num_layers": 2, "num_blocks": 2, "framework": "numpy"}
#: The case during which a fault strikes. It goes on until then, unless it is hastened.
ENDLESS_CASE = QUICK_CASE | {
    "num_blocks": 7,
    "sampling": {"min_samples": 10**9, "max_samples": 10**9},
}
QUICK_NAME, ENDLESS_NAME = "64KiBx4-L1-P1", "64KiBx7-L1-P1"
FLIP_A_BYTE = """
from raiden_perf import _native

verify = _native.verify_pattern

def flip_and_verify(cache, *args, **kwargs):
    cache.layer(0)[2, 77] ^= 0xFF
    return verify(cache, *args, **kwargs)

_native.verify_pattern = flip_and_verify
"""


def toml(table):
    """One line for each key, with inline tables."""
    return "".join(f"{key} = {_toml_value(value)}\n" for key, value in table.items())


def _toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{k}" = {_toml_value(v)}' for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml_value, value))}]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


def configure(folder, monkeypatch, cases=(QUICK_CASE,), *, pools=None, extra=None, **pool):
    """Write a suite and a configuration with the pool `test`, and make it the current one."""
    suite = folder / "suite.toml"
    suite.write_text(toml({"sampling": QUICK_SAMPLING, "cases": cases}))
    defaults = {"frameworks": ["numpy"], "suite": "suite.toml"}
    tables = {name: defaults | table for name, table in (pools or {"test": pool}).items()}
    path = folder / "config.toml"
    path.write_text(toml({"pools": tables, **(extra or {})}))
    monkeypatch.setenv("RAIDEN_PERF_CONFIG", str(path))
    return path


def running_first(folder, code):
    """A pool's `env` with which each of its workers' processes runs this code at its start."""
    (folder / "first").mkdir()
    (folder / "first" / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": folder / "first"}


def store_faster_history(store, night):
    """Ten earlier nights of a night's only series, at a speed that no machine has."""
    with open_store() as own, own.read() as connection:
        [stored] = read_results(connection, night.run_id)
    for number in range(10):
        faster = stored.result.model_copy(update={"value": 1e13 + number * 1e10})
        store_night(store, number, [faster], pool=night.pool, build=stored.batch.build)


def query(sql):
    with open_store() as store, store.read() as connection:
        return connection.exec_driver_sql(sql).all()


def statuses():
    """Each nightly result's case and status, so that a doubled one shows."""
    rows = query("SELECT case_name, status FROM v_measurements WHERE run_kind = 'nightly'")
    return sorted(map(tuple, rows))


def hasten():
    """Let a retry of the endless case end."""
    with open_store() as store, store.write() as connection:
        for assignment in Assignment.read(connection):
            quick = {"sampling": Sampling(**QUICK_SAMPLING)}
            cases = tuple(case.model_copy(update=quick) for case in assignment.cases)
            assignment.update(connection, cases=cases)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Night:
    WORK = STAGES["nightly"][0]

    def __init__(self, request_type=NightlyRequest, **params):
        self.run_id = f"run-{uuid.uuid4().hex[:8]}"
        self.stages = STAGES[request_type.kind]
        [self.pool] = planning.plan_run(self.run_id, request_type, params)

    def poke(self, step):
        return steps.take_step(step, self.run_id, self.pool)

    def take(self, *names):
        for name in names:
            wait_for(lambda name=name: self.poke(name) is None, name, timeout_s=500)
        return self

    def start(self):
        """Until the endless case is under way."""
        self.take(*self.WORK[:-1])
        wait_for(lambda: ENDLESS_NAME in self.poke("await_pair").detail, "the endless case")
        return self

    def finish(self):
        """All steps. Those already taken must change nothing."""
        for stage in self.stages:
            with contextlib.suppress(RaidenPerfError):
                self.take(*stage)
        return closing.gate(self.run_id)

    def attempts(self, purpose="measure"):
        with open_store() as store:
            return PoolRun.load(store, self.run_id, self.pool).attempts(purpose=purpose)

    def results(self):
        with open_store() as store, store.read() as connection:
            return read_results(connection, self.run_id)

    def lease(self):
        with open_store() as store:
            return PoolRun.load(store, self.run_id, self.pool).lease()

    def logs(self, attempt=1):
        """The sides whose logs of a measuring attempt were kept."""
        folder = run_dir(self.run_id) / self.pool / f"measure-0-try{attempt}"
        return sorted(path.parent.name for path in folder.glob("*/worker.log"))
