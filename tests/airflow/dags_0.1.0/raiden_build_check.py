"""Measures a new build against a known one, in turns on the same hosts."""

from typing import Any

from airflow.sdk import DAG, Param, TriggerRule, chain, task_group

from raiden_perf.airflow import tasks
from raiden_perf.airflow.tasks import step
from raiden_perf.model.requests import DEFAULT_COMPARE_BUDGET_S
from raiden_perf.pipeline.build_sources import BUILD_FORMS

config = tasks.dag_config()

with DAG(
    "raiden_build_check",
    description=__doc__,
    schedule=None,
    params={
        "build": Param(
            type="string",
            minLength=1,
            maxLength=1000,
            description=f"The new build, which builds.allow must admit: {BUILD_FORMS}.",
        ),
        "against": tasks.optional_text("The known build. Empty: that of the last good night."),
        **tasks.selection_params(config),
        "budget_s": Param(
            DEFAULT_COMPARE_BUDGET_S,
            type="number",
            exclusiveMinimum=0,
            description="No round starts later than this, but six of each build always run, "
            "so narrow a long suite with the filter.",
        ),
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
            step("compare", target),
            step("ingest", target, trigger_rule=TriggerRule.ALL_DONE),
            release,
            report,
        )

    measure.expand(target=tasks.plan())
    chain(report, tasks.notify(), tasks.gate())
