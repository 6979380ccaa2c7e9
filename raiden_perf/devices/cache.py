"""A KV cache, wherever it lives, and the filling and checking of its blocks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt
from pydantic import JsonValue

from raiden_perf import native

BlockIds: TypeAlias = npt.NDArray[np.uint32]
#: Some blocks of one layer, in the shape (blocks, bytes of a block).
HostBytes: TypeAlias = npt.NDArray[np.uint8]

_PAGE_BYTES = 4096


class Cache:
    """Layers of equal blocks, in one or more equal sets that a benchmark rotates through.

    The bytes of a sharded block are its pieces from all shards, one after another.
    """

    def __init__(
        self, layers: list[Any], num_blocks: int, block_bytes: int, sets: int, shards: int = 1
    ) -> None:
        #: The framework's own tensors.
        self.layers = layers
        self.num_layers = len(layers)
        #: Of all sets together.
        self.num_blocks = num_blocks
        self.block_bytes = block_bytes
        self.sets = sets
        self.shards = shards
        #: The tensors' own memory where a pointer reaches it. Otherwise use `read` and `write`.
        self.memory: native.BlockCache | None = None
        #: Where the layers are: `cpu`, `tpu` or `gpu`.
        self.platform = "cpu"
        self.details: dict[str, JsonValue] = {}
        self._block_sets: dict[int, BlockSet] = {}

    def block_set(self, index: int) -> BlockSet:
        if not 0 <= index < self.sets:
            raise IndexError(f"the cache has {self.sets} sets, so there is no set {index}")
        if self.memory is None:
            # Not kept: it refers to the cache, and the cycle would hold the device's memory.
            return self._blocks_without_pointer(self._ids(index))
        if index not in self._block_sets:
            self._block_sets[index] = _HostBlockSet(self.memory, self.shards, self._ids(index))
        return self._block_sets[index]

    def read(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        """Copy blocks into `host` through the framework, and wait. Any thread may call."""
        raise NotImplementedError

    def write(self, layer: int, block_ids: BlockIds, host: HostBytes) -> None:
        """Copy blocks from `host` through the framework, and wait. Any thread may call."""
        raise NotImplementedError

    def synchronise(self) -> None:
        """Wait until the layers hold their data."""

    def hold_in_place(self) -> None:
        """Note that an engine has the layers' addresses, so that `write` must not move them."""

    @functools.cached_property
    def staging(self) -> native.BlockCache:
        """Host memory for one layer of one set."""
        return native.BlockCache.allocate(1, self.num_blocks // self.sets, self.block_bytes)

    def _blocks_without_pointer(self, ids: BlockIds) -> BlockSet:
        return StagedBlockSet(self, ids)

    def _ids(self, index: int) -> BlockIds:
        count = self.num_blocks // self.sets
        return np.arange(index * count, (index + 1) * count, dtype=np.uint32)


class HostCache(Cache):
    """A cache in plain host memory."""

    def __init__(self, memory: native.BlockCache, sets: int = 1) -> None:
        layers = [memory.layer(index) for index in range(memory.num_layers)]
        super().__init__(layers, memory.num_blocks, memory.block_bytes, sets)
        self.memory = memory


class BlockSet(Protocol):
    """The same consecutive blocks of every layer. Its methods count them from 0."""

    #: What the cache calls these blocks.
    ids: BlockIds

    def fill(self, seed: int) -> None:
        """Write words that depend on seed, layer, block and offset, whatever the dtype."""

    def poison(self) -> None:
        """Write bytes that no pattern has."""

    def verify(
        self,
        seed: int,
        source_blocks: BlockIds | None = None,
        destination_blocks: BlockIds | None = None,
    ) -> native.Mismatch | None:
        """Check that each destination block has the bits that `fill` gave its source block."""


class _HostBlockSet:
    def __init__(self, memory: native.BlockCache, shards: int, ids: BlockIds) -> None:
        self.ids = ids
        self._memory = memory
        self._shards = shards

    @functools.cached_property
    def _window(self) -> native.BlockCache:
        rows = as_slice(self.ids)
        layers: list[Sequence[HostBytes]] = [
            [self._memory.layer(layer, shard)[rows] for shard in range(self._shards)]
            for layer in range(self._memory.num_layers)
        ]
        return native.BlockCache(layers, len(self.ids))

    def fill(self, seed: int) -> None:
        native.fill_pattern(self._window, seed)

    def poison(self) -> None:
        native.poison(self._window)

    def poison_each_page(self) -> None:
        for layer in range(self._window.num_layers):
            for shard in range(self._shards):
                self._window.layer(layer, shard)[:, ::_PAGE_BYTES] = native.POISON_BYTE

    def verify(
        self,
        seed: int,
        source_blocks: BlockIds | None = None,
        destination_blocks: BlockIds | None = None,
    ) -> native.Mismatch | None:
        return native.verify_pattern(self._window, seed, source_blocks, destination_blocks)


class StagedBlockSet:
    """Reaches the blocks through one layer's worth of host memory."""

    def __init__(self, cache: Cache, ids: BlockIds) -> None:
        self.ids = ids
        self._cache = cache

    def fill(self, seed: int) -> None:
        staging = self._cache.staging
        for layer in range(self._cache.num_layers):
            native.fill_pattern(staging, seed, first_layer=layer)
            self._cache.write(layer, self.ids, staging.layer(0))

    def poison(self) -> None:
        staging = self._cache.staging
        native.poison(staging)
        for layer in range(self._cache.num_layers):
            self._cache.write(layer, self.ids, staging.layer(0))

    def verify(
        self,
        seed: int,
        source_blocks: BlockIds | None = None,
        destination_blocks: BlockIds | None = None,
    ) -> native.Mismatch | None:
        staging = self._cache.staging
        for layer in range(self._cache.num_layers):
            self._cache.read(layer, self.ids, staging.layer(0))
            mismatch = native.verify_pattern(
                staging, seed, source_blocks, destination_blocks, first_layer=layer
            )
            if mismatch is not None:
                return mismatch
        return None


def spoil(blocks: BlockSet) -> None:
    """Make these blocks fail a check, and so any copy of them that has not ended, at least cost."""
    if isinstance(blocks, _HostBlockSet):
        blocks.poison_each_page()
    else:
        blocks.poison()


def as_slice(block_ids: BlockIds) -> slice | None:
    """The blocks as a slice, if they are consecutive."""
    if (np.diff(block_ids.astype(np.int64)) != 1).any():
        return None
    return slice(int(block_ids[0]), int(block_ids[-1]) + 1)
