"""The frameworks' own copies, which `dma` measures beside an engine as controls."""

from raiden_perf.devices import Device
from raiden_perf.engines.base import Dma, Unsupported
from raiden_perf.engines.numpy_copies import NumpyCopies
from raiden_perf.model.geometry import TensorCase


def open_framework_copies(case: TensorCase, device: Device, sets: int, *, pinned: bool) -> Dma:
    if device.framework == "jax":
        from raiden_perf.engines.jax_copies import JaxPinnedCopies, JaxStandardCopies

        return (JaxPinnedCopies if pinned else JaxStandardCopies)(case, device, sets)
    if device.framework == "torch":
        from raiden_perf.engines.torch_copies import TorchCopies

        return TorchCopies(case, device, sets, pinned=pinned)
    if pinned:
        raise Unsupported("NumPy has no pinned memory")
    return NumpyCopies(case, device, sets)
