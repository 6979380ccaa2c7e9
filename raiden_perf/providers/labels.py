"""How a lease is written on the resources that it creates, in a cloud or a cluster."""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from raiden_perf.model.members import Member
from raiden_perf.providers.base import Lease

OWNER = "raiden-perf-owner"
LEASE = "raiden-perf-lease"
GENERATION = "raiden-perf-generation"
#: Seconds since 1970, since a label cannot hold a colon.
EXPIRES = "raiden-perf-expires"


def lease_labels(lease: Lease) -> dict[str, str]:
    return {
        OWNER: lease.owner,
        LEASE: lease.id,
        GENERATION: str(lease.generation),
        EXPIRES: str(int(lease.expires_at.timestamp())),
    }


def labelled_lease(labels: Mapping[str, str]) -> Lease | None:
    try:
        expires_at = datetime.fromtimestamp(int(labels[EXPIRES]), UTC)
        return Lease(labels[LEASE], labels[OWNER], expires_at, int(labels[GENERATION]))
    except (KeyError, ValueError, OverflowError):
        return None


def owned_leases(owner: str, resources: Iterable[Mapping[str, str]]) -> list[Lease]:
    """An owner's leases, each at its latest generation, from the labels of resources."""
    leases = [lease for lease in map(labelled_lease, resources) if lease and lease.owner == owner]
    leases.sort(key=lambda lease: lease.generation)
    return list({lease.id: lease for lease in leases}.values())


def host_name(lease: Lease, member: Member) -> str:
    """Always the same for one host of one generation, so a repeated request creates nothing."""
    return f"rp-{short_hash(lease.owner)}-{lease.id}-g{lease.generation}-{member}"


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
