"""Which NICs carry the data, and which of the sender's goes with which of the receiver's."""

import ipaddress
import itertools
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from pydantic import JsonValue

from raiden_perf.coordination.addresses import is_ip
from raiden_perf.errors import UsageError, suggest
from raiden_perf.model.base import Model
from raiden_perf.model.members import Role, other_role

#: In place of the interfaces' names: every NIC that shares a subnet with one of the peer's.
ALL = "all"
_VIRTUAL_PREFIXES = ("docker", "nodelocaldns", "veth", "lxc", "cilium")
# Cloud hosts give a NIC the mask of a single address, which hides its real subnet.
_ASSUMED_PREFIX_LENGTH = {4: 16, 6: 64}


class Nic(Model):
    name: str
    address: str
    prefix_length: int
    numa_node: int = -1

    def shares_subnet(self, other: "Nic") -> bool:
        own = ipaddress.ip_interface((self.address, self.prefix_length))
        if self.prefix_length == own.max_prefixlen:
            own = ipaddress.ip_interface((self.address, _ASSUMED_PREFIX_LENGTH[own.version]))
        return ipaddress.ip_address(other.address) in own.network


class NicOffer(Model):
    """The NICs that one side would use."""

    #: The one that holds the control connection, which serves when there is no other.
    control: Nic
    data: tuple[Nic, ...] = ()
    #: Named NICs must all work; discovered ones are used only if the peer has their subnet.
    discovered: bool = False


class NicPair(NamedTuple):
    sender: Nic
    receiver: Nic


@dataclass(frozen=True)
class DataLink:
    local: Nic
    remote: Nic
    #: Whether streams must leave through `local`, whatever the routes say.
    pinned: bool

    @property
    def interface(self) -> str:
        return self.local.name if self.pinned else ""


def describe_links(role: Role, links: Sequence[DataLink]) -> list[JsonValue]:
    return [
        {role: link.local.model_dump(), other_role(role): link.remote.model_dump()}
        for link in links
    ]


def offer_nics(wanted: Sequence[str], control_address: str) -> NicOffer:
    """`wanted` holds interfaces or their addresses, or `ALL`, or nothing."""
    control = find_nic(control_address)
    prefer_v6 = ":" in control_address
    if list(wanted) != [ALL]:
        named = dict.fromkeys(find_nic(name, prefer_v6) for name in wanted)
        return NicOffer(control=control, data=tuple(named))
    # Not `isup`, which is false without a carrier: such a NIC must fail the case, not vanish.
    is_up = {name: "up" in stats.flags.split(",") for name, stats in psutil.net_if_stats().items()}
    real = [
        find_nic(name, prefer_v6)
        for name in dict.fromkeys(nic.name for nic in local_nics())
        if is_up.get(name) and name != "lo" and not name.startswith(_VIRTUAL_PREFIXES)
    ]
    return NicOffer(control=control, data=tuple(real), discovered=True)


def find_nic(name_or_address: str, prefer_v6: bool = False) -> Nic:
    nics = local_nics()
    if is_ip(name_or_address):
        address = ipaddress.ip_address(name_or_address)
        for nic in nics:
            if ipaddress.ip_address(nic.address) == address:
                return nic
        if address.is_loopback:
            return Nic(name="lo", address=str(address), prefix_length=address.max_prefixlen)
        raise UsageError(f"no interface of this host has the address {address}")
    if named := [nic for nic in nics if nic.name == name_or_address]:
        return min(named, key=lambda nic: (":" in nic.address) != prefer_v6)
    raise UsageError(
        f"this host has no interface '{name_or_address}' with an address; "
        + suggest(name_or_address, {nic.name for nic in nics})
    )


def local_nics() -> list[Nic]:
    """An entry for each address. Link-local IPv6 is left out: its scope means nothing to a peer."""
    return [
        Nic(
            name=name,
            address=entry.address,
            prefix_length=int(ipaddress.ip_address(entry.netmask or "0.0.0.0")).bit_count(),
            numa_node=_numa_node(name),
        )
        for name, entries in sorted(psutil.net_if_addrs().items())
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6) and "%" not in entry.address
    ]


def pair_nics(sender: NicOffer, receiver: NicOffer) -> list[NicPair]:
    """The links, which both sides work out alike: by subnet, then by the nearest address."""
    candidates = [
        NicPair(*nics)
        for nics in itertools.product(
            sender.data or [sender.control], receiver.data or [receiver.control]
        )
    ]
    if all(offer.discovered or not offer.data for offer in (sender, receiver)):
        # Hosts that both have one address have it on a private bridge, or are one host.
        candidates = [
            pair
            for pair in candidates
            if pair.sender.shares_subnet(pair.receiver)
            and pair.sender.address != pair.receiver.address
        ]
    candidates.sort(key=_distance)
    links: list[NicPair] = []
    for pair in candidates:
        if all(pair.sender != link.sender and pair.receiver != link.receiver for link in links):
            links.append(pair)
    for side, offer in enumerate((sender, receiver)):
        for nic in () if offer.discovered else offer.data:
            if all(link[side] != nic for link in links):
                links.append(next(pair for pair in candidates if pair[side] == nic))
    links.sort(key=lambda link: (link.sender.name, link.receiver.name))
    return links or [NicPair(sender.control, receiver.control)]


def _distance(pair: NicPair) -> tuple[bool, bool, int]:
    one, other = (ipaddress.ip_address(nic.address) for nic in pair)
    differing_bits = (int(one) ^ int(other)).bit_length()
    return (
        one.version != other.version,
        not pair.sender.shares_subnet(pair.receiver),
        differing_bits,
    )


def _numa_node(name: str) -> int:
    device = Path("/sys/class/net", name, "device").resolve()
    # A virtio NIC's node is that of the PCI device above it.
    files = [path for path in (device / "numa_node", device.parent / "numa_node") if path.exists()]
    return int(files[0].read_text()) if files else -1
