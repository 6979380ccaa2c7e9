"""An engine's copies on all of a host's chips at once, each in its own process with its share."""

import gc
import statistics
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from pydantic import JsonValue

from raiden_perf.devices import BlockSet, Device
from raiden_perf.devices.all_chips import AllChips
from raiden_perf.devices.base import split_axis
from raiden_perf.devices.cache import BlockIds
from raiden_perf.devices.chip_processes import Chip, ChipProcesses
from raiden_perf.engines.base import Dma
from raiden_perf.model.geometry import TensorCase

C = TypeVar("C", bound=TensorCase)

_EMPTY_CALLS = 9


class SpreadDma(Dma):
    """A copy has ended when the last chip's has."""

    def __init__(
        self, name: str, case: C, device: AllChips, open_share: Callable[[C, Device], Dma]
    ) -> None:
        """`open_share` opens the engine in each process, so it must be picklable."""
        super().__init__(case)
        self._name, self._processes = name, device.processes
        self._ids = np.arange(case.num_blocks, dtype=np.uint32)
        axis = split_axis(case.shape, device.count)
        shape = tuple(n // device.count if at == axis else n for at, n in enumerate(case.shape))
        share = case.model_copy(update={"shape": shape})
        try:
            self._processes.each(_open, name, open_share, share)
        except BaseException:
            self.close()
            raise
        barrier_ns = statistics.median_low(self._time_nothing() for _ in range(_EMPTY_CALLS))
        self._details = {"shards": device.count, "shard_axis": axis, "barrier_ns": barrier_ns}

    @property
    def details(self) -> dict[str, JsonValue]:
        first: Dma = self._processes.first.held[self._name]
        return first.details | self._details

    def d2h(self, buffer_set: int) -> None:
        self._processes.each(_d2h, self._name, buffer_set)

    def h2d(self, buffer_set: int) -> None:
        self._processes.each(_h2d, self._name, buffer_set)

    def device_set(self, buffer_set: int) -> BlockSet:
        return _SpreadBlockSet(self._processes, (self._name, buffer_set), self._ids)

    def close(self) -> None:
        self._processes.each(_close, self._name)

    def _time_nothing(self) -> int:
        start_ns = time.perf_counter_ns()
        self._processes.each(_nothing)
        return time.perf_counter_ns() - start_ns


class _SpreadBlockSet:
    def __init__(self, processes: ChipProcesses, which: tuple[str, int], ids: BlockIds) -> None:
        self.ids = ids
        self._processes, self._which = processes, which

    def fill(self, seed: int) -> None:
        self._processes.each(_fill, *self._which, seed)

    def poison(self) -> None:
        self._processes.each(_poison, *self._which)

    def verify(
        self,
        seed: int,
        source_blocks: BlockIds | None = None,
        destination_blocks: BlockIds | None = None,
    ) -> Any:
        found = self._processes.each(_verify, *self._which, seed, source_blocks, destination_blocks)
        return next(filter(None, found), None)


def _open(chip: Chip, name: str, open_share: Callable[[C, Device], Dma], share: C) -> None:
    chip.held[name] = open_share(share, chip.device)


def _close(chip: Chip, name: str) -> None:
    if name in chip.held:
        chip.held.pop(name).close()
    # Frameworks keep tensors in cycles, which would hold this case's memory.
    gc.collect()


def _nothing(chip: Chip) -> None:
    pass


def _d2h(chip: Chip, name: str, buffer_set: int) -> None:
    chip.held[name].d2h(buffer_set)


def _h2d(chip: Chip, name: str, buffer_set: int) -> None:
    chip.held[name].h2d(buffer_set)


def _fill(chip: Chip, name: str, buffer_set: int, seed: int) -> None:
    # A pattern of its own, so that one chip's bytes cannot pass for another's.
    chip.held[name].device_set(buffer_set).fill(seed + chip.rank)


def _poison(chip: Chip, name: str, buffer_set: int) -> None:
    chip.held[name].device_set(buffer_set).poison()


def _verify(chip: Chip, name: str, buffer_set: int, seed: int, *orders: BlockIds | None) -> str:
    mismatch = chip.held[name].device_set(buffer_set).verify(seed + chip.rank, *orders)
    return "" if mismatch is None else f"on chip {chip.rank}, {mismatch}"
