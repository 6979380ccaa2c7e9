"""What TPU Sync's compiled core does, over sockets and NumPy. It really moves the bytes.

It keeps the real one's quirks. It holds the buffers that the tensors had when it was made. Its
host bytes are not in the tensors' order. `Await` and a push have no time-out. Polling drains, and
is the only place where failures and time-outs show. A registration serves one read. The sender
connects back, and decides the parallelism. A failed send counts as sent. A push that names no
destination gets locked blocks, in the order in which its streams arrive. There is no close().
"""

import contextlib
import ipaddress
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

#: Written when the wheel is built.
SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())
_METRICS_KEPT = 1024


class Future:
    """Without the aliases `wait` and `is_ready`, which one of the real futures lacks."""

    def __init__(self, work):
        self._error = None
        self._done = threading.Event()
        _in_background(self._run, work)

    def _run(self, work):
        try:
            work()
        except Exception as error:
            self._error = error
        self._done.set()

    def IsReady(self):
        # The real copy needs no GIL; this one would starve beside a caller that spins.
        return self._done.wait(1e-4)

    def Await(self):
        self._done.wait()
        if self._error:
            raise RuntimeError(str(self._error))


class Pace:
    """Holds a hop to the wheel's rate. A step that comes late does not delay those after it."""

    def __init__(self, hop):
        self._bytes_per_s = SETTINGS["bytes_per_s"].get(hop, float("inf"))
        self._due = time.monotonic()

    def add(self, nbytes):
        self._due += nbytes / self._bytes_per_s
        return self

    def wait(self):
        time.sleep(max(0, self._due - time.monotonic()))


