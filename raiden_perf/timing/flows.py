"""The reads between one sender and one receiver, many at a time."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from raiden_perf.engines import Move, Transfer, shuffled_blocks
from raiden_perf.errors import RunError
from raiden_perf.model.base import Model
from raiden_perf.timing.loop import Iteration

# The engine reports its own time-out, with a cause, if it is given the time to.
_GRACE_S = 5.0


@dataclass(frozen=True)
class Load:
    """One batch of reads, and when each is due."""

    #: Of each read, in a layer. Each has blocks of its own, so that all can be verified.
    read_blocks: tuple[int, ...]
    #: The next read is due when one ends...
    concurrency: int = 1
    #: ...unless they arrive at this many a second, whatever becomes of the earlier ones.
    request_rate: float | None = None
    seed: int = 0

    @property
    def in_flight(self) -> int:
        """The most reads that can be under way."""
        return len(self.read_blocks) if self.request_rate else self.concurrency

    def schedule(self, batch: int, flow: int) -> tuple[list[int], list[int]]:
        """The reads in the order in which they arrive, and when the first or all of them do."""
        count = len(self.read_blocks)
        # Unlike Generator, RandomState promises the same stream in every version of NumPy.
        random = np.random.RandomState([self.seed, batch, flow])
        order = random.permutation(count).tolist()
        if self.request_rate is None:
            return order, [0] * self.concurrency
        # A Poisson process, given its count. So every batch offers exactly the rate.
        times = np.cumsum(random.exponential(size=count))
        due_ns = times / times[-1] * count / self.request_rate * 1e9
        return order, due_ns.astype(np.int64).tolist()


class BatchTimes(Model):
    elapsed_ns: int
    #: From when each read was due, in the order of `Load.read_blocks`.
    latencies_ns: list[int]


class Flow:
    """One side's part. `index` tells it from the case's other flows."""

    def __init__(
        self, transfer: Transfer, load: Load, index: int, *, scatter: bool, timeout_s: float
    ) -> None:
        self.transfer = transfer
        self._load, self._index, self._timeout_s = load, index, timeout_s
        count = sum(load.read_blocks)
        self._orders = [
            shuffled_blocks(count, seed) if scatter else np.arange(count, dtype=np.uint32)
            for seed in (1, 2)
        ]
        self._moves: list[Move] = []
        self._schedule: tuple[list[int], list[int]] = ([], [])

    def fill(self, batch: Iteration) -> None:
        self.transfer.cache.block_set(batch.buffer_set).fill(self._seed(batch))

    def poison(self, batch: Iteration) -> None:
        self.transfer.cache.block_set(batch.buffer_set).poison()

    def verify(self, batch: Iteration) -> object:
        blocks = self.transfer.cache.block_set(batch.buffer_set)
        return blocks.verify(self._seed(batch), *self._orders)

    def plan(self, batch: Iteration) -> None:
        """Make a batch's reads ready, before the timer starts."""
        ids, count = (
            self.transfer.cache.block_set(batch.buffer_set).ids,
            len(self._load.read_blocks),
        )
        cuts = list(accumulate(self._load.read_blocks[:-1]))
        sources, destinations = (np.split(ids[order], cuts) for order in self._orders)
        self._moves = [
            Move(
                number=batch.number * count + read,
                uuid=(self._seed(batch) >> 1) + read + 1,
                buffer_set=batch.buffer_set * count + read,
                source_blocks=sources[read],
                destination_blocks=destinations[read],
            )
            for read in range(count)
        ]
        self._schedule = self._load.schedule(batch.number, self._index)

    def arm(self) -> None:
        for move in self._moves:
            self.transfer.arm(move)

    def finish(self) -> None:
        for move in self._moves:
            self.transfer.finish(move)

    def run(self) -> BatchTimes:
        order, due_ns = self._schedule[0], list(self._schedule[1])
        latencies_ns = [0] * len(order)
        under_way: dict[int, int] = {}  # A move's number: its place in the order.
        started, start_ns = 0, time.perf_counter_ns()
        while started < len(order) or under_way:
            now_ns = time.perf_counter_ns() - start_ns
            next_ns = due_ns[started] if started < min(len(due_ns), len(order)) else None
            if next_ns is not None and next_ns <= now_ns:
                move = self._moves[order[started]]
                self.transfer.start(move)
                under_way[move.number] = started
                started += 1
                continue
            ended = self._wait(None if next_ns is None else (next_ns - now_ns) / 1e9)
            now_ns = time.perf_counter_ns() - start_ns
            for place in map(under_way.pop, ended):
                latencies_ns[order[place]] = max(now_ns - due_ns[place], 1)
                if self._load.request_rate is None:
                    due_ns.append(now_ns)
        return BatchTimes(elapsed_ns=now_ns, latencies_ns=latencies_ns)

    def _wait(self, until_next_s: float | None) -> Sequence[int]:
        if until_next_s is not None:
            return self.transfer.take_ended(until_next_s)
        if ended := self.transfer.take_ended(self._timeout_s + _GRACE_S):
            return ended
        raise RunError(f"no read ended within {self._timeout_s:g} s")

    def _seed(self, batch: Iteration) -> int:
        # One sender's bytes must not pass for another's.
        return batch.seed ^ (self._index << 32)
