"""The end of a run: its outcome, decided from the store and never from the states of tasks."""

from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sa
from rich.console import Console

from raiden_perf.analysis import open_alerts
from raiden_perf.errors import ExitStatus, RunError
from raiden_perf.model.config import load_config
from raiden_perf.model.words import counted
from raiden_perf.notify.events import notify
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.measuring import mark_gaps
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.report.comparison import print_comparison, read_comparison
from raiden_perf.report.dashboard import write_dashboard
from raiden_perf.report.terminal import print_run
from raiden_perf.store import Store, open_store
from raiden_perf.store.operations import Assignment, LeaseRecord, StoredComparison
from raiden_perf.store.runs import finish_run, get_run, problems

_LOG_COLUMNS = 120


@dataclass(frozen=True)
class Outcome:
    status: ExitStatus
    cause: str = ""


def conclude(store: Store, run_id: str) -> Outcome:
    """Decide a run's outcome and record it. A finished run keeps the one that it has."""
    with store.read() as connection:
        run = get_run(connection, run_id)
        assignments = Assignment.read(connection, run_id=run_id)
    if run is None:
        raise RunError(f"the run {run_id} was never recorded in {store.name}")
    if run.exit_status is not None:
        return Outcome(ExitStatus(run.exit_status), run.cause)
    for assignment in assignments:
        mark_gaps(PoolRun(store, assignment))
    with store.read() as connection:
        failures = _failures(connection, run_id, assignments)
        slower = len(StoredComparison.read(connection, run_id=run_id, outcome="slower"))
    pools = [assignment.pool for assignment in assignments]
    alerts = open_alerts(store, pools) if run.kind == "nightly" else []
    if failures:
        outcome = Outcome(ExitStatus.FAILED, "; ".join(failures))
    elif alerts:
        outcome = Outcome(ExitStatus.REGRESSION, f"{len(alerts)} series with an open alert")
    elif slower:
        outcome = Outcome(ExitStatus.REGRESSION, f"the new build is slower in {slower} series")
    else:
        outcome = Outcome(ExitStatus.OK)
    with store.write() as connection:
        finish_run(connection, run_id, outcome.status, outcome.cause)
    return outcome


def report(run_id: str) -> None:
    with open_store() as store:
        conclude(store, run_id)
        write_dashboard(store, load_config())


def send_notifications() -> None:
    with open_store() as store:
        for failure in notify(store, load_config()):
            log_progress("", f"warning: {failure}")


def gate(run_id: str) -> Outcome:
    with open_store() as store:
        return conclude(store, run_id)


def print_results(run_id: str) -> None:
    """What `nightly` or `compare` would end with, for those who read Airflow's logs instead."""
    console = Console(width=_LOG_COLUMNS, color_system=None, markup=False, emoji=False)
    with open_store() as store:
        with store.read() as connection:
            run = get_run(connection, run_id)
        if run and run.kind == "build_check":
            print_comparison(read_comparison(store, run_id), console)
        else:
            print_run(store, run_id, console)
    console.print(f"The dashboard has more, under Runs: {run_id}", soft_wrap=True)


def _failures(connection: sa.Connection, run_id: str, assignments: list[Assignment]) -> list[str]:
    if not assignments:
        return ["nothing was planned"]
    found = problems(connection, run_id)
    failures = []
    for assignment in assignments:
        own = [problem for problem in found if problem.pool == assignment.pool]
        causes = [assignment.failure] if assignment.failure else []
        if not assignment.failure and not assignment.completed:
            causes.append("a step did not finish; see Airflow's logs")
        for status, count in Counter(problem.status for problem in own).items():
            reason = next(problem.reason for problem in own if problem.status == status)
            is_explained = status == "missing" and assignment.failure
            detail = "" if is_explained else f" ({reason})"
            causes.append(f"{counted(count, 'result')} {status}{detail}")
        causes += [
            f"the lease {lease.id} is not released; `raiden-perf watchdog` tries again"
            for lease in LeaseRecord.read(connection, run_id=run_id, pool=assignment.pool)
            if lease.state != "released"
        ]
        if causes:
            failures.append(f"{assignment.pool}: {'; '.join(causes)}")
    return failures
