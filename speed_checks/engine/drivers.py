"""How each library moves the blocks, with the settings that make it fastest on TCP."""

import importlib
import os
from datetime import timedelta
from typing import Any

import numpy as np

from raiden_perf import _native

from .harness import LOOPBACK, TIMEOUT_S, BenchError, Driver

MIB = 2**20


class Native(Driver):
    variant = "busy-polling"

    def connect(self) -> None:
        options = _native.TransportOptions(busy_poll=True)
        if self.active:
            links = [_native.Link(self.exchange())]
            client = _native.BlockClient(self.cache, links, self.streams, options)
            self.move = client.push if self.pushes else client.pull
        else:
            self.server = _native.BlockServer(self.cache, options=options)
            self.server.arm(push=True, pull=True)
            self.exchange(self.server.endpoints[0])

    def transfer(self) -> None:
        self.move(*self.orders)


class NativeRead(Driver):
    """The KV-cache manager's read, through its staging slots."""

    two_sided = True

    def connect(self) -> None:
        listen = [_native.Listen()] if self.is_source else []
        self.manager = _native.KVCacheManager(self.cache, listen=listen, parallelism=self.streams)
        self.staging_bytes = self.streams * self.manager.staging_bytes_per_stream
        self.links = [_native.Link(endpoint) for endpoint in self.exchange(self.manager.endpoints)]

    def transfer(self) -> None:
        if self.is_source:
            self.manager.register_read("read", 1, self.blocks)
        self.exchange()
        if not self.is_source:
            self.manager.start_read("read", 1, self.links, self.peer_blocks, self.blocks)
        self.manager.wait("read")


class Nixl(Driver):
    """Prepared descriptor lists over UCX's TCP transport."""

    def connect(self) -> None:
        os.environ.update(UCX_TLS="tcp", UCX_NET_DEVICES="lo", NIXL_LOG_LEVEL="ERROR")
        if not self.pushes:  # Large segments help its reads, and hurt its writes.
            os.environ.update(UCX_TCP_TX_SEG_SIZE="1M", UCX_TCP_RX_SEG_SIZE="1M")
        api = importlib.import_module("nixl_cu12._api")
        # The active end polls, so only the other needs a progress thread.
        threads = 0 if self.streams == 1 else self.streams
        config = api.nixl_agent_config(enable_prog_thread=not self.active, num_threads=threads)
        self.agent = api.nixl_agent("active" if self.active else "passive", config)
        start = self.memory.ctypes.data
        self.agent.register_memory([(start, self.memory.nbytes, 0, "")], "DRAM")
        metadata, peer_start = self.exchange((self.agent.get_agent_metadata(), start))
        if self.active:
            peer = self.agent.add_remote_agent(metadata)
            self.local = self._describe("NIXL_INIT_AGENT", start), self.blocks.astype(np.int32)
            self.remote = self._describe(peer, peer_start), self.peer_blocks.astype(np.int32)

    def _describe(self, agent: str, start: int) -> Any:
        size = self.work.block_bytes
        rows = [(start + block * size, size, 0) for block in range(self.work.num_blocks)]
        return self.agent.prep_xfer_dlist(agent, np.array(rows, np.uint64), "DRAM")

    def transfer(self) -> None:
        verb = "WRITE" if self.pushes else "READ"
        request = self.agent.make_prepped_xfer(verb, *self.local, *self.remote)
        state = self.agent.transfer(request)
        while state == "PROC":
            state = self.agent.check_xfer_state(request)
        request.release()
        if state != "DONE":
            raise BenchError(f"the transfer ended as {state}")


class Mooncake(Driver):
    """Batches over its TCP transport, on pooled connections."""

    def connect(self) -> None:
        settings = {
            "FORCE_TCP": 1,
            "LOG_LEVEL": "ERROR",
            "TCP_BIND_ADDRESS": LOOPBACK,
            "TCP_ENABLE_CONNECTION_POOL": 1,
            "TCP_LANES_PER_PEER": self.streams,
            "TCP_SLICE_SIZE": max(2**16, self.work.block_bytes),
            # Its queues must hold a whole batch.
            "TCP_MAX_QUEUED_TRANSFERS_PER_PEER": 2**16 - 1,
            "TCP_MAX_PENDING_ADMISSIONS_PER_PEER": 2**16 - 1,
        }
        os.environ.update({f"MC_{name}": str(value) for name, value in settings.items()})
        self.engine = importlib.import_module("mooncake.engine").TransferEngine()
        start, size = self.memory.ctypes.data, self.work.block_bytes
        self._check(self.engine.initialize(LOOPBACK, "P2PHANDSHAKE", "tcp", ""))
        self._check(self.engine.register_memory(start, self.memory.nbytes))
        port, peer_start = self.exchange((self.engine.get_rpc_port(), start))
        self.arguments = (
            f"{LOOPBACK}:{port}",
            (start + size * self.blocks).tolist(),
            (peer_start + size * self.peer_blocks).tolist(),
            [size] * self.work.num_blocks,
        )

    def transfer(self) -> None:
        engine = self.engine
        move = engine.batch_transfer_sync_write if self.pushes else engine.batch_transfer_sync_read
        self._check(move(*self.arguments))

    @staticmethod
    def _check(status: int) -> None:
        if status:
            raise BenchError(f"Mooncake returned {status}")


