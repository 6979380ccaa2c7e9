"""The Cloud TPU API, with a deadline on each call and errors of this package's own."""

import contextlib
import functools
from collections.abc import Iterator
from datetime import timedelta

import grpc
from google.api_core import exceptions
from google.auth import exceptions as auth_exceptions
from google.cloud import tpu_v2
from google.cloud.tpu_v2 import Node, QueuedResource
from google.cloud.tpu_v2.services.tpu.transports import TpuGrpcTransport

from raiden_perf.errors import UsageError
from raiden_perf.providers.base import NoCapacityError, UnreachableError
from raiden_perf.providers.cloud_tpu import CloudTpuPool

API_TIMEOUT_S = 30
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")


class CloudTpuApi:
    def __init__(self, pool: CloudTpuPool) -> None:
        self._pool = pool

    @property
    def zone_wait_s(self) -> int:
        return max(1, int(self._pool.capacity_timeout_s / len(self._pool.zones)))

    def requests(self, zone: str) -> list[QueuedResource]:
        """All the queued resources of a zone, whoever's they are."""
        found: list[QueuedResource] = []
        with self._translated(f"list the queued resources of {zone}"):
            pager = self._client.list_queued_resources(
                parent=self._parent(zone), timeout=API_TIMEOUT_S
            )
            for page in pager.pages:
                # An empty answer would pass for "all released".
                if page.unreachable:
                    raise UnreachableError(f"the Cloud TPU API cannot reach {zone}")
                found += page.queued_resources
        return found

    def create(self, zone: str, name: str, labels: dict[str, str]) -> None:
        """Request a VM, unless that was done. Raises NoCapacityError if the zone refuses."""
        with self._translated(f"request {name} in {zone}"):
            try:
                self._client.create_queued_resource(
                    parent=self._parent(zone),
                    queued_resource_id=name,
                    queued_resource=self._request(zone, name, labels),
                    timeout=API_TIMEOUT_S,
                ).result(timeout=API_TIMEOUT_S)  # type: ignore[no-untyped-call]
            except exceptions.AlreadyExists:
                pass
            except exceptions.ResourceExhausted as error:
                raise NoCapacityError(f"{zone}: {error.message}") from None

    def delete(self, request: QueuedResource) -> None:
        """Ask for a request and its VM to go. Only a later list shows that they have."""
        if request.state.state == tpu_v2.QueuedResourceState.State.DELETING:
            return
        # Deletes are limited per minute, and refused while the VM is being provisioned.
        for_now = (exceptions.ResourceExhausted, exceptions.FailedPrecondition, exceptions.Aborted)
        with (
            self._translated(f"delete {request.name}"),
            contextlib.suppress(exceptions.NotFound, *for_now),
        ):
            self._client.delete_queued_resource(
                request={"name": request.name, "force": True}, timeout=API_TIMEOUT_S
            )

    def node(self, request: QueuedResource) -> Node | None:
        spec = request.tpu.node_spec[0]
        with self._translated(f"read {spec.node_id}"), contextlib.suppress(exceptions.NotFound):
            name = f"{spec.parent}/nodes/{spec.node_id}"
            return self._client.get_node(name=name, timeout=API_TIMEOUT_S)
        return None

    def host_keys(self, node: Node) -> dict[str, str]:
        """The SSH host keys that a VM has published as it booted, by their type."""
        with (
            self._translated(f"read the guest attributes of {node.name}"),
            contextlib.suppress(exceptions.NotFound),
        ):
            reply = self._client.get_guest_attributes(
                request={"name": node.name}, timeout=API_TIMEOUT_S
            )
            items = [item for worker in reply.guest_attributes for item in worker.query_value.items]
            return {item.key: item.value for item in items if item.namespace == "hostkeys"}
        return {}

    def _request(self, zone: str, name: str, labels: dict[str, str]) -> QueuedResource:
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
            labels={**pool.labels, **labels},
            metadata={"enable-guest-attributes": "TRUE", **pool.metadata},
            tags=pool.tags,
        )
        request = QueuedResource(
            tpu={"node_spec": [{"parent": self._parent(zone), "node_id": name, "node": node}]},
            queueing_policy={"valid_until_duration": timedelta(seconds=self.zone_wait_s)},
        )
        if pool.capacity == "spot":
            request.spot = QueuedResource.Spot()
        elif pool.capacity == "reserved":
            request.guaranteed = QueuedResource.Guaranteed()
        if name_or_path := pool.reservation:
            prefix = "" if "/" in name_or_path else f"{self._parent(zone)}/reservations/"
            request.reservation_name = prefix + name_or_path
        return request

    def _parent(self, zone: str) -> str:
        return f"projects/{self._pool.project}/locations/{zone}"

    @functools.cached_property
    def _client(self) -> tpu_v2.TpuClient:
        endpoint = self._pool.endpoint
        if endpoint.rpartition(":")[0] in LOOPBACK_HOSTS:
            channel = grpc.insecure_channel(endpoint, [("grpc.enable_http_proxy", 0)])
            return tpu_v2.TpuClient(transport=TpuGrpcTransport(channel=channel))
        return tpu_v2.TpuClient(client_options={"api_endpoint": endpoint})

    @contextlib.contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        transient = (
            exceptions.ServerError,
            exceptions.TooManyRequests,
            exceptions.Aborted,
            exceptions.Cancelled,
            exceptions.RetryError,
            auth_exceptions.TransportError,
            TimeoutError,
        )
        try:
            yield
        except transient as error:
            raise UnreachableError(f"Cloud TPU: cannot {action} just now: {error}") from None
        except exceptions.GoogleAPICallError as error:
            raise UsageError(f"Cloud TPU: cannot {action}: {error.message}") from None
        except auth_exceptions.GoogleAuthError as error:
            raise UsageError(
                f"Cloud TPU: no usable credentials ({error}); set GOOGLE_APPLICATION_CREDENTIALS "
                "or run `gcloud auth application-default login`"
            ) from None
