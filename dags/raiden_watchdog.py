"""Releases what failed runs left behind, and reports pools that have no fresh data."""

from datetime import timedelta

from airflow.sdk import DAG

from raiden_perf.airflow import settings, tasks
from raiden_perf.airflow.callbacks import notify_dag_failure

config = settings.dag_config()

with DAG(
    "raiden_watchdog",
    description=__doc__,
    schedule=settings.timetable(config.schedule.watchdog, config),
    catchup=False,
    max_active_runs=1,
    dagrun_timeout=timedelta(hours=1),
    on_failure_callback=notify_dag_failure,
    tags=["raiden-perf"],
) as dag:
    tasks.watchdog()
