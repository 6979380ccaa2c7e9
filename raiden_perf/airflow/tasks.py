"""The tasks that a DAG wires together. XCom carries only the run's id and the pools' names.

Copies of release 0.1.0's DAG files call these, and import the DAGs' settings from here.
"""

import contextlib
import io
import logging
from typing import Any, cast

from airflow.sdk import Asset, BaseOperator, Context, TriggerRule, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from raiden_perf.airflow.callbacks import RecordedFailure, notify_task_failure, send_failure
from raiden_perf.airflow.operators import (
    STOPPED,
    StepOperator,
    StepSensor,
    retry_only_if_it_may_help,
)
from raiden_perf.airflow.settings import (
    dag_config,
    dag_settings,
    optional_text,
    selection_params,
    timetable,
)
from raiden_perf.airflow.states import sibling_id, sibling_states, task_states
from raiden_perf.model.requests import REQUEST_TYPES, BuildCheckRequest, NightlyRequest

__all__ = [
    "RESULTS",
    "dag_config",
    "dag_settings",
    "gate",
    "notify",
    "optional_text",
    "plan",
    "report",
    "selection_params",
    "step",
    "timetable",
    "watchdog",
]

#: Gets an event when a run has ended, with its `run`, `kind`, `exit_status` and `cause`.
RESULTS = Asset("raiden_perf_results")

_RUN_KEY = "run"
_log = logging.getLogger(__name__)


def step(name: str, target: Any, **settings: Any) -> BaseOperator:
    operator = StepSensor if name == "provision" else StepOperator
    return operator(task_id=name, step=name, target=target, **settings)


def operator_of(result: Any) -> Any:
    """The task behind what the call of a decorated function returns."""
    return result.operator


@task
def plan(
    run_kind: str | None = None, arguments: dict[str, Any] | None = None, from_params: bool = True
) -> list[dict[str, str]]:
    """Check the request, resolve the builds, and record what each pool must measure."""
    from raiden_perf.pipeline import planning

    context = get_current_context()
    for name, value in (arguments or {}).items():
        # The pool's own setting would be measured in its place, and might pass.
        if value is None or not str(value).strip():
            raise AirflowFailException(f"the task group's argument `{name}` came out empty")
    request = (dict(context["params"]) if from_params else {}) | (arguments or {})
    run_kind = run_kind or (BuildCheckRequest if "against" in request else NightlyRequest).kind
    *cleared, run_id = _run_ids(context, run_kind)
    # Pushed first, so that a run whose planning fails is still reported.
    context["ti"].xcom_push(_RUN_KEY, run_id)
    with retry_only_if_it_may_help():
        if cleared:
            _abandon(cleared, "its DAG run was cleared in Airflow")
        pools = planning.plan_run(run_id, REQUEST_TYPES[run_kind], request)
    return [{"run": run_id, "pool": pool} for pool in pools]


@task(trigger_rule=TriggerRule.ALL_DONE, outlets=[RESULTS])
def report() -> None:
    """Settle the run's outcome and write the dashboard."""
    from raiden_perf.pipeline import closing
    from raiden_perf.store import open_store
    from raiden_perf.store.runs import get_run

    context = get_current_context()
    run_id = _planned_run(context)
    with retry_only_if_it_may_help():
        closing.report(run_id)
        with open_store() as store, store.read() as connection:
            run = get_run(connection, run_id)
    if run:
        facts = {"kind": run.kind, "exit_status": run.exit_status, "cause": run.cause}
        context["outlet_events"][RESULTS].extra = {"run": run_id, **facts}


@task(trigger_rule=TriggerRule.ALL_DONE)
def notify() -> None:
    """Send what is new. The watchdog tries a failed delivery again."""
    from raiden_perf.pipeline import closing

    with retry_only_if_it_may_help():
        closing.send_notifications()


def gate() -> Any:
    """The task `gate`, and `close` behind it. Call it once the pools' steps are in the DAG."""
    gate, close = _gate(), _close()
    # Airflow skips all but the teardowns of a run that is marked failed, and then calls the run
    # a success unless a last task fails. What follows a group still follows `gate`.
    close.as_teardown(on_failure_fail_dagrun=True)
    group = operator_of(gate).task_group
    release = group.dag.task_dict.get(group.child_id("pool.release"))
    close.set_upstream([gate, release] if release else gate)
    return gate


