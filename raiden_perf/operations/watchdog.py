"""Cleaning up after runs that nobody drives any more, and noticing silence."""

from datetime import timedelta
from pathlib import Path

from raiden_perf.analysis import last_good_build
from raiden_perf.builds import resolving
from raiden_perf.clock import now, seconds_since
from raiden_perf.errors import RaidenPerfError
from raiden_perf.model.config import LoadedConfig, load_config
from raiden_perf.model.runs import Run
from raiden_perf.model.words import minute
from raiden_perf.notify.events import note_stale_pool, notify
from raiden_perf.pipeline import drivers
from raiden_perf.pipeline.closing import conclude
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.pipeline.steps import finish
from raiden_perf.providers import open_provider
from raiden_perf.store import Store, StoreError, open_store
from raiden_perf.store.operations import Assignment, Deployment, LeaseRecord
from raiden_perf.store.runs import get_run, last_fresh_data, unfinished_runs

#: How long one pass waits for a release. The next pass goes on with it.
_PATIENCE_S = 60


def run_watchdog(config_file: Path | None = None) -> list[str]:
    """Do one round, and return what is still wrong."""
    with open_store() as store:
        # This comes first, since a mistake in the configuration must not keep a TPU running.
        troubles = reclaim(store)
        config = load_config(config_file)
        for name in config.pools:
            troubles += _release_strays(store, config, name)
        troubles += _stale_pools(store, config)
        prune_builds(store, config)
        return troubles + notify(store, config)


def reclaim(store: Store) -> list[str]:
    """Close abandoned runs and release the leases that nobody uses. Returns those that stay."""
    for driver in drivers.dead_drivers():
        abandon_runs(store, driver, "the command that drove it was killed")
    with store.read() as connection:
        runs = unfinished_runs(connection)
    for run in runs:
        _close_if_overdue(store, run)
    return _release_leftover_leases(store)


def abandon_runs(store: Store, driver: drivers.Driver, cause: str) -> None:
    """Close what a driver leaves unfinished: keep its results, and release its hosts."""
    for run_id in driver.run_ids():
        with store.read() as connection:
            run = get_run(connection, run_id)
        if run and run.finished_at is None:
            for work in _pool_runs(store, run_id):
                _abandon(work, cause)
            conclude(store, run_id)
    driver.remove()


def prune_builds(store: Store, config: LoadedConfig) -> None:
    needed = {last_good_build(store, pool) or "" for pool in config.pools}
    with store.read() as connection:
        for run in unfinished_runs(connection):
            for assignment in Assignment.read(connection, run_id=run.id):
                needed |= {build.id for build in (assignment.build, assignment.against) if build}
    resolving.prune_wheels(store, config.builds.keep, needed)


def _close_if_overdue(store: Store, run: Run) -> None:
    works = _pool_runs(store, run.id)
    overdue = [work for work in works if _is_overdue(work, run)]
    for work in overdue:
        _abandon(work, "its lease expired")
    if len(overdue) == len(works):
        conclude(store, run.id)
        log_progress("", f"closed the abandoned run {run.id}")


def _is_overdue(work: PoolRun, run: Run) -> bool:
    lease = work.find_lease()
    unleased_limit = run.started_at + timedelta(seconds=work.settings.lease_s)
    return (lease.expires_at if lease else unleased_limit) <= now()


def _abandon(work: PoolRun, cause: str) -> None:
    if not work.assignment.completed:
        work.fail(f"the run was abandoned: {cause}")
    _release(work)


def _release(work: PoolRun) -> str:
    """Rescue the results and release the hosts. Returns what is in the way, if anything."""
    try:
        waiting = finish("release", work, _PATIENCE_S)
    except StoreError:
        raise
    except RaidenPerfError as error:
        return str(error)
    return waiting.detail if waiting else ""


def _release_leftover_leases(store: Store) -> list[str]:
    """Those of finished runs, and expired ones."""
    with store.read() as connection:
        leases = LeaseRecord.read(connection, LeaseRecord.table.c.state != "released")
        running = {run.id for run in unfinished_runs(connection)}
    return [
        f"{lease.pool}: the lease {lease.id} is not released: {obstacle}"
        for lease in leases
        if lease.run_id not in running or lease.expires_at <= now()
        if (obstacle := _release(PoolRun.load(store, lease.run_id, lease.pool)))
    ]


def _release_strays(store: Store, config: LoadedConfig, pool: str) -> list[str]:
    """Resources with our own label that no open lease accounts for."""
    with store.write() as connection:
        owner = Deployment.ensure(connection).id
    troubles = []
    try:
        provider = open_provider(config.pools[pool])
        for held in provider.held(owner):
            with store.read() as connection:
                known = LeaseRecord.read(connection, id=held.id)
            # `doctor` holds hosts without a record, and only until its lease expires.
            if known[0].state == "released" if known else held.expires_at <= now():
                log_progress(pool, f"releasing what is left of the lease {held.id}")
                provider.release(held)
    except StoreError:
        raise
    except RaidenPerfError as error:
        troubles.append(f"{pool}: cannot look for stray resources: {error}")
    return troubles


def _stale_pools(store: Store, config: LoadedConfig) -> list[str]:
    with store.write() as connection:
        deployed_at = Deployment.ensure(connection).created_at
        fresh_at = last_fresh_data(connection)
    troubles = []
    for name, pool in config.pools.items():
        last = fresh_at.get(name)
        if seconds_since(last or deployed_at) > pool.stale_after_s:
            note_stale_pool(store, config, name, last)
            since = f"since {minute(last)}" if last else "yet"
            troubles.append(f"{name}: no fresh data {since}; is the nightly running?")
    return troubles


def _pool_runs(store: Store, run_id: str) -> list[PoolRun]:
    with store.read() as connection:
        return [PoolRun(store, found) for found in Assignment.read(connection, run_id=run_id)]
