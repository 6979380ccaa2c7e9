"""VMs that are created for a lease, and then reached by SSH.

All are in one zone. Which zone is being tried is not remembered: it is the last of the pool's
zones that has a request, since a zone is left only once a later one has been asked.
"""

import contextlib
import functools
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from raiden_perf.errors import RaidenPerfError, RunError, UsageError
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
from raiden_perf.providers.google_cloud import GoogleCloudPool
from raiden_perf.providers.google_cloud.vms import Guest, Vm, VmApi, ZoneRefusedError
from raiden_perf.providers.host import Host
from raiden_perf.providers.ssh.connection import LoginRefusedError, RemoteHost
from raiden_perf.providers.ssh.login import find_login, parse_host_key
from raiden_perf.providers.ssh.provider import plan_remote_install
from raiden_perf.providers.ssh.routes import find_route

#: How long new VMs, which are paid for, may take to accept a login.
BOOT_TIMEOUT = timedelta(minutes=15)


class _AllRefusedError(Exception):
    def __init__(self, refusals: list[ZoneRefusedError]) -> None:
        self.refusals = refusals


class VmProvider(AgentProvider):
    def __init__(
        self, pool: GoogleCloudPool, api: VmApi, machine: str, image: str, chips_each: int
    ) -> None:
        """`machine`, such as `spot v6e-4`, and `image` are for messages."""
        super().__init__(pool.worker_env, pool.control_port)
        self._pool = pool
        self._api = api
        self._machine = machine
        self._image = image
        self._chips_each = chips_each
        self._login = functools.cache(functools.partial(find_login, pool))

    def plan(self, lease: Lease) -> Sequence[str]:
        pool = self._pool
        return [
            f"create {name} in project {pool.project}: one {self._machine} VM ({self._image}) "
            f"in {', else '.join(pool.zones)}, waiting up to {pool.zone_wait_s} s in each"
            for name in self._names(lease)
        ]

    def acquire(self, lease: Lease) -> Acquisition:
        # A key that cannot be read must not cost any VM.
        self._login()
        listed, failures = self._survey(labels.name_prefix(lease.owner, lease.id))
        if wrong := [error for error in failures if not isinstance(error, UnreachableError)]:
            raise wrong[0]
        names = self._names(lease)
        found = {zone: [vm for vm in vms if vm.name in names] for zone, vms in listed.items()}
        running = [vm for vms in found.values() for vm in vms if vm.state == "running"]
        try:
            ready, detail = self._advance(lease, found)
        except _AllRefusedError as refused:
            # The zone that is away may be the one that has room, or our VMs.
            raise (failures[0] if failures else self._explain(lease, refused.refusals)) from None
        return Acquisition(ready, detail, self._chips_each * len(running))

    def stop(self, lease: Lease, attempt_id: str, member: Member) -> None:
        with contextlib.suppress(HostLostError):
            super().stop(lease, attempt_id, member)

    def release(self, lease: Lease) -> bool:
        # One zone's outage must not keep the VMs of another.
        listed, failures = self._survey(labels.name_prefix(lease.owner, lease.id))
        is_gone, has_served = True, False
        for vms in listed.values():
            ours = [
                vm for vm in vms if (its := self._lease(lease.owner, vm)) and its.id == lease.id
            ]
            is_gone = is_gone and not any(vm.exists for vm in ours)
            try:
                has_served |= self._delete(ours) and _have_served(self._names(lease), ours)
            except RaidenPerfError as error:
                failures.append(error)
        if not failures:
            return is_gone
        # The lease's VMs were here, so the zone that is away is one that it does not use. That
        # cannot be told once they are gone, so the service's word for their deletion must do.
        if has_served and all(isinstance(error, UnreachableError) for error in failures):
            return True
        raise failures[0]

    def held(self, owner: str) -> Sequence[Lease]:
        listed, failures = self._survey(labels.name_prefix(owner))
        vms = [vm for each in listed.values() for vm in each if vm.exists]
        leases = labels.latest_generations(self._lease(owner, vm) for vm in vms)
        # Expired VMs are swept even so, and their release reports the other zone's trouble.
        if failures and all(lease.expires_at > datetime.now(UTC) for lease in leases):
            raise failures[0]
        return leases

    def _install_plan(self, build: Build) -> dict[str, Any]:
        return plan_remote_install(self._pool, build)

    def _host(self, lease: Lease, member: Member) -> Host:
        index, worker = divmod(self._pool.members.index(member), self._pool.hosts_per_vm)
        name = labels.host_name(lease, self._pool.members[index * self._pool.hosts_per_vm])
        last, outage = None, None
        for zone in self._pool.zones:
            try:
                vms = self._api.vms(zone, name)
            except UnreachableError as error:
                outage = error
                continue
            last = next((vm for vm in vms if vm.name == name), last)
            if last and last.state == "running":
                return self._remote_host(last, self._api.guest(last, worker))
        if outage and not (last and last.state == "lost"):
            raise outage
        raise _lost(last) if last else HostLostError(f"the VM {name} does not exist")

    def _survey(self, prefix: str) -> tuple[dict[str, list[Vm]], list[RaidenPerfError]]:
        """The VMs of each zone that can be listed, and why the others cannot."""
        listed, failures = {}, []
        for zone in self._pool.zones:
            try:
                listed[zone] = self._api.vms(zone, prefix)
            except RaidenPerfError as error:
                failures.append(error)
        return listed, failures

    def _advance(self, lease: Lease, found: dict[str, list[Vm]]) -> tuple[bool, str]:
        zones = list(found)
        index = max((i for i, zone in enumerate(zones) if found[zone]), default=0)
        is_tidy = self._delete([vm for zone in zones[:index] for vm in found[zone]])
        vms = found[zones[index]] if zones else []
        for vm in vms:
            if vm.state == "refused":
                refusal = ZoneRefusedError(vm.zone, vm.detail, vm.is_invalid)
                return False, self._request(lease, zones[index + 1 :], [refusal])
            if vm.state in ("lost", "deleting"):
                raise _lost(vm)
        sold_out = [vm for vm in vms if vm.state == "out_of_stock"]
        if sold_out or len(vms) < len(self._owners(lease)):
            refusals = [ZoneRefusedError(vm.zone, vm.detail, False) for vm in sold_out[:1]]
            return False, self._request(lease, zones[index:], refusals)
        zone = zones[index]
        if any(vm.state != "running" for vm in vms):
            by_name = {vm.name: vm.detail for vm in vms}
            states = [
                f"{each} {by_name[labels.host_name(lease, each)]}" for each in self._owners(lease)
            ]
            return False, f"{zone}: {', '.join(states)}"
        if not is_tidy:
            return False, f"{zone}: waiting to delete the requests in an earlier zone"
        if obstacle := self._hold(lease, vms):
            return False, f"{zone}: waiting for a VM to boot ({obstacle})"
        return True, f"{self._wanted(lease)} in {zone}"

    def _request(self, lease: Lease, zones: Sequence[str], refusals: list[ZoneRefusedError]) -> str:
        """Request all the VMs in the first of these zones that takes the requests."""
        for zone in zones:
            try:
                for name in self._names(lease):
                    self._api.create(zone, name, lease)
            except ZoneRefusedError as refusal:
                refusals.append(refusal)
            else:
                return "; ".join([*map(str, refusals), f"{zone}: requested {self._wanted(lease)}"])
        raise _AllRefusedError(refusals)

    def _explain(self, lease: Lease, refusals: list[ZoneRefusedError]) -> RaidenPerfError:
        wanted = self._wanted(lease)
        where = f"{wanted} in {', '.join(self._pool.zones)} ({'; '.join(map(str, refusals))})"
        if all(refusal.is_invalid for refusal in refusals):
            return UsageError(f"cannot request {where}")
        return NoCapacityError(
            f"no capacity for {where}; add zones, or raise `capacity_timeout_s` or the quota"
        )

    def _wanted(self, lease: Lease) -> str:
        return f"{len(self._owners(lease))} {self._machine} VMs"

    def _owners(self, lease: Lease) -> tuple[Member, ...]:
        """Members fill a slice's hosts in order, and it is named after the first."""
        return lease.members[:: self._pool.hosts_per_vm]

    def _names(self, lease: Lease) -> list[str]:
        return [labels.host_name(lease, member) for member in self._owners(lease)]

    def _hold(self, lease: Lease, vms: list[Vm]) -> str:
        """Log in to the new VMs and record the lease there, or say what prevents that yet."""
        workers = range(self._pool.hosts_per_vm)
        guests = [(vm, self._api.guest(vm, worker)) for vm in vms for worker in workers]
        # None is tried before the last has started, however long the first has waited for it.
        is_late = datetime.now(UTC) - max(guest.started_at for _, guest in guests) > BOOT_TIMEOUT
        for vm, guest in guests:
            try:
                self._remote_host(vm, guest).call("hold", lease)
            except (UnreachableError, LoginRefusedError) as error:
                if is_late:
                    raise RunError(f"the VM {vm.name} let nobody in: {error}") from None
                return str(error)
        return ""

    def _delete(self, vms: list[Vm]) -> bool:
        """Whether all of them are on their way out."""
        taken = [self._api.delete(vm) for vm in vms if vm.exists and vm.state != "deleting"]
        return all(taken)

    def _lease(self, owner: str, vm: Vm) -> Lease | None:
        # A lease begins before its VMs do, so this is no earlier than its true expiry.
        latest_expiry = vm.created_at + timedelta(seconds=self._pool.lease_s)
        lease = labels.labelled_lease(vm.labels) or labels.named_lease(
            owner, vm.name, latest_expiry
        )
        return lease if lease and lease.owner == owner else None

    def _remote_host(self, vm: Vm, guest: Guest) -> Host:
        # A new VM is in no `known_hosts`, but the API, which is authenticated, vouches for it.
        keys = [key for item in guest.host_keys.items() if (key := parse_host_key(*item))]
        if not keys:
            raise UnreachableError(f"{vm.name} has published no host key as guest attribute")
        if not guest.address:
            raise UnreachableError(f"{vm.name} has no address yet")
        names = {"instance": guest.instance, "zone": vm.zone, "project": self._pool.project}
        route = find_route(self._pool, guest.address, None, **names)
        return RemoteHost(route, guest.address, self._pool.work_dir, self._login, keys)


def _have_served(names: list[str], vms: list[Vm]) -> bool:
    """Whether a zone granted all of a lease's VMs, so that no later zone was asked."""
    states = [vm.state for vm in vms if vm.name in names]
    is_granted = len(states) == len(names) and set(states) <= {
        "running",
        "lost",
        "deleting",
    }
    return is_granted and "running" in states


def _lost(vm: Vm) -> HostLostError:
    fate = "was pre-empted" if vm.was_preempted else "is lost"
    return HostLostError(f"the VM {vm.name} {fate} ({vm.detail})")
