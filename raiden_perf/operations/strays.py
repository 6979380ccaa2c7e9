"""Finding hosts by their label, and releasing those that should be gone. It needs no database."""

from collections.abc import Callable, Iterable
from datetime import datetime

from raiden_perf.clock import now, seconds_since
from raiden_perf.model.config import LoadedConfig
from raiden_perf.operations.cleanup import Unreleased, describe
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.providers import open_provider
from raiden_perf.providers.base import Lease, Provider

#: Longer than the wait for the watchdog's next pass and a TPU's deletion together.
_STUCK_AFTER_S = 3600


def release_strays(
    config: LoadedConfig,
    owners: Iterable[str],
    due_at: Callable[[Lease], datetime] = lambda lease: lease.expires_at,
) -> tuple[list[str], list[Unreleased]]:
    """Release each lease of these owners that is due. Returns troubles, and the stuck leases."""
    troubles, stuck = [], []
    for pool, settings in config.pools.items():
        try:
            provider = open_provider(settings)
            found = [lease for owner in owners for lease in provider.held(owner)]
        except Exception as error:
            troubles.append(f"{pool}: cannot look for stray resources: {describe(error)}")
            continue
        for lease in found:
            if (since := due_at(lease)) <= now():
                log_progress(pool, f"releasing what is left of the lease {lease.id}")
                if obstacle := _release(provider, lease, since):
                    stuck.append(Unreleased(pool, lease.id, obstacle))
    return troubles, stuck


def _release(provider: Provider, lease: Lease, due_at: datetime) -> str:
    try:
        is_gone = provider.release(lease)
    except Exception as error:
        return describe(error)
    is_late = not is_gone and seconds_since(due_at) > _STUCK_AFTER_S
    return "its hosts are still there, over an hour after their time" if is_late else ""
