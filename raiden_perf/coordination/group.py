"""The members of a job, over their control connections: all call one, which relays."""

import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue

from raiden_perf.coordination.addresses import address_towards, is_wildcard, resolve
from raiden_perf.coordination.messages import Barrier, Findings, Hello
from raiden_perf.coordination.nics import NicOffer, offer_nics
from raiden_perf.coordination.pair import Pair, Route, find_route, make_pair
from raiden_perf.coordination.peer import OutOfStepError, Peer
from raiden_perf.coordination.terms import Terms
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.base import Model
from raiden_perf.model.cases import Case
from raiden_perf.model.jobs import Finding, Job
from raiden_perf.model.members import PAIR, Member, other_role

M = TypeVar("M", bound=Model)


class Step(Model):
    """Every message of a grouped case, so that a member's giving up can take any one's place."""

    member: Member
    body: str
    is_last: bool = False


@dataclass(frozen=True)
class Group:
    member: Member
    members: tuple[Member, ...]
    #: The listener has one for each other member; the others have only the listener.
    peers: Sequence[Peer]
    #: The first sender and the first receiver have one; other members do not.
    pair: Pair | None
    #: To each member of the other role.
    routes: Mapping[Member, Route]
    #: Whether all members draw on the same memory.
    shares_machine: bool
    token: str = field(repr=False)

    def gather(self, message: M) -> list[M]:
        """Every member's message of one kind, this member's first."""
        return [message, *_gather(self.peers, len(self.members), message)]

    def barrier(self) -> None:
        self.gather(Barrier())

    def share(self, members: Sequence[Member], message: M) -> dict[Member, M]:
        """One step of these members' case. Raises OutOfStepError if one has given it up."""
        own = Step(member=self.member, body=message.model_dump_json())
        steps = {step.member: step for step in self.gather(own)}
        if ended := [member for member in members if steps[member].is_last]:
            raise OutOfStepError(f"the {ended[0]} has given the case up")
        return {each: type(message).model_validate_json(steps[each].body) for each in members}

    def conclude(self, report: M) -> dict[Member, M]:
        """Wait until the case has ended on all. A member with no part in it calls only this."""
        own = Step(member=self.member, body=report.model_dump_json(), is_last=True)
        steps = self.gather(own)
        while not all(step.is_last for step in steps):
            steps = self.gather(own)
        return {step.member: type(report).model_validate_json(step.body) for step in steps}

    def agree_on_findings(self, findings: Iterable[Finding]) -> None:
        """An error on any member ends all, each with the real cause."""
        errors = tuple(finding for finding in findings if finding.level == "error")
        for report in self.gather(Findings(member=self.member, findings=errors)):
            for error in report.findings:
                raise RunError(f"on the {report.member}: {error.message}; {error.advice}")


def terms_of(job: Job, token: str) -> Terms:
    others = [member for member in job.members if member != job.member]
    has_many = job.member == job.members[0] and len(others) > 1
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
        if theirs.member in seen and len(job.members) > 2:
            raise UsageError(f"two members are the {theirs.member}; give each its own --rank")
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
    routes = {
        theirs.member: find_route(own, theirs)
        for theirs in others
        if theirs.member.role != own.member.role
    }
    shares_machine = all(theirs.machine_id == own.machine_id for theirs in others)
    return Group(job.member, job.members, peers, pair, routes, shares_machine, token)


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
