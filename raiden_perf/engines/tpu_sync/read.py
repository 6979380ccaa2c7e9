"""TPU Sync's reads from one device to another, and its own times of their hops."""

import json
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from pydantic import JsonValue

from raiden_perf.coordination.addresses import split_address
from raiden_perf.devices.cache import BlockIds
from raiden_perf.engines.base import Move, TransferSetup
from raiden_perf.engines.manager import Endpoint, ManagerRead, request_id
from raiden_perf.engines.tpu_sync.held_cache import manage
from raiden_perf.errors import RunError

_METRICS_SWITCH = "ENABLE_RAIDEN_METRICS"


class TpuSyncRead(ManagerRead):
    """It chooses its own addresses and ports, and the sender connects back to the receiver."""

    def __init__(self, package: str, setup: TransferSetup) -> None:
        super().__init__(setup.allocate())
        assert setup.framework
        # A sender frees a slot only after the receiver has seen the read end, and asked again.
        spare = 2 if setup.in_flight and setup.role == "sender" else 1
        with _metrics_switched_on() if setup.role == "receiver" else nullcontext():
            self._manager, self._opened = manage(
                package,
                setup.framework,
                self.cache,
                setup.settings.peer_timeout_s,
                max_blocks=setup.num_blocks,
                num_slots=spare * setup.num_slots,
                parallelism=setup.parallelism,
            )
        # Asking drains the manager, so what a wait did not want is kept for whoever does.
        self._finished: tuple[list[str], list[str], list[str]] = ([], [], [])
        self._peer = "its peer"
        # It fails a read for which it has no slot, so a server has to queue them, as this does.
        self._free_slots = setup.num_slots
        self._queued: deque[Move] = deque()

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

    def start(self, move: Move) -> None:
        self._queued.append(move)
        self._start_queued()

    def run(self, move: Move) -> None:
        super().start(move)
        self.wait(request_id(move))

    def take_ended(self, timeout_s: float) -> Sequence[int]:
        ended = super().take_ended(timeout_s)
        self._free_slots += len(ended)
        self._start_queued()
        return ended

    def wait_any(self, timeout_s: float) -> list[str]:
        limit = time.monotonic() + timeout_s

        def has_news() -> bool:
            self._drain()
            return any(self._finished) or time.monotonic() >= limit

        self._manager.poller.until(has_news, f"a read with {self._peer}")
        return [req_id for requests in self._finished for req_id in requests]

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

    def hop_busy_ns(self, move: Move) -> Mapping[str, int]:
        dump = getattr(self._manager.api, "dump_metrics_to_string", None)
        # With ENABLE_MULTI_NUMA, each node's shards are a read that overwrites the others' marks.
        is_one_read = len({end.shards for end in self.endpoints}) == 1
        # With one layer, the first push to arrive has taken nearly all of the wire's time.
        if dump is None or not is_one_read or self.cache.num_layers == 1:
            return {}
        return sound_hops(next((r for r in json.loads(dump()) if r["uuid"] == move.uuid), {}))

    def close(self) -> None:
        self._opened.close()

    def _start_queued(self) -> None:
        while self._queued and self._free_slots:
            self._free_slots -= 1
            super().start(self._queued.popleft())

    def _drain(self) -> None:
        for kept, new in zip(self._finished, self._manager.api.poll_stats(), strict=True):
            kept.extend(new)


def sound_hops(spans: Mapping[str, Any]) -> dict[str, int]:
    """The parts of one read's metrics that belong to one hop, in nanoseconds.

    Two marks cut a read in three: when its first push has arrived, and when its last has. The
    first part mixes the first layer's D2H with its push. The second is the wire's, and the third
    is what H2D had left to do. `h2d_copy_us` is of no use, since it waits for the wire throughout.
    A mark that it missed is an old one, which puts the marks out of order.
    """
    names = ("connection_setup_us", "network_transit_us", "e2e_duration_us")
    first_us, wire_us, whole_us = (spans.get(name, -1) for name in names)
    h2d_us = whole_us - first_us - wire_us
    if first_us < 0 or wire_us <= 0 or h2d_us < 0:
        return {}
    return {"wire": 1000 * wire_us, "h2d": 1000 * h2d_us}


@contextmanager
def _metrics_switched_on() -> Iterator[None]:
    """While a manager is made, which is when it looks. A user's own setting stands."""
    if _METRICS_SWITCH in os.environ:
        yield
        return
    os.environ[_METRICS_SWITCH] = "true"
    try:
        yield
    finally:
        del os.environ[_METRICS_SWITCH]
