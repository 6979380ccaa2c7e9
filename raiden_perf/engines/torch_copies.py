"""PyTorch's own copies, to and from pinned or pageable tensors that already exist."""

from typing import cast

import torch
from pydantic import JsonValue

from raiden_perf.devices import BlockSet, Device, HostCache
from raiden_perf.devices.torch_device import TorchDevice, host_memory
from raiden_perf.engines.base import Dma, Unsupported
from raiden_perf.model.geometry import TensorCase


class TorchCopies(Dma):
    def __init__(self, case: TensorCase, device: Device, sets: int, *, pinned: bool) -> None:
        if pinned and (reason := cast(TorchDevice, device).lacks_pinning):
            raise Unsupported(reason)
        super().__init__(case)
        self._device = device
        self._pinned = pinned
        self._on_device = [
            device.allocate(case.shape, case.dtype, case.num_layers) for _ in range(sets)
        ]
        dtype, layers = self._on_device[0].layers[0].dtype, range(case.num_layers)
        self._host_tensors = [
            [torch.zeros(case.shape, dtype=dtype, pin_memory=pinned) for _ in layers]
            for _ in range(sets)
        ]
        self._on_host = [HostCache(host_memory(tensors)) for tensors in self._host_tensors]

    @property
    def details(self) -> dict[str, JsonValue]:
        return self._on_device[0].details

    def d2h(self, buffer_set: int) -> None:
        layers = self._on_device[buffer_set].layers
        for host, layer in zip(self._host_tensors[buffer_set], layers, strict=True):
            host.copy_(layer, non_blocking=self._pinned)
        self._device.synchronise()

    def h2d(self, buffer_set: int) -> None:
        layers = self._on_device[buffer_set].layers
        for host, layer in zip(self._host_tensors[buffer_set], layers, strict=True):
            layer.copy_(host, non_blocking=self._pinned)
        self._device.synchronise(layers)

    def device_set(self, buffer_set: int) -> BlockSet:
        return self._on_device[buffer_set].block_set(0)

    def host_set(self, buffer_set: int) -> BlockSet:
        return self._on_host[buffer_set].block_set(0)
