"""Finding TPU Sync, starting its managers and waiting for them."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from pydantic import JsonValue

from raiden_perf import native
from raiden_perf.errors import RunError

# The newest name first.
PACKAGES = ("tpu_sync", "tpu_raiden")
# A sleep lasts at least the kernel's 50 µs of timer slack, which is 1 % of this.
_SPIN_NS = 5_000_000
_SLEEP_S = 1e-6
# The manager reports its own time-out, with a cause, if it is given the time to.
_GRACE_S = 1.0


def version(framework: str) -> str | None:
    """The installed wheel's version. The modules have none, and a source tree has no wheel."""
    for name in PACKAGES:
        for distribution in metadata.distributions(name=f"{name}_{framework}"):
            return distribution.version
    return None


def describe(package: str, framework: str) -> dict[str, JsonValue]:
    return {"package": package, "version": version(framework)}


def wrapper_name(package: str, framework: str) -> str:
    return f"{package}.api.{framework}.kv_cache_manager"


def has_module(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except ModuleNotFoundError:
        return False


class Poller:
    """Waits by asking, since TPU Sync's only blocking wait has no time-out."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._waits = 0
        self._last_gaps_ns = 0

    @property
    def resolution_ns(self) -> int:
        """The mean time between a wait's last two questions: what a sample may be too long by."""
        return self._last_gaps_ns // max(self._waits, 1)

    def until(self, is_done: Callable[[], bool], what: str) -> None:
        start = previous = asked = time.perf_counter_ns()
        while not is_done():
            if asked - start > (self._timeout_s + _GRACE_S) * 1e9:
                raise RunError(f"TPU Sync did not finish {what} in {self._timeout_s:g} s")
            if asked - start > _SPIN_NS:
                time.sleep(_SLEEP_S)
            previous, asked = asked, time.perf_counter_ns()
        self._waits += 1
        self._last_gaps_ns += time.perf_counter_ns() - previous


class Manager:
    """A `KVCacheManager` over a framework's layers. `mode` chooses copies or reads."""

    def __init__(
        self, package: str, framework: str, layers: list[Any], timeout_s: float, **mode: int
    ) -> None:
        self.poller = Poller(timeout_s)
        self._details = describe(package, framework)
        in_shards = framework == "torch" and "host_blocks_to_allocate" in mode
        try:
            self.api = importlib.import_module(wrapper_name(package, framework)).KVCacheManager(
                kv_caches=[[layer] if in_shards else layer for layer in layers],
                local_control_port=0,
                timeout_s=timeout_s,
                # With the lock, the buffers could not be refilled in place between iterations.
                unsafe_skip_buffer_lock=True,
                **mode,
            )
        except (ImportError, RuntimeError, TypeError, ValueError) as error:
            raise RunError(f"{package} cannot start for {framework}: {error}") from None

    @property
    def details(self) -> dict[str, JsonValue]:
        return self._details | {"poll_resolution_ns": self.poller.resolution_ns}

    def copy(self, verb: str, source: list[int], destination: list[int], sizes: list[int]) -> None:
        """`d2h` or `h2d` of runs of blocks, in every layer."""
        start = getattr(self.api, verb)
        try:
            future = start(src_offsets=source, dst_offsets=destination, copy_sizes=sizes)
            self.poller.until(future.IsReady, verb)
            future.Await()
        except RuntimeError as error:
            raise RunError(f"TPU Sync's {verb} failed: {error}") from None

    def close(self) -> None:
        # It has no close(): its threads and ports go with the last reference.
        self.api = None


def host_pool(
    compiled: Any, num_layers: int, num_blocks: int, block_bytes: int
) -> native.BlockCache:
    """The host memory of one of its compiled torch managers, which it keeps alive."""
    regions = []
    for layer in range(num_layers):
        # Until pools are registered, each layer is one.
        first = compiled.get_pool_block_ref_native(pool_idx=layer, shard_idx=0, block_id=0)
        if first["block_stride_bytes"] != block_bytes:
            raise RunError(
                f"TPU Sync pads blocks of {block_bytes} bytes to {first['block_stride_bytes']}, so "
                "they cannot be filled; use a shape whose last axis is a multiple of 128"
            )
        regions.append(native.Region(first["ptr"], num_blocks * block_bytes, compiled))
    return native.BlockCache(regions, num_blocks)
