"""All that runs in the triggerer, which may have no keys, no files and no database of ours."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent


class PollTrigger(BaseTrigger):
    """Wakes a task when its hosts are due to be asked again. Running it twice does no harm."""

    def __init__(self, started_at_s: float, due_at_s: float) -> None:
        """Both are seconds since 1970. The event hands the first back to the task."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.started_at_s = started_at_s
        self.due_at_s = due_at_s

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"started_at_s": self.started_at_s, "due_at_s": self.due_at_s}
        return f"{__name__}.PollTrigger", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        await asyncio.sleep(self.due_at_s - time.time())
        yield TriggerEvent({"started_at_s": self.started_at_s})
