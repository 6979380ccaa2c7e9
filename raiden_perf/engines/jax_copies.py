"""JAX's own copies. They make new arrays, so their times include allocation."""

from typing import Any, cast

import jax
import numpy as np
from pydantic import JsonValue

from raiden_perf.devices import BlockSet, Device
from raiden_perf.devices.jax_device import JaxCache, JaxDevice
from raiden_perf.engines.base import Dma, Unsupported
from raiden_perf.model.geometry import TensorCase

_PINNED = "pinned_host"
# On the CPU, `device_put` aliases a NumPy array that is aligned to this many bytes.
_ALIASED_ALIGNMENT = 64
# Where glibc puts a large array, so the copy is the one that users get.
_MALLOC_OFFSET = 16


class _JaxCopies(Dma):
    def __init__(self, case: TensorCase, device: Device, sets: int) -> None:
        super().__init__(case)
        self._device = device
        # In the default layout, which is the one that a copy to the device gives.
        geometry = (case.shape, case.dtype, case.num_layers)
        caches = [cast(JaxDevice, device).allocate(*geometry, row_major=False) for _ in range(sets)]
        self._sharding = caches[0].layers[0].sharding
        self._details = caches[0].details
        self._details["allocates_while_timed"] = ["d2h", "h2d"]
        self._on_device = [cache.layers for cache in caches]
        self._on_host: list[list[Any]] = [[] for _ in range(sets)]
        # The arrays that a copy replaced, kept so that they are not freed inside the timer.
        self._replaced: list[list[Any]] = []

    @property
    def details(self) -> dict[str, JsonValue]:
        return self._details

    def h2d(self, buffer_set: int) -> None:
        layers = jax.device_put(self._on_host[buffer_set], self._sharding)
        self._device.synchronise(layers)
        self._replace(self._on_device, buffer_set, layers)

    def device_set(self, buffer_set: int) -> BlockSet:
        self._replaced.clear()
        return JaxCache(self._device, self._on_device[buffer_set]).block_set(0)

    def _replace(self, side: list[list[Any]], buffer_set: int, layers: list[Any]) -> None:
        self._replaced.append(side[buffer_set])
        side[buffer_set] = layers


class JaxPinnedCopies(_JaxCopies):
    def __init__(self, case: TensorCase, device: Device, sets: int) -> None:
        memories = jax.local_devices(backend=device.name)[0].addressable_memories()
        if _PINNED not in {memory.kind for memory in memories}:
            raise Unsupported(f"JAX has no {_PINNED} memory for {device.kind}")
        super().__init__(case, device, sets)
        self._pinned_sharding = self._sharding.with_memory_kind(_PINNED)

    def d2h(self, buffer_set: int) -> None:
        layers = jax.device_put(self._on_device[buffer_set], self._pinned_sharding)
        self._device.synchronise(layers)
        self._replace(self._on_host, buffer_set, layers)


class JaxStandardCopies(_JaxCopies):
    """To and from NumPy arrays. On the CPU both directions must be kept from aliasing."""

    def __init__(self, case: TensorCase, device: Device, sets: int) -> None:
        super().__init__(case, device, sets)
        if device.addressable:
            self._on_host = [list(map(_unaligned_like, layers)) for layers in self._on_device]
            self._details["allocates_while_timed"] = ["h2d"]

    def d2h(self, buffer_set: int) -> None:
        layers = self._on_device[buffer_set]
        if not self._device.addressable:
            # An array remembers its copy on the host, but each refill has made new arrays.
            self._replace(self._on_host, buffer_set, jax.device_get(layers))
            return
        for host, layer in zip(self._on_host[buffer_set], layers, strict=True):
            for shard in layer.addressable_shards:
                host[shard.index] = np.asarray(shard.data)


def _unaligned_like(layer: Any) -> Any:
    memory = np.empty(layer.nbytes + _ALIASED_ALIGNMENT, np.uint8)
    start = (_MALLOC_OFFSET - memory.ctypes.data) % _ALIASED_ALIGNMENT
    return memory[start : start + layer.nbytes].view(layer.dtype).reshape(layer.shape)
