"""Measures every pool, stores the telemetry, and judges it against earlier nights."""

from airflow.sdk import DAG

from raiden_perf.airflow import groups, settings

config = settings.dag_config()

with DAG(
    "raiden_nightly",
    description=__doc__,
    schedule=settings.timetable(config.schedule.nightly, config),
    params={
        **settings.selection_params(config),
        "build": settings.optional_text("The build to measure. Empty: the pool's own."),
    },
    **settings.dag_settings(config),
) as dag:
    groups.nightly(None, from_params=True)
