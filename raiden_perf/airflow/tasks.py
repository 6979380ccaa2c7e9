"""The tasks that the DAGs wire together. XCom carries only the run's id and the pools' names."""

import logging
from datetime import timedelta
from typing import Any

from airflow.sdk import (
    BaseOperator,
    CronTriggerTimetable,
    Param,
    TriggerRule,
    get_current_context,
    task,
)
from airflow.sdk.exceptions import AirflowFailException

from raiden_perf.airflow.operators import StepOperator, StepSensor, retry_only_if_it_may_help
from raiden_perf.errors import UsageError
from raiden_perf.model.config import LoadedConfig, load_config
from raiden_perf.model.requests import REQUEST_TYPES
from raiden_perf.model.suites import bundled_suites

_RUN_KEY = "run"


def dag_config() -> LoadedConfig:
    """The configuration, or none if it has a mistake, which `plan` and the watchdog then report.

    A DAG that did not load could not release the hosts of a run that is under way.
    """
    try:
        return load_config()
    except UsageError:
        return LoadedConfig()


def dag_settings(config: LoadedConfig) -> dict[str, Any]:
    """What the DAGs that lease hosts have in common."""
    limits = [timedelta(seconds=pool.lease_s, hours=1) for pool in config.pools.values()]
    return {
        "catchup": False,
        # A later run queues, rather than spend its wait for capacity on hosts that we hold.
        "max_active_runs": 1,
        "dagrun_timeout": max(limits, default=None),
        "default_args": {
            "retries": 3,
            "retry_delay": timedelta(seconds=10),
            "retry_exponential_backoff": 2,
        },
        "tags": ["raiden-perf"],
    }


def timetable(cron: str, config: LoadedConfig) -> CronTriggerTimetable | None:
    if cron == "never":
        return None
    return CronTriggerTimetable(cron, timezone=config.schedule.timezone)


def selection_params(config: LoadedConfig) -> dict[str, Param]:
    """The Params that choose what runs, and where."""
    suites = ", ".join(bundled_suites())
    choices = {"enum": [None, *config.pools], "values_display": {"None": "every pool"}}
    pools: dict[str, Any] = choices if config.pools else {}
    return {
        "suite": optional_text(f"One of {suites}, or a suite's file. Empty: the pool's own."),
        "pool": Param(None, type=["null", "string"], description="Empty: every pool.", **pools),
        "filter": Param(
            None,
            type=["null", "array"],
            items={"type": "string"},
            description="Only cases whose labels hold one of these, such as h2h or dma/bf16*jax.",
        ),
    }


def optional_text(description: str) -> Param:
    return Param(None, type=["null", "string"], maxLength=1000, description=description)


def step(name: str, target: Any, **settings: Any) -> BaseOperator:
    operator = StepSensor if name == "provision" else StepOperator
    return operator(task_id=name, step=name, target=target, **settings)


@task
def plan() -> list[dict[str, str]]:
    """Check the request, resolve the builds, and record what each pool must measure."""
    from raiden_perf.pipeline import planning

    context = get_current_context()
    dag_run = context["dag_run"]
    request_type = REQUEST_TYPES[dag_run.dag_id]
    # Clearing this task asks for a new measurement, and so for a new run.
    attempt = f"{dag_run.run_id}#{dag_run.clear_number}"
    run_id = planning.name_run(request_type.kind, dag_run.run_after, attempt)
    # Pushed first, so that a run whose planning fails is still reported.
    context["ti"].xcom_push(_RUN_KEY, run_id)
    with retry_only_if_it_may_help():
        pools = planning.plan_run(run_id, request_type, dict(context["params"]))
    return [{"run": run_id, "pool": pool} for pool in pools]


@task(trigger_rule=TriggerRule.ALL_DONE)
def report() -> None:
    """Settle the run's outcome and write the dashboard."""
    from raiden_perf.pipeline import closing

    with retry_only_if_it_may_help():
        closing.report(_planned_run())


@task(trigger_rule=TriggerRule.ALL_DONE)
def notify() -> None:
    """Send what is new. The watchdog tries a failed delivery again."""
    from raiden_perf.pipeline import closing

    with retry_only_if_it_may_help():
        closing.send_notifications()


@task(trigger_rule=TriggerRule.ALL_DONE)
def gate() -> None:
    """Fail unless the store shows a complete run without a regression."""
    from raiden_perf.pipeline import closing

    with retry_only_if_it_may_help():
        run_id = _planned_run()
        outcome = closing.gate(run_id)
    try:
        closing.print_results(run_id)
    except Exception:
        # The store alone decides the outcome.
        logging.getLogger(__name__).exception("cannot print the results")
    if outcome.status:
        raise AirflowFailException(outcome.cause)


@task
def watchdog() -> None:
    """Release what was left behind, and report pools without fresh data."""
    from raiden_perf.operations.watchdog import run_watchdog

    with retry_only_if_it_may_help():
        troubles = run_watchdog()
    if troubles:
        raise AirflowFailException("; ".join(troubles))


def _planned_run() -> str:
    run_id = get_current_context()["ti"].xcom_pull(task_ids="plan", key=_RUN_KEY)
    if not isinstance(run_id, str):
        raise AirflowFailException("the run was never planned; see the log of the task `plan`")
    return run_id
