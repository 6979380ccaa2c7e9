"""The C++ engine. It copies host tensors by pointer, and the others through their framework."""

from __future__ import annotations

import ipaddress
import json
from collections.abc import Sequence

from pydantic import JsonValue

from raiden_perf import native
from raiden_perf.coordination.addresses import split_address
from raiden_perf.coordination.nics import DataLink, describe_links
from raiden_perf.devices import Cache, Device, HostCache
from raiden_perf.devices.cache import BlockIds, BlockSet
from raiden_perf.engines.base import Dma, Engine, Move, Transfer, TransferSetup, Unsupported
from raiden_perf.engines.manager import Endpoint, ManagerDma, ManagerRead
from raiden_perf.engines.weights import Weights, WeightsSetup
from raiden_perf.errors import RunError
from raiden_perf.model.base import Model
from raiden_perf.model.geometry import TensorCase
from raiden_perf.model.pools import WorkerSettings

# Each slot costs a call into the framework, which smaller slots would not repay.
_FRAMEWORK_SLOT_BYTES = 16 * 2**20
# The engine's DEFAULT_SLOT_BYTES, for estimates that must not load it.
_SLOT_BYTES = 2**20


class NativeOptions(Model):
    #: False reads straight between the socket and a cache in host memory, as the libraries do.
    staged: bool = True


class Native(Engine):
    Options = NativeOptions
    overlaps_reads = True

    def staging_bytes(self, case: TensorCase, parallelism: int, num_slots: int) -> int:
        return parallelism * num_slots * max(_SLOT_BYTES, case.block_bytes)

    def open_dma(self, case: TensorCase, device: Device, sets: int, timeout_s: float) -> Dma:
        return NativeDma(case, device, sets, timeout_s)

    def open_push(self, setup: TransferSetup) -> Transfer:
        return NativePush(setup)

    def open_read(self, setup: TransferSetup) -> Transfer:
        return NativeRead(setup, staged=self.options.staged)

    def open_weights(self, setup: WeightsSetup) -> Weights:
        from raiden_perf.engines.native_weights import NativeWeights

        return NativeWeights(setup)


class NativeDma(ManagerDma):
    def __init__(self, case: TensorCase, device: Device, sets: int, timeout_s: float) -> None:
        super().__init__(case, device, sets)
        self._manager = native.KVCacheManager(
            reach(self._cache),
            host_blocks=self._cache.num_blocks,
            options=native.TransportOptions(timeout_s=timeout_s),
        )
        self._host = HostCache(self._manager.host, sets)

    @property
    def details(self) -> dict[str, JsonValue]:
        return self._cache.details | {"copy_path": self._manager.copy_path}

    def d2h(self, buffer_set: int) -> None:
        on_device, on_host, sizes = self._d2h_runs[buffer_set]
        finish(self._manager.d2h(on_device, on_host, sizes))

    def h2d(self, buffer_set: int) -> None:
        on_device, on_host, sizes = self._h2d_runs[buffer_set]
        finish(self._manager.h2d(on_host, on_device, sizes))

    def host_set(self, buffer_set: int) -> BlockSet:
        return self._host.block_set(buffer_set)

    def close(self) -> None:
        self._manager.close()


class NativePush(Transfer):
    """The receiver listens, and the sender pushes over each link."""

    def __init__(self, setup: TransferSetup) -> None:
        super().__init__(setup.allocate())
        assert self.cache.memory is not None
        self.link_count = len(setup.links)
        self._setup, self._memory = setup, self.cache.memory
        self._options = transport_options(setup.settings, setup.token, busy_poll=setup.busy_poll)
        self._server: native.BlockServer | None = None
        self._client: native.BlockClient | None = None
        self._last: native.TransferReport | None = None
        if setup.role == "receiver":
            self._server = native.BlockServer(self._memory, _listen(setup), self._options)
            self._server.arm(push=True)

    @property
    def details(self) -> dict[str, JsonValue]:
        if self._client is None or self._last is None:
            return {}
        return {
            "links": describe_links(self._setup.role, self._setup.links),
            "link_bytes": list(self._last.link_bytes),
            "streams": self._last.streams,
            "send_path": self._last.send_path,
            "congestion_control": self._client.congestion_control,
            "numa_bound": self._client.numa_bound,
        }

    def handshake(self) -> bytes:
        return json.dumps(self._server.endpoints if self._server else []).encode()

    def connect(self, handshake: bytes) -> None:
        if self._server is None:
            links = native_links(over_links(self._setup.links, json.loads(handshake)))
            streams = self._setup.parallelism
            self._client = native.BlockClient(self._memory, links, streams, self._options)

    def run(self, move: Move) -> None:
        assert self._client is not None
        # `push` returns when the receiver has counted the last byte.
        self._last = self._client.push(move.source_blocks, move.destination_blocks)

    def close(self) -> None:
        if end := self._server or self._client:
            end.close()


