"""`raiden-perf bench`: cases run in this process, with no job folder and no supervisor."""

import secrets
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from raiden_perf.bench.environment import describe_environment
from raiden_perf.bench.memory import require_memory
from raiden_perf.bench.side import document, run_alone, run_together
from raiden_perf.bench.upstream_sender import serve_upstream
from raiden_perf.bench.worker.stages import START_GRACE_S, Child, Stage
from raiden_perf.coordination.caller import call
from raiden_perf.coordination.group import Group, greet, terms_of
from raiden_perf.coordination.listener import Listener, PortTakenError
from raiden_perf.coordination.nics import offer_nics
from raiden_perf.coordination.peer import Peer
from raiden_perf.devices import Device, open_device
from raiden_perf.engines import Unsupported
from raiden_perf.engines.native import transport_options
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.cases import Case
from raiden_perf.model.jobs import Job
from raiden_perf.model.members import RECEIVER, SENDER, Member, Role
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.model.results import ResultDocument
from raiden_perf.timing.context import Context

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class OneSide:
    """This process is one side of a pair, and someone starts the other."""

    role: Role
    #: This host's address; empty is all of them.
    address: str
    port: int
    #: The host to call; None listens.
    peer_host: str | None
    #: Empty lets anyone connect.
    token: str
    #: Among the members of its role. In a group of more than two, the first sender listens.
    rank: int = 0
    serves_upstream: bool = False
    #: Lets two sides on one host name no peer, as TPU Sync's runner does.
    calls_if_port_is_taken: bool = False


def open_checked_device(
    cases: Sequence[Case], settings: WorkerSettings, both_sides_here: bool
) -> Device:
    """Find all that is wrong with the input before any work starts. Cases share one framework."""
    framework = cases[0].framework or "numpy"
    name = settings.devices.get(framework, "cpu")
    if name == "tpu" and both_sides_here and cases[0].paired:
        raise UsageError("only one process can hold a host's TPU; use --role on two hosts")
    require_memory(cases, both_sides_here)
    offer_nics(settings.data_interfaces, LOOPBACK)
    try:
        transport_options(settings, "")
    except ValueError as error:
        raise UsageError(str(error)) from None
    device = open_device(framework, name)
    for case in cases:
        try:
            case.require(Context(RECEIVER, device, settings))
        except Unsupported as reason:
            raise UsageError(f"{reason}, or another --engine") from None
    return device


def run_by_hand(
    cases: Sequence[Case], settings: WorkerSettings, device: Device, side: OneSide | None
) -> Generator[ResultDocument, None, None]:
    """Yield each case's results. Without `side`, a pair has both its sides on loopback."""
    with ExitStack() as stack:
        context = Context(Member(side.role, side.rank) if side else RECEIVER, device, settings)
        if not cases[0].paired:
            yield from (document(run_alone(case, context), context) for case in cases)
        elif group := _meet(cases, settings, device, side, stack):
            context = replace(context, pair=group.pair, group=group)
            for case in cases:
                yield document(run_together(case, context), context)
                group.barrier()


def _meet(
    cases: Sequence[Case],
    settings: WorkerSettings,
    device: Device,
    side: OneSide | None,
    stack: ExitStack,
) -> Group | None:
    """None if a client of TPU Sync's service came, in place of a peer."""
    listener = RECEIVER if side is None else SENDER
    others = sorted({member for case in cases for member in case.members} - {listener})
    job = Job(
        attempt_id="bench",
        role="receiver",
        members=(listener, *others),
        cases=tuple(cases),
        settings=settings,
    )
    if side is None:
        token = secrets.token_hex(16)
        found = _start_others(job, token, stack)
    else:
        token = side.token
        job = job.model_copy(update={"role": side.role, "rank": side.rank, "address": side.address})
        found = _find_peers(job, side, device, stack)
    if not (peers := [stack.enter_context(peer) for peer in found if peer]):
        return None
    group = greet(peers, job, cases, token, describe_environment())
    group.agree_on_findings(())
    return group


def _find_peers(job: Job, side: OneSide, device: Device, stack: ExitStack) -> Iterator[Peer | None]:
    callers = len(job.members) - 1
    if job.member not in job.members:
        raise UsageError(f"the case has no {job.member}; ranks count from 0")
    if callers > 1 and (job.member == SENDER) != (side.peer_host is None):
        raise UsageError("the first sender listens, and every other member needs it as --peer")
    terms, timeout_s = terms_of(job, side.token), job.settings.peer_timeout_s
    if side.peer_host is not None:
        yield call(side.peer_host, side.port, terms, timeout_s)
        return
    try:
        listener = stack.enter_context(Listener(side.address, side.port, terms, callers))
    except PortTakenError:
        if not side.calls_if_port_is_taken:
            raise
        yield call(side.address or LOOPBACK, side.port, terms, timeout_s)
        return
    if side.serves_upstream:
        yield serve_upstream(listener, job, device, side.token)
    else:
        yield from (listener.accept(timeout_s) for _ in range(callers))


def _start_others(job: Job, token: str, stack: ExitStack) -> Iterator[Peer | None]:
    """A process on this machine for each member but the first, which is this one."""
    timeout_s, others = job.settings.peer_timeout_s + START_GRACE_S, job.members[1:]
    listener = stack.enter_context(Listener(LOOPBACK, 0, terms_of(job, token), len(others)))
    causes: list[str] = []

    def watch(child: Child, member: Member) -> None:
        try:
            for _ in child.events(timeout_s):
                pass
        except RunError as error:
            causes.append(f"the {member} did not start: {error}")
        listener.give_up()

    for member in others:
        stage = Stage(
            job=job.model_copy(update={**member._asdict(), "control_port": listener.port}),
            framework=job.cases[0].framework or "numpy",
            indexes=tuple(range(len(job.cases))),
            meeting_timeout_s=timeout_s,
            peer_address=LOOPBACK,
        )
        child = stack.enter_context(Child(stage, token))
        watcher = threading.Thread(target=watch, args=(child, member), daemon=True)
        watcher.start()
        stack.callback(watcher.join, START_GRACE_S)
        stack.callback(child.kill)
    for _ in others:
        if (peer := listener.accept(timeout_s)) is None:
            raise RunError("; ".join(causes) or "a member ended before it had called")
        yield peer
