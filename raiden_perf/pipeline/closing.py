"""The end of a run: its outcome, decided from the store and never from the states of tasks."""

import contextlib
from dataclasses import dataclass

from pydantic import ValidationError
from rich.console import Console

from raiden_perf.analysis import explain_alerts
from raiden_perf.errors import ExitStatus, RunError, UsageError
from raiden_perf.model.config import load_config
from raiden_perf.notify.events import notify
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.measuring import mark_gaps
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.pipeline.publishing import config_or_defaults, publish
from raiden_perf.report.bisection import print_bisection, read_bisection
from raiden_perf.report.comparison import print_comparison, read_comparison
from raiden_perf.report.dashboard import write_dashboard
from raiden_perf.report.terminal import print_run
from raiden_perf.status import record_outcome
from raiden_perf.store import Store, open_store
from raiden_perf.store.operations import Assignment
from raiden_perf.store.runs import get_run

_LOG_COLUMNS = 120


@dataclass(frozen=True)
class Outcome:
    status: ExitStatus
    cause: str = ""


def conclude(store: Store, run_id: str) -> Outcome:
    """Decide a run's outcome and record it. A finished run keeps the one that it has."""
    with store.read() as connection:
        run = get_run(connection, run_id)
    if run is None:
        raise RunError(f"the run {run_id} was never recorded in {store.name}")
    if run.exit_status is not None:
        return Outcome(ExitStatus(run.exit_status), run.cause)
    # Assignments that cannot be read must not keep a run open. Its gaps count, marked or not.
    with contextlib.suppress(ValidationError, UsageError):
        with store.read() as connection:
            assignments = Assignment.read(connection, run_id=run_id)
        for assignment in assignments:
            mark_gaps(PoolRun(store, assignment))
    with store.write() as connection:
        explain_alerts(connection, ending_run=run_id)
        status = record_outcome(connection, run_id)
    return Outcome(status.exit_status, status.cause)


def report(run_id: str) -> None:
    with open_store() as store:
        conclude(store, run_id)
        config = config_or_defaults()
        publish(store, config, dashboard=False)
        write_dashboard(store, config)


def send_notifications() -> None:
    with open_store() as store:
        for failure in notify(store, load_config()):
            log_progress("", f"warning: {failure}")


def gate(run_id: str) -> Outcome:
    with open_store() as store:
        outcome = conclude(store, run_id)
        # In case `report` died before it had.
        publish(store, config_or_defaults())
    return outcome


def print_results(run_id: str) -> None:
    """What the command would end with, for those who read Airflow's logs instead."""
    console = Console(width=_LOG_COLUMNS, color_system=None, markup=False, emoji=False)
    with open_store() as store:
        with store.read() as connection:
            run = get_run(connection, run_id)
        if run and run.kind == "build_check":
            print_comparison(read_comparison(store, run_id), console)
        elif run and run.kind == "bisect":
            print_bisection(read_bisection(store, run_id), console)
        else:
            print_run(store, run_id, console)
    console.print(f"The dashboard has more, under Runs: {run_id}", soft_wrap=True)
