"""What every device offers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
from pydantic import JsonValue

from raiden_perf.devices.cache import Cache
from raiden_perf.devices.host import host_cache_bytes, host_hardware
from raiden_perf.errors import UsageError
from raiden_perf.model.naming import class_name

if TYPE_CHECKING:
    from raiden_perf.devices.chip_processes import ChipProcesses

NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp16": np.dtype(np.float16),
    "fp32": np.dtype(np.float32),
    "int32": np.dtype(np.int32),
    "fp8": np.dtype(ml_dtypes.float8_e4m3fn),
}
# For accelerators that do not report theirs: a TPU v4's CMEM, and more than an H100's L2.
_ASSUMED_CACHE_BYTES = 128 * 2**20
# Runtimes spell one chip differently, and a series must survive a change of runtime.
_TPU_GENERATIONS = {"5-lite": "5e", "5": "5p", "6-lite": "6e", "7": "7x"}
# The axis that TPU Sync's benchmarks shard.
_PREFERRED_AXIS = 2


class Device(ABC):
    """A framework on one kind of memory."""

    framework: str
    #: Where it is one of several chips, each in a process of its own.
    chip_processes: "ChipProcesses | None" = None

    def __init__(self, name: str, platform: str = "cpu", kind: str = "", count: int = 1) -> None:
        #: As it was asked for.
        self.name = name
        #: `cpu`, `tpu` or `gpu`: where the memory really is.
        self.platform = platform
        self.kind = kind or platform
        #: How many devices a cache is spread over.
        self.count = count
        #: Whether the native engine can reach tensors by pointer.
        self.addressable = name == "cpu"

    @property
    def hardware(self) -> str:
        """The class of hardware, which is part of a series."""
        if self.platform != "cpu":
            return f"{accelerator_class(self.platform, self.kind)}-{self.count}"
        runtime = "" if self.name == "cpu" else f"-{self.name}"
        return host_hardware() + runtime + (f"-x{self.count}" if self.count > 1 else "")

    @property
    def cache_bytes(self) -> int:
        """The caches between the device's memory and its cores."""
        return host_cache_bytes() if self.platform == "cpu" else self.count * _ASSUMED_CACHE_BYTES

    def describe(self) -> dict[str, JsonValue]:
        return {
            "device": self.name,
            "platform": self.platform,
            "kind": self.kind,
            "count": self.count,
            "hardware": self.hardware,
            "cache_bytes": self.cache_bytes,
        }

    @abstractmethod
    def allocate(self, shape: Sequence[int], dtype: str, num_layers: int, sets: int = 1) -> Cache:
        """A cache with room for `sets` times the blocks of `shape`, which are on axis 0.

        An accelerator's holds integers as wide as `dtype`. They have the same layout, and a TPU
        would change some floats, such as NaNs, by merely moving them.
        """

    def free_bytes(self) -> int | None:
        """The room in an accelerator's memory; None for the host's, or if it does not say."""
        return None

    def require_room(self, nbytes: int, what: str) -> None:
        if (free := self.free_bytes()) is not None and nbytes > free:
            raise UsageError(
                f"{what} needs {nbytes / 2**30:,.1f} GiB of the memory of {self.hardware}, and "
                f"{free / 2**30:,.1f} GiB is free; use fewer layers or blocks"
            )

    @abstractmethod
    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        """Wait for the device's queued work, and until these tensors hold their data.

        JAX and torch_xla can wait for some work only through its results, so pass them.
        """

    @abstractmethod
    def upload(self, values: npt.NDArray[Any]) -> Any:
        """A tensor in memory of its own, on one device, with these values and their type."""

    @abstractmethod
    def download(self, tensor: Any) -> npt.NDArray[np.float32]:
        """A tensor's values."""

    def sweeper(self, nbytes: int) -> Callable[[], None]:
        """A function that rewrites this much of the device's memory, and waits for that."""
        tensor = self.allocate((1, nbytes // 4), "int32", num_layers=1).layers[0]

        def sweep() -> None:
            nonlocal tensor
            tensor += 1
            self.synchronise([tensor])

        return sweep


def split_axis(shape: Sequence[int], devices: int) -> int | None:
    """The axis to split: never that of the blocks, since each device has a piece of each."""
    axes = sorted(range(1, len(shape)), key=lambda axis: axis != _PREFERRED_AXIS)
    return next((axis for axis in axes if shape[axis] % devices == 0), None)


def accelerator_class(platform: str, kind: str) -> str:
    """`tpu-v5e` for "TPU v5 lite", `gpu-nvidia-l4` for "NVIDIA L4"."""
    if platform != "tpu":
        return f"{platform}-{class_name(kind)}"
    generation = re.sub(r"^tpu-?v?", "", class_name(kind))
    return f"tpu-v{_TPU_GENERATIONS.get(generation, generation)}"


def absent(framework: str, name: str, cause: object) -> UsageError:
    first_line = str(cause).strip().partition("\n")[0]
    return UsageError(f"{framework} finds no {name} device on this host: {first_line}")
