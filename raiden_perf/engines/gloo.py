"""PyTorch's gloo: sends and receives over TCP, on one process group for each stream."""

import itertools
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from raiden_perf.devices.cache import BlockIds, HostBytes, as_slice
from raiden_perf.engines.base import Move, Transfer, TransferSetup
from raiden_perf.engines.channel import Channel
from raiden_perf.engines.library import LibraryEngine, LibraryTransfer
from raiden_perf.model.geometry import TensorCase
from raiden_perf.model.members import Role

# A message costs about as much as copying this many bytes, so smaller blocks are packed.
_PACK_BELOW_BYTES = 256 * 2**10
_PACKET_BYTES = 2**20
_UNPACKED_IN_FLIGHT = 256


@dataclass(frozen=True)
class Message:
    """Some blocks of one region. Neighbours are sent in place, and others through a slot."""

    region: HostBytes
    blocks: BlockIds
    slot: HostBytes | None
    tensor: Any
    #: Tells the messages of overlapping reads apart.
    tag: int


class Gloo(LibraryEngine):
    modules = ("torch",)
    install_hint = "run `pip install torch`; its build for CPUs will do"

    def staging_bytes(self, case: TensorCase, parallelism: int, num_slots: int) -> int:
        return parallelism * num_slots * _PACKET_BYTES

    def open_push(self, setup: TransferSetup) -> Transfer:
        return GlooTransfer(self, setup, "sender")

    def open_read(self, setup: TransferSetup) -> Transfer:
        return GlooTransfer(self, setup, "receiver")


class GlooTransfer(LibraryTransfer[list[list[Message]]]):
    def __init__(self, engine: Gloo, setup: TransferSetup, initiator: Role) -> None:
        self._distributed = engine.load("distributed")
        super().__init__(engine, setup, initiator, {"sender", "receiver"})
        self.link_count = len(setup.links)
        self._sends = setup.role == "sender"
        packs = self.piece_bytes < _PACK_BELOW_BYTES
        self._message_blocks = _PACKET_BYTES // self.piece_bytes if packs else 1
        streams = self.link_count * setup.parallelism
        shape = (streams, setup.num_slots, self._message_blocks, self.piece_bytes)
        self._slots = np.empty(shape if packs else (streams, 0), np.uint8)
        self.facts |= {"streams": streams, "blocks_per_message": self._message_blocks}

    def start_library(self) -> None:
        distributed = self._distributed
        self._store = _store_over(self.channel, distributed)
        self._groups: list[Any] = []
        self.cleanup.callback(self._groups.clear)
        for link, _ in itertools.product(self.setup.links, range(self.setup.parallelism)):
            # The public way names an interface, in a variable, for all groups at once.
            options = distributed.ProcessGroupGloo._Options()
            options._devices = [distributed.ProcessGroupGloo.create_device(link.local.address)]
            options._timeout = timedelta(seconds=self.timeout_s)
            options._threads = 1
            store = distributed.PrefixStore(str(len(self._groups)), self._store)
            self._groups.append(distributed.ProcessGroupGloo(store, int(self._sends), 2, options))
        self._store.drain()
        threads = len(self._groups) * min(self.setup.in_flight or 1, self.max_calls)
        self._threads = self.cleanup.enter_context(ThreadPoolExecutor(threads, "gloo"))

    def plan(self, move: Move) -> list[list[Message]]:
        """Each stream's messages. Both sides cut a move alike, whatever their blocks."""
        from_numpy = self._distributed.torch.from_numpy
        blocks = move.source_blocks if self._sends else move.destination_blocks
        cuts = np.split(blocks, range(self._message_blocks, len(blocks), self._message_blocks))
        pieces = list(itertools.product(self.regions, [(ids, as_slice(ids)) for ids in cuts]))
        streams: list[list[Message]] = []
        all_slots = np.empty_like(self._slots) if self.setup.in_flight else self._slots
        for index, slots in enumerate(all_slots):
            streams.append([])
            for turn, (region, (ids, rows)) in enumerate(pieces[index :: len(self._slots)]):
                slot = None if rows else slots[turn % len(slots)][: len(ids)]
                tensor = from_numpy(region[rows] if slot is None else slot)
                streams[-1].append(Message(region, ids, slot, tensor, move.buffer_set))
        return streams

    def call_library(self, plan: list[list[Message]]) -> None:
        deadline = time.monotonic() + self.timeout_s
        first, *others = zip(self._groups, plan, strict=True)
        running = [
            self._threads.submit(self._stream, *each, deadline) for each in others if each[1]
        ]
        self._stream(*first, deadline)
        for stream in running:
            stream.result()

    def _stream(self, group: Any, messages: list[Message], deadline: float) -> None:
        post, peer_rank = (group.send, 0) if self._sends else (group.recv, 1)
        is_packed = any(message.slot is not None for message in messages)
        window = self.setup.num_slots if is_packed else _UNPACKED_IN_FLIGHT
        in_flight: deque[tuple[Message, Any]] = deque()
        for message in messages:
            if len(in_flight) == window:
                self._complete(*in_flight.popleft(), deadline)
            if self._sends and message.slot is not None:
                # The default mode would copy through a buffer of its own.
                np.take(message.region, message.blocks, axis=0, out=message.slot, mode="clip")
            in_flight.append((message, post([message.tensor], peer_rank, message.tag)))
        for message, work in in_flight:
            self._complete(message, work, deadline)

    def _complete(self, message: Message, work: Any, deadline: float) -> None:
        # To gloo, a time-out of zero is none.
        work.wait(timedelta(seconds=max(deadline - time.monotonic(), 0.001)))
        if not self._sends and message.slot is not None:
            message.region[message.blocks] = message.slot


def _store_over(channel: Channel, distributed: Any) -> Any:
    """Where the two sides find each other. torch's TCPStore would look host names up in DNS."""

    class ChannelStore(distributed.Store):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self._values: dict[str, bytes] = {}

        def set(self, key: str, value: bytes) -> None:
            self._values[key] = value
            channel.send(key.encode() + b"\0" + value)

        def get(self, key: str) -> bytes:
            while key not in self._values:
                name, _, value = channel.receive().partition(b"\0")
                self._values[name.decode()] = value
            return self._values[key]

        def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
            for key in keys:
                self.get(key)

        def drain(self) -> None:
            """Leave nothing unread in the channel."""
            channel.send()
            while channel.receive():
                pass

    return ChannelStore()
