"""Google's TPU Sync (formerly TPU Raiden), through its `KVCacheManager`."""

from raiden_perf.devices import Device
from raiden_perf.engines.base import Dma, Engine, Transfer, TransferSetup, Unsupported
from raiden_perf.engines.tpu_sync.dma import TpuSyncDma
from raiden_perf.engines.tpu_sync.library import PACKAGES, has_module, version
from raiden_perf.engines.tpu_sync.push import open_push
from raiden_perf.engines.tpu_sync.read import TpuSyncRead
from raiden_perf.engines.weights import Weights, WeightsSetup
from raiden_perf.model.geometry import TensorCase

__all__ = ["TpuSync", "version"]


class TpuSync(Engine):
    frameworks = ("jax", "torch")
    overlaps_reads = True
    modules = PACKAGES
    install_hint = (
        "build its jax or torch wheel from https://github.com/google/tpu-sync and install that "
        "file, or name it as the pool's build; packages of that name on PyPI are not Google's"
    )

    def require(self, device: Device | None) -> None:
        if device is None:
            # Whether a push may go without it depends on the pool: see `open_push`.
            return
        if device.platform == "gpu":
            raise Unsupported("TPU Sync reaches the memory of TPUs, and not that of GPUs")
        if device.name == "xla":
            raise Unsupported(
                "TPU Sync refuses torch_xla's tensors; use the device tpu (torch_tpu)"
            )
        super().require(device)

    def staging_bytes(self, case: TensorCase, parallelism: int, num_slots: int) -> int:
        # torch's caches are refilled from one more.
        return (num_slots + (case.framework == "torch")) * case.payload_bytes

    def open_dma(self, case: TensorCase, device: Device, sets: int, timeout_s: float) -> Dma:
        return TpuSyncDma(self.installed_module(), case, device, sets, timeout_s)

    def open_push(self, setup: TransferSetup) -> Transfer:
        if not any(map(has_module, self.modules)):
            if {"cuda", "gpu", "xla"} & set(setup.settings.devices.values()):
                raise Unsupported("TPU Sync is not installed, and cannot use this pool's device")
            if setup.settings.interpreters:
                raise Unsupported(
                    "h2h runs in the pool's own Python and not in a framework's interpreter, and "
                    "TPU Sync is not installed there"
                )
        return open_push(self.installed_module(), setup)

    def open_read(self, setup: TransferSetup) -> Transfer:
        return TpuSyncRead(self.installed_module(), setup)

    def open_weights(self, setup: WeightsSetup) -> Weights:
        if setup.device.framework != "jax":
            raise Unsupported("TPU Sync's push of torch's weights does not reshard; use jax")
        from raiden_perf.engines.tpu_sync.weights import TpuSyncWeights

        return TpuSyncWeights(self.installed_module(), setup)