class Server:
    def __init__(self, handle, address=None):
        # The real ones listen on every interface, and so on any address that they are given.
        self._socket = socket.create_server((address or own_address(), 0))
        self.port = self._socket.getsockname()[1]
        _in_background(self._serve, handle)

    def _serve(self, handle):
        def answer(connection):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with (
                contextlib.suppress(OSError, ValueError, IndexError),
                connection,
                connection.makefile("rb") as incoming,
            ):
                handle(json.loads(incoming.readline()), connection, incoming)

        with contextlib.suppress(OSError):
            while True:
                _in_background(answer, self._socket.accept()[0])

    def stop(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


class Pool:
    """Host blocks, their copies to and from the device, and their pushes.

    `device` and `host` are lists of layers, each a list of shards of shape (blocks, elements).
    """

    def __init__(self, device, host):
        self.device, self.host = device, host
        self.block_bytes = sum(shard[0].nbytes for shard in host[0])
        self.on_push = lambda uuid, layer, count: None
        self._lock = threading.Lock()
        self._unlocked = list(range(len(host[0][0])))  # The least recently used first.
        self.server = Server(self._receive)

    def copy(self, hop, runs, layers=None, pace=None):
        pace = pace or Pace(hop)
        sides = (self.device, self.host) if hop == "d2h" else (self.host, self.device)
        for layer in layers or range(len(self.host)):
            for source, destination in zip(sides[0][layer], sides[1][layer], strict=True):
                for src, dst, size in runs:
                    if src + size > len(source) or dst + size > len(destination):
                        raise IndexError("block offset out of range")
                    # Reversed, for the device's tiling.
                    destination[dst : dst + size] = source[src : src + size, ::-1]
            pace.add(self.block_bytes * sum(size for _, _, size in runs))
        pace.wait()

    def push(self, peer, sources, destinations, streams, uuid=0, layer=-1, pace=None):
        """Block until the peer has every byte, and return the blocks that they went to."""
        layers = list(range(len(self.host))) if layer < 0 else [layer]
        pace = (pace or Pace("wire")).add(len(layers) * len(sources) * self.block_bytes)

        def send(part):
            named = destinations and [destinations[index] for index in part]
            with connect(peer, [uuid, layers, len(part), named]) as (connection, incoming):
                chosen = json.loads(incoming.readline())
                for shard in (shard for layer in layers for shard in self.host[layer]):
                    for index in part:
                        connection.sendall(shard[sources[index]])
                pace.wait()
                connection.sendall(b".")
                if not incoming.read(1):
                    raise ConnectionError("Push verification failed")
            return chosen

        parts = np.array_split(np.arange(len(sources)), min(streams, len(sources)))
        try:
            with ThreadPoolExecutor(len(parts)) as threads:
                return [block for chosen in threads.map(send, parts) for block in chosen]
        except (OSError, ValueError, IndexError) as error:
            raise RuntimeError(f"push failed: {error}") from None

    def unlock(self, blocks):
        with self._lock:
            self._unlocked += sorted(set(blocks) - set(self._unlocked))

    def _receive(self, header, connection, incoming):
        uuid, layers, count, blocks = header
        if not blocks:
            with self._lock:
                if count > len(self._unlocked):
                    raise IndexError("Insufficient available blocks")
                blocks, self._unlocked = self._unlocked[:count], self._unlocked[count:]
        connection.sendall(json.dumps(blocks).encode() + b"\n")
        for shard in (shard for layer in layers for shard in self.host[layer]):
            for block in blocks:
                incoming.readinto(shard[block])
        if incoming.read(1):
            self.on_push(uuid, layers[0], count)
            connection.sendall(b".")


class Reads:
    """Both ends of reads: each layer is copied to a slot, pushed, and copied to the device."""

    def __init__(self, pool, max_blocks, num_slots, parallelism, timeout_s):
        self._pool = pool
        self._parallelism = parallelism
        self._timeout_s = timeout_s
        self._max_blocks = max_blocks
        self._slots = [slot * max_blocks for slot in range(num_slots)]
        self._lock = threading.Lock()
        self._registered = {}  # uuid: (request, blocks, deadline)
        self._reading = {}  # uuid: _Read
        self._history = {}
        self._sent, self._received, self._failed = [], [], []
        self._h2d = ThreadPoolExecutor(1)
        pool.on_push = self._on_push
        self.server = Server(self._send)

    def register(self, req_id, uuid, blocks):
        if blocks:
            with self._lock:
                self._registered[uuid] = (req_id, blocks, time.monotonic() + self._timeout_s)
        return bool(blocks)

    def start(self, req_id, uuid, endpoint, remote, local):
        with self._lock:
            if len(local) > self._max_blocks or not self._slots:
                self._failed.append(req_id)
                return
            read = _Read(req_id, uuid, local, self._slots.pop(), len(self._pool.host))
            self._reading[uuid] = self._history[uuid % _METRICS_KEPT] = read
        _in_background(self._ask, read, endpoint, remote)

    def poll(self):
        now = time.monotonic()
        for read in list(self._reading.values()):
            if now > read.marks["start"] + self._timeout_s:
                self._end(read, succeeded=False)
        with self._lock:
            for uuid, (req_id, _, deadline) in list(self._registered.items()):
                if now > deadline:
                    del self._registered[uuid]
                    self._sent.append(req_id)
            finished = self._sent, self._received, self._failed
            self._sent, self._received, self._failed = [], [], []
        if not any(finished):
            time.sleep(1e-4)  # As in IsReady.
        return finished

    def metrics(self):
        return [read.metrics(self._pool.block_bytes) for _, read in sorted(self._history.items())]

    def _ask(self, read, endpoint, remote):
        request = [read.uuid, remote, read.slot, f"{own_address()}:{self._pool.server.port}"]
        try:
            with connect(endpoint, request) as (_, incoming):
                accepted = incoming.read(1)
        except OSError:
            accepted = False
        if not accepted:
            self._end(read, succeeded=False)

    def _send(self, request, connection, incoming):
        uuid, blocks, their_slot, peer = request
        with self._lock:
            req_id, allowed, _ = self._registered.pop(uuid, (None, (), 0))
            slot = self._slots.pop() if self._slots else None
        try:
            if slot is not None and set(blocks) <= set(allowed):
                connection.sendall(b".")
                with contextlib.suppress(RuntimeError):
                    self._push_layers(uuid, blocks, slot, their_slot, peer)
        finally:
            with self._lock:
                self._slots += [] if slot is None else [slot]
                self._sent += [] if req_id is None else [req_id]

    def _push_layers(self, uuid, blocks, slot, their_slot, peer):
        ours, theirs = ([first + i for i in range(len(blocks))] for first in (slot, their_slot))
        runs = [(block, staged, 1) for block, staged in zip(blocks, ours, strict=True)]
        d2h, wire = Pace("d2h"), None
        for layer in range(len(self._pool.host)):
            self._pool.copy("d2h", runs, [layer], d2h)
            wire = wire or Pace("wire")
            self._pool.push(peer, ours, theirs, self._parallelism, uuid, layer, wire)

    def _on_push(self, uuid, layer, count):
        with self._lock:
            if (read := self._reading.get(uuid)) is None:
                return
            read.marks.setdefault("first_packet", time.monotonic())
            read.missing[layer] -= count
            if not any(read.missing):
                read.marks["last_packet"] = time.monotonic()
            if not read.missing[layer]:
                read.marks.setdefault("h2d_enqueue", time.monotonic())
                self._h2d.submit(self._to_device, read, layer)

    def _to_device(self, read, layer):
        runs = [(read.slot + index, block, 1) for index, block in enumerate(read.blocks)]
        try:
            self._pool.copy("h2d", runs, [layer])
        except IndexError:
            self._end(read, succeeded=False)
        if layer == len(read.missing) - 1:
            read.marks["h2d_complete"] = read.marks["end"] = time.monotonic()
            self._end(read, succeeded=True)

    def _end(self, read, succeeded):
        with self._lock:
            if self._reading.pop(read.uuid, None):
                self._slots.append(read.slot)
                (self._received if succeeded else self._failed).append(read.req_id)


class _Read:
    def __init__(self, req_id, uuid, blocks, slot, num_layers):
        self.req_id, self.uuid, self.blocks, self.slot = req_id, uuid, blocks, slot
        self.missing = [len(blocks)] * num_layers
        self.marks = {"start": time.monotonic()}

    def metrics(self, block_bytes):
        def span_us(first, last):
            # A mark that was never made is the clock's epoch.
            return int(1e6 * (self.marks.get(last, 0) - self.marks.get(first, 0)))

        return {
            "uuid": self.uuid,
            "req_id": self.req_id,
            "num_blocks": len(self.blocks),
            "total_bytes": len(self.blocks) * len(self.missing) * block_bytes,
            "connection_setup_us": span_us("start", "first_packet"),
            "network_transit_us": span_us("first_packet", "last_packet"),
            "staging_queue_us": span_us("last_packet", "h2d_enqueue"),
            "h2d_copy_us": span_us("h2d_enqueue", "h2d_complete"),
            "e2e_duration_us": span_us("start", "end"),
            "nic_wire_bandwidth_gbps": {},
        }


def own_address():
    """The real one takes a NIC's. This one keeps to the subnet that the wheel was built for."""
    subnet = ipaddress.ip_network(SETTINGS["subnet"])
    return next(
        entry.address
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family == socket.AF_INET and ipaddress.ip_address(entry.address) in subnet
    )


@contextlib.contextmanager
def connect(endpoint, request):
    host, _, port = endpoint.rpartition(":")
    with (
        socket.create_connection((host.strip("[]"), int(port))) as connection,
        connection.makefile("rb") as incoming,
    ):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(json.dumps(request).encode() + b"\n")
        yield connection, incoming


def _in_background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()
