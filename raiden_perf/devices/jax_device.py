"""JAX on CPUs, TPUs and GPUs, with each layer sharded over all local devices."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from raiden_perf import native
from raiden_perf.devices import jax_programs
from raiden_perf.devices.accelerator_cache import AcceleratorCache
from raiden_perf.devices.base import NUMPY_DTYPES, Device, absent
from raiden_perf.devices.cache import BlockIds, Cache, HostBytes
from raiden_perf.devices.jax_programs import layer_format, shard_axis
from raiden_perf.devices.pattern import Keys
from raiden_perf.devices.tpu_lock import claiming_tpu
from raiden_perf.errors import RunError


class JaxDevice(Device):
    framework = "jax"

    def __init__(self, name: str) -> None:
        if name == "cpu" or (name == "tpu" and not os.environ.get("JAX_PLATFORMS")):
            # Left alone, JAX starts every backend, and a run on the CPU would take the TPU.
            jax.config.update("jax_platforms", name)  # type: ignore[no-untyped-call]
        with claiming_tpu(name == "tpu"):
            try:
                self._devices = jax.local_devices(backend=name)
            except RuntimeError as error:
                raise absent("jax", name, error) from None
        super().__init__(name, name, self._devices[0].device_kind, len(self._devices))

    def allocate(
        self,
        shape: Sequence[int],
        dtype: str,
        num_layers: int,
        sets: int = 1,
        *,
        row_major: bool = True,
    ) -> Cache:
        whole = (sets * shape[0], *shape[1:])
        wanted = layer_format(whole, self._devices, row_major=row_major)
        if self.addressable:
            element = NUMPY_DTYPES[dtype]
            layers = [jnp.zeros(whole, element, device=wanted.sharding) for _ in range(num_layers)]
            details = {}
        else:
            zeros = jax_programs.zeros(whole, stored_dtype(dtype), wanted)
            # With the padding of its layout.
            layer_bytes = self.count * zeros.compiled.memory_analysis().output_size_in_bytes
            self.require_room(num_layers * layer_bytes, f"a cache of {num_layers} × {whole}")
            layers = [zeros() for _ in range(num_layers)]
            layout = zeros.compiled.output_formats.layout
            details = {
                "stored_as": layers[0].dtype.name,
                "device_bytes": num_layers * layer_bytes,
                "major_to_minor": list(layout.major_to_minor),
                "tiling": [list(tile) for tile in layout.tiling or ()],
            }
        cache = JaxCache(self, layers, sets)
        cache.details = {"shards": self.count, "shard_axis": shard_axis(shape, self.count)}
        cache.details |= details
        return cache

    def free_bytes(self) -> int | None:
        reports = [device.memory_stats() or {} for device in self._devices]
        if not all("bytes_limit" in report for report in reports):
            return None
        # Every device holds an equal part of a cache.
        return self.count * min(int(r["bytes_limit"] - r["bytes_in_use"]) for r in reports)

    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        for tensor in tensors:
            tensor.block_until_ready()

    def upload(self, values: npt.NDArray[Any]) -> Any:
        # On the CPU `device_put` may alias the NumPy array; a second one is sure to copy.
        shared = jax.device_put(values, self._devices[0])
        return jax.device_put(shared, may_alias=False).block_until_ready()

    def download(self, tensor: Any) -> npt.NDArray[np.float32]:
        return np.array(tensor, np.float32)


class JaxCache(AcceleratorCache):
    """JAX arrays are immutable, but an engine holds their buffers, so these change in place.

    On the CPU that is by pointer. Elsewhere a write donates a layer to its own successor.
    """

    def __init__(self, device: Device, layers: list[Any], sets: int = 1) -> None:
        first = layers[0]
        super().__init__(layers, len(first), first.nbytes // len(first), sets, device.count)
        self._device = device
        self.platform = device.platform
        self._shape, self._dtype, self._format = first.shape, first.dtype, first.format
        self._sharding = first.sharding
        # A donated array is dead, so nobody may pick it up until its successor is in the list.
        self._locks = [threading.Lock() for _ in layers]
        self._held_at: list[list[int]] | None = None
        device.synchronise(layers)
        if device.addressable:
            self.memory = native.BlockCache([_regions(layer) for layer in layers], len(first))

    def read(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        # Always through a new array: a layer remembers its first copy to the host for ever.
        with self._locks[layer]:
            blocks = self._programs(block_ids).gather(self.layers[layer], np.array(block_ids))
        blocks.copy_to_host_async()
        for piece, shard in zip(self._pieces(host), blocks.addressable_shards, strict=True):
            piece[...] = np.asarray(shard.data).reshape(len(host), -1).view(np.uint8)

    def write(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        shape = (len(host), *self._shape[1:])
        piece_shape = self._sharding.shard_shape(shape)
        pieces = [
            jax.device_put(piece.view(self._dtype).reshape(piece_shape), device)
            for piece, device in zip(
                self._pieces(host), self._sharding.mesh.devices.flat, strict=True
            )
        ]
        blocks = jax.make_array_from_single_device_arrays(shape, self._sharding, pieces)
        self._update(layer, self._programs(block_ids).scatter, np.array(block_ids), blocks)

    def fill_layer(self, layer: int, ids: BlockIds, keys: Keys) -> None:
        self._update(layer, self._programs(ids).fill, np.int32(ids[0]), keys)

    def poison_layer(self, layer: int, ids: BlockIds) -> None:
        self._update(layer, self._programs(ids).poison, np.int32(ids[0]))

    def differing_blocks(self, layer: int, ids: BlockIds, keys: Keys) -> npt.NDArray[np.bool_]:
        by_shard = self._programs(ids).differs(self.layers[layer], np.int32(ids[0]), keys)
        return np.asarray(np.asarray(by_shard).any(axis=0))

    def synchronise(self) -> None:
        if self.memory is None:
            self._device.synchronise(self.layers)

    def hold_in_place(self) -> None:
        self._held_at = [_addresses(layer) for layer in self.layers]

    def _programs(self, ids: BlockIds) -> jax_programs.LayerPrograms:
        return jax_programs.layer_programs(self._shape, self._dtype, self._format, len(ids))

    def _update(self, layer: int, program: jax_programs.Program, *arguments: Any) -> None:
        with self._locks[layer]:
            self.layers[layer] = program(self.layers[layer], *arguments).block_until_ready()
            if self._held_at and _addresses(self.layers[layer]) != self._held_at[layer]:
                raise RunError(
                    f"JAX moved layer {layer} instead of updating it in place, "
                    "so the engine would copy a stale buffer"
                )

    def _pieces(self, host: HostBytes) -> list[HostBytes]:
        return np.split(host, self.shards, axis=1)


def stored_dtype(dtype: str) -> np.dtype[Any]:
    """What an accelerator's cache holds."""
    return np.dtype(f"uint{8 * NUMPY_DTYPES[dtype].itemsize}")


def _addresses(layer: Any) -> list[int]:
    return [shard.data.unsafe_buffer_pointer() for shard in layer.addressable_shards]


def _regions(layer: Any) -> list[native.Region]:
    nbytes = math.prod(layer.sharding.shard_shape(layer.shape)) * layer.dtype.itemsize
    return [native.Region(address, nbytes, layer) for address in _addresses(layer)]
