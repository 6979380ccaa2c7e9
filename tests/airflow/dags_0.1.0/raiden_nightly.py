"""Measures every pool, stores the telemetry, and judges it against earlier nights."""

from typing import Any

from airflow.sdk import DAG, TriggerRule, chain, task_group

from raiden_perf.airflow import tasks
from raiden_perf.airflow.tasks import step

config = tasks.dag_config()

with DAG(
    "raiden_nightly",
    description=__doc__,
    schedule=tasks.timetable(config.schedule.nightly, config),
    params={
        **tasks.selection_params(config),
        "build": tasks.optional_text("The build to measure. Empty: the pool's own."),
    },
    **tasks.dag_settings(config),
) as dag:
    report = tasks.report()

    @task_group(group_id="pool")
    def measure(target: Any) -> None:
        lease = step("lease", target).as_setup()
        release = step("release", target).as_teardown(setups=lease)
        chain(
            lease,
            step("provision", target),
            step("preflight", target),
            step("start_sender", target),
            step("start_receiver", target),
            step("await_pair", target),
            step("ingest", target, trigger_rule=TriggerRule.ALL_DONE),
            step("judge", target),
            step("confirm", target),
            release,
            report,
        )

    measure.expand(target=tasks.plan())
    chain(report, tasks.notify(), tasks.gate())
