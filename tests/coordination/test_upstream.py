"""A client that knows only TPU Sync's table of fields, against `bench d2d-read --role sender`."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from raiden_perf import _native
from tests.support.cli import COMMAND, cli
from tests.support.jobs import reserved_port

MESSAGES = {
    "MetadataRequest": "string client_id=1",
    "MetadataResponse": "repeated RaidenTransferEndpoint endpoints=1; uint64 transfer_uuid=2; "
    "string transfer_req_id=3; repeated int32 block_ids=4",
    "ShutdownRequest": "string client_id=1",
    "ShutdownResponse": "bool success=1",
    "CollectReplicaInfoRequest": "int32 device_id=1; int32 expected_count=2; repeated int32 info=3",
    "CollectReplicaInfoResponse": "repeated ReplicaInfoEntry entries=1",
    "RaidenTransferEndpoint": "string endpoint=1; repeated int64 shards=2",
    "ReplicaInfoEntry": "int32 device_id=1; repeated int32 info=2",
}
METHODS = {
    "GetTransferMetadata": "Metadata",
    "Shutdown": "Shutdown",
    "CollectReplicaInfo": "CollectReplicaInfo",
}
READ = ("bench", "d2d-read", "--num_layers=2", "--num_blocks=3", "--budget_s=0.01")


def message_classes():
    file = descriptor_pb2.FileDescriptorProto(name="table", package="tpu_sync.rpc", syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for text in fields.split("; "):
            *repeated, kind, field_name, number = text.replace("=", " ").split()
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            typed = {"type_name": kind} if kind in MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field_name, number=int(number), label=label, **typed)
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return {name: classes[f"tpu_sync.rpc.{name}"] for name in MESSAGES}


@contextmanager
def sender(*flags):
    """The process, its port, and a function that calls it."""
    classes = message_classes()
    with reserved_port() as port:
        own = ("--role=sender", "--control_ip=127.0.0.1", f"--grpc_port={port}")
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 100)]
        with (
            subprocess.Popen([*COMMAND, *READ, *own, *flags]) as process,
            grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel,
        ):

            def call(method, package="tpu_sync.rpc", **fields):
                request = classes[f"{METHODS[method]}Request"](**fields)
                stub = channel.unary_unary(f"/{package}.CoordinationService/{method}")
                response = stub(request.SerializeToString(), timeout=120, wait_for_ready=True)
                return classes[f"{METHODS[method]}Response"].FromString(response)

            try:
                yield process, port, call
            finally:
                process.kill()


def test_the_client_gets_metadata_reads_the_cache_and_shuts_the_sender_down():
    with sender("--upstream_coordination") as (process, _, call):
        older = call("GetTransferMetadata", "tpu_raiden.rpc")
        metadata = call("GetTransferMetadata", client_id="me")
        assert list(metadata.block_ids) == [0, 1, 2]
        assert metadata.transfer_req_id == f"perf_test_{metadata.transfer_uuid}"
        assert metadata.transfer_uuid not in (0, older.transfer_uuid)

        cache = _native.BlockCache.allocate(2, 3, 32 * 2 * 8 * 128 * 4)
        with _native.KVCacheManager(cache) as reader:
            links = [_native.Link(endpoint.endpoint) for endpoint in metadata.endpoints]
            blocks = list(metadata.block_ids)
            reader.start_read(
                metadata.transfer_req_id, metadata.transfer_uuid, links, blocks, blocks
            )
            reader.wait(metadata.transfer_req_id)
        assert _native.verify_pattern(cache, 0) is None

        def arrive(device):
            reply = call("CollectReplicaInfo", device_id=device, expected_count=2, info=[device, 7])
            return [(entry.device_id, list(entry.info)) for entry in reply.entries]

        with ThreadPoolExecutor() as threads:
            assert list(threads.map(arrive, (1, 0))) == 2 * [[(0, [0, 7]), (1, [1, 7])]]

        assert call("Shutdown", client_id="me").success
        assert process.wait(120) == 0


@pytest.mark.full
@pytest.mark.parametrize("on_request", [True, False])
def test_it_is_served_only_on_request_and_beside_our_own_service(on_request):
    with sender(f"--upstream_coordination={on_request}") as (process, port, call):
        if on_request:
            assert call("GetTransferMetadata").endpoints
        else:
            with pytest.raises(grpc.RpcError) as refusal:
                call("Shutdown")
            assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED
        assert cli(*READ, "--role=receiver", f"--peer=127.0.0.1:{port}").returncode == 0
        assert process.wait(120) == 0
