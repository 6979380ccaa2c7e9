"""What the statuses of a sender and a receiver say about their attempt."""

from collections.abc import Mapping

from raiden_perf.clock import now, seconds_since
from raiden_perf.model.members import Role
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.providers.base import WorkerStatus
from raiden_perf.store.operations import Attempt, Heartbeat

Statuses = Mapping[Role, WorkerStatus]

#: Workers enforce both time limits themselves, and know more about the cause. They go first.
_GRACE_S = 30


def is_done(status: WorkerStatus) -> bool:
    return status.progress is not None and status.progress.state == "done"


def has_died(status: WorkerStatus) -> bool:
    """Whether the process is gone without having given an outcome."""
    is_gone = status.process in ("absent", "exited")
    return is_gone and (status.progress is None or status.progress.state == "running")


def read_heartbeats(attempt: Attempt, statuses: Statuses) -> dict[Role, Heartbeat]:
    pulses = {}
    for role, status in statuses.items():
        sign = f"{status.process} {status.progress.heartbeat if status.progress else ''}"
        known = attempt.pulses.get(role)
        pulses[role] = (
            known if known and known.sign == sign else Heartbeat(sign=sign, seen_at=now())
        )
    return pulses


def failure_cause(attempt: Attempt, statuses: Statuses, settings: WorkerSettings) -> str:
    """Why the attempt cannot succeed any more; empty while it can."""
    # A death explains the survivor's complaint, so it is named alone.
    deaths = [
        f"the {role} died{_during(status)} ({status.detail or 'its process is gone'})"
        for role, status in statuses.items()
        if has_died(status)
    ]
    errors = {
        status.progress.error: f"the {role} failed: {status.progress.error}"
        for role, status in statuses.items()
        if status.progress and status.progress.state == "failed"
    }
    frozen = [
        f"the {role} is frozen{_during(status)}: no sign of life for {silent_s:.0f} s"
        for role, status in statuses.items()
        if status.process == "running"
        and not is_done(status)
        and (silent_s := seconds_since(attempt.pulses[role].seen_at))
        > settings.peer_timeout_s + _GRACE_S
    ]
    if causes := deaths or [*frozen, *errors.values()]:
        return "; ".join(causes)
    is_late = seconds_since(attempt.created_at) > settings.timeout_s + _GRACE_S
    if is_late and not all(map(is_done, statuses.values())):
        return f"the pair did not finish within the pool's timeout_s of {settings.timeout_s:g} s"
    return ""


def describe(attempt: Attempt, statuses: Statuses) -> str:
    """One line of progress. Rounds are many and short, so their steps speak for them."""
    if starting := [status for status in statuses.values() if status.process == "starting"]:
        return f"starting: {starting[0].detail}" if starting[0].detail else ""
    if attempt.purpose == "preflight":
        return "checking the hosts"
    progress = statuses["receiver"].progress
    if attempt.purpose != "measure" or not progress or not progress.current_case:
        return ""
    total = len(attempt.cases)
    return f"[{min(progress.cases_done + 1, total)}/{total}] {progress.current_case}"


def warnings(attempt: Attempt) -> list[str]:
    """The checks' warnings; one that both sides give is said once."""
    roles: dict[str, list[Role]] = {}
    for role, findings in attempt.findings.items():
        for finding in findings:
            if finding.level == "warning":
                roles.setdefault(f"{finding.message}; {finding.advice}", []).append(role)
    return [f"{' and '.join(sides)}: {text}" for text, sides in roles.items()]


def _during(status: WorkerStatus) -> str:
    case = status.progress.current_case if status.progress else ""
    return f" during {case}" if case else ""
