"""Leased hosts, and the workers on them."""

from raiden_perf.errors import UsageError
from raiden_perf.model.providers import Pool
from raiden_perf.providers.base import Provider


def open_provider(pool: Pool) -> Provider:
    """The provider of a pool's hosts. Nothing is contacted until it is called."""
    try:
        return _open(pool)
    except ModuleNotFoundError as error:
        extra = pool.provider.replace("_", "-")
        raise UsageError(
            f"the {pool.provider} provider needs the module {error.name}; "
            f"install raiden-perf with its `{extra}` extra"
        ) from None


def _open(pool: Pool) -> Provider:
    # Each client library is optional, and slow to load.
    match pool.provider:
        case "local":
            from raiden_perf.providers.local import LocalProvider

            return LocalProvider(pool)
        case "ssh":
            from raiden_perf.providers.ssh import SshProvider

            return SshProvider(pool)
        case "cloud_tpu":
            from raiden_perf.providers.cloud_tpu import CloudTpuProvider

            return CloudTpuProvider(pool)
        case "kubernetes":
            from raiden_perf.providers.kubernetes.provider import KubernetesProvider

            return KubernetesProvider(pool)
