"""How a lease is written on the resources that it creates, in a cloud or a cluster."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from raiden_perf.model.members import ROLES, Member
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


def named_lease(owner: str, name: str, expires_at: datetime) -> Lease | None:
    """The lease in a host's name, for a service that does not give the labels back."""
    parts = re.fullmatch(rf"{name_prefix(owner)}(.+)-g(\d+)-(?:{'|'.join(ROLES)})(?:-\d+)?", name)
    return Lease(parts[1], owner, expires_at, int(parts[2])) if parts else None


def latest_generations(leases: Iterable[Lease | None]) -> list[Lease]:
    """Each lease once."""
    in_order = sorted(filter(None, leases), key=lambda lease: lease.generation)
    return list({lease.id: lease for lease in in_order}.values())


def name_prefix(owner: str, lease_id: str = "") -> str:
    return f"rp-{short_hash(owner)}-{lease_id}"


def host_name(lease: Lease, member: Member) -> str:
    """Always the same for one host of one generation, so a repeated request creates nothing."""
    return f"{name_prefix(lease.owner, lease.id)}-g{lease.generation}-{member}"


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
