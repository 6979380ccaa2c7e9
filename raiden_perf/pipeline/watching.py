"""What the statuses of an attempt's workers say about it."""

from collections.abc import Mapping
from typing import NamedTuple

from raiden_perf.clock import now, seconds_since
from raiden_perf.errors import FailureKind
from raiden_perf.model.members import Member
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.providers.base import WorkerStatus
from raiden_perf.store.operations import Attempt, Heartbeat

Statuses = Mapping[Member, WorkerStatus]

#: Workers enforce both time limits themselves, and know more about the cause. They go first.
_GRACE_S = 30


class Failure(NamedTuple):
    kind: FailureKind
    message: str


def is_done(status: WorkerStatus) -> bool:
    return status.progress is not None and status.progress.state == "done"


def has_died(status: WorkerStatus) -> bool:
    """Whether the process is gone without having given an outcome."""
    is_gone = status.process in ("absent", "exited")
    return is_gone and (status.progress is None or status.progress.state == "running")


def read_heartbeats(attempt: Attempt, statuses: Statuses) -> dict[str, Heartbeat]:
    heartbeats = {}
    for member, status in statuses.items():
        count = status.progress.heartbeat if status.progress else None
        known = attempt.heartbeats.get(str(member))
        if not known or (known.process, known.count) != (status.process, count):
            died = has_died(status)
            known = Heartbeat(process=status.process, count=count, died=died, seen_at=now())
        heartbeats[str(member)] = known
    return heartbeats


def find_failure(attempt: Attempt, statuses: Statuses, settings: WorkerSettings) -> Failure | None:
    """Why the attempt cannot succeed any more; None while it can."""
    deaths = [
        f"the {member} died{_during(status)} ({status.detail or 'its process is gone'})"
        for member, status in statuses.items()
        if has_died(status)
    ]
    if deaths:
        # A death explains the survivors' complaints, so it is named alone.
        return Failure("crashed", "; ".join(deaths))
    errors = {
        status.progress.error: f"the {member} failed: {status.progress.error}"
        for member, status in statuses.items()
        if status.progress and status.progress.state == "failed"
    }
    frozen = [
        f"the {member} is frozen{_during(status)}: no sign of life for {silent_s:.0f} s"
        for member, status in statuses.items()
        if status.process == "running"
        and not is_done(status)
        and (silent_s := seconds_since(attempt.heartbeats[str(member)].seen_at))
        > settings.peer_timeout_s + _GRACE_S
    ]
    if message := "; ".join([*frozen, *errors.values()]):
        if any(found.level == "error" for own in attempt.findings.values() for found in own):
            return Failure("check_failed", message)
        return Failure("frozen" if frozen else "failed", message)
    # A night's slices are one pass over its suite between them.
    limit_s = settings.timeout_s * max(len({turn.round for turn in attempt.turns}), 1)
    is_late = seconds_since(attempt.created_at) > limit_s + _GRACE_S
    if is_late and not all(map(is_done, statuses.values())):
        limit = f"the pool's timeout_s of {settings.timeout_s:g} s"
        return Failure("timed_out", f"the workers did not finish within {limit}")
    return None


def describe(attempt: Attempt, statuses: Statuses) -> str:
    """One line of progress. Rounds are many and short, so their steps speak for them."""
    if starting := [status for status in statuses.values() if status.process == "starting"]:
        return f"starting: {starting[0].detail}" if starting[0].detail else ""
    if attempt.purpose == "preflight":
        return "checking the hosts"
    progress = list(statuses.values())[-1].progress
    if attempt.purpose != "measure" or not progress or not progress.current_case:
        return ""
    counts = [len(turn.case_indexes) for turn in attempt.turns]
    done, total = sum(counts[: progress.turn]) + progress.cases_done, sum(counts)
    return f"[{min(done + 1, total)}/{total}] {progress.current_case}"


def warnings(attempt: Attempt) -> list[str]:
    """What the checks found and the attempt went on with. Each is said once for all members."""
    members: dict[str, list[str]] = {}
    for member, findings in attempt.findings.items():
        for finding in findings:
            if finding.level == "warning" or (finding.level == "error" and not attempt.cause):
                members.setdefault(f"{finding.message}; {finding.advice}", []).append(member)
    return [f"{' and '.join(names)}: {text}" for text, names in members.items()]


def _during(status: WorkerStatus) -> str:
    case = status.progress.current_case if status.progress else ""
    return f" during {case}" if case else ""
