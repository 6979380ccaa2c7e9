"""TPU Sync's transport alone, by whichever way into it the installed wheel has. No chip is used."""

from __future__ import annotations

import importlib
import multiprocessing
from abc import abstractmethod
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np
from pydantic import JsonValue

from raiden_perf import native
from raiden_perf.devices import BlockSet, Cache, HostCache, open_device
from raiden_perf.devices.cache import BlockIds
from raiden_perf.engines.base import Move, Transfer, TransferSetup, Unsupported
from raiden_perf.engines.tpu_sync.library import (
    Manager,
    describe,
    has_module,
    host_pool,
    wrapper_name,
)
from raiden_perf.errors import RunError


def open_push(package: str, setup: TransferSetup) -> Transfer:
    if setup.busy_poll:
        raise Unsupported("TPU Sync's transport has no busy polling")
    if has_module(wrapper_name(package, "torch")):
        return _TorchPush(package, setup)
    if has_module(wrapper_name(package, "jax")):
        if setup.is_strided:
            raise Unsupported("TPU Sync's push for JAX takes no destination, so it cannot reshard")
        return _JaxPush(package, setup)
    raise Unsupported(f"this {package} has a KVCacheManager for neither torch nor JAX")


class _Push(Transfer):
    """It chooses its own address. A push goes to one address of the receiver."""

    def __init__(
        self, cache: Cache, setup: TransferSetup, address: str, details: dict[str, JsonValue]
    ) -> None:
        super().__init__(cache)
        self._address, self._peer, self._details = address, "", details
        self._timeout_s = setup.settings.peer_timeout_s
        # A push has no time-out, so it runs on a thread that can be left behind.
        self._thread = ThreadPool(1)

    @property
    def details(self) -> dict[str, JsonValue]:
        return self._details | {"endpoints": [self._peer]}

    def handshake(self) -> bytes:
        return self._address.encode()

    def connect(self, handshake: bytes) -> None:
        self._peer = handshake.decode()

    def run(self, move: Move) -> None:
        try:
            self._thread.apply_async(self._push, (move,)).get(self._timeout_s)
        except multiprocessing.TimeoutError:
            raise RunError(
                f"TPU Sync did not finish a push to {self._peer} in {self._timeout_s:g} s"
            ) from None
        except RuntimeError as error:
            raise RunError(f"TPU Sync failed a push to {self._peer}: {error}") from None

    def close(self) -> None:
        self._thread.terminate()

    @abstractmethod
    def _push(self, move: Move) -> None:
        """Block until the receiver has the last byte."""


class _TorchPush(_Push):
    """Between two managers that have only a host pool."""

    def __init__(self, package: str, setup: TransferSetup) -> None:
        # A source tree has a module that needs no torch_tpu. The wheel has only the one that does.
        host_only = f"{package}.frameworks.torch._tpu_raiden_host"
        try:
            if has_module(host_only):
                module: Any = importlib.import_module(host_only)
            else:
                wrapper = importlib.import_module(wrapper_name(package, "torch"))
                module = getattr(wrapper, "_torch_impl", lambda: None)()
            for name in ("push_registered_plan", "get_pool_block_ref_native"):
                if not hasattr(getattr(module, "KVCacheManager", None), name):
                    raise Unsupported(f"this {package} for torch has no {name}")
            self._api = module.KVCacheManager(
                num_layers=setup.num_layers,
                num_shards=1,
                slice_byte_size=setup.block_bytes,
                node_id=int(setup.role == "receiver"),
                host_blocks_to_allocate=setup.sets * setup.num_blocks,
                parallelism=setup.parallelism,
            )
        except (ImportError, RuntimeError, TypeError, ValueError) as error:
            raise RunError(f"{package} cannot start for torch: {error}") from None
        geometry = (setup.num_layers, setup.sets * setup.num_blocks, setup.block_bytes)
        pool = HostCache(host_pool(self._api, *geometry), setup.sets)
        self._streams = setup.parallelism
        details = describe(package, "torch") | {"route": "push_registered_plan"}
        super().__init__(pool, setup, self._api.transfer_address, details)

    def _push(self, move: Move) -> None:
        # With no plan under the uuid it moves whole blocks, and the layer -1 is all layers.
        blocks = (move.source_blocks.tolist(), move.destination_blocks.tolist())
        self._api.push_registered_plan(move.uuid, self._peer, *blocks, -1, self._streams)


