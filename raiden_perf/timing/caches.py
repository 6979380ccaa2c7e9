"""Cold caches: how many sets of buffers to rotate through, and the flush."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
import numpy.typing as npt
from pydantic import JsonValue

from raiden_perf.devices import Device
from raiden_perf.devices.host import host_cache_bytes, usable_cpus
from raiden_perf.model.cases import BaseCase

# Real caches do not evict strictly the oldest line, so one cache's worth leaves some behind.
EVICTION_FACTOR = 2
#: More sets than this take longer to make than a case takes to run.
MAX_SETS = 4096


class CachePlan:
    """What a case does about the caches between its calls. Close it when the case ends."""

    def __init__(
        self, sets: int = 1, details: dict[str, JsonValue] | None = None, warning: str = ""
    ) -> None:
        self.sets = sets
        self.details = details or {}
        self.warning = warning
        self._sweeps: list[Callable[[], None]] = []
        self._threads: ThreadPoolExecutor | None = None

    def flush(self) -> None:
        """Evict everything from the caches, if the case flushes."""
        for sweep in self._sweeps:
            sweep()

    def start_flushing(self, device: Device | None) -> None:
        if device is not None and device.platform != "cpu":
            self._sweeps.append(device.sweeper(EVICTION_FACTOR * device.cache_bytes))
        cpus = usable_cpus()
        threads = self._threads = ThreadPoolExecutor(len(cpus), "flush")
        words = EVICTION_FACTOR * host_cache_bytes() // 8
        parts = np.array_split(np.zeros(words, np.uint64), len(cpus))

        def sweep_host() -> None:
            list(threads.map(_sweep_from, cpus, parts))

        self._sweeps.append(sweep_host)

    def close(self) -> None:
        self._sweeps.clear()
        if self._threads is not None:
            self._threads.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def plan_caches(
    case: BaseCase, touched_bytes: int, device: Device | None = None, *, sets: int = 0
) -> CachePlan:
    """Plan for calls that each touch this many bytes. `sets` is a count agreed with a peer."""
    cache_bytes = max(host_cache_bytes(), device.cache_bytes if device else 0)
    details: dict[str, JsonValue] = {}
    warning = ""
    if case.cache_mode != "warm":
        details["cache_bytes"] = cache_bytes
    if case.rotates:
        needed = rotation_count(touched_bytes, cache_bytes)
        sets = details["rotating_sets"] = sets or case.rotating_buffer_size or min(needed, MAX_SETS)
        if (sets - 1) * touched_bytes < cache_bytes and not case.flushes:
            advice = f"{needed} sets, or " if needed <= MAX_SETS else ""
            warning = (
                f"{sets} sets of {touched_bytes} bytes do not outgrow the {cache_bytes} bytes of "
                f"cache, so the calls are not cold; use {advice}the cache mode flush"
            )
    plan = CachePlan(sets if case.rotates else 1, details, warning)
    if case.flushes:
        plan.start_flushing(device)
    return plan


def rotation_count(touched_bytes: int, cache_bytes: int) -> int:
    """Enough sets that, between two uses of one, the others evict it."""
    return 1 + math.ceil(EVICTION_FACTOR * cache_bytes / touched_bytes)


def _sweep_from(cpu: int, words: npt.NDArray[np.uint64]) -> None:
    # Each core has caches of its own, which only work on that core evicts.
    os.sched_setaffinity(0, {cpu})
    # Not a plain fill: large ones use stores that go around the caches.
    words += 1
