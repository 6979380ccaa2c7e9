"""A cache whose device makes and checks the pattern itself, so that no byte visits the host."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import numpy.typing as npt

from raiden_perf import native
from raiden_perf.devices.cache import BlockIds, BlockSet, Cache
from raiden_perf.devices.pattern import Keys, block_keys
from raiden_perf.errors import RunError


class AcceleratorCache(Cache):
    """These methods take consecutive blocks, and return when their work has ended."""

    def fill_layer(self, layer: int, ids: BlockIds, keys: Keys) -> None:
        raise NotImplementedError

    def poison_layer(self, layer: int, ids: BlockIds) -> None:
        raise NotImplementedError

    def differing_blocks(self, layer: int, ids: BlockIds, keys: Keys) -> npt.NDArray[np.bool_]:
        """Whether each block has any bit that its key's pattern has not."""
        raise NotImplementedError

    def _blocks_without_pointer(self, ids: BlockIds) -> BlockSet:
        return AcceleratorBlockSet(self, ids)


class AcceleratorBlockSet:
    def __init__(self, cache: AcceleratorCache, ids: BlockIds) -> None:
        self.ids = ids
        self._cache = cache

    def fill(self, seed: int) -> None:
        keys = block_keys(seed, self._cache.num_layers, np.arange(len(self.ids)))
        for layer in range(self._cache.num_layers):
            self._cache.fill_layer(layer, self.ids, keys[layer])

    def poison(self) -> None:
        for layer in range(self._cache.num_layers):
            self._cache.poison_layer(layer, self.ids)

    def verify(
        self,
        seed: int,
        source_blocks: BlockIds | None = None,
        destination_blocks: BlockIds | None = None,
    ) -> native.Mismatch | None:
        given = [ids for ids in (source_blocks, destination_blocks) if ids is not None]
        in_order = np.arange(len(given[0] if given else self.ids))
        destinations = in_order if destination_blocks is None else destination_blocks
        source_of = np.zeros(len(self.ids), np.int64)
        source_of[destinations] = in_order if source_blocks is None else source_blocks
        keys = block_keys(seed, self._cache.num_layers, source_of)
        for layer in range(self._cache.num_layers):
            if self._cache.differing_blocks(layer, self.ids, keys[layer])[destinations].any():
                # Only now does a layer go to the host, which names the byte.
                mismatch = native.verify_pattern(
                    self._on_host(layer), seed, source_blocks, destination_blocks, first_layer=layer
                )
                if mismatch is None:
                    raise RunError(
                        f"the device finds layer {layer} damaged and the host then finds it "
                        "sound: a copy ended after it was reported done, or the device miscomputes"
                    )
                return mismatch
        return None

    def _on_host(self, layer: int) -> native.BlockCache:
        self._cache.read(layer, self.ids, self._cache.staging.layer(0))
        return self._cache.staging


class Refiller(Protocol):
    """Writes a cache's blocks from the host, for a framework that cannot write them in place."""

    #: For each element of a block, which of the host's it gets: the device's tiling.
    element_order: npt.NDArray[np.int64]

    def fill(self, ids: BlockIds, seed: int) -> None: ...

    def poison(self, ids: BlockIds) -> None: ...


class RefilledBlockSet(AcceleratorBlockSet):
    """A refiller writes these blocks, and the framework, which owes it nothing, checks them."""

    def __init__(self, cache: AcceleratorCache, ids: BlockIds, refiller: Refiller) -> None:
        super().__init__(cache, ids)
        self._refiller = refiller

    def fill(self, seed: int) -> None:
        self._refiller.fill(self.ids, seed)

    def poison(self) -> None:
        self._refiller.poison(self.ids)

    def _on_host(self, layer: int) -> native.BlockCache:
        staging, order = super()._on_host(layer), self._refiller.element_order
        elements = staging.layer(0).view(f"u{self._cache.block_bytes // len(order)}")
        elements[:, order] = elements.copy()
        return staging
