"""NVIDIA's NIXL: one request for a whole move, from prepared lists of descriptors."""

import time
from collections.abc import Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import numpy.typing as npt
from pydantic import Field, model_validator

from raiden_perf.coordination.addresses import address_towards
from raiden_perf.coordination.nics import find_nic
from raiden_perf.engines.base import Move, Transfer, TransferSetup
from raiden_perf.engines.library import CALLER, DeviceNames, LibraryEngine, LibraryTransfer, Verb
from raiden_perf.errors import RunError
from raiden_perf.model.base import Model
from raiden_perf.model.members import Role

#: The places of a move's blocks in this side's list of descriptors, and in the peer's.
Indexes: TypeAlias = tuple[npt.NDArray[np.int32], npt.NDArray[np.int32]]

_TRANSPORT = "(all|tcp|ib|rc|rc_v|rc_x|ud|ud_v|ud_x|dc|dc_x|srd|sm|self)"


class NixlOptions(Model):
    backend: Literal["UCX", "LIBFABRIC"] = "UCX"
    #: UCX's transports, such as `rc,ud`.
    transports: str = Field(default="tcp", pattern=f"^{_TRANSPORT}(,{_TRANSPORT})*$", max_length=64)
    #: UCX's devices, such as `mlx5_0:1`. By default the link's interface for `tcp`, else all.
    devices: DeviceNames = ""
    verb: Verb = "read"

    @model_validator(mode="after")
    def _transports_need_ucx(self) -> Self:
        if self.backend != "UCX" and (self.devices or self.transports != "tcp"):
            raise ValueError("transports and devices need the backend UCX")
        return self


class Nixl(LibraryEngine):
    Options = NixlOptions
    # The package `nixl` only chooses between these, and loads torch to do so.
    modules = ("nixl_cu12", "nixl_cu13")
    install_hint = "run `pip install --no-deps nixl-cu12`, which needs no GPU"

    def open_push(self, setup: TransferSetup) -> Transfer:
        return NixlTransfer(self, setup, "sender")

    def open_read(self, setup: TransferSetup) -> Transfer:
        return NixlTransfer(self, setup, "receiver")


class NixlTransfer(LibraryTransfer[Indexes]):
    def __init__(self, engine: Nixl, setup: TransferSetup, initiator: Role) -> None:
        self._options: NixlOptions = engine.options
        super().__init__(engine, setup, initiator, {CALLER[self._options.verb]})
        self._requests: dict[int, Any] = {}
        # It reads some of its variables as it loads.
        self._configure()
        self._api = engine.load("_api")

    def start_library(self) -> None:
        self._agent = agent = self._new_agent(self._api)
        self.cleanup.callback(delattr, self, "_agent")
        regions = [(region.ctypes.data, region.nbytes, 0, "") for region in self.regions]
        self.cleanup.callback(agent.deregister_memory, agent.register_memory(regions, "DRAM"))
        peer_metadata = self.swap(agent.get_agent_metadata())
        own, theirs = self.swap_region_addresses()
        if self.is_caller:
            peer = agent.add_remote_agent(peer_metadata)
            self._lists = self._prepare("NIXL_INIT_AGENT", own), self._prepare(peer, theirs)
            self.cleanup.callback(delattr, self, "_lists")
        self.facts |= self._options.model_dump() | {"streams": self.setup.parallelism}

    def _configure(self) -> None:
        options, link = self._options, self.setup.links[0]
        required: dict[str, str | None] = {"NIXL_ETCD_ENDPOINTS": None}
        defaults = {"NIXL_LOG_LEVEL": "ERROR"}
        if options.backend == "UCX":
            devices = options.devices or "all"
            if options.transports == "tcp" and not options.devices:
                # UCX refuses an interface that has no route to the peer.
                devices = link.interface or find_nic(address_towards(link.remote.address)).name
            required |= {
                "UCX_TLS": options.transports,
                "UCX_NET_DEVICES": devices,
                "UCX_TCP_AF_PRIO": "inet6" if ":" in link.local.address else "inet",
            }
            defaults["UCX_LOG_FILE"] = "stderr"
            if options.verb == "read":
                # Large segments speed its reads up, and slow its writes down.
                defaults |= {"UCX_TCP_TX_SEG_SIZE": "1M", "UCX_TCP_RX_SEG_SIZE": "1M"}
        self.set_variables(required, defaults)

    def _new_agent(self, api: Any) -> Any:
        backend, streams = self._options.backend, self.setup.parallelism
        # The caller polls, and a progress thread would compete with it.
        config = api.nixl_agent_config(enable_prog_thread=not self.is_caller, backends=[])
        agent = api.nixl_agent(self.setup.role, config)
        # By default, a request of under 1024 descriptors is not shared among the threads.
        threads = {"num_threads": str(streams), "split_batch_size": "1"} if streams > 1 else {}
        try:
            agent.create_backend(backend, threads)
        except Exception as error:
            raise RunError(
                f"NIXL's backend {backend} does not start on this host ({error}); "
                "see its log, and check the options transports and devices"
            ) from None
        return agent

    def _prepare(self, agent_name: str, starts: list[int]) -> Any:
        """A descriptor (address, length, device) for every block of every region."""
        addresses = np.add.outer(starts, np.arange(self.cache.num_blocks) * self.piece_bytes)
        table = np.zeros((addresses.size, 3), np.uint64)
        table[:, 0], table[:, 1] = addresses.ravel(), self.piece_bytes
        return self._agent.prep_xfer_dlist(agent_name, table, "DRAM")

    def plan(self, move: Move) -> Indexes:
        firsts = np.arange(len(self.regions)) * self.cache.num_blocks
        source, destination = (
            np.add.outer(firsts, blocks).ravel().astype(np.int32)
            for blocks in (move.source_blocks, move.destination_blocks)
        )
        return (source, destination) if self.setup.role == "sender" else (destination, source)

    def call_library(self, plan: Indexes) -> None:
        deadline = time.monotonic() + self.timeout_s
        request = self._request(plan)
        state = self._agent.transfer(request)
        while not self._has_ended(request, state):
            if time.monotonic() > deadline:
                raise TimeoutError
            state = self._agent.check_xfer_state(request)

    def start(self, move: Move) -> None:
        # Its calls do not block, so one thread polls for all reads.
        with self.naming_the_peer():
            self._requests[move.number] = request = self._request(self.plan_of(move))
            if self._agent.transfer(request) == "ERR":
                self._has_ended(request, "ERR")

    def take_ended(self, timeout_s: float) -> Sequence[int]:
        limit = time.monotonic() + timeout_s
        with self.naming_the_peer():
            while True:
                for number, request in self._requests.items():
                    if self._has_ended(request, self._agent.check_xfer_state(request)):
                        del self._requests[number]
                        return [number]
                if time.monotonic() >= limit:
                    return []

    def _has_ended(self, request: Any, state: str) -> bool:
        if state == "PROC":
            return False
        if state != "DONE":
            raise RunError(f"a {self._options.verb} failed; see NIXL's log")
        request.release()
        return True

    def _request(self, plan: Indexes) -> Any:
        # Merging neighbours could leave fewer descriptors than there are threads.
        keep_apart = len(self.regions) < self.setup.parallelism
        return self._agent.make_prepped_xfer(
            self._options.verb.upper(),
            self._lists[0],
            plan[0],
            self._lists[1],
            plan[1],
            skip_desc_merge=keep_apart,
        )
