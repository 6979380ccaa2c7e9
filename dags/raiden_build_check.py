"""Measures a new build against a known one, in turns on the same hosts."""

from airflow.sdk import DAG, Param

from raiden_perf.airflow import groups, settings
from raiden_perf.builds.sources import BUILD_FORMS
from raiden_perf.model.requests import DEFAULT_COMPARE_BUDGET_S, DEFAULT_TOLERANCE_PCT

config = settings.dag_config()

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
        "against": settings.optional_text("The known build. Empty: that of the last good night."),
        **settings.selection_params(config),
        "budget_s": Param(
            DEFAULT_COMPARE_BUDGET_S,
            type="number",
            exclusiveMinimum=0,
            description="The rounds end at about this time, but a case that is not settled gets "
            "six, so narrow a long suite with the filter.",
        ),
        "require_conclusive": Param(
            False,
            type="boolean",
            description="Pass only if every series excludes a loss of tolerance_pct.",
        ),
        "tolerance_pct": Param(
            DEFAULT_TOLERANCE_PCT,
            type="number",
            exclusiveMinimum=0,
            exclusiveMaximum=100,
            description="The loss of speed to exclude.",
        ),
        "profile": Param(
            False,
            type="boolean",
            description="Then profile both builds; `raiden-perf profiles RUN` shows the result.",
        ),
    },
    **settings.dag_settings(config),
) as dag:
    groups.build_check(None, from_params=True)
