"""A stand-in for TPU Sync's KVCacheManager, which needs a TPU. It really moves the bytes.

It keeps the real one's quirks: it holds the addresses that the tensors had when it was made,
its host bytes are not in the tensors' order, `Await` has no time-out, `poll_stats` drains and
is the only place where failures and time-outs show, a registration serves one read, the sender
connects back and decides the parallelism, a failed send counts as sent, and there is no close().
"""

import contextlib
import ctypes
import json
import shutil
import socket
import threading
import time
import weakref
from pathlib import Path

import numpy as np

VERSION = "0.0.1.dev20260822000000"


def install(folder, package="tpu_sync", version=VERSION):
    """Make `folder` a path entry that holds the stand-in, as TPU Sync's wheels would."""
    for framework, name in (("jax", "JaxManager"), ("torch", "TorchManager")):
        api = Path(folder, package, "api", framework)
        api.mkdir(parents=True)
        (api / "kv_cache_manager.py").write_text(
            f"from {package}.stand_in import {name} as KVCacheManager\n"
        )
        if version:
            info = Path(folder, f"{package}_{framework}-{version}.dist-info")
            info.mkdir()
            (info / "METADATA").write_text(
                f"Metadata-Version: 2.1\nName: {package}_{framework}\nVersion: {version}\n"
            )
    Path(folder, package, "__init__.py").touch()
    shutil.copy(__file__, Path(folder, package, "stand_in.py"))
    return folder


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


class _Manager:
    def __init__(
        self,
        *,
        kv_caches,
        local_control_port,
        max_blocks=None,
        num_slots=None,
        timeout_s=120.0,
        unsafe_skip_buffer_lock=True,
        host_blocks_to_allocate=None,
        parallelism=4,
    ):
        is_dma = host_blocks_to_allocate is not None
        if not is_dma and (max_blocks is None or num_slots is None):
            raise ValueError("give max_blocks and num_slots, or host_blocks_to_allocate")
        self._tensors = kv_caches
        self._layers = [self._shards(layer, is_dma) for layer in kv_caches]
        self._pieces = [piece for layer in self._layers for piece in layer]
        if is_dma:
            self._host = [
                np.zeros((host_blocks_to_allocate, piece.shape[1]), np.uint8)
                for piece in self._pieces
            ]
        else:
            self._reads = _Reads(self._pieces, max_blocks, num_slots, parallelism, timeout_s)
            self._port = self._reads.listen(local_control_port)
            weakref.finalize(self, self._reads.stop)

    def d2h(self, src_offsets, dst_offsets, copy_sizes=None):
        return self._copy(self._pieces, self._host, src_offsets, dst_offsets, copy_sizes)

    def h2d(self, src_offsets, dst_offsets, copy_sizes=None):
        return self._copy(self._host, self._pieces, src_offsets, dst_offsets, copy_sizes)

    def _copy(self, sources, destinations, src_offsets, dst_offsets, copy_sizes):
        sizes = _ints(copy_sizes or [1] * len(src_offsets))
        runs = list(zip(_ints(src_offsets), _ints(dst_offsets), sizes, strict=True))

        def work():
            for source, destination in zip(sources, destinations, strict=True):
                for src, dst, size in runs:
                    if src + size > len(source) or dst + size > len(destination):
                        raise IndexError("block offset out of range")
                    # Reversed, for the device's tiling.
                    destination[dst : dst + size] = source[src : src + size, ::-1]

        return Future(work)

    def get_local_endpoints(self):
        shards = list(range(len(self._layers[0])))
        return [{"endpoint": f"127.0.0.1:{self._port}", "shards": shards}]

    def register_read(self, req_id, uuid, block_ids):
        return self._reads.register(req_id, uuid, _ints(block_ids))

    def start_read(
        self, req_id, uuid, remote_endpoint, remote_block_ids, local_block_ids, parallelism=1
    ):
        if not isinstance(remote_endpoint, str):
            (entry,) = remote_endpoint
            if entry["shards"] != list(range(len(self._layers[0]))):
                raise ValueError("no endpoint serves some of the shards")
            remote_endpoint = entry["endpoint"]
        remote, local = _ints(remote_block_ids), _ints(local_block_ids)
        self._reads.start(req_id, uuid, remote_endpoint, remote, local)

    def poll_stats(self):
        return self._reads.poll()


class JaxManager(_Manager):
    def _shards(self, array, is_dma):
        return [
            _at(shard.data.unsafe_buffer_pointer(), shard.data.nbytes, len(array))
            for shard in array.addressable_shards
        ]


