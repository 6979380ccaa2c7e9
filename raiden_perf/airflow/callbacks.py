"""Telling of a failure that the outbox cannot carry. These need no database."""

import logging

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException


class RecordedFailure(AirflowFailException):
    """A failure that is in the store already, or that is not the pipeline's to report."""


def notify_task_failure(context: Context) -> None:
    error = context.get("exception")
    if not isinstance(error, RecordedFailure):
        send_failure(context, str(error or "a task was killed; see Airflow's logs"))


def notify_dag_failure(context: Context) -> None:
    """For a DAG run that timed out or deadlocked, in which no task is left to report."""
    reason = context.get("reason")
    if reason != "task_failure":
        send_failure(context, f"Airflow ended it, with the reason {reason}")


def send_failure(context: Context, cause: str) -> None:
    # Imported here, so that parsing a DAG stays cheap.
    from raiden_perf.notify import direct, messages

    event = messages.failed_dag_run(context["dag"].dag_id, context["run_id"], cause)
    for problem in direct.send_directly(event):
        logging.getLogger(__name__).warning("%s", problem)
