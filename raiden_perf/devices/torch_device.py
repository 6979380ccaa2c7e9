"""PyTorch on the CPU, on CUDA and on TPUs through torch_tpu. A cache is on one device."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from pydantic import JsonValue

from raiden_perf import _native
from raiden_perf.devices.base import NUMPY_DTYPES, Device, absent
from raiden_perf.devices.cache import BlockIds, Cache, HostBytes, as_slice
from raiden_perf.devices.tpu_lock import claiming_tpu

TORCH_DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "int32": torch.int32,
    "fp8": torch.float8_e4m3fn,
}
_FROM_NUMPY = {NUMPY_DTYPES[name]: dtype for name, dtype in TORCH_DTYPES.items()}
_BITS_DTYPES = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


class TorchCache(Cache):
    def __init__(self, device: "TorchDevice", layers: list[torch.Tensor], sets: int = 1) -> None:
        first = layers[0]
        block_bytes = first.numel() * first.element_size() // len(first)
        super().__init__(layers, len(first), block_bytes, sets)
        self._device = device
        self._dtype = first.dtype
        self._block_shape = first.shape[1:]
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

    def synchronise(self) -> None:
        self._device.synchronise()

    def _as_blocks(self, host: HostBytes) -> torch.Tensor:
        return torch.from_numpy(host).view(self._dtype).view(-1, *self._block_shape)

    def _index(self, block_ids: BlockIds) -> torch.Tensor:
        return torch.from_numpy(block_ids.astype(np.int64)).to(self._device.place)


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
        layers = [self._zeros(whole, TORCH_DTYPES[dtype]) for _ in range(num_layers)]
        return self.cache_type(self, layers, sets)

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

    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        torch.cuda.synchronize()


class TorchTpuDevice(TorchDevice):
    lacks_pinning = ""

    def __init__(self) -> None:
        with claiming_tpu(True):
            try:
                # The import registers the device type and `torch.tpu`.
                importlib.import_module("torch_tpu")
                torch.zeros(1).to("tpu").cpu()
                kind = torch.get_device_module("tpu").get_device_properties().name
            except (ImportError, RuntimeError) as error:
                raise absent("torch", "tpu", error) from None
        super().__init__("tpu", "tpu", kind)

    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        torch.accelerator.synchronize()


TORCH_DEVICES: dict[str, Callable[[], TorchDevice]] = {
    "cpu": TorchDevice,
    "cuda": TorchCudaDevice,
    "tpu": TorchTpuDevice,
}


def host_memory(tensors: Sequence[torch.Tensor]) -> _native.BlockCache:
    """The memory of tensors on the host, a layer each."""
    layers = [tensor.view(torch.uint8).numpy() for tensor in tensors]
    return _native.BlockCache(layers, len(tensors[0]))


def as_bits(tensor: torch.Tensor) -> torch.Tensor:
    """Indexing may lack fp8, or pass through a wider float, which changes the bits of a NaN."""
    return tensor.view(_BITS_DTYPES[tensor.element_size()])
