"""The steps of one pool's run. Any process may take one, and may take it again."""

import contextlib
import time
from collections.abc import Callable

from raiden_perf.analysis import explain_alerts, judge_run
from raiden_perf.clock import now, seconds_since
from raiden_perf.errors import RaidenPerfError, RunError
from raiden_perf.model.config import load_config
from raiden_perf.pipeline import hosts
from raiden_perf.pipeline.attempts import (
    NoAttemptLeftError,
    abort_open_attempts,
    advance_attempt,
)
from raiden_perf.pipeline.bisect_ranges import add_bisections_of_alerts
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.experiments.bisecting import run_bisections
from raiden_perf.pipeline.experiments.comparing import compare_builds
from raiden_perf.pipeline.experiments.confirming import confirm_suspects
from raiden_perf.pipeline.measuring import mark_gaps, measure, requests
from raiden_perf.pipeline.preflight import preflight
from raiden_perf.pipeline.progress import Waiting, pause, poll_interval_s
from raiden_perf.pipeline.publishing import publish
from raiden_perf.providers.base import UnreachableError
from raiden_perf.store import StoreError, StoreUnreachableError, open_store
from raiden_perf.store.operations import AttemptState

Step = Callable[[PoolRun], Waiting | None]


def start_sender(work: PoolRun) -> Waiting | None:
    return _start(work, "sender_started")


def start_receiver(work: PoolRun) -> Waiting | None:
    return _start(work, "running")


def ingest(work: PoolRun) -> None:
    """Store all that was measured, however the pair ended, and mark what was not."""
    try:
        abort_open_attempts(work)
    except StoreUnreachableError:
        raise
    except RaidenPerfError:
        # The trouble that failed the pool must not keep its finished cases from being judged.
        if not work.assignment.failure:
            raise
    mark_gaps(work)


def judge(work: PoolRun) -> None:
    config = load_config()
    judge_run(work.store, config.limits, work.run_id, work.pool)
    publish(work.store, config)


def confirm(work: PoolRun) -> Waiting | None:
    config = load_config()
    if not work.assignment.completed:
        if waiting := _complete(work, confirm_suspects(work, config.limits)):
            return waiting
        with work.store.write() as connection:
            explain_alerts(connection)
        if work.experiments("confirm"):
            publish(work.store, config)
        if work.settings.bisect_budget_s:
            add_bisections_of_alerts(work, config)
    return run_bisections(work, config, work.settings.bisect_budget_s)


def compare(work: PoolRun) -> Waiting | None:
    return _complete(work, compare_builds(work, load_config().limits))


def bisect(work: PoolRun) -> Waiting | None:
    return _complete(work, run_bisections(work, load_config(), work.assignment.budget_s))


def release(work: PoolRun) -> Waiting | None:
    # Releasing deletes the workers' files, so this is the last chance for them. But no trouble
    # with the files may keep the hosts.
    try:
        abort_open_attempts(work)
    except StoreUnreachableError:
        raise
    except Exception as error:
        work.log_progress(f"could not collect the workers' files: {error}")
    return hosts.release(work)


STEPS: dict[str, Step] = {
    "lease": hosts.record_lease,
    "provision": hosts.hold,
    "preflight": preflight,
    "start_sender": start_sender,
    "start_receiver": start_receiver,
    "await_pair": measure,
    "ingest": ingest,
    "judge": judge,
    "confirm": confirm,
    "compare": compare,
    "bisect": bisect,
    "release": release,
}
#: The steps that have work to do after a failure too.
_SALVAGE_STEPS = ("ingest", "judge", "release")


def take_step(name: str, run_id: str, pool: str) -> Waiting | None:
    """Take a step as far as it goes without waiting. Raises if it has failed for good."""
    with open_store() as store:
        return take(name, PoolRun.load(store, run_id, pool))


def take(name: str, work: PoolRun) -> Waiting | None:
    if work.assignment.failure and name not in _SALVAGE_STEPS:
        raise RunError(work.assignment.failure, kind=work.assignment.failure_kind)
    # A night's bisections come after it is complete.
    if work.assignment.completed and name not in (*_SALVAGE_STEPS, "confirm"):
        return None
    try:
        return _outlast_outage(STEPS[name], work)
    except StoreUnreachableError:
        raise
    except RaidenPerfError as error:
        if name == "confirm" and work.assignment.completed and not isinstance(error, StoreError):
            # The night itself is complete; its alerts just stay without a culprit.
            work.log_progress(f"the bisection ended early: {error}")
            return None
        with contextlib.suppress(StoreUnreachableError):
            work.fail(str(error), error.kind)
        raise


def finish(name: str, work: PoolRun, patience_s: float = float("inf")) -> Waiting | None:
    """Repeat a step in this process until it is done, or for a time."""
    started_s = time.monotonic()
    while waiting := take(name, work):
        work.log_progress(waiting.detail)
        waited_s = time.monotonic() - started_s
        if waited_s > patience_s:
            break
        pause(waiting, poll_interval_s(waiting, waited_s))
    return waiting


def _outlast_outage(step: Step, work: PoolRun) -> Waiting | None:
    """A host that does not answer gets as long as a silent peer does. Its worker goes on."""
    since = work.assignment.unreachable_since
    try:
        waiting = step(work)
    except UnreachableError as error:
        patience_s = max(work.settings.peer_timeout_s, error.patience_s)
        if since is None:
            work.note(unreachable_since=now())
        elif (silent_s := seconds_since(since)) > patience_s:
            raise RunError(f"{error} (for {silent_s:.0f} s)", kind=error.kind) from error
        return Waiting(f"{error}; trying again")
    if since and not work.assignment.failure:
        work.note(unreachable_since=None)
    return waiting


def _start(work: PoolRun, until: AttemptState) -> Waiting | None:
    """Start on the first build. `await_pair` goes on to the others, and reports a failure."""
    first, *others = requests(work)
    try:
        return advance_attempt(work, first, until)
    except NoAttemptLeftError:
        if others:
            return None
        raise


def _complete(work: PoolRun, waiting: Waiting | None) -> Waiting | None:
    if waiting is None:
        work.note(completed=True)
    return waiting
