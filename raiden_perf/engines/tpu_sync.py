"""Google's TPU Sync (formerly TPU Raiden), through its `KVCacheManager`."""

import importlib
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

from pydantic import JsonValue

from raiden_perf.coordination.addresses import split_address
from raiden_perf.devices import Cache, Device
from raiden_perf.devices.cache import BlockIds
from raiden_perf.engines.base import Dma, Engine, Transfer, TransferSetup, Unsupported
from raiden_perf.engines.manager import Endpoint, ManagerDma, ManagerRead
from raiden_perf.errors import RunError
from raiden_perf.model.geometry import TensorCase

# The newest name first.
_PACKAGES = ("tpu_sync", "tpu_raiden")
# A sleep lasts at least the kernel's 50 µs of timer slack, which is 1 % of this.
_SPIN_NS = 5_000_000
_SLEEP_S = 1e-6
# The manager reports its own time-out, with a cause, if it is given the time to.
_GRACE_S = 1.0


class TpuSync(Engine):
    frameworks = ("jax", "torch")
    modules = _PACKAGES
    install_hint = (
        "build its jax or torch wheel from https://github.com/google/tpu-sync and install that "
        "file, or name it as the pool's build; packages of that name on PyPI are not Google's"
    )

    def require(self, device: Device | None) -> None:
        if device and device.name == "xla":
            raise Unsupported(
                "TPU Sync refuses torch_xla's tensors; use the device tpu (torch_tpu)"
            )
        super().require(device)

    def staging_bytes(self, case: TensorCase, parallelism: int, num_slots: int) -> int:
        return num_slots * case.payload_bytes

    def open_dma(self, case: TensorCase, device: Device, sets: int, timeout_s: float) -> Dma:
        return TpuSyncDma(self.installed_module(), case, device, sets, timeout_s)

    def open_read(self, setup: TransferSetup) -> Transfer:
        return TpuSyncRead(self.installed_module(), setup)


def version(framework: str) -> str | None:
    """The installed wheel's version. The modules have none, and a source tree has no wheel."""
    for name in _PACKAGES:
        for distribution in metadata.distributions(name=f"{name}_{framework}"):
            return distribution.version
    return None


class _Poller:
    """Waits by asking, since TPU Sync's only blocking wait has no time-out."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._waits = 0
        self._last_gaps_ns = 0

    @property
    def resolution_ns(self) -> int:
        """The mean time between a wait's last two questions: what a sample may be too long by."""
        return self._last_gaps_ns // max(self._waits, 1)

    def until(self, is_done: Callable[[], bool], what: str) -> None:
        start = previous = asked = time.perf_counter_ns()
        while not is_done():
            if asked - start > (self._timeout_s + _GRACE_S) * 1e9:
                raise RunError(f"TPU Sync did not finish {what} in {self._timeout_s:g} s")
            if asked - start > _SPIN_NS:
                time.sleep(_SLEEP_S)
            previous, asked = asked, time.perf_counter_ns()
        self._waits += 1
        self._last_gaps_ns += time.perf_counter_ns() - previous


class _Manager:
    """A `KVCacheManager` over a cache, and what both of its modes need beside it."""

    def __init__(
        self,
        package: str,
        framework: str,
        cache: Cache,
        kv_caches: list[Any],
        timeout_s: float,
        **mode: int,
    ) -> None:
        self.poller = _Poller(timeout_s)
        self._details = cache.details | {"package": package, "version": version(framework)}
        cache.hold_in_place()
        try:
            module = importlib.import_module(f"{package}.api.{framework}.kv_cache_manager")
            self.api = module.KVCacheManager(
                kv_caches=kv_caches,
                local_control_port=0,
                timeout_s=timeout_s,
                # With the lock, the buffers could not be refilled in place between rounds.
                unsafe_skip_buffer_lock=True,
                **mode,
            )
        except (ImportError, RuntimeError, ValueError) as error:
            raise RunError(f"{package} cannot start for {framework}: {error}") from None

    @property
    def details(self) -> dict[str, JsonValue]:
        return self._details | {"poll_resolution_ns": self.poller.resolution_ns}

    def close(self) -> None:
        # It has no close(): its threads and ports go with the last reference.
        self.api = None


