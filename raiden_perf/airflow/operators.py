"""Airflow tasks that take the pipeline's steps, and hold no slot while a step waits."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowFailException
from airflow.triggers.base import BaseTrigger, TriggerEvent

from raiden_perf.errors import RaidenPerfError
from raiden_perf.pipeline.progress import Waiting, log_progress, poll_interval_s

_POOL_NAME = "{{ task.target['pool'] }}"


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


class StepOperator(BaseOperator):
    """One step for one pool. While it waits, the triggerer repeats it."""

    template_fields = ("target",)

    def __init__(self, *, step: str, target: Any, **kwargs: Any) -> None:
        super().__init__(map_index_template=_POOL_NAME, **kwargs)
        self.step = step
        self.target = target

    def execute(self, context: Context, event: object = None) -> None:
        # The step's outcome is in the store, so after the wait it is simply taken once more.
        if _take(self.step, self.target):
            self.defer(trigger=StepTrigger(self.step, dict(self.target)), method_name="execute")


class StepTrigger(BaseTrigger):
    """Repeats a step until it has nothing to wait for."""

    def __init__(self, step: str, target: dict[str, str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.step = step
        self.target = target

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.StepTrigger", {"step": self.step, "target": self.target}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        started_s = time.monotonic()
        try:
            while waiting := await asyncio.to_thread(_take, self.step, self.target):
                log_progress(self.target["pool"], waiting.detail)
                await asyncio.sleep(poll_interval_s(waiting, time.monotonic() - started_s))
        except Exception as error:
            self.log.warning("%s: %s", self.step, error)
        yield TriggerEvent({"step": self.step})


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
