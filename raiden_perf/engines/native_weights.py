"""Weights on the native engine. A block is the part of one row that belongs to one column shard."""

import json
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
from pydantic import JsonValue

from raiden_perf import native
from raiden_perf.devices import Cache, HostCache
from raiden_perf.devices.cache import BlockIds
from raiden_perf.engines.base import Move, TransferSetup
from raiden_perf.engines.native import NativePush, finish, reach
from raiden_perf.engines.weights import Weights, WeightsSetup


@dataclass(frozen=True)
class _Group:
    """The tensors of one shape, as the layers of a cache."""

    name: str
    cache: Cache
    manager: native.KVCacheManager
    push: NativePush
    #: The sender has a tensor's blocks row by row, and the receiver shard by shard.
    blocks: tuple[BlockIds, BlockIds]


class NativeWeights(Weights):
    def __init__(self, setup: WeightsSetup) -> None:
        self.link_count = len(setup.links)
        with ExitStack() as stack:
            self._groups = [_open_group(setup, index, stack) for index in range(len(setup.tensors))]
            self._opened = stack.pop_all()

    @property
    def details(self) -> dict[str, JsonValue]:
        pieces: dict[str, JsonValue] = {each.name: each.cache.block_bytes for each in self._groups}
        return self._groups[-1].push.details | {"piece_bytes": pieces}

    def handshake(self) -> bytes:
        return json.dumps([group.push.handshake().decode() for group in self._groups]).encode()

    def connect(self, handshake: bytes) -> None:
        for group, text in zip(self._groups, json.loads(handshake), strict=True):
            group.push.connect(text.encode())

    def fill(self, seed: int) -> None:
        for index, group in enumerate(self._groups):
            group.cache.block_set(0).fill(seed + index)
            group.cache.synchronise()

    def poison(self) -> None:
        for group in self._groups:
            group.cache.block_set(0).poison()
            group.cache.synchronise()

    def verify(self, seed: int) -> str | None:
        for index, group in enumerate(self._groups):
            if (
                mismatch := group.cache.block_set(0).verify(seed + index, *group.blocks)
            ) is not None:
                return f"the tensors of {group.name}: {mismatch}"
        return None

    def d2h(self) -> None:
        for group in self._groups:
            finish(group.manager.d2h([0], [0], [group.cache.num_blocks]))

    def send(self, number: int) -> None:
        for group in self._groups:
            group.push.run(Move(number, number + 1, 0, *group.blocks))

    def h2d(self) -> None:
        for group in self._groups:
            finish(group.manager.h2d([0], [0], [group.cache.num_blocks]))
            group.cache.synchronise()

    def close(self) -> None:
        self._opened.close()


def _open_group(setup: WeightsSetup, index: int, stack: ExitStack) -> _Group:
    (rows, columns), count = list(setup.tensors.items())[index]
    num_blocks = rows * setup.shards
    cache = setup.device.allocate((num_blocks, columns // setup.shards), setup.dtype, count)
    options = native.TransportOptions(timeout_s=setup.settings.peer_timeout_s)
    manager = native.KVCacheManager(reach(cache), host_blocks=num_blocks, options=options)
    stack.enter_context(manager)
    wire = TransferSetup(
        role=setup.role,
        framework=None,
        num_layers=count,
        num_blocks=num_blocks,
        block_bytes=cache.block_bytes,
        sets=1,
        allocate=lambda: HostCache(manager.host),
        links=setup.links,
        parallelism=setup.parallelism,
        settings=setup.settings,
        token=setup.token,
    )
    if port := setup.settings.data_port:
        wire = replace(wire, settings=setup.settings.model_copy(update={"data_port": port + index}))
    in_order = np.arange(num_blocks, dtype=np.uint32)
    by_shard = in_order.reshape(setup.shards, rows).T.ravel()
    push = stack.enter_context(NativePush(wire))
    return _Group(f"{rows}x{columns}", cache, manager, push, (in_order, by_shard))
