"""The members of a job, over their control connections: all call one, which relays."""

import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue

from raiden_perf.coordination.addresses import address_towards, is_wildcard, resolve
from raiden_perf.coordination.messages import Barrier, Findings, Hello
from raiden_perf.coordination.nics import NicOffer, offer_nics
from raiden_perf.coordination.pair import Pair, make_pair
from raiden_perf.coordination.peer import Peer
from raiden_perf.coordination.terms import Terms
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.base import Model
from raiden_perf.model.cases import Case
from raiden_perf.model.jobs import Finding, Job
from raiden_perf.model.members import PAIR, SENDER, Member, other_role

M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Group:
    member: Member
    members: tuple[Member, ...]
    #: The listener has one for each other member; the others have only the listener.
    peers: Sequence[Peer]
    #: The first sender and the first receiver have one; other members do not.
    pair: Pair | None

    def gather(self, message: M) -> list[M]:
        """Every member's message of one kind, this member's first."""
        return [message, *_gather(self.peers, len(self.members), message)]

    def barrier(self) -> None:
        self.gather(Barrier())

    def agree_on_findings(self, findings: Iterable[Finding]) -> None:
        """An error on any member ends all, each with the real cause."""
        errors = tuple(finding for finding in findings if finding.level == "error")
        for report in self.gather(Findings(member=self.member, findings=errors)):
            for error in report.findings:
                raise RunError(f"on the {report.member}: {error.message}; {error.advice}")


def terms_of(job: Job, token: str) -> Terms:
    others = [member for member in job.members if member != job.member]
    has_many = job.member == SENDER and len(others) > 1
    return Terms(
        peer_name="a member" if has_many else f"the {others[0]}",
        token=token,
        tls=job.settings.tls,
        silence_s=job.settings.peer_timeout_s,
        patience_s=job.settings.timeout_s,
    )


def greet(
    peers: Sequence[Peer],
    job: Job,
    cases: Sequence[Case],
    token: str,
    environment: dict[str, JsonValue],
) -> Group:
    """Check that all members mean the same work, and agree on the links."""
    own = Hello(
        member=job.member,
        cases=tuple(case.model_dump(mode="json", exclude={"sampling"}) for case in cases),
        nics=_own_nics(job, peers[0].host),
        machine_id=_machine_id(),
        environment=environment,
    )
    others = _gather(peers, len(job.members), own)
    seen = {own.member}
    for theirs in others:
        if theirs.member in seen:
            role = theirs.member.role
            raise UsageError(f"both sides have the role {role}; make one the {other_role(role)}")
        seen.add(theirs.member)
        if difference := _difference(own.cases, theirs.cases):
            raise UsageError(
                f"the {theirs.member} has other work: {difference}; give both the same flags"
            )
    pair = None
    for peer, theirs in zip(peers, others, strict=False):
        peer.name = f"the {theirs.member} at {peer.host}"
        if {own.member, theirs.member} == set(PAIR):
            pair = make_pair(own, theirs, peer, job.settings, token)
    return Group(job.member, job.members, peers, pair)


def _gather(peers: Sequence[Peer], size: int, message: M) -> list[M]:
    """The others' messages: those of `peers` in their order, then any that were relayed."""
    for peer in peers:
        peer.send(message)
    received = [peer.skip_to(type(message)) for peer in peers]
    for source, theirs in zip(peers, received, strict=True):
        for peer in peers:
            if peer is not source:
                peer.send(theirs)
    return received + [peers[0].receive(type(message)) for _ in range(size - 1 - len(peers))]


def own_address(job: Job, peer_host: str) -> str:
    return address_towards(peer_host) if is_wildcard(job.address) else resolve(job.address)


def _own_nics(job: Job, peer_host: str) -> NicOffer:
    try:
        return offer_nics(job.settings.data_interfaces, own_address(job, peer_host))
    except UsageError as error:
        raise UsageError(f"the {job.member}'s data interfaces: {error}") from None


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
