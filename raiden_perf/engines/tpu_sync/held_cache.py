"""A manager copies the buffers that a cache had when it was made, so a refill must keep them."""

from __future__ import annotations

import math
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, cast

import numpy as np
import numpy.typing as npt

from raiden_perf import native
from raiden_perf.devices import Cache
from raiden_perf.devices.cache import BlockIds
from raiden_perf.devices.host import require_lockable
from raiden_perf.engines.tpu_sync.library import Manager, host_pool
from raiden_perf.errors import RunError

if TYPE_CHECKING:
    from raiden_perf.devices.torch_device import TorchCache


def manage(
    package: str, framework: str, cache: Cache, timeout_s: float, **mode: int
) -> tuple[Manager, ExitStack]:
    """A manager of the cache, and what closes it."""
    set_blocks = cache.num_blocks // cache.sets
    if cache.platform == "tpu":
        blocks = mode.get("host_blocks_to_allocate") or mode["max_blocks"] * mode["num_slots"]
        blocks += set_blocks + 1 if framework == "torch" else 0
        require_lockable(blocks * cache.num_layers * cache.block_bytes, "TPU Sync")
    cache.hold_in_place()
    with ExitStack() as stack:
        manager = Manager(package, framework, cache.layers, timeout_s, **mode)
        stack.callback(manager.close)
        if framework == "torch":
            writer = Manager(
                package, framework, cache.layers, timeout_s, host_blocks_to_allocate=set_blocks + 1
            )
            refiller = stack.enter_context(closing(_Refiller(writer, cache)))
            cast("TorchCache", cache).refill_by(refiller)
        return manager, stack.pop_all()


class _Refiller:
    """torch_tpu gives a tensor a new buffer at each write, so a second manager does the writing.

    Its pool has a set's blocks, and after them one of poison. The timed manager's pool is not
    used, where the pattern could then pass for the work of a copy.
    """

    def __init__(self, manager: Manager, cache: Cache) -> None:
        self._manager = manager
        self._count = cache.num_blocks // cache.sets
        pool = host_pool(manager.api._impl, cache.num_layers, self._count + 1, cache.block_bytes)
        native.poison(pool)
        layers = [pool.layer(layer)[: self._count] for layer in range(cache.num_layers)]
        self._pool = native.BlockCache(layers, self._count)
        self.element_order = self._find_element_order(cache)

    def fill(self, ids: BlockIds, seed: int) -> None:
        native.fill_pattern(self._pool, seed)
        self._manager.copy("h2d", [0], [int(ids[0])], [len(ids)])

    def poison(self, ids: BlockIds) -> None:
        self._manager.copy("h2d", [self._count] * len(ids), ids.tolist(), [1] * len(ids))

    def close(self) -> None:
        del self._pool
        self._manager.close()

    def _find_element_order(self, cache: Cache) -> npt.NDArray[np.int64]:
        """Send each element its own number, a digit at a time, and see where torch finds it."""
        count = math.prod(cache.layers[0].shape[1:])
        digit = np.dtype(f"u{cache.block_bytes // count}")
        first, seen = np.zeros(1, np.uint32), np.empty((1, count), digit)
        numbers, order = np.arange(count), np.zeros(count, np.int64)
        for shift in range(0, count.bit_length(), 8 * digit.itemsize):
            self._pool.layer(0)[0] = (numbers >> shift).astype(digit).view(np.uint8)
            self._manager.copy("h2d", [0], [0], [1])
            cache.read(0, first, seen.view(np.uint8))
            order |= seen[0].astype(np.int64) << shift
        if order.max() >= count or not np.bincount(order, minlength=count).all():
            raise RunError(
                "a block that TPU Sync copied to the device is not in torch's tensor: its h2d is "
                f"broken, or the device pads or reorders the shape {tuple(cache.layers[0].shape)}"
            )
        return order
