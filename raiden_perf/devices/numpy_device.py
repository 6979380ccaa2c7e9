"""NumPy arrays in host memory: the device that every installation has."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from raiden_perf import _native
from raiden_perf.devices.base import NUMPY_DTYPES, Device
from raiden_perf.devices.cache import Cache, HostCache


class NumpyDevice(Device):
    framework = "numpy"

    def __init__(self) -> None:
        super().__init__("cpu")

    def allocate(self, shape: Sequence[int], dtype: str, num_layers: int, sets: int = 1) -> Cache:
        element = NUMPY_DTYPES[dtype]
        block_bytes = math.prod(shape[1:]) * element.itemsize
        memory = _native.BlockCache.allocate(num_layers, sets * shape[0], block_bytes)
        cache = HostCache(memory, sets)
        cache.layers = [layer.view(element).reshape(-1, *shape[1:]) for layer in cache.layers]
        return cache

    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        """NumPy queues nothing."""

    def upload(self, values: npt.NDArray[Any]) -> Any:
        return values.copy()

    def download(self, tensor: Any) -> npt.NDArray[np.float32]:
        return np.array(tensor, np.float32)
