"""Getting a list of cases measured, by as many launches of its workers as the pool allows.

Airflow retries one task, never a group of workers. So an attempt's state is kept in the store,
and whichever task is running moves it on: created, sender_started, running, ending, ended.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast, get_args

from raiden_perf.builds.shared_wheels import on_this_machine
from raiden_perf.clock import now, seconds_since
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.builds import Build
from raiden_perf.model.cases import Case
from raiden_perf.model.jobs import Job
from raiden_perf.model.members import Member
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.model.results import Status
from raiden_perf.model.runs import Trial
from raiden_perf.model.series import Slot
from raiden_perf.model.turns import Turn
from raiden_perf.pipeline import hosts, logs, watching
from raiden_perf.pipeline.collecting import attempt_dir, batch_of, collect
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.owners import Owners
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.pipeline.slices import plan_slices
from raiden_perf.pipeline.tokens import SECRET_VARIABLE, attempt_token, secret_fingerprint
from raiden_perf.pipeline.watching import Failure
from raiden_perf.providers.base import HostLostError, Lease, RunsTurns
from raiden_perf.store.measurements import stored_slots
from raiden_perf.store.operations import Attempt, AttemptState, Purpose
from raiden_perf.store.runs import uncovered
from raiden_perf.store.shared_files import serves_other_machines

_STATES: tuple[AttemptState, ...] = get_args(AttemptState)
#: Finished cases are fetched this often, since nothing can be fetched from a pre-empted host.
_COLLECT_EVERY_S = 30


@dataclass(frozen=True)
class MeasurementRequest:
    """Cases to measure once, on one build."""

    purpose: Purpose
    build: Build
    cases: tuple[Case, ...]
    #: From 0, among the pool's requests with this purpose. Each is a turn of a job.
    round: int = 0
    trial: Trial | None = None


class NoAttemptLeftError(RunError):
    """A request has failed for good. The hosts may still serve others."""


def advance_attempt(
    work: PoolRun, request: MeasurementRequest, until: AttemptState = "ended"
) -> Waiting | None:
    """Move the request on as far as it goes without waiting; None once it has reached a state."""
    return _advance_job(work, [request], until)


def advance_in_turns(work: PoolRun, requests: Sequence[MeasurementRequest]) -> Waiting | None:
    """The same for requests that run one after another: in one job, if the provider can."""
    jobs = [requests] if isinstance(work.provider, RunsTurns) else [[each] for each in requests]
    for job in jobs:
        if waiting := _advance_job(work, job, "ended"):
            return waiting
    return None


def _advance_job(
    work: PoolRun, requests: Sequence[MeasurementRequest], until: AttemptState
) -> Waiting | None:
    first = requests[0]
    while True:
        attempts = work.attempts(purpose=first.purpose, round=first.round)
        last = attempts[-1] if attempts else None
        if last and not last.failure_kind and _STATES.index(last.state) >= _STATES.index(until):
            return None
        if last and last.state != "ended":
            waiting = _advance(work, last)
        elif left := [rest for each in requests if (rest := _left_of(work, each, last))]:
            waiting = _create(work, first.round, left, last)
        else:
            return None
        if waiting:
            return waiting


def abort_open_attempts(work: PoolRun) -> None:
    """End every attempt that is still open, and keep what it has measured."""
    for attempt in work.attempts():
        if attempt.state not in ("ending", "ended"):
            cause = work.assignment.failure or "it was stopped before it had finished"
            attempt = _fail(
                work, attempt, Failure(work.assignment.failure_kind or "stopped", cause)
            )
        if attempt.state == "ending":
            _end(work, attempt)


def _left_of(
    work: PoolRun, request: MeasurementRequest, last: Attempt | None
) -> MeasurementRequest | None:
    """A request without cases, as a preflight is, is left until an attempt at it succeeds."""
    statuses = _statuses(work, request)
    failed = Owners(request.cases).of_any(s for s, status in statuses.items() if status == "failed")
    unreported = {case.label for case in request.cases if uncovered(case.slots(), statuses)}
    left = [case for case in request.cases if case.label in unreported or case in failed]
    # The case that was cut short goes last: if it kills its worker again, it costs no other case.
    tried = [case.label for case in last.cases] if last else []
    cut_short = next((label for label in tried if label in unreported), None)
    left.sort(key=lambda case: case.label == cut_short)
    return replace(request, cases=tuple(left)) if left or not request.cases else None


def _requests_of(attempt: Attempt) -> list[MeasurementRequest]:
    return [
        MeasurementRequest(
            attempt.purpose,
            turn.build,
            tuple(attempt.cases[index] for index in turn.case_indexes),
            turn.round,
            turn.trial,
        )
        for turn in attempt.turns
    ]


def _statuses(work: PoolRun, request: MeasurementRequest) -> dict[Slot, Status]:
    batch = batch_of(work, request.purpose, request.build.id, request.round)
    with work.store.read() as connection:
        stored = stored_slots(connection, batch)
    # A night's batch has the results of its other builds too.
    owners = Owners(request.cases)
    return {slot: status for slot, status in stored.items() if owners.of(slot)}


def _create(
    work: PoolRun, round: int, requests: Sequence[MeasurementRequest], last: Attempt | None
) -> Waiting | None:
    # An absent device or framework would be absent again.
    if last and (last.number >= work.settings.attempts or last.failure_kind == "check_failed"):
        raise NoAttemptLeftError(last.cause, kind=last.failure_kind)
    if waiting := hosts.hold(work) or _prepare(work, requests):
        return waiting
    record, purpose = work.lease(), requests[0].purpose
    number = last.number + 1 if last else 1
    if last:
        work.log_progress(f"starting again, attempt {number} of {work.settings.attempts}")
    attempt_id = f"{record.id}-{purpose}{round}-{number}"
    fingerprint = secret_fingerprint(work.store, attempt_id)
    # What is left after a failure is measured in one go, where a crash costs the least.
    if purpose == "measure" and not last and isinstance(work.provider, RunsTurns):
        [whole] = requests
        requests = [replace(whole, cases=own) for own in plan_slices(work, whole.cases)]
    cases = {case.label: case for request in requests for case in request.cases}
    places = {label: index for index, label in enumerate(cases)}
    turns = (
        Turn(
            build=each.build,
            case_indexes=tuple(places[case.label] for case in each.cases),
            round=each.round,
            trial=each.trial,
        )
        for each in requests
    )
    with work.store.write() as connection:
        Attempt(
            id=attempt_id,
            run_id=work.run_id,
            pool=work.pool,
            purpose=purpose,
            round=round,
            number=number,
            generation=record.generation,
            build=requests[0].build,
            cases=tuple(cases.values()),
            turns=tuple(turns),
            secret_fingerprint=fingerprint,
            created_at=now(),
        ).add(connection)
    return None


def _prepare(work: PoolRun, requests: Sequence[MeasurementRequest]) -> Waiting | None:
    lease = work.as_lease(work.lease())
    try:
        for build in dict.fromkeys(request.build for request in requests):
            if not work.provider.prepare(lease, on_this_machine(work.store, build)):
                return Waiting(f"installing {build.id}")
    except HostLostError as error:
        hosts.mark_lost(work, str(error))
        return Waiting(str(error))
    return None


def _fail(work: PoolRun, attempt: Attempt, failure: Failure) -> Attempt:
    return work.change(attempt, state="ending", cause=failure.message, failure_kind=failure.kind)


def _advance(work: PoolRun, attempt: Attempt) -> Waiting | None:
    if attempt.state == "ending":
        _end(work, attempt)
        return None
    lease = work.as_lease(hosts.usable_lease(work), attempt.generation)
    try:
        return _MOVES[attempt.state](work, lease, attempt)
    except HostLostError as error:
        hosts.mark_lost(work, str(error))
        _fail(work, attempt, Failure(error.kind, str(error)))
        return None


def _start_first(work: PoolRun, lease: Lease, attempt: Attempt) -> None:
    """The first member listens for the others."""
    _start(work, lease, attempt, lease.members[0], None)
    work.change(attempt, state="sender_started")


def _start_others(work: PoolRun, lease: Lease, attempt: Attempt) -> Waiting | None:
    first, *others = lease.members
    status = work.provider.status(lease, attempt.id, first)
    attempt = _observe(work, attempt, {first: status})
    if attempt.state != "sender_started":
        return None
    if not status.address:
        return _waiting(attempt, f"waiting for the {first} to start: {status.detail}")
    for member in others:
        _start(work, lease, attempt, member, status.address)
    work.change(attempt, state="running")
    return None


def _watch(work: PoolRun, lease: Lease, attempt: Attempt) -> Waiting | None:
    statuses = {each: work.provider.status(lease, attempt.id, each) for each in lease.members}
    attempt = _observe(work, attempt, statuses)
    if attempt.state != "running":
        return None
    if all(map(watching.is_done, statuses.values())):
        work.change(attempt, state="ending")
        return None
    if seconds_since(attempt.collected_at or attempt.created_at) > _COLLECT_EVERY_S:
        collect(work, attempt, stop=False)
    waiting = _waiting(attempt, watching.describe(attempt, statuses))
    if not isinstance(work.provider, RunsTurns):
        return waiting
    *_, busy = (member for member, status in statuses.items() if not watching.is_done(status))
    return replace(waiting, await_end=partial(work.provider.await_end, lease, attempt.id, busy))


_MOVES: dict[AttemptState, Callable[[PoolRun, Lease, Attempt], Waiting | None]] = {
    "created": _start_first,
    "sender_started": _start_others,
    "running": _watch,
}


def _start(
    work: PoolRun, lease: Lease, attempt: Attempt, member: Member, sender_address: str | None
) -> None:
    if attempt.secret_fingerprint != secret_fingerprint(work.store, attempt.id):
        raise UsageError(
            "this machine's secret is not that of the machine that began the attempt; "
            f"give every machine of the deployment the same ${SECRET_VARIABLE}"
        )
    is_preflight = attempt.purpose == "preflight"
    assignment = work.assignment
    later_cases = assignment.cases_of(assignment.builds[attempt.round]) if is_preflight else ()
    job = Job(
        attempt_id=attempt.id,
        role=member.role,
        rank=member.rank,
        members=lease.members,
        preflight=is_preflight,
        profile=attempt.purpose == "profile",
        later_cases=later_cases,
        frameworks=work.settings.frameworks,
        settings=WorkerSettings(**work.settings.model_dump(include={*WorkerSettings.model_fields})),
        sender_address=sender_address,
    )
    turns = [
        (job.model_copy(update={"cases": each.cases}), on_this_machine(work.store, each.build))
        for each in _requests_of(attempt)
    ]
    token = attempt_token(work.store, attempt.id)
    if len(turns) == 1:
        work.provider.start(lease, *turns[0], token)
    else:
        cast(RunsTurns, work.provider).start_turns(lease, turns, token)


def _observe(work: PoolRun, attempt: Attempt, statuses: watching.Statuses) -> Attempt:
    """Record the workers' signs of life and findings, and the failure if they show one."""
    findings = {str(member): s.progress.findings for member, s in statuses.items() if s.progress}
    heartbeats = watching.read_heartbeats(attempt, statuses)
    attempt = work.change(attempt, heartbeats=heartbeats, findings=findings)
    failure = watching.find_failure(attempt, statuses, work.settings)
    return _fail(work, attempt, failure) if failure else attempt