class _JaxPush(_Push):
    """Between the host pools of two managers of arrays on the CPU."""

    def __init__(self, package: str, setup: TransferSetup) -> None:
        self._pool = _JaxPool(package, setup)
        self._api = self._pool.manager.api
        if not hasattr(getattr(self._api, "_impl", None), "h2h_write"):
            raise Unsupported(f"this {package} for JAX has no h2h_write")
        details = describe(package, "jax") | {"route": "h2h_write"}
        # Of a manager for copies, this is the data port.
        super().__init__(self._pool, setup, self._api.get_local_endpoints()[0]["endpoint"], details)

    def finish(self, move: Move) -> None:
        # The receiver gives each push its least recently used blocks, so the sets take turns.
        self._api.unlock_blocks(np.sort(move.destination_blocks).tolist())

    def close(self) -> None:
        super().close()
        self._api = None
        self._pool.manager.close()

    def _push(self, move: Move) -> None:
        _, future = self._api._impl.h2h_write(self._peer, move.source_blocks.tolist())
        future.Await()


class _JaxPool(Cache):
    """A JAX manager's host pool, which only its copies to and from its arrays can reach."""

    def __init__(self, package: str, setup: TransferSetup) -> None:
        device, blocks = open_device("jax", "cpu"), setup.sets * setup.num_blocks
        zeros = np.zeros((blocks, 1, setup.block_bytes), np.uint8)
        arrays = [device.upload(zeros) for _ in range(setup.num_layers)]
        super().__init__(arrays, blocks, setup.block_bytes, setup.sets)
        regions = [native.Region(a.unsafe_buffer_pointer(), a.nbytes, a) for a in arrays]
        self._arrays = HostCache(native.BlockCache(regions, blocks), setup.sets)
        self._streams = setup.parallelism
        self.manager = Manager(
            package,
            "jax",
            arrays,
            setup.settings.peer_timeout_s,
            host_blocks_to_allocate=blocks,
            parallelism=setup.parallelism,
        )

    def block_set(self, index: int) -> BlockSet:
        return _JaxPoolSet(self.manager, self._arrays.block_set(index), self._streams)


class _JaxPoolSet:
    def __init__(self, manager: Manager, in_arrays: BlockSet, streams: int) -> None:
        self.ids = in_arrays.ids
        self._manager, self._in_arrays, self._streams = manager, in_arrays, streams

    def fill(self, seed: int) -> None:
        self._in_arrays.fill(seed)
        self._copy("d2h")

    def poison(self) -> None:
        self._in_arrays.poison()
        self._copy("d2h")

    def verify(
        self,
        seed: int,
        source_blocks: BlockIds | None = None,
        destination_blocks: BlockIds | None = None,
    ) -> native.Mismatch | None:
        """`h2h_write` takes no destination. Each stream's blocks lie together, as they arrived."""
        self._copy("h2d")
        positions = np.arange(len(self.ids), dtype=np.uint32)
        sent = positions if source_blocks is None else source_blocks
        waiting: list[Any] = np.array_split(sent, min(self._streams, len(sent)))
        arrived: list[BlockIds] = []
        while waiting:
            place = positions[sum(map(len, arrived))][None]
            fits = (self._in_arrays.verify(seed, part[:1], place) is None for part in waiting)
            arrived.append(waiting.pop(next((i for i, fit in enumerate(fits) if fit), 0)))
        return self._in_arrays.verify(seed, np.concatenate(arrived), None)

    def _copy(self, verb: str) -> None:
        first = [int(self.ids[0])]
        self._manager.copy(verb, first, first, [len(self.ids)])
