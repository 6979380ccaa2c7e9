"""Saying what a run is doing."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from raiden_perf.errors import RaidenPerfError

log = logging.getLogger("raiden_perf.progress")
log.setLevel(logging.INFO)

# Asking a host starts a process there, which competes with a small host's copies. At these
# intervals it meets few of a case's samples.
_SHORTEST_POLL_S, _SHORTEST_POLL_WHILE_MEASURING_S, _LONGEST_POLL_S = 0.25, 2, 10

_last_logged: dict[str, str] = {}


@dataclass(frozen=True)
class Waiting:
    """A step's answer while it is not finished: take it again soon."""

    detail: str
    #: How long this piece of work has been under way, where a step has many.
    elapsed_s: float | None = None
    is_measuring: bool = False
    #: Returns when the work has ended, or after the seconds that it is given.
    await_end: Callable[[float], None] | None = None


def log_progress(pool: str, message: str) -> None:
    """Log a line of progress, unless it repeats the pool's last."""
    if message and _last_logged.get(pool) != message:
        _last_logged[pool] = message
        log.info("%s", f"{pool}: {message}" if pool else message)


def poll_interval_s(waiting: Waiting, waited_s: float) -> float:
    """Ever longer, since asking a host takes processor time from what it is measuring."""
    elapsed_s = waited_s if waiting.elapsed_s is None else waiting.elapsed_s
    shortest_s = _SHORTEST_POLL_WHILE_MEASURING_S if waiting.is_measuring else _SHORTEST_POLL_S
    return min(max(elapsed_s / 8, shortest_s), _LONGEST_POLL_S)


def pause(waiting: Waiting, interval_s: float) -> None:
    """Until the step is worth taking again."""
    if waiting.await_end:
        # The step will meet the same trouble, and knows what to do about it.
        with suppress(RaidenPerfError):
            waiting.await_end(_LONGEST_POLL_S)
            return
    time.sleep(interval_s)
