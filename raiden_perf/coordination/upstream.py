"""TPU Sync's CoordinationService. It has no authentication, so no worker ever serves it."""

import threading
from collections.abc import Callable
from typing import Any

import grpc

from raiden_perf.coordination import upstream_pb2 as wire
from raiden_perf.coordination.listener import Listener, host_of

_PACKAGES = ("tpu_sync.rpc", "tpu_raiden.rpc")


class UpstreamService:
    """Answers on a listener's port, beside our own service."""

    def __init__(
        self, listener: Listener, arm: Callable[[str], wire.MetadataResponse], timeout_s: float
    ) -> None:
        """`arm(client's host)` arms one read for each request, since a registration expires."""
        self._listener = listener
        self._arm = arm
        self._timeout_s = timeout_s
        self._changed = threading.Condition()
        self._replicas: dict[int, list[int]] = {}
        methods = {
            "GetTransferMetadata": _unary(self._metadata, wire.MetadataRequest),
            "Shutdown": _unary(self._shutdown, wire.ShutdownRequest),
            "CollectReplicaInfo": _unary(self._barrier, wire.CollectReplicaInfoRequest),
        }
        for package in _PACKAGES:
            name = f"{package}.CoordinationService"
            listener.serve(grpc.method_handlers_generic_handler(name, methods))

    def _metadata(
        self, request: wire.MetadataRequest, context: grpc.ServicerContext
    ) -> wire.MetadataResponse:
        with self._changed:
            return self._arm(host_of(context))

    def _shutdown(
        self, request: wire.ShutdownRequest, context: grpc.ServicerContext
    ) -> wire.ShutdownResponse:
        self._listener.give_up()
        return wire.ShutdownResponse(success=True)

    def _barrier(
        self, request: wire.CollectReplicaInfoRequest, context: grpc.ServicerContext
    ) -> wire.CollectReplicaInfoResponse:
        def wake() -> None:
            with self._changed:
                self._changed.notify_all()

        context.add_callback(wake)
        with self._changed:
            replicas = self._replicas
            replicas[request.device_id] = list(request.info)
            if len(replicas) >= request.expected_count:
                self._replicas = {}
                self._changed.notify_all()
            self._changed.wait_for(
                lambda: replicas is not self._replicas or not context.is_active(), self._timeout_s
            )
            if replicas is self._replicas:
                missing = f"only {len(replicas)} of {request.expected_count} devices called"
                replicas.pop(request.device_id, None)
                context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, missing)
        entries = [
            wire.ReplicaInfoEntry(device_id=key, info=replicas[key]) for key in sorted(replicas)
        ]
        return wire.CollectReplicaInfoResponse(entries=entries)


def _unary(method: Callable[..., Any], request: Any) -> "grpc.RpcMethodHandler[Any, Any]":
    return grpc.unary_unary_rpc_method_handler(
        method, request.FromString, lambda response: response.SerializeToString()
    )