class TorchManager(_Manager):
    def _shards(self, layer, is_dma):
        if isinstance(layer, list) != is_dma:
            raise TypeError("kv_caches is [[tensor], ...] for DMA and [tensor, ...] for transfers")
        return [_at(t.data_ptr(), t.nbytes, len(t)) for t in (layer if is_dma else [layer])]


class _Reads:
    """Both ends of transfers. Its threads do not refer to the manager, which can then die."""

    def __init__(self, pieces, max_blocks, num_slots, parallelism, timeout_s):
        self._pieces = pieces
        self._max_blocks = max_blocks
        self._num_slots = num_slots
        self._parallelism = parallelism
        self._timeout_s = timeout_s
        self._lock = threading.Lock()
        self._registered = {}  # uuid: (request, blocks, deadline)
        self._reading = {}  # request: deadline
        self._sent, self._received, self._failed = [], [], []

    def listen(self, port):
        self._server = socket.create_server(("127.0.0.1", port))
        _in_background(self._serve)
        return self._server.getsockname()[1]

    def stop(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def register(self, req_id, uuid, blocks):
        if blocks:
            with self._lock:
                self._registered[uuid] = (req_id, blocks, time.monotonic() + self._timeout_s)
        return bool(blocks)

    def start(self, req_id, uuid, endpoint, remote, local):
        with self._lock:
            if len(local) > self._max_blocks or len(self._reading) >= self._num_slots:
                self._failed.append(req_id)
                return
            self._reading[req_id] = time.monotonic() + self._timeout_s
        _in_background(self._read, req_id, uuid, endpoint, remote, local)

    def poll(self):
        with self._lock:
            now = time.monotonic()
            for uuid, (req_id, _, deadline) in list(self._registered.items()):
                if now > deadline:
                    del self._registered[uuid]
                    self._sent.append(req_id)
            for req_id, deadline in list(self._reading.items()):
                if now > deadline:
                    del self._reading[req_id]
                    self._failed.append(req_id)
            finished = self._sent, self._received, self._failed
            self._sent, self._received, self._failed = [], [], []
        if not any(finished):
            time.sleep(0)  # As in IsReady.
        return finished

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                _in_background(self._send, self._server.accept()[0])

    def _send(self, control):
        with control, control.makefile("rb") as lines:
            uuid, blocks, port = json.loads(lines.readline())
            with self._lock:
                req_id, allowed, _ = self._registered.pop(uuid, (None, (), 0))
            streams = self._parallelism if set(blocks) <= set(allowed) else 0
            with contextlib.suppress(OSError):
                control.sendall(bytes([streams]))
                for stream in range(streams):
                    with socket.create_connection((control.getpeername()[0], port)) as data:
                        for piece in self._pieces[stream::streams]:
                            data.sendall(piece[blocks])
        if req_id is not None:
            with self._lock:
                self._sent.append(req_id)

    def _read(self, req_id, uuid, endpoint, remote, local):
        try:
            self._receive(uuid, endpoint, remote, local)
            succeeded = True
        except (OSError, ValueError, IndexError):
            succeeded = False
        with self._lock:
            if self._reading.pop(req_id, None) is not None:
                (self._received if succeeded else self._failed).append(req_id)

    def _receive(self, uuid, endpoint, remote, local):
        host, _, port = endpoint.rpartition(":")
        with (
            socket.create_server(("127.0.0.1", 0)) as back,
            socket.create_connection((host.strip("[]"), int(port))) as control,
        ):
            control.sendall(json.dumps([uuid, remote, back.getsockname()[1]]).encode() + b"\n")
            streams = control.recv(1)[0]
            if not streams:
                raise ConnectionRefusedError("no such registration")
            for stream in range(streams):
                with back.accept()[0] as data, data.makefile("rb") as incoming:
                    for piece in self._pieces[stream::streams]:
                        payload = incoming.read(len(local) * piece.shape[1])
                        piece[local] = np.frombuffer(payload, np.uint8).reshape(len(local), -1)


def _at(address, nbytes, num_blocks):
    memory = (ctypes.c_uint8 * nbytes).from_address(address)
    return np.frombuffer(memory, np.uint8).reshape(num_blocks, -1)


def _ints(values):
    if type(values) is not list or any(type(value) is not int for value in values):
        raise TypeError("expected a list of int")
    return values


def _in_background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()
