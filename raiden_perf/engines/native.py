"""The C++ engine. It copies host tensors by pointer, and the others through their framework."""

from collections.abc import Sequence

from pydantic import JsonValue

from raiden_perf import _native
from raiden_perf.devices import Cache, Device, HostCache
from raiden_perf.devices.cache import BlockIds, BlockSet
from raiden_perf.engines.base import Endpoint, ManagerDma, Transfer
from raiden_perf.errors import RunError
from raiden_perf.model.cases import D2dReadCase, DmaCase

# Each slot costs a call into the framework, which smaller slots would not repay.
_FRAMEWORK_SLOT_BYTES = 16 * 2**20


class NativeDma(ManagerDma):
    def __init__(self, case: DmaCase, device: Device, sets: int, timeout_s: float) -> None:
        super().__init__(case, device, sets)
        self._manager = _native.KVCacheManager(
            _reach(self._cache),
            host_blocks=self._cache.num_blocks,
            options=_native.TransportOptions(timeout_s=timeout_s),
        )
        self._host = HostCache(self._manager.host, sets)

    @property
    def details(self) -> dict[str, JsonValue]:
        return self._cache.details | {"copy_path": self._manager.copy_path}

    def d2h(self, buffer_set: int) -> None:
        on_device, on_host, sizes = self._d2h_runs[buffer_set]
        _finish(self._manager.d2h(on_device, on_host, sizes))

    def h2d(self, buffer_set: int) -> None:
        on_device, on_host, sizes = self._h2d_runs[buffer_set]
        _finish(self._manager.h2d(on_host, on_device, sizes))

    def host_set(self, buffer_set: int) -> BlockSet:
        return self._host.block_set(buffer_set)

    def close(self) -> None:
        self._manager.close()


class NativeTransfer(Transfer):
    def __init__(
        self,
        case: D2dReadCase,
        cache: Cache,
        listen: Sequence[_native.Listen],
        options: _native.TransportOptions,
    ) -> None:
        by_pointer = cache.memory is not None
        try:
            self._manager = _native.KVCacheManager(
                _reach(cache),
                listen=listen,
                parallelism=case.parallelism,
                num_slots=case.num_slots,
                slot_bytes=_native.DEFAULT_SLOT_BYTES if by_pointer else _FRAMEWORK_SLOT_BYTES,
                options=options,
            )
        except _native.TransferError as error:
            raise RunError(str(error)) from None
        self._details = cache.details | {
            "device_copies": "pointer" if by_pointer else "framework",
            "staging_bytes_per_stream": self._manager.staging_bytes_per_stream,
        }

    @property
    def details(self) -> dict[str, JsonValue]:
        return dict(self._details)

    @property
    def endpoints(self) -> list[Endpoint]:
        return [Endpoint(address) for address in self._manager.endpoints]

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
        links = [
            _native.Link(
                end.address,
                local_address=end.local_address,
                interface=end.interface,
                numa_node=end.numa_node,
            )
            for end in remote
        ]
        self._manager.start_read(req_id, uuid, links, remote_block_ids, local_block_ids)

    def poll_stats(self) -> tuple[list[str], list[str], list[str]]:
        return self._manager.poll_stats()

    def wait(self, req_id: str) -> dict[str, int]:
        try:
            report = self._manager.wait(req_id)
        except _native.TransferError as error:
            raise RunError(str(error)) from None
        self._details.update(streams=report.streams, congestion_control=report.congestion_control)
        return {"d2h": report.d2h_busy_ns, "wire": report.wire_busy_ns, "h2d": report.h2d_busy_ns}

    def close(self) -> None:
        self._manager.close()


def _reach(cache: Cache) -> _native.BlockCache | _native.DeviceCache:
    if cache.memory is not None:
        return cache.memory
    return _native.DeviceCache(
        cache.num_layers, cache.num_blocks, cache.block_bytes, cache.read, cache.write
    )


def _finish(copy: _native.Future) -> None:
    try:
        copy.wait()
    except _native.TransferError as error:
        raise RunError(str(error)) from None
