"""TPU Sync's three compiled modules, with their names and arguments.

Its own Python wrappers run over these as they do over the real ones.
"""

import ctypes
import json
import os
import weakref

import numpy as np

from .core import Future, Pool, Reads, own_address


class _Extension:
    """Its threads do not refer to it, so it can die, and its ports close."""

    def _open_pool(self, device, host_blocks, parallelism):
        host = [[np.zeros((host_blocks, s.shape[1]), s.dtype) for s in layer] for layer in device]
        self._pool, self._reads, self._parallelism = Pool(device, host), None, parallelism
        weakref.finalize(self, self._pool.server.stop)

    def _open_for_copies(self, layers, port, host_blocks, skip_lock, parallelism, *_, node_id=0):
        self._open_pool([self._shards(layer) for layer in layers], host_blocks, parallelism)

    def _open_for_reads(self, *, kv_caches, max_blocks, num_slots, timeout_s, parallelism, **_):
        device = [self._shards(layer) for layer in kv_caches]
        self._open_pool(device, max_blocks * num_slots, parallelism)
        self._reads = Reads(self._pool, max_blocks, num_slots, parallelism, timeout_s)
        weakref.finalize(self, self._reads.server.stop)

    def _copy(self, hop, src_offsets, dst_offsets, copy_sizes):
        runs = list(zip(_ints(src_offsets), _ints(dst_offsets), _ints(copy_sizes), strict=True))
        pool = self._pool
        return Future(lambda: pool.copy(hop, runs))

    def get_local_endpoints(self):
        """The control port if there is one, and otherwise the data port."""
        port = (self._reads or self._pool).server.port
        shards = list(range(len(self._pool.host[0])))
        return [{"endpoint": f"{own_address()}:{port}", "shards": shards}]

    def notify_for_read(self, req_id, uuid, block_ids):
        return int(self._reads.register(req_id, uuid, _ints(block_ids)))

    def start_read(self, req_id, uuid, remote_endpoint, remote_ids, local_ids, parallelism=1):
        if not isinstance(remote_endpoint, str):
            (entry,) = remote_endpoint
            if entry["shards"] != list(range(len(self._pool.host[0]))):
                raise ValueError("no endpoint serves some of the shards")
            remote_endpoint = entry["endpoint"]
        self._reads.start(req_id, uuid, remote_endpoint, _ints(remote_ids), _ints(local_ids))

    def complete_read(self):
        return self._reads.poll()


class JaxExtension(_Extension):
    def __init__(self, *args, **keywords):
        self._arrays = args[0] if args else keywords["kv_caches"]
        self._has_metrics = not args and os.environ.get("ENABLE_RAIDEN_METRICS") == "true"
        (self._open_for_copies if args else self._open_for_reads)(*args, **keywords)

    def _shards(self, array):
        shards = [shard.data for shard in array.addressable_shards]
        return [_at(shard.unsafe_buffer_pointer(), shard) for shard in shards]

    def d2h(self, src_offsets_major_dim, dst_offsets_major_dim, copy_sizes_major_dim):
        return self._copy("d2h", src_offsets_major_dim, dst_offsets_major_dim, copy_sizes_major_dim)

    def h2d(self, src_offsets_major_dim, dst_offsets_major_dim, copy_sizes_major_dim):
        return self._copy("h2d", src_offsets_major_dim, dst_offsets_major_dim, copy_sizes_major_dim)

    def h2h_write(self, peer, src_block_ids):
        chosen = self._pool.push(peer, _ints(src_block_ids), None, self._parallelism)
        return chosen, Future(lambda: None)

    def unlock_blocks(self, block_ids):
        self._pool.unlock(_ints(block_ids))

    def dump_metrics_to_string(self):
        return json.dumps(self._reads.metrics() if self._has_metrics else [])


class HostExtension(_Extension):
    def __init__(
        self,
        *,
        num_layers,
        num_shards,
        slice_byte_size,
        node_id,
        local_port=None,
        host_blocks_to_allocate=None,
        parallelism=1,
    ):
        no_device = [[np.empty((0, slice_byte_size), np.uint8)] * num_shards] * num_layers
        self._open_pool(no_device, host_blocks_to_allocate, parallelism)

    @property
    def transfer_address(self):
        return f"{own_address()}:{self._pool.server.port}"

    def push_registered_plan(
        self, uuid, peer, src_block_ids, dst_block_ids, layer_idx=-1, parallelism=1
    ):
        sources, destinations = _ints(src_block_ids), _ints(dst_block_ids)
        self._pool.push(peer, sources, destinations, parallelism, uuid, layer_idx)

    def get_pool_block_ref_native(self, pool_idx, shard_idx=0, block_id=0):
        block = self._pool.host[pool_idx][shard_idx][block_id]
        return {"ptr": block.ctypes.data, "block_stride_bytes": block.nbytes}


class TorchExtension(HostExtension):
    """The real one refuses tensors that are not torch_tpu's. This one makes them act like those."""

    def __init__(self, *args, **keywords):
        if "slice_byte_size" in keywords:
            super().__init__(**keywords)
            return
        layers = args[0] if args else keywords["kv_caches"]
        if any(isinstance(layer, list) != bool(args) for layer in layers):
            raise TypeError("kv_caches is [[tensor], ...] for DMA and [tensor, ...] for transfers")
        self._tensors = layers
        (self._open_for_copies if args else self._open_for_reads)(*args, **keywords)

    def _shards(self, layer):
        from .moving_tensor import hold

        tensors = layer if isinstance(layer, list) else [layer]
        return [_at(hold(tensor), tensor) for tensor in tensors]

    def D2h(self, src_offsets, dst_offsets, copy_sizes):
        return self._copy("d2h", src_offsets, dst_offsets, copy_sizes)

    def H2d(self, src_offsets, dst_offsets, copy_sizes):
        return self._copy("h2d", src_offsets, dst_offsets, copy_sizes)


def _at(address, tensor):
    memory = (ctypes.c_uint8 * tensor.nbytes).from_address(address)
    return np.frombuffer(memory, f"u{tensor.dtype.itemsize}").reshape(len(tensor), -1)


def _ints(values):
    if type(values) is not list or any(type(value) is not int for value in values):
        raise TypeError("expected a list of int")
    return values