@task(task_id="gate", trigger_rule=TriggerRule.ALL_DONE)
def _gate() -> None:
    """Fail unless the store shows a complete run without a regression."""
    from raiden_perf.pipeline import closing

    run_id = _planned_run(get_current_context())
    with retry_only_if_it_may_help():
        outcome = closing.gate(run_id)
    try:
        # Airflow reads a task's own output late, and then often folds it into "Post Execute".
        with contextlib.redirect_stdout(io.StringIO()) as results:
            closing.print_results(run_id)
        for line in results.getvalue().splitlines():
            _log.info("%s", line)
    except Exception:
        # The store alone decides the outcome.
        _log.exception("cannot print the results")
    if outcome.status:
        raise AirflowFailException(outcome.cause)


@task(task_id="close", on_failure_callback=notify_task_failure)
def _close() -> None:
    """Close a run that was stopped, tell of one that could not report, and follow `gate`."""
    context = get_current_context()
    plan, report, notify, gate = sibling_states(context, "plan", "report", "notify", "gate")
    has_reported = report == notify == "success"
    if gate == "success":
        if not has_reported:
            send_failure(context, "the run passed, but see the logs of `report` and `notify`")
        return
    if plan == "skipped" and _is_branch_not_taken(context):
        raise AirflowSkipException("the tasks before `plan` have skipped it")
    if not has_reported:
        # From their names, since a run that was cleared and then stopped has no XCom.
        run_ids = [run_id for kind in REQUEST_TYPES for run_id in _run_ids(context, kind)]
        with retry_only_if_it_may_help():
            troubles = _abandon(run_ids, STOPPED if gate == "skipped" else "its last tasks failed")
        if troubles:
            raise AirflowFailException("; ".join(troubles))
        if report == "failed" and plan != "upstream_failed":
            raise AirflowFailException("the run was not reported; see `plan` and `report`")
    raise RecordedFailure(STOPPED if gate == "skipped" else "see the log of `gate`")


def watchdog() -> Any:
    result = _watchdog()
    dag = operator_of(result).dag
    # Airflow pauses a new DAG unless it says otherwise, and a paused watchdog releases nothing.
    if dag.dag_id == "raiden_watchdog" and dag.is_paused_upon_creation is None:
        dag.is_paused_upon_creation = False
    return result


@task(task_id="watchdog")
def _watchdog() -> None:
    """Release what was left behind, and report pools without fresh data."""
    from raiden_perf.operations.watchdog import run_watchdog

    with retry_only_if_it_may_help():
        troubles = run_watchdog()
    if troubles:
        raise AirflowFailException("; ".join(troubles))


def _run_ids(context: Context, kind: str) -> list[str]:
    """The runs that this group may have begun in this DAG run; the current one is last.

    Clearing `plan` asks for a new measurement, and so for a new run.
    """
    from raiden_perf.pipeline.planning import name_run

    dag_run = context["dag_run"]
    key = f"{dag_run.dag_id}/{dag_run.run_id}/{sibling_id(context, 'plan')}"
    numbers = range((dag_run.clear_number or 0) + 1)
    return [name_run(kind, dag_run.run_after, f"{key}#{number}") for number in numbers]


def _abandon(run_ids: list[str], cause: str) -> list[str]:
    """Close those that are unfinished. Returns what went wrong meanwhile."""
    from raiden_perf.operations.cleanup import Cleanup
    from raiden_perf.store import open_store

    with open_store() as store:
        cleanup = Cleanup(store)
        for run_id in run_ids:
            cleanup.abandon_run(run_id, cause)
        cleanup.publish()
        cleanup.warn()
    return cleanup.troubles


def _planned_run(context: Context) -> str:
    [state] = sibling_states(context, "plan")
    if state == "skipped":
        raise AirflowSkipException("`plan` was skipped")
    run_id = context["ti"].xcom_pull(task_ids=sibling_id(context, "plan"), key=_RUN_KEY)
    # A task that has not run since it was cleared still has the XCom of the run before.
    if state == "upstream_failed" or not isinstance(run_id, str):
        raise AirflowFailException("the run was never planned; see the log of the task `plan`")
    return run_id


def _is_branch_not_taken(context: Context) -> bool:
    """Whether `plan` was skipped by the DAG's own tasks, and not by a person who stopped them."""
    plan = cast(BaseOperator, context["dag"].get_task(sibling_id(context, "plan")))
    states = task_states(context, plan.get_flat_relative_ids(upstream=True))
    return bool(states) and "failed" not in states.values()
