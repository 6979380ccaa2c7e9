"""What a provider needs of an API that creates VMs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol

from raiden_perf.errors import RaidenPerfError
from raiden_perf.providers.base import Lease

API_TIMEOUT_S = 30
#: A `refused` request never had a VM, and a `lost` one had. `out_of_stock` is to be made again.
VmState = Literal["waiting", "out_of_stock", "running", "refused", "lost", "deleting"]


@dataclass(frozen=True)
class Vm:
    """A VM or a TPU slice, or the request for one."""

    name: str
    zone: str
    state: VmState
    #: The service's own word for the state, or why it refused.
    detail: str
    created_at: datetime
    labels: Mapping[str, str] = field(default_factory=dict)
    was_preempted: bool = False
    #: Whether a refusal was for the request's own fault, rather than for lack of capacity.
    is_invalid: bool = False
    #: False where only the record of it is left, and so nothing to delete.
    exists: bool = True


@dataclass(frozen=True)
class Guest:
    """What it takes to log in to a running VM."""

    address: str
    #: Its name in Compute Engine, which an IAP tunnel asks for.
    instance: str
    started_at: datetime
    #: The SSH host keys that it has published so far, by their type.
    host_keys: Mapping[str, str]


class ZoneRefusedError(RaidenPerfError):
    """A zone did not take a request. Another may."""

    def __init__(self, zone: str, cause: str, is_invalid: bool) -> None:
        super().__init__(f"{zone}: {cause}")
        self.is_invalid = is_invalid


class VmApi(Protocol):
    def vms(self, zone: str, prefix: str) -> list[Vm]:
        """All of a zone's whose names begin so."""

    def create(self, zone: str, name: str, lease: Lease) -> None:
        """Request a VM, unless that was done. Raises ZoneRefusedError."""

    def delete(self, vm: Vm) -> bool:
        """Ask for it to go, and say whether the service took that on."""

    def guest(self, vm: Vm, worker: int = 0) -> Guest:
        """`worker` is a host of a slice. Raises HostLostError if the VM does not run after all."""


def is_loopback(endpoint: str) -> bool:
    """An API there, such as a proxy, gets neither TLS nor credentials."""
    return endpoint.rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]")
