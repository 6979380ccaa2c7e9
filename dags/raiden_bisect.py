"""Finds the commits or wheels that brought a loss, on one lease."""

from airflow.sdk import DAG, Param

from raiden_perf.airflow import groups, settings
from raiden_perf.model.requests import DEFAULT_BISECT_BUDGET_S

config = settings.dag_config()

with DAG(
    "raiden_bisect",
    description=__doc__,
    schedule=None,
    params={
        "good": settings.optional_text("git+URL@REVISION, a wheel, or the id of an earlier build."),
        "bad": settings.optional_text("A later commit, or a later wheel of the same folder."),
        "alert": Param(
            None,
            type=["null", "integer"],
            description="In place of those two: take the builds and the case from this alert.",
        ),
        **settings.selection_params(config),
        "budget_s": Param(
            DEFAULT_BISECT_BUDGET_S,
            type="number",
            exclusiveMinimum=0,
            description="No experiment starts later than this. Trigger it again to go on.",
        ),
    },
    **settings.dag_settings(config),
) as dag:
    groups.bisect(None, from_params=True)