class Gloo(Driver):
    """A send and a receive for each block, on one process group for each stream."""

    two_sided = True
    _IN_FLIGHT = 256

    def connect(self) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        self.torch = torch = importlib.import_module("torch")
        torch.set_num_threads(1)
        limit, rank = timedelta(seconds=TIMEOUT_S), int(self.active)
        store = torch.distributed.FileStore(str(self.folder / "rendezvous"), 2)
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
        groups = [torch.distributed.new_group([0, 1], limit) for _ in range(self.streams)]
        self.posts = [group.send if self.is_source else group.recv for group in groups]
        self.peer_rank = 1 - rank
        self.table = torch.from_numpy(self.memory.view(np.int64))
        self.shares = torch.from_numpy(self.blocks).tensor_split(self.streams)
        self.prepare()

    def prepare(self) -> None:
        self.rows = [[self.table[block] for block in share.tolist()] for share in self.shares]

    def transfer(self) -> None:
        self.in_parallel(self.move)

    def move(self, stream: int) -> None:
        rows, post = self.rows[stream], self.posts[stream]
        for first in range(0, len(rows), self._IN_FLIGHT):
            batch = rows[first : first + self._IN_FLIGHT]
            for request in [post([row], self.peer_rank, 0) for row in batch]:
                request.wait()


class GlooPacked(Gloo):
    """Blocks are packed into two buffers of 1 MiB in turn, to spare gloo the small messages."""

    variant = "packed"

    def prepare(self) -> None:
        rows = max(1, MIB // self.work.block_bytes)
        self.packets = []
        for share in self.shares:
            buffers = self.table.new_zeros((2, rows, self.table.shape[1]))
            pieces = enumerate(share.split(rows))
            self.packets.append([(ids, buffers[turn % 2, : len(ids)]) for turn, ids in pieces])

    def move(self, stream: int) -> None:
        in_flight: list[tuple[Any, Any, Any]] = []
        for ids, buffer in self.packets[stream]:
            if len(in_flight) == 2:
                self._finish(*in_flight.pop(0))
            if self.is_source:
                self.torch.index_select(self.table, 0, ids, out=buffer)
            in_flight.append((self.posts[stream]([buffer], self.peer_rank, 0), ids, buffer))
        for packet in in_flight:
            self._finish(*packet)

    def _finish(self, request: Any, ids: Any, buffer: Any) -> None:
        request.wait()
        if not self.is_source:
            self.table.index_copy_(0, ids, buffer)


class Jax(Driver):
    """Its transfer server, with an array for each block. It can only pull, into new arrays."""

    two_sided = True

    def connect(self) -> None:
        os.environ["JAX_PLATFORMS"] = "cpu"
        self.jax = importlib.import_module("jax")
        self.device = self.jax.devices()[0]
        any_port = f"{LOOPBACK}:0"
        self.server = importlib.import_module("jax.experimental.transfer").start_transfer_server(
            self.device.client, any_port, [any_port] * self.streams
        )
        address = self.exchange(self.server.address())
        self.source = self.server.connect(address) if self.active else None
        self.words = self.memory.view(np.uint32)
        self.requests = iter(range(1, 2**62))
        self.prepare()

    def describe(self, *shape: int) -> Any:
        placed = self.jax.sharding.SingleDeviceSharding(self.device)
        return self.jax.ShapeDtypeStruct(shape, np.uint32, sharding=placed)

    def prepare(self) -> None:
        self.shapes = [self.describe(self.words.shape[1])] * self.work.num_blocks
        rows = [self.words[block] for block in self.blocks] if self.is_source else []
        self.arrays = self.jax.device_put(rows)

    def transfer(self) -> None:
        if self.source is None:
            self.server.await_pull(next(self.requests), self.arrays)
            return
        self.arrays = []  # So that it can reuse their memory.
        self.arrays = self.jax.block_until_ready(self.source.pull(next(self.requests), self.shapes))

    def verify(self) -> None:
        for block, array in zip(self.blocks, self.arrays, strict=True):
            self.words[block] = array
        super().verify()


class JaxPacked(Jax):
    """A compiled gather, a pull and an in-place scatter for every 8 MiB."""

    variant = "packed"

    def prepare(self) -> None:
        jax, rows = self.jax, max(1, 8 * MIB // self.work.block_bytes)
        pieces = np.split(self.blocks, range(rows, self.work.num_blocks, rows))
        width = self.words.shape[1]
        self.packets = [(jax.device_put(ids), self.describe(len(ids), width)) for ids in pieces]
        self.table = jax.numpy.array(self.words)
        self.pack = jax.jit(lambda table, ids: table[ids])
        self.unpack = jax.jit(
            lambda table, ids, packet: table.at[ids].set(packet, unique_indices=True),
            donate_argnums=0,
        )

    def transfer(self) -> None:
        self.exchange()  # The source must not pack ahead of the clock.
        for ids, shape in self.packets:
            if self.source is None:
                self.server.await_pull(next(self.requests), [self.pack(self.table, ids)])
            else:
                (packet,) = self.source.pull(next(self.requests), [shape])
                self.table = self.unpack(self.table, ids, packet)
        self.table.block_until_ready()

    def erase(self) -> None:
        self.table = self.jax.numpy.zeros_like(self.table).block_until_ready()

    def verify(self) -> None:
        self.words[:] = self.table
        Driver.verify(self)
