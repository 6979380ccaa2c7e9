"""One pass of the watchdog: clean up, notice silence, and say what is still wrong."""

from datetime import datetime
from pathlib import Path

from raiden_perf.clock import now
from raiden_perf.errors import RaidenPerfError, RunError, UsageError
from raiden_perf.model.config import LoadedConfig, load_config
from raiden_perf.model.words import minute
from raiden_perf.notify import messages
from raiden_perf.notify.direct import send_directly
from raiden_perf.notify.events import note_stale_pool
from raiden_perf.operations.cleanup import Cleanup, describe
from raiden_perf.operations.strays import release_strays
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.pipeline.pruning import prune_builds
from raiden_perf.providers.base import Lease
from raiden_perf.status.deployment import freshness
from raiden_perf.store import Store
from raiden_perf.store.existing import open_existing_store
from raiden_perf.store.operations import Deployment, LeaseRecord
from raiden_perf.store.outbox import Event


def run_watchdog(config_file: Path | None = None) -> list[str]:
    """Do one pass, and return what is still wrong.

    A mistake in the configuration or a database that cannot be used is raised, but only after
    all has been done that can be done without it.
    """
    config, mistake = None, None
    try:
        config = load_config(config_file)
    except UsageError as error:
        mistake = error
        _tell(messages.watchdog_trouble("its configuration", [str(error)]), config_file)
    try:
        with open_existing_store() as store:
            troubles = _check(Cleanup(store, config_file, config))
    except Exception as error:
        lines = [describe(error), *_sweep_without_database(config, config_file)]
        _tell(messages.watchdog_trouble("its database", lines), config_file)
        is_bad_input = isinstance(error, UsageError)
        raise (UsageError if is_bad_input else RunError)("; ".join(lines)) from error
    if mistake:
        raise mistake
    return troubles or _send_heartbeat(config)


def _check(cleanup: Cleanup) -> list[str]:
    config = cleanup.config
    cleanup.reclaim()
    stale: list[str] = []
    if config:
        with cleanup.trying_to("look for stray resources"):
            _release_strays(cleanup, config)
        with cleanup.trying_to("look for pools without fresh data"):
            stale = _stale_pools(cleanup.store, config)
        with cleanup.trying_to("remove old builds"):
            prune_builds(cleanup.store, config)
    troubles = list(cleanup.troubles)
    undelivered = cleanup.publish()
    if not config:
        # The outbox waits for the configuration, whose mistake has been told already.
        for lease in cleanup.unreleased.values():
            if lease.is_stuck:
                event = messages.leaked_host(lease.pool, lease.lease_id, lease.obstacle)
                _tell(event, cleanup.config_file)
    elif troubles := cleanup.troubles:
        _tell(messages.watchdog_trouble("its work", troubles), cleanup.config_file)
    return [*map(str, cleanup.unreleased.values()), *troubles, *stale, *undelivered]


def _release_strays(cleanup: Cleanup, config: LoadedConfig) -> None:
    """Resources with our own label whose lease has been released, or has expired."""

    def due_at(lease: Lease) -> datetime:
        with cleanup.trying_to(f"read the lease {lease.id}"), cleanup.store.read() as connection:
            # `doctor` holds hosts without a record, and only until its lease expires.
            for record in LeaseRecord.read(connection, id=lease.id):
                return min(record.released_at or lease.expires_at, lease.expires_at)
        return lease.expires_at

    with cleanup.store.write() as connection:
        owners = {Deployment.ensure(connection).id, *filter(None, [config.owner])}
    troubles, stuck = release_strays(config, owners, due_at)
    cleanup.troubles += troubles
    for lease in stuck:
        cleanup.unreleased.setdefault(lease.lease_id, lease)


def _sweep_without_database(config: LoadedConfig | None, config_file: Path | None) -> list[str]:
    if not (config and config.owner):
        return ["without it, hosts are found only if the configuration sets `owner`"]
    troubles, stuck = release_strays(config, [config.owner])
    for lease in stuck:
        _tell(messages.leaked_host(lease.pool, lease.lease_id, lease.obstacle), config_file)
    return [*map(str, stuck), *troubles] or [
        f"any expired host of {config.owner} is being released"
    ]


def _stale_pools(store: Store, config: LoadedConfig) -> list[str]:
    with store.write() as connection:
        Deployment.ensure(connection)
        pools = list(freshness(connection, config, set(config.pools)))
    troubles = []
    for name, last, stale_at in pools:
        if stale_at <= now():
            note_stale_pool(store, config, name, last)
            since = f"since {minute(last)}" if last else "yet"
            troubles.append(f"{name}: no fresh data {since}; is the nightly running?")
    return troubles


def _send_heartbeat(config: LoadedConfig | None) -> list[str]:
    if config and config.notifications.heartbeat:
        from raiden_perf.notify.heartbeat import send_heartbeat

        try:
            send_heartbeat(config.notifications.heartbeat)
        except RaidenPerfError as error:
            return [f"cannot send the heartbeat: {error}"]
    return []


def _tell(event: Event, config_file: Path | None) -> None:
    for failure in send_directly(event, config_file):
        log_progress("", f"warning: {failure}")
