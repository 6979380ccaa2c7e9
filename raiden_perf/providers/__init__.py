"""Leased hosts, and the workers on them."""

from raiden_perf.errors import UsageError
from raiden_perf.model.providers import Pool
from raiden_perf.providers.base import Provider


def open_provider(pool: Pool) -> Provider:
    """The provider of a pool's hosts. Nothing is contacted until it is called."""
    try:
        provider: Provider = pool.open()
    except ModuleNotFoundError as error:
        remedy = f"raiden-perf with its `{pool.extra}` extra" if pool.extra else "it"
        raise UsageError(
            f"the {pool.provider} provider needs the module {error.name}; install {remedy}"
        ) from None
    return provider
