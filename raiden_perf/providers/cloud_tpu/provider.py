"""TPU VMs that are created for a lease as queued resources, and then reached by SSH.

Both VMs are in one zone. Which zone is being tried is not remembered: it is the last of the
pool's zones that has a request, since a zone is left only once a later one has been asked.
"""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import paramiko
from google.cloud.tpu_v2 import Node, QueuedResource, QueuedResourceState

from raiden_perf.errors import RaidenPerfError, RunError
from raiden_perf.model.builds import Build
from raiden_perf.model.members import Member
from raiden_perf.providers import labels
from raiden_perf.providers.agent_provider import AgentProvider
from raiden_perf.providers.base import (
    Acquisition,
    HostLostError,
    Lease,
    NoCapacityError,
    UnreachableError,
)
from raiden_perf.providers.cloud_tpu import CloudTpuPool
from raiden_perf.providers.cloud_tpu.api import CloudTpuApi
from raiden_perf.providers.host import Host
from raiden_perf.providers.ssh.connection import LoginRefusedError, RemoteHost
from raiden_perf.providers.ssh.login import find_login, parse_host_key
from raiden_perf.providers.ssh.provider import plan_remote_install

State = QueuedResourceState.State
LOST_REQUESTS = (State.SUSPENDING, State.SUSPENDED, State.DELETING, State.FAILED)
LIVE_NODES = (Node.State.READY, Node.State.CREATING, Node.State.STARTING)
#: How long a new VM, which is paid for, may take to accept a login.
BOOT_TIMEOUT = timedelta(minutes=15)


