"""The things being timed: the native engine, TPU Sync, and the frameworks' own copies."""

from collections.abc import Sequence

from raiden_perf import _native
from raiden_perf.devices import Cache, Device
from raiden_perf.engines import tpu_sync
from raiden_perf.engines.base import Dma, Endpoint, Transfer, Unsupported, shuffled_blocks
from raiden_perf.engines.native import NativeDma, NativeTransfer
from raiden_perf.engines.numpy_copies import NumpyCopies
from raiden_perf.model.cases import D2dReadCase, DmaCase

__all__ = [
    "Dma",
    "Endpoint",
    "Transfer",
    "Unsupported",
    "open_dma",
    "open_transfer",
    "require_engine",
    "shuffled_blocks",
]


def require_engine(engine: str, device: Device) -> None:
    """Raise Unsupported if it can never run on the device, and RunError if it is not installed."""
    if engine != "tpu_sync":
        return
    if device.name == "xla":
        raise Unsupported("TPU Sync refuses torch_xla's tensors; use the device tpu (torch_tpu)")
    tpu_sync.package_name(device.framework)


def open_dma(engine: str, case: DmaCase, device: Device, sets: int, timeout_s: float) -> Dma:
    """One of the case's engines. Raises Unsupported for one that the platform lacks."""
    require_engine(engine, device)
    if engine == "native":
        return NativeDma(case, device, sets, timeout_s)
    if engine == "tpu_sync":
        return tpu_sync.TpuSyncDma(case, device, sets, timeout_s)
    pinned = engine == "pinned"
    if device.framework == "jax":
        from raiden_perf.engines.jax_copies import JaxPinnedCopies, JaxStandardCopies

        return (JaxPinnedCopies if pinned else JaxStandardCopies)(case, device, sets)
    if device.framework == "torch":
        from raiden_perf.engines.torch_copies import TorchCopies

        return TorchCopies(case, device, sets, pinned=pinned)
    if pinned:
        raise Unsupported("NumPy has no pinned memory")
    return NumpyCopies(case, device, sets)


def open_transfer(
    case: D2dReadCase,
    cache: Cache,
    *,
    listen: Sequence[_native.Listen] = (),
    options: _native.TransportOptions,
) -> Transfer:
    """One side of the case's engine over a cache. The sender gives `listen`."""
    if case.engine == "tpu_sync":
        return tpu_sync.TpuSyncTransfer(case, cache, options.timeout_s)
    return NativeTransfer(case, cache, listen, options)
