"""Airflow tasks that take the pipeline's steps, and give up their slot for a long wait."""

import contextlib
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from raiden_perf.airflow.states import task_states
from raiden_perf.airflow.triggers import PollTrigger
from raiden_perf.errors import RaidenPerfError
from raiden_perf.pipeline.progress import Waiting, log_progress, pause, poll_interval_s

_POOL_NAME = "{{ task.target['pool'] }}"
#: Waking a task takes about this long, so a shorter wait is spent in the task.
_SHORTEST_DEFERRAL_S = 5
#: Finished cases are fetched at this interval.
_LONGEST_DEFERRAL_S = 30
#: After this long a task lets others have its slot, however short its waits are.
_LONGEST_TURN_S = 60

STOPPED = "it was stopped in Airflow"


@contextlib.contextmanager
def retry_only_if_it_may_help() -> Iterator[None]:
    """The pipeline's own errors are final. An absent database, or a crash, is tried again."""
    from raiden_perf.store import StoreUnreachableError

    try:
        yield
    except StoreUnreachableError as error:
        log_progress("", str(error))
        raise
    except RaidenPerfError as error:
        raise AirflowFailException(str(error)) from None
    except Exception as error:
        log_progress("", f"a step crashed: {error!r}; Airflow's log has the traceback")
        raise


def _take(step: str, target: dict[str, str]) -> Waiting | None:
    # Imported here, so that parsing a DAG stays cheap.
    from raiden_perf.pipeline.steps import take_step

    with retry_only_if_it_may_help():
        return take_step(step, target["run"], target["pool"])


def _is_this_machine(target: dict[str, str]) -> bool:
    from raiden_perf.pipeline.context import PoolRun
    from raiden_perf.store import open_store

    with retry_only_if_it_may_help(), open_store() as store:
        return PoolRun.load(store, target["run"], target["pool"]).settings.is_this_machine


class StepOperator(BaseOperator):
    """One step for one pool, repeated until it has nothing to wait for."""

    template_fields = ("target",)

    def __init__(self, *, step: str, target: Any, **kwargs: Any) -> None:
        super().__init__(map_index_template=_POOL_NAME, **kwargs)
        self.step = step
        self.target = target

    def execute(self, context: Context, event: dict[str, Any] | None = None) -> None:
        woken_at_s = time.time()
        started_at_s = (event or {}).get("started_at_s", woken_at_s)
        if self.is_teardown and not event:
            self._note_if_stopped(context)
        # Starting a task takes processor time from workers on the same machine.
        keeps_slot = _is_this_machine(self.target)
        while waiting := _take(self.step, self.target):
            log_progress(self.target["pool"], waiting.detail)
            now_s = time.time()
            interval_s = poll_interval_s(waiting, now_s - started_at_s)
            is_long = interval_s >= _SHORTEST_DEFERRAL_S or now_s - woken_at_s > _LONGEST_TURN_S
            if is_long and not keeps_slot:
                elapsed_s = waiting.elapsed_s or now_s - started_at_s
                due_at_s = now_s + min(elapsed_s / 8, _LONGEST_DEFERRAL_S)
                self.defer(trigger=PollTrigger(started_at_s, due_at_s), method_name="execute")
            pause(waiting, interval_s)

    def _note_if_stopped(self, context: Context) -> None:
        """Marking a DAG run skips all but its teardowns, and is slow to end the running task.

        That task would take the end of its workers for a fault, and start them again.
        """
        from raiden_perf.operations.cleanup import note_abandoned
        from raiden_perf.pipeline.context import PoolRun
        from raiden_perf.store import open_store

        if "skipped" in task_states(context, self.downstream_task_ids).values():
            with retry_only_if_it_may_help(), open_store() as store:
                work = PoolRun.load(store, self.target["run"], self.target["pool"])
                note_abandoned(work, STOPPED)


class StepSensor(BaseSensorOperator):
    """A step that may wait for another pool's hosts.

    It is rescheduled rather than deferred: `dag.test()` runs a trigger to its end before any
    other task, so the pool that holds the hosts would never get to release them.
    """

    template_fields = ("target",)

    def __init__(self, *, step: str, target: Any, **kwargs: Any) -> None:
        super().__init__(
            mode="reschedule",
            poke_interval=1,
            exponential_backoff=True,
            max_wait=timedelta(seconds=30),
            map_index_template=_POOL_NAME,
            **kwargs,
        )
        self.step = step
        self.target = target

    def poke(self, context: Context) -> bool:
        if waiting := _take(self.step, self.target):
            log_progress(self.target["pool"], waiting.detail)
        return waiting is None