class TpuSyncDma(ManagerDma):
    """Its host pool keeps the device's tiled layout, so only a round trip can verify it."""

    def __init__(
        self, package: str, case: TensorCase, device: Device, sets: int, timeout_s: float
    ) -> None:
        super().__init__(case, device, sets)
        layers = self._cache.layers
        self._manager = _Manager(
            package,
            case.framework,
            self._cache,
            [[layer] for layer in layers] if case.framework == "torch" else list(layers),
            timeout_s,
            host_blocks_to_allocate=self._cache.num_blocks,
        )

    @property
    def details(self) -> dict[str, JsonValue]:
        return self._manager.details

    def d2h(self, buffer_set: int) -> None:
        on_device, on_host, sizes = self._d2h_runs[buffer_set]
        self._copy("d2h", on_device, on_host, sizes)

    def h2d(self, buffer_set: int) -> None:
        on_device, on_host, sizes = self._h2d_runs[buffer_set]
        self._copy("h2d", on_host, on_device, sizes)

    def close(self) -> None:
        self._manager.close()

    def _copy(self, verb: str, source: list[int], destination: list[int], sizes: list[int]) -> None:
        start = getattr(self._manager.api, verb)
        try:
            future = start(src_offsets=source, dst_offsets=destination, copy_sizes=sizes)
            self._manager.poller.until(future.IsReady, verb)
            future.Await()
        except RuntimeError as error:
            raise RunError(f"TPU Sync's {verb} failed: {error}") from None


class TpuSyncRead(ManagerRead):
    """It chooses its own addresses and ports, and the sender connects back to the receiver."""

    def __init__(self, package: str, setup: TransferSetup) -> None:
        super().__init__(setup.allocate())
        assert setup.framework
        self._manager = _Manager(
            package,
            setup.framework,
            self.cache,
            list(self.cache.layers),
            setup.settings.peer_timeout_s,
            max_blocks=setup.num_blocks,
            num_slots=setup.num_slots,
            parallelism=setup.parallelism,
        )
        # Asking drains the manager, so what a wait did not want is kept for whoever does.
        self._finished: tuple[list[str], list[str], list[str]] = ([], [], [])
        self._peer = "its peer"

    @property
    def details(self) -> dict[str, JsonValue]:
        return self._manager.details | {"endpoints": [end.address for end in self.remote]}

    def connect(self, handshake: bytes) -> None:
        super().connect(handshake)
        self.link_count = len({split_address(end.address, 1)[0] for end in self.remote})

    @property
    def endpoints(self) -> list[Endpoint]:
        described = self._manager.api.get_local_endpoints()
        return [Endpoint(entry["endpoint"], tuple(entry["shards"])) for entry in described]

    def register_read(self, req_id: str, uuid: int, block_ids: BlockIds) -> bool:
        ids = block_ids.tolist()
        return bool(self._manager.api.register_read(req_id=req_id, uuid=uuid, block_ids=ids))

    def start_read(
        self,
        req_id: str,
        uuid: int,
        remote: Sequence[Endpoint],
        remote_block_ids: BlockIds,
        local_block_ids: BlockIds,
    ) -> None:
        self._peer = ", ".join(end.address for end in remote)
        self._manager.api.start_read(
            req_id=req_id,
            uuid=uuid,
            remote_endpoint=[{"endpoint": e.address, "shards": list(e.shards)} for e in remote],
            remote_block_ids=remote_block_ids.tolist(),
            local_block_ids=local_block_ids.tolist(),
        )

    def poll_stats(self) -> tuple[list[str], list[str], list[str]]:
        self._drain()
        finished, self._finished = self._finished, ([], [], [])
        return finished

    def wait(self, req_id: str) -> dict[str, int]:
        def has_finished() -> bool:
            self._drain()
            return any(req_id in requests for requests in self._finished)

        self._manager.poller.until(has_finished, f"the read {req_id} with {self._peer}")
        failed = req_id in self._finished[2]
        for requests in self._finished:
            if req_id in requests:
                requests.remove(req_id)
        if failed:
            raise RunError(
                f"TPU Sync failed the read {req_id} with {self._peer}; its log has the cause. "
                "Each host must be able to reach the other on any port"
            )
        return {}

    def close(self) -> None:
        self._manager.close()

    def _drain(self) -> None:
        for kept, new in zip(self._finished, self._manager.api.poll_stats(), strict=True):
            kept.extend(new)
