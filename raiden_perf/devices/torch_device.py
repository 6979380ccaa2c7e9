"""PyTorch on the CPU, on CUDA and on TPUs through torch_tpu. A cache is on one device."""

import functools
import importlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from pydantic import JsonValue

from raiden_perf import _native
from raiden_perf.devices import pattern
from raiden_perf.devices.accelerator_cache import AcceleratorCache, RefilledBlockSet, Refiller
from raiden_perf.devices.base import NUMPY_DTYPES, Device, absent
from raiden_perf.devices.cache import BlockIds, BlockSet, Cache, HostBytes, as_slice
from raiden_perf.devices.chip_processes import ChipProcesses
from raiden_perf.devices.tpu_lock import claiming_tpu
from raiden_perf.devices.tpu_slice import slice_variables

TORCH_DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "int32": torch.int32,
    "fp8": torch.float8_e4m3fn,
}
_FROM_NUMPY = {NUMPY_DTYPES[name]: dtype for name, dtype in TORCH_DTYPES.items()}
_BITS_DTYPES = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
# torch works out the pattern one operation at a time, each making 8 bytes for an element.
_PATTERN_ELEMENTS_AT_ONCE = 2**24


class TorchCache(AcceleratorCache):
    def __init__(self, device: "TorchDevice", layers: list[torch.Tensor], sets: int = 1) -> None:
        first = layers[0]
        block_bytes = first.numel() * first.element_size() // len(first)
        super().__init__(layers, len(first), block_bytes, sets)
        self._device = device
        self.platform = device.platform
        self._dtype = first.dtype
        self._block_shape = first.shape[1:]
        self._refiller: Refiller | None = None
        device.synchronise(layers)
        if device.addressable:
            self.memory = host_memory(layers)

    def read(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        if rows := as_slice(block_ids):
            self._as_blocks(host).copy_(self.layers[layer][rows])
        else:
            blocks = as_bits(self.layers[layer]).index_select(0, self._index(block_ids))
            as_bits(self._as_blocks(host)).copy_(blocks)

    def write(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        if rows := as_slice(block_ids):
            self.layers[layer][rows].copy_(self._as_blocks(host))
        else:
            blocks = as_bits(self._as_blocks(host)).to(self._device.place)
            as_bits(self.layers[layer]).index_copy_(0, self._index(block_ids), blocks)
        self._device.synchronise()

    def fill_layer(self, layer: int, ids: BlockIds, keys: pattern.Keys) -> None:
        for part in self._parts(len(ids)):
            self.layers[layer].index_copy_(0, self._index(ids[part]), self._pattern(keys[part]))
        self._device.synchronise()

    def poison_layer(self, layer: int, ids: BlockIds) -> None:
        poison = pattern.poison_element(str(self._dtype).removeprefix("torch."))
        self.layers[layer].index_fill_(0, self._index(ids), int(poison))
        self._device.synchronise()

    def differing_blocks(
        self, layer: int, ids: BlockIds, keys: pattern.Keys
    ) -> npt.NDArray[np.bool_]:
        found = []
        for part in self._parts(len(ids)):
            blocks = as_bits(self.layers[layer]).index_select(0, self._index(ids[part]))
            found.append((blocks != self._pattern(keys[part])).flatten(1).any(1).cpu().numpy())
        return np.concatenate(found)

    def refill_by(self, refiller: Refiller) -> None:
        """Leave all writing to an engine that holds the layers' buffers, which torch would move."""
        self._refiller = refiller
        self._byte_offsets = self._as_offsets(refiller.element_order)

    def block_set(self, index: int) -> BlockSet:
        blocks = super().block_set(index)
        return RefilledBlockSet(self, blocks.ids, self._refiller) if self._refiller else blocks

    def synchronise(self) -> None:
        self._device.synchronise()

    @functools.cached_property
    def _byte_offsets(self) -> torch.Tensor:
        """Where in a block's pattern each of its elements is."""
        return self._as_offsets(np.arange(math.prod(self._block_shape)))

    def _as_offsets(self, elements: npt.NDArray[np.int64]) -> torch.Tensor:
        offsets = (elements * self._dtype.itemsize).reshape(1, *self._block_shape)
        return torch.from_numpy(offsets).to(self._device.place)

    def _pattern(self, keys: pattern.Keys) -> torch.Tensor:
        column = torch.from_numpy(keys.reshape(-1, *[1] * len(self._block_shape)))
        values: torch.Tensor = pattern.elements(column.to(self._device.place), self._byte_offsets)
        return values.to(_BITS_DTYPES[self._dtype.itemsize])

    def _parts(self, num_blocks: int) -> Iterator[slice]:
        step = max(1, _PATTERN_ELEMENTS_AT_ONCE // math.prod(self._block_shape))
        return (slice(first, first + step) for first in range(0, num_blocks, step))

    def _as_blocks(self, host: HostBytes) -> torch.Tensor:
        return torch.from_numpy(host).view(self._dtype).view(-1, *self._block_shape)

    def _index(self, block_ids: BlockIds) -> torch.Tensor:
        return torch.from_numpy(block_ids.astype(np.int64)).to(self._device.place)


class TorchTpuCache(TorchCache):
    """torch_tpu writes part of a tensor by swapping in a new buffer, so threads take turns.

    Blocks go by index and not by slice, since each new slice compiles a new program.
    """

    def __init__(self, device: "TorchDevice", layers: list[torch.Tensor], sets: int = 1) -> None:
        super().__init__(device, layers, sets)
        self._locks = [threading.Lock() for _ in layers]

    def read(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        with self._locks[layer]:
            blocks = self.layers[layer].index_select(0, self._index(block_ids))
        self._as_blocks(host).copy_(blocks)

    def write(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        blocks = self._as_blocks(host).to(self._device.place)
        with self._locks[layer]:
            self.layers[layer].index_copy_(0, self._index(block_ids), blocks)
        self._device.synchronise()


class TorchDevice(Device):
    """The CPU, and the base of the accelerators."""

    framework = "torch"
    cache_type = TorchCache
    #: Why the device has no pinned host memory; empty if it has.
    lacks_pinning = "torch pins host memory only for an accelerator"

    def __init__(self, name: str = "cpu", platform: str = "cpu", kind: str = "") -> None:
        super().__init__(name, platform, kind)
        self.place = torch.device(name)

    def describe(self) -> dict[str, JsonValue]:
        return super().describe() | {"threads": torch.get_num_threads()}

    def allocate(self, shape: Sequence[int], dtype: str, num_layers: int, sets: int = 1) -> Cache:
        whole = (sets * shape[0], *shape[1:])
        element = TORCH_DTYPES[dtype]
        nbytes = num_layers * math.prod(whole) * element.itemsize
        self.require_room(nbytes, f"a cache of {num_layers} × {whole}")
        if not self.addressable:
            element = _BITS_DTYPES[element.itemsize]
        cache = self.cache_type(
            self, [self._zeros(whole, element) for _ in range(num_layers)], sets
        )
        if not self.addressable:
            cache.details = {"stored_as": str(element).removeprefix("torch.")}
        return cache

    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        """The CPU queues nothing."""

    def upload(self, values: npt.NDArray[Any]) -> Any:
        # torch does not know ml_dtypes' types, so they cross as bytes.
        typed = torch.from_numpy(values.view(np.uint8)).view(_FROM_NUMPY[values.dtype])
        tensor = typed.to(self.place, copy=True)
        self.synchronise([tensor])
        return tensor

    def download(self, tensor: Any) -> npt.NDArray[np.float32]:
        return np.array(tensor.cpu().float().numpy())

    def _zeros(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        # Copied from the host, so that a lazy runtime has a real buffer and not a constant.
        return torch.zeros(shape, dtype=dtype).to(self.place)


class TorchCudaDevice(TorchDevice):
    lacks_pinning = ""

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise absent("torch", "cuda", f"CUDA is not available to torch {torch.__version__}")
        super().__init__("cuda", "gpu", torch.cuda.get_device_name())

    @property
    def cache_bytes(self) -> int:
        return int(torch.cuda.get_device_properties(self.place).L2_cache_size)

    def free_bytes(self) -> int:
        # What torch keeps for its next tensors is free too.
        kept = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] + kept

    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        torch.cuda.synchronize()


class TorchTpuDevice(TorchDevice):
    cache_type = TorchTpuCache
    lacks_pinning = ""

    def __init__(self) -> None:
        try:
            # The import registers the device type and `torch.tpu`.
            importlib.import_module("torch_tpu")
            torch.zeros(1).to("tpu").cpu()
            properties = torch.get_device_module("tpu").get_device_properties()
        except (ImportError, RuntimeError) as error:
            raise absent("torch", "tpu", error) from None
        super().__init__("tpu", "tpu", properties.name)
        self._memory_bytes: int = properties.total_memory

    def free_bytes(self) -> int:
        """All of it: one case runs at a time, and torch_tpu does not say what is in use."""
        return self._memory_bytes

    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        torch.accelerator.synchronize()


def open_tpu() -> Device:
    """The first chip. torch_tpu gives a process only one, so each other gets a process too."""
    with claiming_tpu(True) as lock:
        assert lock is not None
        if len(variables := slice_variables()) == 1:
            return TorchTpuDevice()
        processes = ChipProcesses(TorchTpuDevice, variables, lock)
    processes.first.device.chip_processes = processes
    return processes.first.device


TORCH_DEVICES: dict[str, Callable[[], Device]] = {
    "cpu": TorchDevice,
    "cuda": TorchCudaDevice,
    "tpu": open_tpu,
}


def host_memory(tensors: Sequence[torch.Tensor]) -> _native.BlockCache:
    """The memory of tensors on the host, a layer each."""
    layers = [tensor.view(torch.uint8).numpy() for tensor in tensors]
    return _native.BlockCache(layers, len(tensors[0]))


def as_bits(tensor: torch.Tensor) -> torch.Tensor:
    """Indexing may lack fp8, or pass through a wider float, which changes the bits of a NaN."""
    return tensor.view(_BITS_DTYPES[tensor.element_size()])
