"""JAX on CPUs, TPUs and GPUs, with each layer sharded over all local devices."""

import functools
import math
import os
import threading
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from raiden_perf import _native
from raiden_perf.devices.base import NUMPY_DTYPES, Device, absent
from raiden_perf.devices.cache import BlockIds, Cache, HostBytes
from raiden_perf.devices.tpu_lock import claiming_tpu
from raiden_perf.errors import RunError, UsageError

# The axis that TPU Sync's benchmarks shard.
_PREFERRED_AXIS = 2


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

    def allocate(self, shape: Sequence[int], dtype: str, num_layers: int, sets: int = 1) -> Cache:
        axis = shard_axis(shape, self.count)
        spec = PartitionSpec(*[None] * axis, "devices")  # type: ignore[no-untyped-call]
        sharding = NamedSharding(Mesh(self._devices, ("devices",)), spec)
        whole = (sets * shape[0], *shape[1:])
        layers = [jnp.zeros(whole, NUMPY_DTYPES[dtype], device=sharding) for _ in range(num_layers)]
        cache = JaxCache(self, layers, sets)
        cache.details = {"shards": self.count, "shard_axis": axis}
        return cache

    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        for tensor in tensors:
            tensor.block_until_ready()

    def upload(self, values: npt.NDArray[Any]) -> Any:
        # On the CPU `device_put` may alias the NumPy array; a second one is sure to copy.
        shared = jax.device_put(values, self._devices[0])
        return jax.device_put(shared, may_alias=False).block_until_ready()

    def download(self, tensor: Any) -> npt.NDArray[np.float32]:
        return np.array(tensor, np.float32)


class JaxCache(Cache):
    """JAX arrays are immutable, but an engine holds their buffers, so these change in place.

    On the CPU that is by pointer. Elsewhere `write` donates a layer to its own successor.
    """

    def __init__(self, device: Device, layers: list[Any], sets: int = 1) -> None:
        first = layers[0]
        super().__init__(layers, len(first), first.nbytes // len(first), sets, device.count)
        self._device = device
        self._sharding = first.sharding
        self._dtype = first.dtype
        self._block_shape = first.shape[1:]
        self._piece_shape = first.sharding.shard_shape(first.shape)[1:]
        # A donated array is dead, so nobody may pick it up until its successor is in the list.
        self._locks = [threading.Lock() for _ in layers]
        self._held_at: list[list[int]] | None = None
        device.synchronise(layers)
        if device.addressable:
            self.memory = _native.BlockCache([_regions(layer) for layer in layers], len(first))

    def read(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        # Always through a new array: a layer remembers its first copy to the host for ever.
        with self._locks[layer]:
            blocks = _gather(self._sharding)(self.layers[layer], np.array(block_ids))
        blocks.copy_to_host_async()
        for piece, shard in zip(self._pieces(host), blocks.addressable_shards, strict=True):
            piece[...] = np.asarray(shard.data).reshape(len(host), -1).view(np.uint8)

    def write(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        bits = _bits_dtype(self._dtype)
        pieces = [
            jax.device_put(piece.view(bits).reshape(-1, *self._piece_shape), device)
            for piece, device in zip(
                self._pieces(host), self._sharding.mesh.devices.flat, strict=True
            )
        ]
        shape = (len(host), *self._block_shape)
        blocks = jax.make_array_from_single_device_arrays(shape, self._sharding, pieces)
        with self._locks[layer]:
            updated = _scatter(self._sharding)(self.layers[layer], np.array(block_ids), blocks)
            self.layers[layer] = updated.block_until_ready()
            if self._held_at and _addresses(updated) != self._held_at[layer]:
                raise RunError(
                    f"JAX moved layer {layer} instead of updating it in place, "
                    "so the engine would copy a stale buffer"
                )

    def synchronise(self) -> None:
        if self.memory is None:
            self._device.synchronise(self.layers)

    def hold_in_place(self) -> None:
        self._held_at = [_addresses(layer) for layer in self.layers]

    def _pieces(self, host: HostBytes) -> list[HostBytes]:
        return np.split(host, self.shards, axis=1)


def shard_axis(shape: Sequence[int], devices: int) -> int:
    """The axis to split: never that of the blocks, since each device has a piece of each."""
    axes = sorted(range(1, len(shape)), key=lambda axis: axis != _PREFERRED_AXIS)
    for axis in axes:
        if shape[axis] % devices == 0:
            return axis
    raise UsageError(
        f"JAX cannot shard the shape {tuple(shape)} over {devices} devices: "
        f"make an axis after the first a multiple of {devices}"
    )


def _addresses(layer: Any) -> list[int]:
    return [shard.data.unsafe_buffer_pointer() for shard in layer.addressable_shards]


def _regions(layer: Any) -> list[_native.Region]:
    nbytes = math.prod(layer.sharding.shard_shape(layer.shape)) * layer.dtype.itemsize
    return [_native.Region(address, nbytes, layer) for address in _addresses(layer)]


def _bits_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"uint{8 * dtype.itemsize}")


def _as_bits(layer: Any) -> Any:
    """XLA may move narrow floats by way of wider ones, which changes the bits of a NaN."""
    return jax.lax.bitcast_convert_type(layer, _bits_dtype(layer.dtype))


@functools.cache
def _gather(sharding: NamedSharding) -> Any:
    return jax.jit(lambda layer, block_ids: _as_bits(layer)[block_ids], out_shardings=sharding)


@functools.cache
def _scatter(sharding: NamedSharding) -> Any:
    def scatter(layer: Any, block_ids: Any, blocks: Any) -> Any:
        updated = _as_bits(layer).at[block_ids].set(blocks, unique_indices=True)
        return jax.lax.bitcast_convert_type(updated, layer.dtype)

    return jax.jit(scatter, donate_argnums=0, out_shardings=sharding)
