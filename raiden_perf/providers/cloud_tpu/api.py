"""The Cloud TPU API, with a deadline on each call and errors of this package's own."""

import contextlib
import functools
from datetime import datetime, timedelta
from typing import cast

import grpc
from google.api_core import exceptions
from google.cloud import tpu_v2
from google.cloud.tpu_v2 import Node, QueuedResource, QueuedResourceState
from google.cloud.tpu_v2.services.tpu.transports import TpuGrpcTransport

from raiden_perf.providers import labels
from raiden_perf.providers.base import HostLostError, Lease, ServiceUnreachableError
from raiden_perf.providers.cloud_tpu import CloudTpuPool
from raiden_perf.providers.google_cloud.errors import translated
from raiden_perf.providers.google_cloud.vms import (
    API_TIMEOUT_S,
    Guest,
    Vm,
    VmState,
    ZoneRefusedError,
    is_loopback,
)

SERVICE = "Cloud TPU"
#: A request in any other state is waiting.
STATES: dict[str, VmState] = {
    "ACTIVE": "running",
    "FAILED": "refused",
    "SUSPENDING": "lost",
    "SUSPENDED": "lost",
    "DELETING": "deleting",
}
LIVE_NODES = (Node.State.READY, Node.State.CREATING, Node.State.STARTING)
#: A zone without quota for the type denies permission to its queue.
NO_ROOM = (exceptions.ResourceExhausted, exceptions.PermissionDenied)
#: So answers a zone that has no queue for the type, and every zone to a misspelt setting.
INVALID = (exceptions.InvalidArgument, exceptions.FailedPrecondition, exceptions.NotFound)


class CloudTpuApi:
    def __init__(self, pool: CloudTpuPool) -> None:
        self._pool = pool

    def vms(self, zone: str, prefix: str) -> list[Vm]:
        found: list[Vm] = []
        with translated(SERVICE, f"list the queued resources of {zone}"):
            pager = self._client.list_queued_resources(
                parent=self._parent(zone), timeout=API_TIMEOUT_S
            )
            for page in pager.pages:
                # An empty answer would pass for "all released".
                if page.unreachable:
                    raise ServiceUnreachableError(f"the Cloud TPU API cannot reach {zone}")
                found += [_vm(zone, request) for request in page.queued_resources]
        return [vm for vm in found if vm.name.startswith(prefix)]

    def create(self, zone: str, name: str, lease: Lease) -> None:
        with translated(SERVICE, f"request {name} in {zone}"):
            try:
                # A refusal may come at once, or as the operation's result.
                self._client.create_queued_resource(
                    parent=self._parent(zone),
                    queued_resource_id=name,
                    queued_resource=self._request(zone, name, lease),
                    timeout=API_TIMEOUT_S,
                ).result(timeout=API_TIMEOUT_S)  # type: ignore[no-untyped-call]
            except exceptions.AlreadyExists:
                pass
            except (*NO_ROOM, *INVALID) as error:
                raise ZoneRefusedError(zone, error.message, isinstance(error, INVALID)) from None

    def delete(self, vm: Vm) -> bool:
        name = f"{self._parent(vm.zone)}/queuedResources/{vm.name}"
        with translated(SERVICE, f"delete {name}"), contextlib.suppress(exceptions.NotFound):
            try:
                self._client.delete_queued_resource(
                    request={"name": name, "force": True}, timeout=API_TIMEOUT_S
                )
            # Deletes are limited per minute, and refused while the VM is being provisioned.
            except (
                exceptions.ResourceExhausted,
                exceptions.FailedPrecondition,
                exceptions.Aborted,
            ):
                return False
        return True

    def guest(self, vm: Vm, worker: int = 0) -> Guest:
        name = f"{self._parent(vm.zone)}/nodes/{vm.name}"
        node, items = None, []
        with translated(SERVICE, f"read {vm.name}"), contextlib.suppress(exceptions.NotFound):
            node = self._client.get_node(name=name, timeout=API_TIMEOUT_S)
            if node.state in LIVE_NODES:
                request = {"name": name, "worker_ids": [str(worker)]}
                reply = self._client.get_guest_attributes(request, timeout=API_TIMEOUT_S)
                items = [i for each in reply.guest_attributes for i in each.query_value.items]
        if node is None or node.state not in LIVE_NODES:
            raise HostLostError(f"the VM {vm.name} is {node.state.name if node else 'gone'}")
        endpoints = node.network_endpoints
        return Guest(
            address=endpoints[worker].ip_address if worker < len(endpoints) else "",
            instance=next((item.value for item in items if item.key == "hostname"), vm.name),
            started_at=cast(datetime, node.create_time),
            host_keys={item.key: item.value for item in items if item.namespace == "hostkeys"},
        )

    def _request(self, zone: str, name: str, lease: Lease) -> QueuedResource:
        pool = self._pool
        node = Node(
            accelerator_type=pool.accelerator_type,
            runtime_version=pool.runtime_version,
            network_config={
                "network": pool.network,
                "subnetwork": pool.subnetwork,
                "enable_external_ips": pool.external_ips,
            },
            service_account={"email": pool.service_account},
            labels={**pool.labels, **labels.lease_labels(lease)},
            metadata=pool.vm_metadata,
            tags=pool.tags,
        )
        request = QueuedResource(
            tpu={"node_spec": [{"parent": self._parent(zone), "node_id": name, "node": node}]},
            queueing_policy={"valid_until_duration": timedelta(seconds=pool.zone_wait_s)},
        )
        if pool.capacity == "spot":
            request.spot = QueuedResource.Spot()
        elif pool.capacity == "reserved":
            request.guaranteed = QueuedResource.Guaranteed()
            # The tier alone asks for no reservation; `-` asks for any.
            name_or_path = pool.reservation or "-"
            prefix = "" if "/" in name_or_path else f"{self._parent(zone)}/reservations/"
            request.reservation_name = prefix + name_or_path
        return request

    def _parent(self, zone: str) -> str:
        return f"projects/{self._pool.project}/locations/{zone}"

    @functools.cached_property
    def _client(self) -> tpu_v2.TpuClient:
        endpoint = self._pool.endpoint
        if is_loopback(endpoint):
            channel = grpc.insecure_channel(endpoint, [("grpc.enable_http_proxy", 0)])
            return tpu_v2.TpuClient(transport=TpuGrpcTransport(channel=channel))
        return tpu_v2.TpuClient(client_options={"api_endpoint": endpoint})


def _vm(zone: str, request: QueuedResource) -> Vm:
    status, specs = request.state, request.tpu.node_spec
    return Vm(
        name=request.name.rpartition("/")[2],
        zone=zone,
        state=STATES.get(status.state.name, "waiting"),
        detail=status.failed_data.error.message or status.state.name,
        created_at=cast(datetime, request.create_time),
        labels=specs[0].node.labels if specs else {},
        was_preempted=status.state_initiator == QueuedResourceState.StateInitiator.SERVICE,
    )
