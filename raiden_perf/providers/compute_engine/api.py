"""The Compute Engine API, with a deadline on each call and errors of this package's own.

A request that fails leaves no instance, and a pre-empted VM is deleted. What became of either is
read from the zone's operations.
"""

import contextlib
import functools
import uuid
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud.compute_v1 import Instance, InstancesClient, Operation, ZoneOperationsClient

from raiden_perf.providers.base import HostLostError, Lease
from raiden_perf.providers.compute_engine import ComputeEnginePool
from raiden_perf.providers.compute_engine.instances import describe_instance
from raiden_perf.providers.google_cloud.errors import reasons, translated
from raiden_perf.providers.google_cloud.vms import (
    API_TIMEOUT_S,
    Guest,
    Vm,
    VmState,
    ZoneRefusedError,
    is_loopback,
)

SERVICE = "Compute Engine"
#: The client would by itself go on trying for ten minutes.
ONCE: dict[str, Any] = {"retry": None, "timeout": API_TIMEOUT_S}
#: An instance in any other state is lost.
STATES: dict[str, VmState] = {
    **dict.fromkeys(("PENDING", "PROVISIONING", "STAGING"), "waiting"),
    "RUNNING": "running",
}
PREEMPTED = "compute.instances.preempted"


class ComputeEngineApi:
    def __init__(self, pool: ComputeEnginePool) -> None:
        self._pool = pool

    def vms(self, zone: str, prefix: str) -> list[Vm]:
        # Operations first: the instance of an insert that has succeeded is then surely listed.
        histories = self._histories(zone, prefix)
        request = {"project": self._pool.project, "zone": zone, "filter": f'name eq "{prefix}.*"'}
        with translated(SERVICE, f"list the VMs of {zone}"):
            instances = {each.name: each for each in self._instances.list(request, **ONCE)}
        return [
            self._vm(zone, name, instances.get(name), histories[name])
            for name in sorted({*instances, *histories})
            if name in instances or _inserts(histories[name])
        ]

    def create(self, zone: str, name: str, lease: Lease) -> None:
        failures = sum(bool(op.error.errors) for op in _inserts(self._histories(zone, name)[name]))
        request = {
            "project": self._pool.project,
            "zone": zone,
            "instance_resource": describe_instance(self._pool, zone, name, lease),
            # A repeated request is then ignored, even before its instance can be seen.
            "request_id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{zone}/{name}/{failures}")),
        }
        with translated(SERVICE, f"request {name} in {zone}"):
            try:
                self._instances.insert_unary(request, **ONCE)
            except exceptions.GoogleAPICallError as error:
                why = reasons(error)
                if "quotaExceeded" in why or error.code in (400, 404):
                    raise ZoneRefusedError(
                        zone, error.message, "quotaExceeded" not in why
                    ) from None
                if "alreadyExists" not in why:
                    raise

    def delete(self, vm: Vm) -> bool:
        with translated(SERVICE, f"delete {vm.name}"):
            try:
                self._instances.delete_unary(self._naming(vm), **ONCE)
            except exceptions.NotFound:
                # The instance of an unfinished insert may be yet to appear.
                return vm.state != "waiting"
            except exceptions.BadRequest as error:
                if "resourceNotReady" not in reasons(error):
                    raise
                return False
        return True

    def guest(self, vm: Vm, worker: int = 0) -> Guest:
        instance, keys = None, {}
        with translated(SERVICE, f"read {vm.name}"), contextlib.suppress(exceptions.NotFound):
            instance = self._instances.get(self._naming(vm), **ONCE)
            if instance.status == "RUNNING":
                query = {**self._naming(vm), "query_path": "hostkeys/"}
                reply = self._instances.get_guest_attributes(query, **ONCE)
                keys = {item.key: item.value for item in reply.query_value.items}
        if instance is None or instance.status != "RUNNING":
            raise HostLostError(f"the VM {vm.name} is {instance.status if instance else 'gone'}")
        started_at = _time(instance.last_start_timestamp or instance.creation_timestamp)
        return Guest(instance.network_interfaces[0].network_i_p, vm.name, started_at, keys)

    def _histories(self, zone: str, prefix: str) -> defaultdict[str, list[Operation]]:
        """The operations on each instance, oldest first."""
        targets = f'targetLink eq ".*/instances/{prefix}.*"'
        request = {"project": self._pool.project, "zone": zone, "filter": targets}
        with translated(SERVICE, f"list the operations of {zone}"):
            operations = list(self._operations.list(request, **ONCE))
        histories = defaultdict(list)
        for operation in sorted(operations, key=lambda each: _time(each.insert_time)):
            histories[operation.target_link.rpartition("/")[2]].append(operation)
        return histories

    def _vm(self, zone: str, name: str, instance: Instance | None, history: list[Operation]) -> Vm:
        inserts, kinds = _inserts(history), {each.operation_type for each in history}
        vm = Vm(
            name,
            zone,
            state=STATES.get(instance.status, "lost") if instance else "lost",
            detail=instance.status if instance else "deleted",
            created_at=_time(instance.creation_timestamp if instance else inserts[0].insert_time),
            labels=instance.labels if instance else {},
            was_preempted=PREEMPTED in kinds,
            exists=instance is not None,
        )
        unfinished = {op.operation_type for op in history if op.status != Operation.Status.DONE}
        if instance and "delete" in unfinished:
            return replace(vm, state="deleting")
        if "insert" in unfinished:
            # An instance that finds no room passes through STOPPING before the insert says so.
            detail = vm.detail if instance else "PENDING"
            return replace(vm, state="waiting", detail=detail, exists=True)
        if inserts and inserts[-1].error.errors:
            return self._failed(vm, inserts)
        return replace(vm, state="deleting") if "delete" in kinds and not instance else vm

    def _failed(self, vm: Vm, inserts: list[Operation]) -> Vm:
        errors = inserts[-1].error.errors
        vm = replace(vm, detail="; ".join(f"{error.code}: {error.message}" for error in errors))
        if any(error.code == "QUOTA_EXCEEDED" for error in errors):
            return replace(vm, state="refused")
        if inserts[-1].http_error_status_code in (400, 403, 404):
            return replace(vm, state="refused", is_invalid=True)
        # Only flex-start has a queue. For the others, asking again takes its place.
        waited_s = (datetime.now(UTC) - _time(inserts[0].insert_time)).total_seconds()
        may_wait = self._pool.capacity != "flex_start" and waited_s < self._pool.zone_wait_s
        return replace(vm, state="out_of_stock" if may_wait else "refused")

    def _naming(self, vm: Vm) -> dict[str, str]:
        return {"project": self._pool.project, "zone": vm.zone, "instance": vm.name}

    @functools.cached_property
    def _instances(self) -> InstancesClient:
        return InstancesClient(**self._client_settings())

    @functools.cached_property
    def _operations(self) -> ZoneOperationsClient:
        return ZoneOperationsClient(**self._client_settings())

    def _client_settings(self) -> dict[str, Any]:
        endpoint = self._pool.endpoint
        if is_loopback(endpoint):
            anonymous = AnonymousCredentials()  # type: ignore[no-untyped-call]
            options = {"api_endpoint": f"http://{endpoint}"}
            return {"client_options": options, "credentials": anonymous}
        return {"client_options": {"api_endpoint": endpoint.removesuffix(":443")}}


def _inserts(history: list[Operation]) -> list[Operation]:
    return [operation for operation in history if operation.operation_type == "insert"]


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text)
