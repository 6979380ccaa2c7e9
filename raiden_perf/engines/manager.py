"""What the engines that are KV-cache managers share: TPU Sync's verbs, which ours has too."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raiden_perf.devices import Cache, Device
from raiden_perf.devices.cache import BlockIds, BlockSet
from raiden_perf.engines.base import Dma, Move, Transfer
from raiden_perf.model.geometry import TensorCase


class ManagerDma(Dma):
    """Copies by a KV-cache manager, whose one cache and one host pool hold all the sets."""

    def __init__(self, case: TensorCase, device: Device, sets: int) -> None:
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


class ManagerRead(Transfer):
    """One side of reads between two caches, in TPU Sync's verbs."""

    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        #: Where the receiver reads from, once it has connected.
        self.remote: list[Endpoint] = []
        self._hop_busy_ns: dict[str, int] = {}

    def handshake(self) -> bytes:
        return json.dumps([(end.address, end.shards) for end in self.endpoints]).encode()

    def connect(self, handshake: bytes) -> None:
        self.remote = [Endpoint(text, tuple(shards)) for text, shards in json.loads(handshake)]

    def arm(self, move: Move) -> None:
        self.register_read(request_id(move), move.uuid, move.source_blocks)

    def start(self, move: Move) -> None:
        req_id = request_id(move)
        self.start_read(req_id, move.uuid, self.remote, move.source_blocks, move.destination_blocks)

    def run(self, move: Move) -> None:
        self.start(move)
        self._hop_busy_ns = self.wait(request_id(move))

    def take_ended(self, timeout_s: float) -> Sequence[int]:
        ended = self.wait_any(timeout_s)
        for req_id in ended:
            self.wait(req_id)
        return [int(req_id.rpartition("-")[2]) for req_id in ended]

    def finish(self, move: Move) -> None:
        self.wait(request_id(move))

    def hop_busy_ns(self, move: Move) -> Mapping[str, int]:
        return self._hop_busy_ns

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
    def wait_any(self, timeout_s: float) -> list[str]:
        """The requests for which `wait` would not block; none if the time is up first."""

    @abstractmethod
    def wait(self, req_id: str) -> dict[str, int]:
        """Take one request's outcome, and return each hop's busy nanoseconds if they are known.

        Only the receiver's outcome is a verdict: TPU Sync may report a failed send as sent.
        """


def request_id(move: Move) -> str:
    return f"read-{move.number}"


def _runs(
    buffer_set: int, num_blocks: int, order: BlockIds | None
) -> tuple[list[int], list[int], list[int]]:
    """A set's copy as device offsets, host offsets and sizes: one run, or one for each block."""
    first = buffer_set * num_blocks
    if order is None:
        return [first], [first], [num_blocks]
    return (first + order).tolist(), list(range(first, first + num_blocks)), [1] * num_blocks
