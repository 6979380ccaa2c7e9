"""A host's chips as one device, though each is in a process of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from raiden_perf.devices.base import Device, split_axis
from raiden_perf.devices.cache import Cache
from raiden_perf.devices.chip_processes import Chip, ChipProcesses


class AllChips(Device):
    """Its tensors are out of this process's reach: `processes` works on them where they are."""

    def __init__(self, processes: ChipProcesses) -> None:
        first = processes.first.device
        super().__init__(first.name, first.platform, first.kind, processes.count)
        self.framework = first.framework
        self.processes = processes

    def free_bytes(self) -> int | None:
        each = self.processes.first.device.free_bytes()
        return None if each is None else self.count * each

    def synchronise(self, tensors: Sequence[Any] = ()) -> None:
        """A process answers only when its work has ended."""

    def sweeper(self, nbytes: int) -> Callable[[], None]:
        self.processes.each(_make_sweeper, nbytes // self.count)

        def sweep() -> None:
            self.processes.each(_sweep)

        return sweep

    def allocate(self, shape: Sequence[int], dtype: str, num_layers: int, sets: int = 1) -> Cache:
        raise NotImplementedError

    def upload(self, values: npt.NDArray[Any]) -> Any:
        raise NotImplementedError

    def download(self, tensor: Any) -> npt.NDArray[np.float32]:
        raise NotImplementedError


def spread_over_chips(device: Device, shape: Sequence[int]) -> Device:
    """All the chips of a device's host, if it has only one of them and the shape can be split."""
    processes = device.chip_processes
    if processes is None or split_axis(shape, processes.count) is None:
        return device
    return AllChips(processes)


def _make_sweeper(chip: Chip, nbytes: int) -> None:
    """It is kept for the next case, which would make the same."""
    if "sweep" not in chip.held:
        chip.held["sweep"] = chip.device.sweeper(nbytes)


def _sweep(chip: Chip) -> None:
    chip.held["sweep"]()
