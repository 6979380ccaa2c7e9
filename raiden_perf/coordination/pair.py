"""A sender and a receiver that have met: one side's view of the other, and of their links."""

import ipaddress
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue

from raiden_perf import _native
from raiden_perf.coordination.addresses import (
    address_towards,
    is_wildcard,
    resolve,
    split_address,
)
from raiden_perf.coordination.messages import Barrier, Findings, Hello
from raiden_perf.coordination.nics import Nic, NicOffer, local_nics, offer_nics, pair_nics
from raiden_perf.coordination.peer import Peer
from raiden_perf.coordination.terms import Terms
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.base import Model
from raiden_perf.model.cases import Case
from raiden_perf.model.jobs import Finding, Job
from raiden_perf.model.members import Role
from raiden_perf.model.pools import WorkerSettings

M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class DataLink:
    local: Nic
    remote: Nic
    #: Whether streams must leave through `local`, whatever the routes say.
    pinned: bool

    @property
    def interface(self) -> str:
        return self.local.name if self.pinned else ""


@dataclass(frozen=True)
class Pair:
    role: Role
    peer: Peer
    settings: WorkerSettings
    token: str = field(repr=False)
    links: tuple[DataLink, ...]
    #: Whether the data stays within one network stack.
    is_loopback: bool
    #: Whether both sides draw on the same memory.
    shares_machine: bool
    peer_environment: dict[str, JsonValue]

    @property
    def peer_role(self) -> Role:
        return other_role(self.role)

    @property
    def numa_nodes(self) -> list[int]:
        return [link.local.numa_node for link in self.links]

    def link_class(self, count: int) -> str:
        """The link's part of a series. Two NICs are another link than one, and so is loopback."""
        name = "loopback" if self.is_loopback else self.settings.link
        return name if count == 1 else f"{name}-x{count}"

    def listen(self) -> list[_native.Listen]:
        nics = dict.fromkeys(link.local for link in self.links)
        port = self.settings.data_port
        return [_native.Listen(nic.address, port, numa_node=nic.numa_node) for nic in nics]

    def routes(self, endpoints: Sequence[str]) -> list[tuple[DataLink, str]]:
        """Each link with its own one of the endpoints on which the peer listens."""
        by_address = {ipaddress.ip_address(split_address(text, 1)[0]): text for text in endpoints}
        return [
            (link, by_address[ipaddress.ip_address(link.remote.address)]) for link in self.links
        ]

    def native_links(self, endpoints: Sequence[str]) -> list[_native.Link]:
        return [
            _native.Link(
                remote,
                local_address=link.local.address,
                interface=link.interface,
                numa_node=link.local.numa_node,
            )
            for link, remote in self.routes(endpoints)
        ]

    def describe_links(self) -> list[JsonValue]:
        return [
            {self.role: link.local.model_dump(), self.peer_role: link.remote.model_dump()}
            for link in self.links
        ]

    def swap(self, message: M) -> M:
        """Within a case. It raises OutOfStepError if the peer has given the case up."""
        self.peer.send(message)
        return self.peer.receive(type(message))

    def barrier(self) -> None:
        self.peer.exchange(Barrier())

    def agree_on_findings(self, findings: Iterable[Finding]) -> None:
        """An error on either side ends both, each with the real cause."""
        own = Findings(findings=tuple(finding for finding in findings if finding.level == "error"))
        theirs = self.peer.exchange(own)
        for role, errors in ((self.role, own), (self.peer_role, theirs)):
            for error in errors.findings:
                raise RunError(f"on the {role}: {error.message}; {error.advice}")


def other_role(role: Role) -> Role:
    return "receiver" if role == "sender" else "sender"


def terms_of(job: Job, token: str) -> Terms:
    settings = job.settings
    return Terms(
        peer_name=f"the {other_role(job.role)}",
        token=token,
        tls=settings.tls,
        silence_s=settings.peer_timeout_s,
        patience_s=settings.timeout_s,
    )


def transport_options(
    settings: WorkerSettings, token: str, *, busy_poll: bool = False
) -> _native.TransportOptions:
    return _native.TransportOptions(
        token=token,
        timeout_s=settings.peer_timeout_s,
        congestion_control=settings.congestion_control or "",
        busy_poll=busy_poll,
    )


def greet(
    peer: Peer, job: Job, cases: Sequence[Case], token: str, environment: dict[str, JsonValue]
) -> Pair:
    """Check that both sides mean the same work, and agree on the links."""
    own = Hello(
        role=job.role,
        cases=tuple(case.model_dump(mode="json", exclude={"sampling"}) for case in cases),
        nics=_own_nics(job, peer.host),
        machine_id=_machine_id(),
        environment=environment,
    )
    theirs = peer.exchange(own)
    if theirs.role == own.role:
        raise UsageError(
            f"both sides have the role {own.role}; make one the {other_role(own.role)}"
        )
    if difference := _difference(own.cases, theirs.cases):
        raise UsageError(f"{peer.name} has other work: {difference}; give both the same flags")
    if job.role == "sender":
        ends = [(pair.sender, pair.receiver) for pair in pair_nics(own.nics, theirs.nics)]
    else:
        ends = [(pair.receiver, pair.sender) for pair in pair_nics(theirs.nics, own.nics)]
    own_addresses = {nic.address for nic in local_nics()}
    is_loopback = all(
        remote.address in own_addresses or ipaddress.ip_address(remote.address).is_loopback
        for _, remote in ends
    )
    return Pair(
        role=job.role,
        peer=peer,
        settings=job.settings,
        token=token,
        links=tuple(
            DataLink(local, remote, pinned=local in own.nics.data and not is_loopback)
            for local, remote in ends
        ),
        is_loopback=is_loopback,
        shares_machine=own.machine_id == theirs.machine_id,
        peer_environment=theirs.environment,
    )


def own_address(job: Job, peer_host: str) -> str:
    return address_towards(peer_host) if is_wildcard(job.address) else resolve(job.address)


def _own_nics(job: Job, peer_host: str) -> NicOffer:
    try:
        return offer_nics(job.settings.data_interfaces, own_address(job, peer_host))
    except UsageError as error:
        raise UsageError(f"the {job.role}'s data interfaces: {error}") from None


def _machine_id() -> str:
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else socket.gethostname()


def _difference(own: Sequence[dict[str, JsonValue]], theirs: Sequence[dict[str, JsonValue]]) -> str:
    if len(own) != len(theirs):
        return f"it has {len(theirs)} cases and this side {len(own)}"
    for mine, other in zip(own, theirs, strict=True):
        for key in mine:
            if mine[key] != other.get(key):
                return f"its {key} is {other.get(key)} and this side's {mine[key]}"
    return ""
