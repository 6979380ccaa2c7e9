"""PyTorch on torch_xla, which records operations and runs them when it must."""

import importlib
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from raiden_perf.devices.base import absent
from raiden_perf.devices.cache import BlockIds, BlockSet, Cache, HostBytes, StagedBlockSet
from raiden_perf.devices.torch_device import TorchCache, TorchDevice, as_bits
from raiden_perf.devices.tpu_lock import claiming_tpu
from raiden_perf.errors import UsageError

_PLATFORMS = {"CPU": "cpu", "TPU": "tpu"}
# A sync runs what every thread has recorded, so threads take turns.
_RECORDING = threading.Lock()


class TorchXlaCache(TorchCache):
    """Blocks go by index and not by slice, since each new slice compiles a new program."""

    def read(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        with _RECORDING:
            blocks = as_bits(self.layers[layer])
            if not self._is_whole_layer(block_ids):
                blocks = blocks.index_select(0, self._index(block_ids))
            as_bits(self._as_blocks(host)).copy_(blocks)

    def write(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        with _RECORDING:
            if self._is_whole_layer(block_ids):
                self.layers[layer].copy_(self._as_blocks(host))
            else:
                blocks = as_bits(self._as_blocks(host)).to(self._device.place)
                updated = as_bits(self.layers[layer]).index_copy(0, self._index(block_ids), blocks)
                self.layers[layer] = updated.view(self._dtype)
            self._device.synchronise([self.layers[layer]])

    def _blocks_without_pointer(self, ids: BlockIds) -> BlockSet:
        # torch_xla shifts integers by dividing them, which the pattern's hash would not survive.
        return StagedBlockSet(self, ids)

    def _is_whole_layer(self, block_ids: BlockIds) -> bool:
        return np.array_equal(block_ids, np.arange(self.num_blocks))


class TorchXlaDevice(TorchDevice):
    cache_type = TorchXlaCache
    lacks_pinning = "torch_xla has no pinned allocator"

    def __init__(self) -> None:
        # Left to choose, torch_xla falls back to the CPU with only a warning.
        runtime = os.environ["PJRT_DEVICE"] = os.environ.get("PJRT_DEVICE") or "TPU"
        if runtime not in _PLATFORMS:
            raise UsageError(f"PJRT_DEVICE is '{runtime}'; the device xla needs TPU or CPU")
        with claiming_tpu(runtime == "TPU"):
            try:
                self._xla = importlib.import_module("torch_xla")
                self._model = importlib.import_module("torch_xla.core.xla_model")
                kind = self._model.xla_device_kind(self._xla.device())
            except (ImportError, OSError, RuntimeError) as error:
                raise absent("torch", f"xla ({runtime})", error) from None
        super().__init__("xla", _PLATFORMS[runtime], kind)
        self.place = self._xla.device()

    def allocate(self, shape: Sequence[int], dtype: str, num_layers: int, sets: int = 1) -> Cache:
        if dtype == "fp16":
            raise UsageError(
                "torch_xla changes the bits of fp16 NaNs when it copies, so a transfer "
                "cannot be verified; use bf16, which has the same size"
            )
        return super().allocate(shape, dtype, num_layers, sets)

    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        self._xla.sync(wait=True)
        self._model.wait_device_ops()
        if tensors:
            # Both return before a copy to the device ends. Reading an element waits for it.
            torch.stack([tensor[(0,) * tensor.dim()] for tensor in tensors]).cpu()
