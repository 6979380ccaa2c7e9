"""A sender and a receiver that have met: one side's view of the other, and of their links."""

import ipaddress
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import JsonValue

from raiden_perf.coordination.messages import Hello
from raiden_perf.coordination.nics import DataLink, local_nics, pair_nics
from raiden_perf.coordination.peer import Peer
from raiden_perf.model.base import Model
from raiden_perf.model.members import Role, other_role
from raiden_perf.model.naming import link_class
from raiden_perf.model.pools import WorkerSettings

M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Route:
    """How data gets from one member to another."""

    links: tuple[DataLink, ...]
    #: Whether the data stays within one network stack.
    is_loopback: bool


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
        """The link's part of a series."""
        return link_class(self.settings.link, count, is_loopback=self.is_loopback)

    def swap(self, message: M) -> M:
        """Within a case. It raises OutOfStepError if the peer has given the case up."""
        self.peer.send(message)
        return self.peer.receive(type(message))


def find_route(own: Hello, theirs: Hello) -> Route:
    """Both sides work out the same links."""
    if own.member.role == "sender":
        ends = [(pair.sender, pair.receiver) for pair in pair_nics(own.nics, theirs.nics)]
    else:
        ends = [(pair.receiver, pair.sender) for pair in pair_nics(theirs.nics, own.nics)]
    own_addresses = {nic.address for nic in local_nics()}
    is_loopback = all(
        remote.address in own_addresses or ipaddress.ip_address(remote.address).is_loopback
        for _, remote in ends
    )
    links = tuple(
        DataLink(local, remote, pinned=local in own.nics.data and not is_loopback)
        for local, remote in ends
    )
    return Route(links, is_loopback)


def make_pair(own: Hello, theirs: Hello, peer: Peer, settings: WorkerSettings, token: str) -> Pair:
    route = find_route(own, theirs)
    return Pair(
        role=own.member.role,
        peer=peer,
        settings=settings,
        token=token,
        links=route.links,
        is_loopback=route.is_loopback,
        shares_machine=own.machine_id == theirs.machine_id,
        peer_environment=theirs.environment,
    )
