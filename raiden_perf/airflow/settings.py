"""The schedules, limits and Params of the DAGs, from the configuration."""

from datetime import timedelta
from typing import Any

from airflow.sdk import CronTriggerTimetable, Param

from raiden_perf.airflow.callbacks import notify_dag_failure
from raiden_perf.errors import UsageError
from raiden_perf.model.config import LoadedConfig, load_config
from raiden_perf.model.suites import bundled_suites

#: A database that is away for a minute costs no night.
RETRIES: Any = {"retries": 3, "retry_delay": timedelta(seconds=10), "retry_exponential_backoff": 2}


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
        "default_args": dict(RETRIES),
        "on_failure_callback": notify_dag_failure,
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
