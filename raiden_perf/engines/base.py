"""What an engine offers: copies within one host, and reads from another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import JsonValue

from raiden_perf.devices import Device
from raiden_perf.devices.cache import BlockIds, BlockSet
from raiden_perf.model.cases import DmaCase


class Unsupported(Exception):
    """The platform lacks this engine. The message is the reason."""


class Engine:
    @property
    def details(self) -> dict[str, JsonValue]:
        """How it ran; complete once it has."""
        return {}

    def close(self) -> None:
        """Stop its threads and close its sockets."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Dma(Engine, ABC):
    """Copies a set of blocks between a device and the host. It owns the sets on both."""

    def __init__(self, case: DmaCase) -> None:
        #: The device block that each host block comes from, and goes to; None is its own.
        #: They differ, so that an engine that ignores both does not survive a round trip.
        self.d2h_order = shuffled_blocks(case.num_blocks, seed=1) if case.scatter else None
        self.h2d_order = shuffled_blocks(case.num_blocks, seed=2) if case.scatter else None

    @abstractmethod
    def d2h(self, buffer_set: int) -> None:
        """Copy a set to the host, and return when the copy has ended."""

    @abstractmethod
    def h2d(self, buffer_set: int) -> None:
        """Copy a set to the device, and return when the copy has ended."""

    @abstractmethod
    def device_set(self, buffer_set: int) -> BlockSet:
        """A set's blocks on the device. Ask again after `h2d`, which may replace them."""

    def host_set(self, buffer_set: int) -> BlockSet | None:
        """A set's blocks on the host; None if only a round trip can show them."""
        return None


class ManagerDma(Dma):
    """Copies by a KV-cache manager, whose one cache and one host pool hold all the sets."""

    def __init__(self, case: DmaCase, device: Device, sets: int) -> None:
        super().__init__(case)
        self._cache = device.allocate(case.shape, case.dtype, case.num_layers, sets)
        # Made now, so that the timer sees only the copy.
        self._d2h_runs = [_runs(index, case.num_blocks, self.d2h_order) for index in range(sets)]
        self._h2d_runs = [_runs(index, case.num_blocks, self.h2d_order) for index in range(sets)]

    def device_set(self, buffer_set: int) -> BlockSet:
        return self._cache.block_set(buffer_set)


@dataclass(frozen=True)
class Endpoint:
    """Where a sender serves reads: "ip:port", or "[ip]:port"."""

    address: str
    #: The shards that TPU Sync serves there.
    shards: tuple[int, ...] = ()
    #: The reader's end of the link, for the native engine; TPU Sync chooses its own.
    local_address: str = ""
    interface: str = ""
    numa_node: int = -1


class Transfer(Engine, ABC):
    """One side of reads between two caches, in TPU Sync's verbs. Failures are RunError."""

    @property
    @abstractmethod
    def endpoints(self) -> list[Endpoint]: ...

    @abstractmethod
    def register_read(self, req_id: str, uuid: int, block_ids: BlockIds) -> bool:
        """Allow one read of these blocks, under a fresh uuid. False: there is nothing to send."""

    @abstractmethod
    def start_read(
        self,
        req_id: str,
        uuid: int,
        remote: Sequence[Endpoint],
        remote_block_ids: BlockIds,
        local_block_ids: BlockIds,
    ) -> None:
        """Begin a read that the sender has allowed."""

    @abstractmethod
    def poll_stats(self) -> tuple[list[str], list[str], list[str]]:
        """Take the requests that were sent, were received and failed. Each is given once."""

    @abstractmethod
    def wait(self, req_id: str) -> dict[str, int]:
        """Take one request's outcome, and return each hop's busy nanoseconds if they are known.

        Only the receiver's outcome is a verdict: TPU Sync may report a failed send as sent.
        """


def shuffled_blocks(count: int, seed: int) -> BlockIds:
    """An order of blocks that is the same on every host and night."""
    # Unlike Generator, RandomState promises the same stream in every version of NumPy.
    return np.random.RandomState(seed).permutation(count).astype(np.uint32)


def _runs(
    buffer_set: int, num_blocks: int, order: BlockIds | None
) -> tuple[list[int], list[int], list[int]]:
    """A set's copy as device offsets, host offsets and sizes: one run, or one for each block."""
    first = buffer_set * num_blocks
    if order is None:
        return [first], [first], [num_blocks]
    return (first + order).tolist(), list(range(first, first + num_blocks)), [1] * num_blocks
