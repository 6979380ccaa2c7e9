"""Releases what failed runs left behind, and reports pools that have no fresh data."""

from datetime import timedelta

from airflow.sdk import DAG

from raiden_perf.airflow import tasks

config = tasks.dag_config()

with DAG(
    "raiden_watchdog",
    description=__doc__,
    schedule=tasks.timetable(config.schedule.watchdog, config),
    catchup=False,
    max_active_runs=1,
    dagrun_timeout=timedelta(hours=1),
    tags=["raiden-perf"],
) as dag:
    tasks.watchdog()
