"""Getting a list of cases measured, by as many launches of its workers as the pool allows.

Airflow retries one task, never a group of workers. So an attempt's state is kept in the store,
and whichever task is running moves it on: created, sender_started, running, ending, ended.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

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
from raiden_perf.pipeline import hosts, logs, watching
from raiden_perf.pipeline.collecting import attempt_dir, batch_of, collect
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.owners import Owners
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.pipeline.tokens import SECRET_VARIABLE, attempt_token, secret_fingerprint
from raiden_perf.pipeline.watching import Failure
from raiden_perf.providers.base import HostLostError, Lease
from raiden_perf.store.measurements import stored_slots
from raiden_perf.store.operations import Attempt, AttemptState, Purpose
from raiden_perf.store.rows import trial_fields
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
    #: From 0, among the pool's requests with this purpose.
    round: int = 0
    trial: Trial | None = None


class NoAttemptLeftError(RunError):
    """A request has failed for good. The hosts may still serve others."""


def advance_attempt(
    work: PoolRun, request: MeasurementRequest, until: AttemptState = "ended"
) -> Waiting | None:
    """Move the request on as far as it goes without waiting; None once it has reached a state."""
    while True:
        attempts = work.attempts(purpose=request.purpose, round=request.round)
        last = attempts[-1] if attempts else None
        if last and not last.failure_kind and _STATES.index(last.state) >= _STATES.index(until):
            return None
        if last and last.state != "ended":
            waiting = _advance(work, last)
        elif (cases := _cases_left(work, request, last)) or not (last and request.cases):
            waiting = _create(work, request, cases, last)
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


def _cases_left(
    work: PoolRun, request: MeasurementRequest, last: Attempt | None
) -> tuple[Case, ...]:
    statuses = _statuses(work, request)
    failed = Owners(request.cases).of_any(s for s, status in statuses.items() if status == "failed")
    unreported = {case.label for case in request.cases if uncovered(case.slots(), statuses)}
    left = [case for case in request.cases if case.label in unreported or case in failed]
    # The case that was cut short goes last: if it kills its worker again, it costs no other case.
    tried = [case.label for case in last.cases] if last else []
    cut_short = next((label for label in tried if label in unreported), None)
    return tuple(sorted(left, key=lambda case: case.label == cut_short))


def _statuses(work: PoolRun, request: MeasurementRequest | Attempt) -> dict[Slot, Status]:
    batch = batch_of(work, request.purpose, request.build.id, request.round)
    with work.store.read() as connection:
        stored = stored_slots(connection, batch)
    # A night's batch has the results of its other builds too.
    owners = Owners(request.cases)
    return {slot: status for slot, status in stored.items() if owners.of(slot)}


def _create(
    work: PoolRun, request: MeasurementRequest, cases: tuple[Case, ...], last: Attempt | None
) -> Waiting | None:
    # An absent device or framework would be absent again.
    if last and (last.number >= work.settings.attempts or last.failure_kind == "check_failed"):
        raise NoAttemptLeftError(last.cause, kind=last.failure_kind)
    if waiting := hosts.hold(work):
        return waiting
    record = work.lease()
    try:
        if not work.provider.prepare(
            work.as_lease(record), on_this_machine(work.store, request.build)
        ):
            return Waiting(f"installing {request.build.id}")
    except HostLostError as error:
        hosts.mark_lost(work, str(error))
        return Waiting(str(error))
    number = last.number + 1 if last else 1
    if last:
        work.log_progress(f"starting again, attempt {number} of {work.settings.attempts}")
    attempt_id = f"{record.id}-{request.purpose}{request.round}-{number}"
    fingerprint = secret_fingerprint(work.store, attempt_id)
    with work.store.write() as connection:
        Attempt(
            id=attempt_id,
            run_id=work.run_id,
            pool=work.pool,
            purpose=request.purpose,
            round=request.round,
            **trial_fields(request.trial),
            number=number,
            generation=record.generation,
            build=request.build,
            cases=cases,
            secret_fingerprint=fingerprint,
            created_at=now(),
        ).add(connection)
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
    return _waiting(attempt, watching.describe(attempt, statuses))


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
        cases=attempt.cases,
        later_cases=later_cases,
        frameworks=work.settings.frameworks,
        settings=WorkerSettings(**work.settings.model_dump(include={*WorkerSettings.model_fields})),
        sender_address=sender_address,
    )
    build = on_this_machine(work.store, attempt.build)
    work.provider.start(lease, job, build, attempt_token(work.store, attempt.id))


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
    statuses, folder = _statuses(work, attempt), attempt_dir(attempt)
    if not kind and attempt.number < work.settings.attempts:
        # A data connection may break while the workers go on. Corruption is never retried.
        failed = [slot for slot, status in statuses.items() if status == "failed"]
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
    went_wrong = bool(kind or {"failed", "corrupt"} & {*statuses.values()})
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
