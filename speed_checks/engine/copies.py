"""Host copies: the engine's, and each way in which NumPy and torch can do the same."""

import importlib
import importlib.util
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from raiden_perf import _native

from .commands import BenchError, Work

_ROUNDS = 9
_CORES = len(os.sched_getaffinity(0))
Way = Callable[[], object]


class Copy:
    """Two caches, and the blocks that go from one to the other."""

    def __init__(self, num_layers: int, work: Work, scattered: bool) -> None:
        # A paged cache moves some of its blocks, not all.
        pool_blocks = 2 * work.num_blocks if scattered else work.num_blocks
        self.source, self.destination = (
            _native.BlockCache.allocate(num_layers, pool_blocks, work.block_bytes) for _ in range(2)
        )
        _native.fill_pattern(self.source, 1)
        self.scattered = scattered
        self.payload_bytes = num_layers * work.nbytes
        arrange = np.random.default_rng(0).permutation if scattered else np.arange
        self.from_ids, self.to_ids = (arrange(pool_blocks)[: work.num_blocks] for _ in range(2))
        self.layers = [
            (self.source.layer(layer).view(np.int64), self.destination.layer(layer).view(np.int64))
            for layer in range(num_layers)
        ]
        # Gathering through a buffer that stays in the CPU's cache beats a full-size temporary.
        self.packet_blocks = max(1, 2**19 // work.block_bytes)

    def ways(self) -> Iterator[tuple[str, Way]]:
        copier = _native.Copier()
        yield (
            "native",
            lambda: copier.copy(self.source, self.destination, self.from_ids, self.to_ids),
        )
        yield from self._numpy_ways()
        if importlib.util.find_spec("torch"):
            yield from self._torch_ways()

    def _numpy_ways(self) -> Iterator[tuple[str, Way]]:
        pool = ThreadPoolExecutor(_CORES)

        def spread(way: Callable[[int, int], None], threads: int) -> None:
            list(pool.map(way, range(threads), [threads] * threads))

        for way in (self.by_blocks, self.by_packets) if self.scattered else (self.by_layers,):
            for threads in sorted({1, _CORES}):
                name = f"NumPy {way.__name__.replace('_', ' ')} (threads: {threads})"
                yield name, partial(spread, way, threads)

    def by_layers(self, part: int, parts: int) -> None:
        for source, destination in self.layers[part::parts]:
            np.copyto(destination, source)

    def by_blocks(self, part: int, parts: int) -> None:
        pairs = np.column_stack([self.from_ids, self.to_ids])[part::parts].tolist()
        for source, destination in self.layers:
            for from_id, to_id in pairs:
                destination[to_id] = source[from_id]

    def by_packets(self, part: int, parts: int) -> None:
        step = self.packet_blocks
        for source, destination in self.layers:
            for at in range(part * step, len(self.from_ids), parts * step):
                destination[self.to_ids[at : at + step]] = source[self.from_ids[at : at + step]]

    def _torch_ways(self) -> Iterator[tuple[str, Way]]:
        torch = importlib.import_module("torch")
        tensors = [tuple(map(torch.from_numpy, layer)) for layer in self.layers]
        if not self.scattered:
            yield "torch copy_", lambda: [to.copy_(source) for source, to in tensors]
            return

        def packets(from_ids: Any, to_ids: Any, buffer: Any) -> None:
            for source, destination in tensors:
                for gathered, scattered in zip(from_ids, to_ids, strict=True):
                    torch.index_select(source, 0, gathered, out=buffer)
                    destination.index_copy_(0, scattered, buffer)

        for blocks in (2 * self.packet_blocks, 16 * self.packet_blocks):
            ids = [torch.from_numpy(ids).split(blocks) for ids in (self.from_ids, self.to_ids)]
            buffer = torch.empty((blocks, tensors[0][0].shape[1]), dtype=torch.int64)
            yield f"torch by {blocks} blocks", partial(packets, ids[0], ids[1], buffer)

    def rates(self) -> dict[str, float]:
        """Bytes a second of each way: interleaved, and verified every time."""
        ways = dict(self.ways())
        samples: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(_ROUNDS):
            for name, way in ways.items():
                _native.poison(self.destination)
                start = time.perf_counter()
                way()
                samples[name].append(time.perf_counter() - start)
                if bad := _native.verify_pattern(self.destination, 1, self.from_ids, self.to_ids):
                    raise BenchError(f"{name}: {bad}")
        return {name: self.payload_bytes / statistics.median(samples[name]) for name in ways}
