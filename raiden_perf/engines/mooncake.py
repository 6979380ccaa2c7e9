"""Mooncake's Transfer Engine: a request for each block, in batches, with no metadata server."""

import math
import re
from importlib import metadata
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from raiden_perf.devices.host import usable_cpus
from raiden_perf.engines.base import Move, Transfer, TransferSetup, Unsupported
from raiden_perf.engines.library import CALLER, DeviceNames, LibraryEngine, LibraryTransfer, Verb
from raiden_perf.errors import RunError
from raiden_perf.model.base import Model
from raiden_perf.model.members import Role

#: This side's addresses, the peer's, and the lengths.
Batch = tuple[list[int], list[int], list[int]]

_MAX_LANES = 16
# Before 0.3.13, each request in flight has a TCP connection of its own.
_BATCH_REQUESTS = 1024
# Read once in a process, so it must suit every case: no block is cut below this size.
_SLICE_BYTES = 64 * 2**20
_FIRST_TO_ACKNOWLEDGE_WRITES = (0, 3, 12)


class MooncakeOptions(Model):
    protocol: Literal["tcp", "rdma"] = "tcp"
    #: The RDMA devices to use; by default all.
    devices: DeviceNames = ""
    verb: Verb = "read"

    @model_validator(mode="after")
    def _devices_need_rdma(self) -> Self:
        if self.devices and self.protocol == "tcp":
            raise ValueError(
                "devices needs the protocol rdma; tcp takes the pool's data_interfaces"
            )
        return self


class Mooncake(LibraryEngine):
    Options = MooncakeOptions
    modules = ("mooncake",)
    install_hint = (
        "run `pip install mooncake-transfer-engine-non-cuda` and "
        "`apt-get install libibverbs1 libnuma1 libcurl4`"
    )

    def open_push(self, setup: TransferSetup) -> Transfer:
        return self._open(setup, "sender")

    def open_read(self, setup: TransferSetup) -> Transfer:
        return self._open(setup, "receiver")

    def _open(self, setup: TransferSetup, initiator: Role) -> Transfer:
        is_tcp = self.options.protocol == "tcp"
        if setup.parallelism > (most := _MAX_LANES if is_tcp else 1):
            raise Unsupported(
                f"Mooncake's parallelism over {self.options.protocol} is at most {most}"
            )
        if is_tcp and self.options.verb == "write" and not _acknowledges_writes():
            raise Unsupported(
                "before 0.3.12, Mooncake's TCP write returns before the bytes have arrived; "
                "use the verb read"
            )
        return MooncakeTransfer(self, setup, initiator)


class MooncakeTransfer(LibraryTransfer[list[Batch]]):
    def __init__(self, engine: Mooncake, setup: TransferSetup, initiator: Role) -> None:
        self._options: MooncakeOptions = engine.options
        super().__init__(engine, setup, initiator, {CALLER[self._options.verb]})
        # Each call spins until it ends, and more of them would starve the thread that moves bytes.
        self.max_calls = max(1, len(usable_cpus()) // 2)
        # It reads some of its variables as it loads.
        self._configure(setup.links[0].local.address)
        self._library = engine.load("engine")

    def start_library(self) -> None:
        options, address = self._options, self.setup.links[0].local.address
        self._mooncake = self._library.TransferEngine()
        # It has no other way to stop listening.
        self.cleanup.callback(delattr, self, "_mooncake")
        host = f"[{address}]" if ":" in address else address
        status = self._mooncake.initialize(host, "P2PHANDSHAKE", options.protocol, options.devices)
        _check(status, f"starting with the protocol {options.protocol}")
        self._starts = self.swap_region_addresses()
        sizes = [region.nbytes for region in self.regions]
        _check(self._mooncake.batch_register_memory(self._starts[0], sizes), "registering memory")
        self._segment = self.swap(f"{host}:{self._mooncake.get_rpc_port()}".encode()).decode()
        self.facts |= options.model_dump() | {"batch_requests": _BATCH_REQUESTS}

    def _configure(self, address: str) -> None:
        is_tcp = self._options.protocol == "tcp"
        timeout_s = str(math.ceil(self.timeout_s))
        self.set_variables(
            required={
                # It ignores the protocol that it is given, and takes what the host has.
                "MC_FORCE_TCP": "1" if is_tcp else None,
                "MC_FORCE_HCA": None if is_tcp else "1",
                "MC_USE_IPV6": "1" if ":" in address else None,
                "MC_TCP_BIND_ADDRESS": address,
                "MC_TCP_LANES_PER_PEER": str(self.setup.parallelism),
                # The older protocol does not acknowledge writes.
                "MC_TCP_PROTO": None,
                "MC_TRANSFER_TIMEOUT": timeout_s,
                "MC_TCP_STATUS_TIMEOUT_SEC": timeout_s,
                "MC_TCP_PROGRESS_TIMEOUT_SEC": timeout_s,
            },
            defaults={
                "MC_LOG_LEVEL": "ERROR",
                "MC_TCP_ENABLE_CONNECTION_POOL": "1",
                "MC_TCP_SLICE_SIZE": str(_SLICE_BYTES),
                "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
            },
        )

    def plan(self, move: Move) -> list[Batch]:
        blocks = (move.source_blocks, move.destination_blocks)
        sides = zip(
            self._starts, blocks if self.setup.role == "sender" else blocks[::-1], strict=True
        )
        own, theirs = (
            np.add.outer(starts, ids.astype(np.int64) * self.piece_bytes).ravel().tolist()
            for starts, ids in sides
        )
        cuts = [slice(at, at + _BATCH_REQUESTS) for at in range(0, len(own), _BATCH_REQUESTS)]
        return [(own[cut], theirs[cut], [self.piece_bytes] * len(own[cut])) for cut in cuts]

    def call_library(self, plan: list[Batch]) -> None:
        def submit() -> None:
            name = f"batch_transfer_sync_{self._options.verb}"
            for batch in plan:
                _check(
                    getattr(self._mooncake, name)(self._segment, *batch), f"a {self._options.verb}"
                )

        # Its own time-out does not cover connecting.
        self.background.call(submit, self.timeout_s)


def _check(status: int, what: str) -> None:
    if status:
        raise RunError(f"{what} failed with Mooncake's status {status}; see its log")


def _acknowledges_writes() -> bool:
    """A build from source that names no release is taken to be recent."""
    for name in metadata.packages_distributions().get("mooncake", [])[:1]:
        release = tuple(map(int, re.findall(r"\d+", metadata.version(name))[:3]))
        return release >= _FIRST_TO_ACKNOWLEDGE_WRITES
    return True