def _end(work: PoolRun, attempt: Attempt) -> None:
    attempt = collect(work, attempt, stop=True)
    kind, cause = attempt.failure_kind, attempt.cause
    statuses = [pair for each in _requests_of(attempt) for pair in _statuses(work, each).items()]
    folder = attempt_dir(attempt)
    if not kind and attempt.number < work.settings.attempts:
        # A data connection may break while the workers go on. Corruption is never retried.
        failed = [slot for slot, status in statuses if status == "failed"]
        if failed:
            kind, cause = "failed", f"the case {failed[0].benchmark}/{failed[0].case_name} failed"
    for member in work.settings.members:
        heartbeat = attempt.heartbeats.get(str(member))
        # A worker that died could not say why, but its log may.
        if (
            heartbeat
            and heartbeat.died
            and (line := logs.last_line(work, folder.name, str(member)))
        ):
            cause += f"; the {member}'s log ends: {line}"
    went_wrong = bool(kind or any(status in ("failed", "corrupt") for _, status in statuses))
    logs.settle_logs(work, folder.name, went_wrong=went_wrong)
    work.change(attempt, state="ended", cause=cause, failure_kind=kind, ended_at=now())
    for warning in watching.warnings(attempt):
        work.log_progress(f"warning: {warning}")
    if kind:
        is_shared = serves_other_machines(work.store)
        where = f"see `raiden-perf logs {work.run_id}`" if is_shared else f"logs in {folder}"
        work.log_progress(f"attempt {attempt.number} failed: {cause} ({where})")


def _waiting(attempt: Attempt, detail: str) -> Waiting:
    is_measuring = attempt.state == "running" and bool(attempt.cases)
    return Waiting(detail, seconds_since(attempt.created_at), is_measuring)
