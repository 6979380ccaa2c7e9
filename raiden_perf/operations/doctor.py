"""Checking a deployment: the database, the notifications, and each pool's hosts."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

from raiden_perf.clock import now
from raiden_perf.errors import RaidenPerfError
from raiden_perf.model.config import LoadedConfig
from raiden_perf.model.jobs import Finding
from raiden_perf.model.requests import NightlyRequest
from raiden_perf.notify.events import destination_problems
from raiden_perf.pipeline.context import PoolRun, run_dir
from raiden_perf.pipeline.planning import Planner, name_run, record_plan
from raiden_perf.pipeline.steps import finish
from raiden_perf.store import StoreError, open_store
from raiden_perf.store.operations import Deployment, LeaseRecord

_LEASE_S = 3600
_BUSY_HOST_PATIENCE_S = 10
_OF_THE_HOST = ("disk", "link", "load")


def check_database() -> tuple[Finding, Deployment | None]:
    try:
        with open_store() as store, store.write() as connection:
            deployment = Deployment.ensure(connection)
            expired = LeaseRecord.read(
                connection,
                LeaseRecord.table.c.state != "released",
                LeaseRecord.table.c.expires_at < now(),
            )
    except StoreError as error:
        return Finding(check="database", level="error", message=str(error)), None
    if expired:
        message = f"{store.name} has expired leases: {', '.join(lease.id for lease in expired)}"
        advice = "run `raiden-perf watchdog`"
        return Finding(check="database", level="error", message=message, advice=advice), deployment
    return Finding(check="database", level="ok", message=f"{store.name} is current"), deployment


def check_notifications(config: LoadedConfig) -> Iterator[Finding]:
    advice = "correct it under [notifications]"
    for problem in destination_problems(config):
        yield Finding(check="notifications", level="error", message=problem, advice=advice)


def check_pool(
    config: LoadedConfig, name: str, deployment: Deployment | None
) -> list[tuple[str, Finding]]:
    """Take a night's steps up to its preflight; each finding comes with the side that it is of.

    They run on a scratch database: a check is not a run, and is wanted even when the real
    database is down. The hosts get the deployment's label, so the watchdog can still find them.
    """
    pool = config.pools[name]
    if config.owner:
        deployment = Deployment(id=config.owner, created_at=now())
    if deployment is None and pool.is_billed:
        message = "not created: without the database or `owner`, the watchdog could not find them"
        return [("", Finding(check="hosts", level="error", message=message))]
    changes: dict[str, Any] = {"attempts": 1, "lease_s": min(pool.lease_s, _LEASE_S)}
    changes["round_trips"] = True
    if pool.max_chip_hours is not None:
        # The cap becomes a time, so that a whole night's estimate does not refuse a preflight.
        changes["lease_s"] = min(changes["lease_s"], 3600 * pool.max_chip_hours / pool.chips)
        changes["max_chip_hours"] = None
    if not pool.is_billed:
        changes["capacity_timeout_s"] = _BUSY_HOST_PATIENCE_S
    config = config.model_copy(update={"pools": {name: pool.model_copy(update=changes)}})
    run_id = name_run("doctor", now(), f"{name} {now().isoformat()}")
    with tempfile.TemporaryDirectory() as folder, open_store(f"sqlite:///{folder}/db") as store:
        if deployment:
            with store.write() as connection:
                deployment.add(connection)
        [assignment] = record_plan(Planner(store, config, NightlyRequest()), run_id)
        work = PoolRun(store, assignment)
        try:
            failure = _try_steps(work, "lease", "provision", "preflight")
        finally:
            leak = _try_steps(work, "release")
        findings = _findings(work, failure)
    if leak:
        advice = "`raiden-perf watchdog` releases them once the lease has expired, within an hour"
        findings.append(("", Finding(check="release", level="error", message=leak, advice=advice)))
    if all(finding.level != "error" for _, finding in findings):
        shutil.rmtree(run_dir(run_id), ignore_errors=True)
    return findings


def _findings(work: PoolRun, failure: str) -> list[tuple[str, Finding]]:
    """Those of every build's preflight, and each failure that they do not explain."""
    attempts = work.attempts()
    findings: list[tuple[str, Finding]] = []
    for attempt in attempts:
        # The checks of the host itself are the same for each build, but for their figures.
        seen = {(role, each.check, each.level) for role, each in findings}
        findings += [
            (role, each)
            for role, side in attempt.findings.items()
            for each in side
            if (role, each) not in findings
            and (each.check not in _OF_THE_HOST or (role, each.check, each.level) not in seen)
        ]
    explained = {attempt.cause for attempt in attempts if attempt.failure_kind == "check_failed"}
    failures = [*(("build", each.failure) for each in work.assignment.builds), ("hosts", failure)]
    return findings + [
        ("", Finding(check=check, level="error", message=message))
        for check, message in failures
        if message and message not in explained
    ]


def _try_steps(work: PoolRun, *steps: str) -> str:
    """Why they failed, if they did."""
    try:
        for step in steps:
            finish(step, work)
    except RaidenPerfError as error:
        return str(error)
    return ""