class CloudTpuProvider(AgentProvider):
    def __init__(self, pool: CloudTpuPool) -> None:
        super().__init__(pool.env, pool.control_port)
        self._pool = pool
        self._api = CloudTpuApi(pool)
        self._login = functools.cache(functools.partial(find_login, pool))

    def plan(self, lease: Lease) -> Sequence[str]:
        pool = self._pool
        return [
            f"create the queued resource {labels.host_name(lease, member)} in project "
            f"{pool.project}: one {pool.capacity} {pool.accelerator_type} VM "
            f"({pool.runtime_version}) in {', else '.join(pool.zones)}, "
            f"waiting up to {self._api.zone_wait_s} s in each"
            for member in lease.members
        ]

    def acquire(self, lease: Lease) -> Acquisition:
        # A key that cannot be read must not cost two VMs.
        self._login()
        zones = self._pool.zones
        found = {zone: self._pair(lease, zone) for zone in zones}
        index = max((i for i, zone in enumerate(zones) if found[zone]), default=0)
        for zone in zones[:index]:
            for request in found[zone].values():
                self._api.delete(request)
        zone, pair = zones[index], found[zones[index]]
        for request in pair.values():
            if request.state.state == State.FAILED:
                cause = request.state.failed_data.error.message or "the request failed"
                return self._request(lease, zones[index + 1 :], [f"{zone}: {cause}"])
            _check_not_lost(request)
        if len(pair) < len(lease.members):
            return self._request(lease, zones[index:], [])
        if any(request.state.state != State.ACTIVE for request in pair.values()):
            states = ", ".join(
                f"{member} {pair[member].state.state.name}" for member in lease.members
            )
            return Acquisition(False, f"{zone}: {states}")
        for request in pair.values():
            if obstacle := self._hold(lease, request):
                return Acquisition(False, f"{zone}: waiting for a VM to boot ({obstacle})")
        kind, chips = self._pool.accelerator_type, self._pool.chips_per_host
        return Acquisition(True, f"two {kind} VMs in {zone}", len(lease.members) * chips)

    def stop(self, lease: Lease, attempt_id: str, member: Member) -> None:
        with contextlib.suppress(HostLostError):
            super().stop(lease, attempt_id, member)

    def release(self, lease: Lease) -> bool:
        gone, failures = True, []
        # One zone's outage must not keep the VMs of another.
        for zone in self._pool.zones:
            try:
                for request in self._api.requests(zone):
                    its = labels.labelled_lease(_labels(request))
                    if its and (its.owner, its.id) == (lease.owner, lease.id):
                        gone = False
                        self._api.delete(request)
            except RaidenPerfError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return gone

    def held(self, owner: str) -> Sequence[Lease]:
        requests = [request for zone in self._pool.zones for request in self._api.requests(zone)]
        return labels.owned_leases(owner, map(_labels, requests))

    def _install_plan(self, build: Build) -> dict[str, Any]:
        return plan_remote_install(self._pool, build)

    def _host(self, lease: Lease, member: Member) -> Host:
        for zone in reversed(self._pool.zones):
            if request := self._pair(lease, zone).get(member):
                _check_not_lost(request)
                return self._remote_host(self._node(request))
        raise HostLostError(f"the TPU VM {labels.host_name(lease, member)} does not exist")

    def _pair(self, lease: Lease, zone: str) -> dict[Member, QueuedResource]:
        by_name = {_short(request.name): request for request in self._api.requests(zone)}
        names = {member: labels.host_name(lease, member) for member in lease.members}
        return {member: by_name[name] for member, name in names.items() if name in by_name}

    def _request(self, lease: Lease, zones: Sequence[str], refusals: list[str]) -> Acquisition:
        """Request both VMs in the first of these zones that takes the requests."""
        kind = f"{self._pool.capacity} {self._pool.accelerator_type}"
        for zone in zones:
            try:
                for member in lease.members:
                    name = labels.host_name(lease, member)
                    self._api.create(zone, name, labels.lease_labels(lease))
            except NoCapacityError as refusal:
                refusals.append(str(refusal))
            else:
                return Acquisition(False, "; ".join([*refusals, f"{zone}: requested two {kind}"]))
        raise NoCapacityError(
            f"no capacity for two {kind} VMs in {', '.join(self._pool.zones)} "
            f"({'; '.join(refusals)}); add zones, or raise `capacity_timeout_s` or the quota"
        )

    def _hold(self, lease: Lease, request: QueuedResource) -> str:
        """Log in to a new VM and record the lease there, or say what prevents that yet."""
        node = self._node(request)
        try:
            self._remote_host(node).call("hold", lease)
        except (UnreachableError, LoginRefusedError) as error:
            if datetime.now(UTC) - node.create_time > BOOT_TIMEOUT:
                raise RunError(f"the TPU VM {_short(node.name)} let nobody in: {error}") from None
            return str(error)
        return ""

    def _node(self, request: QueuedResource) -> Node:
        node = self._api.node(request)
        if node is None or node.state not in LIVE_NODES:
            fate = node.state.name if node else "gone"
            raise HostLostError(f"the TPU VM {_short(request.name)} is {fate}")
        return node

    def _remote_host(self, node: Node) -> Host:
        if not node.network_endpoints:
            raise UnreachableError(f"{_short(node.name)} has no address yet")
        address = node.network_endpoints[0].ip_address
        keys = functools.partial(self._host_keys, node)
        endpoint = (address, self._pool.port)
        return RemoteHost(endpoint, address, self._pool.work_dir, self._login, keys)

    def _host_keys(self, node: Node) -> list[paramiko.PKey]:
        """A new VM is in no `known_hosts`, but the API, which is authenticated, vouches for it."""
        published = self._api.host_keys(node).items()
        if keys := [key for kind, text in published if (key := parse_host_key(kind, text))]:
            return keys
        raise UnreachableError(f"{_short(node.name)} has published no host key as guest attribute")


def _check_not_lost(request: QueuedResource) -> None:
    if request.state.state in LOST_REQUESTS:
        by_service = request.state.state_initiator == QueuedResourceState.StateInitiator.SERVICE
        fate = "was pre-empted" if by_service else "is lost"
        raise HostLostError(
            f"the TPU VM {_short(request.name)} {fate} ({request.state.state.name})"
        )


def _labels(request: QueuedResource) -> Mapping[str, str]:
    return request.tpu.node_spec[0].node.labels if request.tpu.node_spec else {}


def _short(resource_name: str) -> str:
    return resource_name.rpartition("/")[2]