class NativeRead(ManagerRead):
    def __init__(self, setup: TransferSetup, *, staged: bool = True) -> None:
        super().__init__(cache := setup.allocate())
        self.link_count, self._links = len(setup.links), setup.links
        by_pointer = cache.memory is not None
        if not (staged or by_pointer):
            raise Unsupported("only a cache in host memory can be read without staging")
        try:
            self._manager = native.KVCacheManager(
                reach(cache),
                listen=_listen(setup) if setup.role == "sender" else (),
                parallelism=setup.parallelism,
                num_slots=setup.num_slots,
                staged=staged,
                slot_bytes=native.DEFAULT_SLOT_BYTES if by_pointer else _FRAMEWORK_SLOT_BYTES,
                options=transport_options(setup.settings, setup.token),
            )
        except native.TransferError as error:
            raise RunError(str(error)) from None
        self._details: dict[str, JsonValue] = {
            "links": describe_links(setup.role, setup.links),
            "device_copies": "pointer" if by_pointer else "framework",
            "staging_bytes_per_stream": self._manager.staging_bytes_per_stream,
        }

    @property
    def details(self) -> dict[str, JsonValue]:
        return dict(self._details)

    @property
    def endpoints(self) -> list[Endpoint]:
        return [Endpoint(address) for address in self._manager.endpoints]

    def connect(self, handshake: bytes) -> None:
        super().connect(handshake)
        if self.remote:
            self.remote = over_links(self._links, [end.address for end in self.remote])

    def register_read(self, req_id: str, uuid: int, block_ids: BlockIds) -> bool:
        return self._manager.register_read(req_id, uuid, block_ids)

    def start_read(
        self,
        req_id: str,
        uuid: int,
        remote: Sequence[Endpoint],
        remote_block_ids: BlockIds,
        local_block_ids: BlockIds,
    ) -> None:
        links = native_links(remote)
        self._manager.start_read(req_id, uuid, links, remote_block_ids, local_block_ids)

    def poll_stats(self) -> tuple[list[str], list[str], list[str]]:
        return self._manager.poll_stats()

    def wait_any(self, timeout_s: float) -> list[str]:
        return self._manager.wait_any(timeout_s)

    def wait(self, req_id: str) -> dict[str, int]:
        try:
            report = self._manager.wait(req_id)
        except native.TransferError as error:
            raise RunError(str(error)) from None
        self._details.update(streams=report.streams, congestion_control=report.congestion_control)
        if not self._manager.staging_bytes_per_stream:
            return {"wire": report.wire_busy_ns}
        return {"d2h": report.d2h_busy_ns, "wire": report.wire_busy_ns, "h2d": report.h2d_busy_ns}

    def close(self) -> None:
        self._manager.close()


def transport_options(
    settings: WorkerSettings, token: str, *, busy_poll: bool = False
) -> native.TransportOptions:
    return native.TransportOptions(
        token=token,
        timeout_s=settings.peer_timeout_s,
        congestion_control=settings.congestion_control or "",
        busy_poll=busy_poll,
    )


def listen_on(links: Sequence[DataLink], port: int) -> list[native.Listen]:
    nics = dict.fromkeys(link.local for link in links)
    return [native.Listen(nic.address, port, numa_node=nic.numa_node) for nic in nics]


def over_links(links: Sequence[DataLink], addresses: Sequence[str]) -> list[Endpoint]:
    """For each link, its own one of the addresses on which the peer listens."""
    by_host = {ipaddress.ip_address(split_address(text, 1)[0]): text for text in addresses}
    return [
        Endpoint(
            by_host[ipaddress.ip_address(link.remote.address)],
            local_address=link.local.address,
            interface=link.interface,
            numa_node=link.local.numa_node,
        )
        for link in links
    ]


def native_links(remote: Sequence[Endpoint]) -> list[native.Link]:
    return [
        native.Link(
            end.address,
            local_address=end.local_address,
            interface=end.interface,
            numa_node=end.numa_node,
        )
        for end in remote
    ]


def _listen(setup: TransferSetup) -> list[native.Listen]:
    return listen_on(setup.links, setup.settings.data_port)


def reach(cache: Cache) -> native.BlockCache | native.DeviceCache:
    if cache.memory is not None:
        return cache.memory
    return native.DeviceCache(
        cache.num_layers, cache.num_blocks, cache.block_bytes, cache.read, cache.write
    )


def finish(copy: native.Future) -> None:
    try:
        copy.wait()
    except native.TransferError as error:
        raise RunError(str(error)) from None
