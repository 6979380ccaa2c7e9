"""TPU Sync's copies between a device and its host pool."""

from pydantic import JsonValue

from raiden_perf.devices import Device
from raiden_perf.engines.manager import ManagerDma
from raiden_perf.engines.tpu_sync.held_cache import manage
from raiden_perf.model.geometry import TensorCase


class TpuSyncDma(ManagerDma):
    """Its host pool keeps the device's tiled layout, so only a round trip can verify it."""

    def __init__(
        self, package: str, case: TensorCase, device: Device, sets: int, timeout_s: float
    ) -> None:
        super().__init__(case, device, sets)
        self._manager, self._opened = manage(
            package,
            device.framework,
            self._cache,
            timeout_s,
            host_blocks_to_allocate=self._cache.num_blocks,
        )

    @property
    def details(self) -> dict[str, JsonValue]:
        return self._cache.details | self._manager.details

    def d2h(self, buffer_set: int) -> None:
        on_device, on_host, sizes = self._d2h_runs[buffer_set]
        self._manager.copy("d2h", on_device, on_host, sizes)

    def h2d(self, buffer_set: int) -> None:
        on_device, on_host, sizes = self._h2d_runs[buffer_set]
        self._manager.copy("h2d", on_host, on_device, sizes)

    def close(self) -> None:
        self._opened.close()
