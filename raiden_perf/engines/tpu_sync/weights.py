"""TPU Sync's `WeightSynchronizer` for JAX. Its controller plans the resharding, on the sender."""

import asyncio
import importlib
import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from pydantic import JsonValue

from raiden_perf import native
from raiden_perf.coordination.addresses import join_address
from raiden_perf.engines.base import Unsupported
from raiden_perf.engines.library import Background
from raiden_perf.engines.tpu_sync.library import describe
from raiden_perf.engines.weights import Weights, WeightsSetup
from raiden_perf.errors import RunError
from raiden_perf.model.cases import DTYPE_BYTES
from raiden_perf.model.members import ROLES, Role

_AXES = ("rows", "columns")


class TpuSyncWeights(Weights):
    def __init__(self, package: str, setup: WeightsSetup) -> None:
        devices = jax.local_devices(backend=setup.device.name)
        if len(devices) < setup.shards:
            raise Unsupported(
                f"TPU Sync needs a device for each of the {setup.shards} shards, and this host "
                f"has {len(devices)}"
            )
        self._package, self._setup = package, setup
        self._shapes = [shape for shape, count in setup.tensors.items() for _ in range(count)]
        # A TPU would change some floats, such as NaNs, by merely moving them.
        self._element = np.dtype(f"u{DTYPE_BYTES[setup.dtype]}")
        grid = np.array(devices[: setup.shards]).reshape(self._mesh_shape(setup.role))
        spec = jax.sharding.PartitionSpec(*_AXES)  # type: ignore[no-untyped-call]
        self._sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(grid, _AXES), spec)
        self._arrays = self._new_arrays(lambda host, _: native.poison(host))
        try:
            self._api = self._load("api.jax.weight_synchronizer").WeightSynchronizer(
                jax_arrays=self._arrays,
                local_port=0,
                listener_port=0,
                parallelism=setup.parallelism,
                bind_ip=setup.links[0].local.address,
            )
        except (ImportError, RuntimeError, TypeError, ValueError) as error:
            raise RunError(f"{package}'s WeightSynchronizer cannot start: {error}") from None
        self._background = Background()

    @property
    def details(self) -> dict[str, JsonValue]:
        return describe(self._package, "jax")

    def handshake(self) -> bytes:
        ports = (self._api.local_port, self._api.listener_port)
        address = self._setup.links[0].local.address
        return json.dumps([join_address(address, port) for port in ports]).encode()

    def connect(self, handshake: bytes) -> None:
        if self._setup.role == "receiver":
            return
        self._rpc = rpc = self._load("rpc.raiden_controller")
        # Only this process calls it, so it needs no server, which would take anyone's orders.
        client = rpc.WeightSyncWorkerRpcClient(name_resolver=None)
        self._controller = rpc.RaidenController(port=0, worker_rpc_client=client)
        self._units = [rpc.RaidenId(role, "0", "weights") for role in ROLES]
        for role, unit, text in zip(ROLES, self._units, (self.handshake(), handshake), strict=True):
            data_address, listener_address = json.loads(text)
            self._controller.register_work_unit(
                unit,
                [data_address] * self._setup.shards,
                listener_address,
                mesh_shape=self._mesh_shape(role),
                mesh_axes=list(_AXES),
                variables=self._variables(role),
            )

    def fill(self, seed: int) -> None:
        self._bind(lambda host, index: native.fill_pattern(host, seed, first_layer=index))

    def poison(self) -> None:
        self._bind(lambda host, _: native.poison(host))

    def verify(self, seed: int) -> str | None:
        for index, array in enumerate(self._arrays):
            host = native.BlockCache([np.array(array).view(np.uint8)], len(array))
            if (mismatch := native.verify_pattern(host, seed, first_layer=index)) is not None:
                return f"tensor {index}, whose rows are the blocks: {mismatch}"
        return None

    def d2h(self) -> None:
        self._call("D2H", self._api.d2h)

    def send(self, number: int) -> None:
        def transfer() -> None:
            future = self._controller.start_transfer(
                src_units=self._units[:1],
                dst_units=self._units[1:],
                dst_mem_type=self._rpc.RaidenMemoryType.DRAM,
                use_block_chunks=True,
                is_sender=True,
                uuid=number + 1,
                req_id=f"weights-{number}",
                parallelism=self._setup.parallelism,
                # Otherwise it copies them to the host again, within the wire's time.
                skip_d2h=True,
            )
            # Nothing happens until it is awaited; `wait_threadsafe` alone would wait for ever.
            asyncio.run(future.wait())

        self._call("transfer", transfer)

    def h2d(self) -> None:
        self._call("H2D", self._api.h2d)

    def close(self) -> None:
        self._background.stop()
        # It has no close(): its threads and ports go with the last reference.
        self._api = None

    def _call(self, what: str, call: Callable[[], object]) -> None:
        """None of its calls has a time-out."""
        timeout_s = self._setup.settings.peer_timeout_s
        try:
            self._background.call(call, timeout_s)
        except TimeoutError:
            raise RunError(f"TPU Sync's {what} of weights took over {timeout_s:g} s") from None
        except (OSError, RuntimeError, ValueError) as error:
            raise RunError(f"TPU Sync's {what} of weights failed: {error}") from None

    def _bind(self, write: Callable[[native.BlockCache, int], None]) -> None:
        # New arrays, since one remembers its first copy to the host for ever.
        arrays = self._new_arrays(write)
        self._api.bind_weights(arrays)
        self._arrays = arrays

    def _new_arrays(self, write: Callable[[native.BlockCache, int], None]) -> list[Any]:
        arrays = []
        for index, shape in enumerate(self._shapes):
            values = np.empty(shape, self._element)
            write(native.BlockCache([values.view(np.uint8)], len(values)), index)
            arrays.append(jax.device_put(values, self._sharding).block_until_ready())
        return arrays

    def _variables(self, role: Role) -> list[Any]:
        return [
            self._load("rpc.raiden_service_pb2").VariableMetadataProto(
                name=f"tensor_{index}",
                shape=shape,
                mesh_shape=self._mesh_shape(role),
                layout=(1, 0),
                item_size=self._element.itemsize,
                layer_idx=index,
                sharding_spec=_AXES,
            )
            for index, shape in enumerate(self._shapes)
        ]

    def _mesh_shape(self, role: Role) -> list[int]:
        return [self._setup.shards, 1] if role == "sender" else [1, self._setup.shards]

    def _load(self, module: str) -> Any:
        return importlib.import_module(f"{self._package}.{module}")
