"""Many runs in a moment: the real plans, leases, steps and store, around made-up workers."""

import contextlib
import functools
import json
import re
import zipfile
import zlib
from base64 import b64decode
from types import SimpleNamespace

from raiden_perf.clock import now
from raiden_perf.errors import RaidenPerfError
from raiden_perf.model.requests import NightlyRequest
from raiden_perf.model.results import Result, ResultDocument
from raiden_perf.pipeline import attempts, closing, planning, steps
from raiden_perf.pipeline.collecting import batch_of
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.order import STAGES
from raiden_perf.providers.local import LocalProvider
from raiden_perf.report.dashboard import default_path
from raiden_perf.store import database
from raiden_perf.store.measurements import ingest
from raiden_perf.store.operations import LeaseRecord
from tests.support.pipeline import QUICK_CASE, configure

CASES = (QUICK_CASE, QUICK_CASE | {"num_blocks": 8})
#: Selects the first of them.
FILTER = ["x4-"]


class Site:
    """`measure(pool, attempt, slot)` gives the fields of a result, or None if it never comes.

    The attempt has the `build`, `round` and `trial` of the turn.
    """

    def __init__(self, store, folder, monkeypatch, pools=("a",), cases=CASES, extra=(), **settings):
        self.store, self.folder, self.runs = store, folder, 0
        self.measure = lambda *_: {}
        self.now = now
        settings = {"attempts": 1, "capacity_timeout_s": 0.001, **settings}
        extra = {"builds": {"allow": ["wheels"]}, **dict(extra)}
        configure(folder, monkeypatch, cases, pools=dict.fromkeys(pools, settings), extra=extra)
        monkeypatch.setattr(attempts, "_advance", self._work)
        monkeypatch.setattr(LocalProvider, "prepare", lambda *_: True)
        # Most of a step's time here would go to compiling the same queries for each new engine.
        for name in ("_sqlite_engine", "_postgres_engine"):
            monkeypatch.setattr(database, name, functools.cache(getattr(database, name)))

    def wheel(self, name, version=1):
        path = self.folder / "wheels" / f"{name}-{version}-py3-none-any.whl"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr(f"{name}.py", "")
        return str(path)

    def wheels(self, count):
        """Versions 0 and up of one package, whose builds' ids `version_of` reads."""
        return [self.wheel("engine", version) for version in range(count)]

    def night(self, killed_before=None, reported=True, request=NightlyRequest, **params):
        """Returns the run's id. A kill leaves the first pool at that step, and the rest unbegun."""
        self.runs += 1
        run_id, pools = f"night-{self.runs}", []
        with contextlib.suppress(RaidenPerfError):
            pools = planning.plan_run(run_id, request, params)
        for pool in pools:
            for stage in STAGES[request.kind]:
                with contextlib.suppress(RaidenPerfError):
                    for name in stage:
                        if name == killed_before:
                            return run_id
                        while steps.take(name, PoolRun.load(self.store, run_id, pool)):
                            pass
        with contextlib.suppress(RaidenPerfError):
            if reported:
                closing.report(run_id)
                closing.send_notifications()
            else:
                closing.conclude(self.store, run_id)
        return run_id

    def expire_leases(self):
        with self.store.write() as connection:
            for lease in LeaseRecord.read(connection):
                lease.update(connection, expires_at=now())

    def _work(self, work, attempt):
        documents, ending = {}, {}
        for turn in attempt.turns:
            results, seen = [], SimpleNamespace(**dict(attempt) | dict(turn))
            for case in (attempt.cases[index] for index in turn.case_indexes):
                for slot in case.slots():
                    if (fields := self.measure(work.pool, seen, slot)) is None:
                        ending = {"cause": "the worker crashed", "failure_kind": "failed"}
                    else:
                        results.append(self._result(case, slot, fields))
            batch = batch_of(work, attempt.purpose, turn.build.id, turn.round, turn.trial)
            documents[batch] = ResultDocument(environment={}, results=tuple(results))
        with work.store.write() as connection:
            for batch, document in documents.items():
                ingest(connection, batch, document)
        work.change(attempt, state="ended", ended_at=now(), **ending)

    def _result(self, case, slot, fields):
        is_ok = fields.get("status", "ok") == "ok"
        usual = {
            "status": "ok",
            "value": 1e9 if is_ok else None,
            "verified": is_ok,
            "reason": "" if is_ok else "made up",
            "unit": "B/s",
            "better": "higher",
            "platform": "cpu",
            "hardware": "cpu-x86_64",
            "link": "network-x2" * case.paired,
            "parameters": case.parameters,
            "payload_bytes": case.payload_bytes,
            "measured_at": self.now(),
        }
        return Result(**slot.model_dump(), **usual | fields)


def version_of(build_id):
    return int(build_id.split("-")[1])


def first_screen():
    """The status in the dashboard that lies on the disk; None if a notice stands in its place."""
    found = re.search(r'id="packed-data">([^<]*)', default_path().read_text())
    return found and json.loads(zlib.decompress(b64decode(found[1])))["status"]
