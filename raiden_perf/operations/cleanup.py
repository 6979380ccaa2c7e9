"""Closing the runs that nobody drives any more, and releasing their hosts."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from raiden_perf.clock import now
from raiden_perf.errors import RaidenPerfError, UsageError
from raiden_perf.model.config import LoadedConfig, load_config
from raiden_perf.model.runs import Run
from raiden_perf.notify import messages
from raiden_perf.notify.events import note, notify
from raiden_perf.pipeline import drivers, hosts
from raiden_perf.pipeline.closing import conclude
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.progress import Waiting, log_progress
from raiden_perf.pipeline.publishing import config_or_defaults, publish
from raiden_perf.pipeline.steps import finish
from raiden_perf.report.dashboard import write_dashboard
from raiden_perf.report.text import one_line
from raiden_perf.store import Store, StoreError, StoreUnreachableError
from raiden_perf.store.operations import Assignment, LeaseRecord
from raiden_perf.store.runs import get_run, unfinished_runs

#: How long a release is waited for. The watchdog's next pass goes on with it.
_PATIENCE_S = 60
_LONGEST_CAUSE = 300

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unreleased:
    pool: str
    lease_id: str
    obstacle: str
    #: False while the hosts are being deleted at the usual pace.
    is_stuck: bool = True

    def __str__(self) -> str:
        return f"{self.pool}: the lease {self.lease_id} is not released: {self.obstacle}"


def describe(error: Exception) -> str:
    if isinstance(error, RaidenPerfError):
        return str(error)
    _log.debug("an unexpected error", exc_info=error)
    return one_line(f"{type(error).__name__}: {error}", _LONGEST_CAUSE)


@dataclass
class Cleanup:
    """Trouble with one run or lease is noted, and costs no other. Only the database's is raised."""

    store: Store
    #: Read only when it is needed, since a mistake in it must not keep a TPU running.
    config_file: Path | None = None
    #: The same, from a caller that has read it.
    config: LoadedConfig | None = None
    troubles: list[str] = field(default_factory=list)
    unreleased: dict[str, Unreleased] = field(default_factory=dict)
    closed_runs: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def trying_to(self, task: str) -> Iterator[None]:
        try:
            yield
        except StoreUnreachableError:
            raise
        except Exception as error:
            self.troubles.append(f"cannot {task}: {describe(error)}")

    def reclaim(self) -> None:
        """Close abandoned runs, and release the leases that nobody uses."""
        with self.trying_to("look for killed commands"):
            for driver in drivers.dead_drivers():
                self.abandon_driver(driver)
        with self.trying_to("look for abandoned runs"):
            for run in self._unfinished_runs():
                with self.trying_to(f"check the run {run.id}"):
                    self._close_if_overdue(run)
        with self.trying_to("look for expired leases"):
            running = {run.id for run in self._unfinished_runs()}
            for lease in self._open_leases():
                if lease.run_id not in running or lease.expires_at <= now():
                    self._release(lease)

    def reclaim_and_warn(self) -> None:
        """For a command that goes on to other work."""
        self.reclaim()
        if self.closed_runs:
            self.publish()
        self.warn()

    def abandon_driver(self, driver: drivers.Driver) -> None:
        known = len(self.troubles)
        for run_id in driver.run_ids():
            self.abandon_run(run_id, driver.cause())
        if len(self.troubles) == known:
            driver.remove()

    def abandon_run(self, run_id: str, cause: str) -> None:
        """Close a run if it is unfinished: keep its results, and release its hosts."""
        with self.trying_to(f"close the run {run_id}"):
            with self.store.read() as connection:
                run = get_run(connection, run_id)
            if run is None or run.finished_at:
                return
            try:
                for work in self._pool_runs(run_id):
                    note_abandoned(work, cause)
            finally:
                for lease in self._open_leases(run_id=run_id):
                    self._release(lease)
            self._conclude(run_id)

    def publish(self) -> list[str]:
        """Show the runs that were closed, and send what is new. Returns the failed deliveries."""
        with self.trying_to("publish the status"):
            config = self.config or config_or_defaults(self.config_file)
            publish(self.store, config, dashboard=False if self.closed_runs else None)
            if self.closed_runs:
                write_dashboard(self.store, config)
        with self.trying_to("send the notifications"):
            # Not the defaults: with no destination, the news would be recorded as told.
            config = self._config()
            for lease in self.unreleased.values():
                if lease.is_stuck:
                    event = messages.leaked_host(lease.pool, lease.lease_id, lease.obstacle)
                    note(self.store, config, event)
            return notify(self.store, config)
        return []

    def warn(self) -> None:
        for trouble in (*self.troubles, *self.unreleased.values()):
            log_progress("", f"warning: {trouble}")

    def _close_if_overdue(self, run: Run) -> None:
        works = self._pool_runs(run.id)
        causes = [(work, _why_overdue(work, run)) for work in works]
        overdue = [(work, cause) for work, cause in causes if cause]
        for work, cause in overdue:
            note_abandoned(work, cause)
            for lease in self._open_leases(run_id=run.id, pool=work.pool):
                self._release(lease)
        if len(overdue) == len(works):
            self._conclude(run.id)
            log_progress("", f"closed the abandoned run {run.id}")

    def _conclude(self, run_id: str) -> None:
        conclude(self.store, run_id)
        self.closed_runs.append(run_id)

    def _release(self, lease: LeaseRecord) -> None:
        if lease.id in self.unreleased:
            return
        try:
            if waiting := self._rescue_and_release(lease):
                self.unreleased[lease.id] = Unreleased(lease.pool, lease.id, waiting.detail, False)
        except StoreUnreachableError:
            raise
        except Exception as error:
            self.unreleased[lease.id] = Unreleased(lease.pool, lease.id, describe(error))

    def _rescue_and_release(self, lease: LeaseRecord) -> Waiting | None:
        work = None
        try:
            work = PoolRun.load(self.store, lease.run_id, lease.pool)
            return finish("release", work, _PATIENCE_S)
        except StoreUnreachableError:
            raise
        except Exception as error:
            is_from_provider = isinstance(error, RaidenPerfError) and work is not None
            if is_from_provider and not isinstance(error, StoreError):
                raise
            self.troubles.append(f"cannot rescue the results of {lease.id}: {describe(error)}")
        return hosts.release(work or self._as_configured(lease))

    def _as_configured(self, lease: LeaseRecord) -> PoolRun:
        """In place of a run's own record of its pool, which cannot be read."""
        settings = self._config().pools.get(lease.pool)
        if settings is None or settings.provider != lease.provider:
            raise UsageError(
                f"its record is unreadable, and no {lease.provider} pool {lease.pool} is configured"
            )
        assignment = Assignment(run_id=lease.run_id, pool=lease.pool, settings=settings)
        return PoolRun(self.store, assignment)

    def _config(self) -> LoadedConfig:
        return self.config or load_config(self.config_file)

    def _unfinished_runs(self) -> list[Run]:
        with self.store.read() as connection:
            return unfinished_runs(connection)

    def _open_leases(self, **equal: str) -> list[LeaseRecord]:
        with self.store.read() as connection:
            return LeaseRecord.read(connection, LeaseRecord.table.c.state != "released", **equal)

    def _pool_runs(self, run_id: str) -> list[PoolRun]:
        with self.store.read() as connection:
            return [PoolRun(self.store, row) for row in Assignment.read(connection, run_id=run_id)]


def clean_up_after(
    store: Store, config_file: Path | None, driver: drivers.Driver, cause: str
) -> None:
    """Close what a command leaves unfinished as it ends."""
    driver.note_cause(cause)
    cleanup = Cleanup(store, config_file)
    try:
        cleanup.abandon_driver(driver)
    except StoreUnreachableError as error:
        driver.note_cause(f"{cause}: {error}")
        raise
    if cleanup.closed_runs:
        cleanup.troubles += cleanup.publish()
    cleanup.warn()


def note_abandoned(work: PoolRun, cause: str) -> None:
    if not work.assignment.completed:
        work.fail(f"the run was abandoned: {cause}")


def _why_overdue(work: PoolRun, run: Run) -> str:
    lease = work.find_lease()
    unleased_limit = run.started_at + timedelta(seconds=work.settings.lease_s)
    if (lease.expires_at if lease else unleased_limit) <= now():
        return "its lease expired"
    return hosts.over_cap(work, lease) if lease else ""
