"""What has become of the other tasks of the DAG run."""

from collections.abc import Iterable

from airflow.sdk import Context


def task_states(context: Context, task_ids: Iterable[str]) -> dict[str, str | None]:
    """Each instance's state. That of a mapped task is under its id and its index."""
    wanted, run_id = list(task_ids), context["run_id"]
    # Airflow takes an empty list for every task.
    if not wanted:
        return {}
    found = context["ti"].get_task_states(context["dag"].dag_id, task_ids=wanted, run_ids=[run_id])
    return dict(found.get(run_id, {}))


def sibling_id(context: Context, name: str) -> str:
    """The id of a task in the same group as the one that is running."""
    group, dot, _ = context["ti"].task_id.rpartition(".")
    return f"{group}{dot}{name}"


def sibling_states(context: Context, *names: str) -> list[str | None]:
    task_ids = [sibling_id(context, name) for name in names]
    states = task_states(context, task_ids)
    return [states.get(task_id) for task_id in task_ids]
