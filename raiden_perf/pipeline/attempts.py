"""Getting a list of cases measured, by as many launches of a pair as the pool allows.

Airflow retries one task, never a pair. So an attempt's state is kept in the store, and whichever
task is running moves it on: created, sender_started, running, ending, ended.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from raiden_perf.clock import now, seconds_since
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.builds import Build
from raiden_perf.model.cases import Case
from raiden_perf.model.jobs import Job
from raiden_perf.model.members import ROLES, SENDER, Member, Role
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.model.results import Status
from raiden_perf.model.series import Slot
from raiden_perf.pipeline import hosts, watching
from raiden_perf.pipeline.collecting import batch_of, collect, job_dir, last_log_line
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.pipeline.tokens import SECRET_VARIABLE, attempt_token, secret_fingerprint
from raiden_perf.providers.base import HostLostError, Lease, WorkerStatus
from raiden_perf.store.measurements import stored_slots
from raiden_perf.store.operations import Attempt, AttemptState, Purpose

_STATES: tuple[AttemptState, ...] = get_args(AttemptState)
#: Finished cases are fetched this often, since nothing can be fetched from a pre-empted host.
_COLLECT_EVERY_S = 30


@dataclass(frozen=True)
class MeasurementRequest:
    """Cases to measure once, on one build."""

    purpose: Purpose
    build: Build
    cases: tuple[Case, ...]
    round: int = 0


def advance_attempt(
    work: PoolRun, request: MeasurementRequest, until: AttemptState = "ended"
) -> Waiting | None:
    """Move the request on as far as it goes without waiting; None once it has reached a state."""
    while True:
        attempts = work.attempts(purpose=request.purpose, round=request.round)
        last = attempts[-1] if attempts else None
        if last and not last.cause and _STATES.index(last.state) >= _STATES.index(until):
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
            attempt = work.change(attempt, state="ending", cause=cause)
        if attempt.state == "ending":
            _end(work, attempt)


def _cases_left(
    work: PoolRun, request: MeasurementRequest, last: Attempt | None
) -> tuple[Case, ...]:
    statuses = _statuses(work, request)
    finished = {slot for slot, status in statuses.items() if status != "failed"}
    left = [case for case in request.cases if not finished.issuperset(case.slots())]
    # The case that was cut short goes last: if it kills its worker again, it costs no other case.
    unreported = {case.label for case in left if not statuses.keys() >= set(case.slots())}
    tried = [case.label for case in last.cases] if last else []
    cut_short = next((label for label in tried if label in unreported), None)
    return tuple(sorted(left, key=lambda case: case.label == cut_short))


def _statuses(work: PoolRun, request: MeasurementRequest | Attempt) -> dict[Slot, Status]:
    batch = batch_of(work, request.purpose, request.build.id, request.round)
    with work.store.read() as connection:
        return stored_slots(connection, batch)


def _create(
    work: PoolRun, request: MeasurementRequest, cases: tuple[Case, ...], last: Attempt | None
) -> Waiting | None:
    if last and (last.number >= work.settings.attempts or _failed_a_check(last)):
        raise RunError(last.cause)
    if waiting := hosts.hold(work):
        return waiting
    record = work.lease()
    try:
        if not work.provider.prepare(work.as_lease(record), request.build):
            return Waiting(f"installing {request.build.id}")
    except HostLostError as error:
        hosts.mark_lost(work, str(error))
        return Waiting(str(error))
    number = last.number + 1 if last else 1
    if last:
        work.log_progress(f"starting the pair again, attempt {number} of {work.settings.attempts}")
    attempt_id = f"{record.id}-{request.purpose}{request.round}-{number}"
    with work.store.write() as connection:
        Attempt(
            id=attempt_id,
            run_id=work.run_id,
            pool=work.pool,
            purpose=request.purpose,
            round=request.round,
            number=number,
            generation=record.generation,
            build=request.build,
            cases=cases,
            secret_fingerprint=secret_fingerprint(attempt_id),
            created_at=now(),
        ).add(connection)
    return None


def _failed_a_check(attempt: Attempt) -> bool:
    """An absent device or framework would be absent again."""
    return any(found.level == "error" for side in attempt.findings.values() for found in side)


def _advance(work: PoolRun, attempt: Attempt) -> Waiting | None:
    if attempt.state == "ending":
        _end(work, attempt)
        return None
    lease = work.as_lease(hosts.usable_lease(work), attempt.generation)
    try:
        return _MOVES[attempt.state](work, lease, attempt)
    except HostLostError as error:
        hosts.mark_lost(work, str(error))
        work.change(attempt, state="ending", cause=str(error))
        return None


def _start_sender(work: PoolRun, lease: Lease, attempt: Attempt) -> None:
    _start(work, lease, attempt, "sender", None)
    work.change(attempt, state="sender_started")


def _start_receiver(work: PoolRun, lease: Lease, attempt: Attempt) -> Waiting | None:
    sender = work.provider.status(lease, attempt.id, SENDER)
    attempt = _observe(work, attempt, {"sender": sender})
    if attempt.state != "sender_started":
        return None
    if not sender.address:
        return _waiting(attempt, f"waiting for the sender to start: {sender.detail}")
    _start(work, lease, attempt, "receiver", sender.address)
    work.change(attempt, state="running")
    return None


def _watch(work: PoolRun, lease: Lease, attempt: Attempt) -> Waiting | None:
    statuses = {role: work.provider.status(lease, attempt.id, Member(role)) for role in ROLES}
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
    "created": _start_sender,
    "sender_started": _start_receiver,
    "running": _watch,
}


def _start(
    work: PoolRun, lease: Lease, attempt: Attempt, role: Role, sender_address: str | None
) -> None:
    if attempt.secret_fingerprint != secret_fingerprint(attempt.id):
        raise UsageError(
            "this machine's secret is not that of the machine that began the attempt; "
            f"give every machine of the deployment the same ${SECRET_VARIABLE}"
        )
    is_preflight = attempt.purpose == "preflight"
    job = Job(
        attempt_id=attempt.id,
        role=role,
        members=lease.members,
        preflight=is_preflight,
        cases=attempt.cases,
        later_cases=work.assignment.cases if is_preflight else (),
        frameworks=work.settings.frameworks,
        settings=WorkerSettings(**work.settings.model_dump(include={*WorkerSettings.model_fields})),
        sender_address=sender_address,
    )
    work.provider.start(lease, job, attempt.build, attempt_token(attempt.id))


def _observe(work: PoolRun, attempt: Attempt, statuses: dict[Role, WorkerStatus]) -> Attempt:
    """Record the workers' signs of life and findings, and the failure if they show one."""
    findings = {role: s.progress.findings for role, s in statuses.items() if s.progress}
    pulses = watching.read_heartbeats(attempt, statuses)
    attempt = work.change(attempt, pulses=pulses, findings=findings)
    if cause := watching.failure_cause(attempt, statuses, work.settings):
        return work.change(attempt, state="ending", cause=cause)
    return attempt


def _end(work: PoolRun, attempt: Attempt) -> None:
    attempt = collect(work, attempt, stop=True)
    cause = attempt.cause
    if not cause and attempt.number < work.settings.attempts:
        # A data connection may break while the workers go on. Corruption is never retried.
        failed = [slot for slot, status in _statuses(work, attempt).items() if status == "failed"]
        cause = f"the case {failed[0].benchmark}/{failed[0].case_name} failed" if failed else ""
    for role in ROLES:
        # A worker that died could not say why, but its log may.
        if f"the {role} died" in cause and (line := last_log_line(attempt, role)):
            cause += f"; the {role}'s log ends: {line}"
    work.change(attempt, state="ended", cause=cause, ended_at=now())
    for warning in watching.warnings(attempt):
        work.log_progress(f"warning: {warning}")
    if cause:
        logs = job_dir(attempt, "sender").parent
        work.log_progress(f"attempt {attempt.number} failed: {cause} (logs in {logs})")


def _waiting(attempt: Attempt, detail: str) -> Waiting:
    is_measuring = attempt.state == "running" and bool(attempt.cases)
    return Waiting(detail, seconds_since(attempt.created_at), is_measuring)
