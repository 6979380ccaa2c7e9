"""TPU Sync's `WeightSynchronizer` for JAX and its controller, over sockets and NumPy.

It keeps the real ones' quirks. A synchronizer holds the buffers that were last bound to it. The
controller plans from what was registered, not from the arrays. A transfer does nothing until it is
awaited, and copies to the host again unless it is told not to.
"""

import asyncio
import collections
import enum
import math
from types import SimpleNamespace

import numpy as np

from .core import Pace, Server, connect
from .extensions import _at

RaidenId = collections.namedtuple("RaidenId", "job_name job_replica_id data_name")
RaidenMemoryType = enum.IntEnum("RaidenMemoryType", "DRAM HBM")
VariableMetadataProto = collections.namedtuple(
    "VariableMetadataProto", "name shape mesh_shape layout item_size layer_idx sharding_spec"
)


class WeightSynchronizer:
    def __init__(
        self, jax_arrays, local_port=None, parallelism=1, listener_port=None, bind_ip=None
    ):
        self.bind_weights(jax_arrays)
        self._host = [[np.zeros_like(shard) for shard in layer] for layer in self._device]
        self.local_port = Server(self._receive, bind_ip).port
        self.listener_port = None if listener_port is None else Server(self._push, bind_ip).port

    def bind_weights(self, jax_arrays):
        shards = [[shard.data for shard in array.addressable_shards] for array in jax_arrays]
        self._device = [[_at(each.unsafe_buffer_pointer(), each) for each in own] for own in shards]

    def d2h(self):
        _copy("d2h", self._device, self._host)

    def h2d(self):
        _copy("h2d", self._host, self._device)

    def _push(self, request, connection, incoming):
        skip_d2h, chunks = request
        if not skip_d2h:
            self.d2h()
        pace = Pace("wire")
        for layer, shard, source, peer, *place in chunks:
            piece = self._host[layer][shard][_slices(source)].copy()
            with connect(peer, [layer, *place]) as (outgoing, answers):
                outgoing.sendall(piece)
                answers.read(1)
            pace.add(piece.nbytes)
        pace.wait()
        connection.sendall(b".")

    def _receive(self, request, connection, incoming):
        layer, shard, destination = request
        place = self._host[layer][shard][_slices(destination)]
        place[...] = np.frombuffer(incoming.read(place.nbytes), place.dtype).reshape(place.shape)
        connection.sendall(b".")


class WeightSyncWorkerRpcClient:
    def __init__(self, name_resolver=None):
        pass


class RaidenController:
    def __init__(self, port, worker_rpc_client=None):
        self._units = {}

    def register_work_unit(
        self, unit, shards, control_plane_rpc_address=None, *, mesh_shape, variables, mesh_axes
    ):
        if len(shards) != math.prod(mesh_shape):
            raise ValueError("each place in the mesh needs a shard")
        self._units[unit] = (shards, control_plane_rpc_address, variables)

    def start_transfer(self, src_units, dst_units, *, use_block_chunks, skip_d2h=False, **_):
        (_, listener, sources), (peers, _, destinations) = map(
            self._units.get, src_units + dst_units
        )
        chunks = []
        for ours, theirs in zip(sources, destinations, strict=True):
            for (shard, have), (their_shard, want) in (
                (a, b) for a in enumerate(_boxes(ours)) for b in enumerate(_boxes(theirs))
            ):
                both = np.array([np.maximum(have[0], want[0]), np.minimum(have[1], want[1])])
                if (both[0] < both[1]).all():
                    source, destination = (both - have[0]).tolist(), (both - want[0]).tolist()
                    peer = peers[their_shard]
                    chunks.append([ours.layer_idx, shard, source, peer, their_shard, destination])

        def run():
            with connect(listener, [skip_d2h, chunks]) as (_, answers):
                if not answers.read(1):
                    raise RuntimeError("Worker RPC failed")

        return SimpleNamespace(wait=lambda: asyncio.to_thread(run))


def _boxes(variable):
    """Each shard's first and last corner."""
    size = np.array(variable.shape) // variable.mesh_shape
    return [(size * place, size * place + size) for place in np.ndindex(*variable.mesh_shape)]


def _slices(box):
    return tuple(map(slice, *box))


def _copy(hop, sources, destinations):
    pace = Pace(hop)
    for source_layer, destination_layer in zip(sources, destinations, strict=True):
        for source, destination in zip(source_layer, destination_layer, strict=True):
            destination[...] = source
            pace.add(source.nbytes)
    pace.wait()
