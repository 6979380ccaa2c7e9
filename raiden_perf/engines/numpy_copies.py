"""NumPy's own copies."""

import numpy as np

from raiden_perf.devices import BlockSet, Device
from raiden_perf.engines.base import Dma
from raiden_perf.model.geometry import TensorCase


class NumpyCopies(Dma):
    def __init__(self, case: TensorCase, device: Device, sets: int) -> None:
        super().__init__(case)
        geometry = (case.shape, case.dtype, case.num_layers)
        self._on_device = [device.allocate(*geometry) for _ in range(sets)]
        self._on_host = [device.allocate(*geometry) for _ in range(sets)]

    def d2h(self, buffer_set: int) -> None:
        host, device = self._on_host[buffer_set], self._on_device[buffer_set]
        for destination, source in zip(host.layers, device.layers, strict=True):
            np.copyto(destination, source)

    def h2d(self, buffer_set: int) -> None:
        host, device = self._on_host[buffer_set], self._on_device[buffer_set]
        for destination, source in zip(device.layers, host.layers, strict=True):
            np.copyto(destination, source)

    def device_set(self, buffer_set: int) -> BlockSet:
        return self._on_device[buffer_set].block_set(0)

    def host_set(self, buffer_set: int) -> BlockSet:
        return self._on_host[buffer_set].block_set(0)
