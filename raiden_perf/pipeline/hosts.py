"""A lease from its record to its release."""

import hashlib
from datetime import datetime, timedelta
from typing import Any

from raiden_perf.clock import now, seconds_since
from raiden_perf.errors import RunError
from raiden_perf.model.config import load_config
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.providers.base import HostLostError, NoCapacityError
from raiden_perf.store.operations import Deployment, LeaseRecord, LeaseState

#: Deleting a TPU takes minutes. After this long the watchdog takes over.
RELEASE_TIMEOUT_S = 1200
#: What a host that is created may take to boot, once there is capacity for it.
_BOOT_TIMEOUT_S = 1200


def name_lease(run_id: str, pool: str) -> str:
    return f"rp{hashlib.sha256(f'{run_id}/{pool}'.encode()).hexdigest()[:14]}"


def record_lease(work: PoolRun) -> None:
    """Comes before anything is created, so that the watchdog knows of all that exists."""
    owner = load_config().owner
    with work.store.write() as connection:
        LeaseRecord(
            id=name_lease(work.run_id, work.pool),
            run_id=work.run_id,
            pool=work.pool,
            provider=work.settings.provider,
            owner=owner or Deployment.ensure(connection).id,
            state_since=now(),
            created_at=now(),
            expires_at=now() + timedelta(seconds=work.settings.lease_s),
        ).add(connection)


def usable_lease(work: PoolRun) -> LeaseRecord:
    record = work.lease()
    if record.state in ("releasing", "released"):
        raise RunError("the hosts were released before the work was done", kind="stopped")
    if record.expires_at <= now():
        raise RunError(
            f"the lease expired after {work.settings.lease_s:g} s; "
            "raise the pool's lease_s if the suite needs longer",
            kind="timed_out",
        )
    if cause := over_cap(work, record):
        raise RunError(cause, kind="timed_out")
    return record


def over_cap(work: PoolRun, record: LeaseRecord) -> str:
    """Why the lease must end, if it has used all of the pool's chip-hours."""
    cap = work.settings.max_chip_hours
    if cap is None or record.state == "released" or _chip_hours(record) < cap:
        return ""
    return (
        f"the run was cut short at its cap of {cap:g} chip-hours; "
        "raise the pool's max_chip_hours, or measure less"
    )


def hold(work: PoolRun) -> Waiting | None:
    """Take a step towards holding all hosts, anew if they were lost."""
    record = usable_lease(work)
    if record.state == "lost":
        if record.generation + 1 >= work.settings.attempts:
            raise RunError(record.detail, kind="preempted")
        if waiting := _give_back(work, record):
            return waiting
        changes = {"generation": record.generation + 1, "held_at": None, "chips": 0}
        record = _enter(work, record, "recorded", chip_hours=_chip_hours(record), **changes)
    return _acquire(work, record) if record.state == "recorded" else None


def mark_lost(work: PoolRun, cause: str) -> None:
    record = work.lease()
    if record.state in ("recorded", "held"):
        _enter(work, record, "lost", detail=cause)


def release(work: PoolRun) -> Waiting | None:
    record = work.find_lease()
    if record is None or record.state == "released":
        return None
    if record.state != "releasing":
        record = _enter(work, record, "releasing")
    if waiting := _give_back(work, record):
        return waiting
    _enter(work, record, "released", released_at=now(), chip_hours=_chip_hours(record))
    work.log_progress("released the hosts")
    return None


def _acquire(work: PoolRun, record: LeaseRecord) -> Waiting | None:
    try:
        acquisition = work.provider.acquire(work.as_lease(record))
    except HostLostError as error:
        mark_lost(work, str(error))
        return Waiting(str(error))
    if acquisition.ready or acquisition.chips != record.chips:
        # The first host is paid for while the second is still awaited.
        paid = {"chip_hours": _chip_hours(record), "chips": acquisition.chips, "held_at": now()}
        record = work.change(record, **paid)
    if acquisition.ready:
        _enter(work, record, "held", detail=acquisition.detail)
        work.log_progress(f"leased {acquisition.detail}")
        return None
    limit_s = work.settings.capacity_timeout_s
    if work.settings.is_billed:
        limit_s += _BOOT_TIMEOUT_S
    if (now() - _waiting_since(work, record)).total_seconds() > limit_s:
        raise NoCapacityError(f"no capacity within {limit_s:g} s: {acquisition.detail}")
    return Waiting(f"waiting for hosts: {acquisition.detail}")


def _waiting_since(work: PoolRun, record: LeaseRecord) -> datetime:
    """Pools of one run take turns on shared hosts, or a shared quota. That is no lack of either."""
    with work.store.read() as connection:
        leases = LeaseRecord.read(connection, run_id=work.run_id, provider=record.provider)
    turns = [e.released_at or now() for e in leases if e.held_at and e.state != "recorded"]
    return max([record.state_since, *turns])


def _give_back(work: PoolRun, record: LeaseRecord) -> Waiting | None:
    if work.provider.release(work.as_lease(record)):
        return None
    if seconds_since(record.state_since) > RELEASE_TIMEOUT_S:
        raise RunError(
            f"the hosts of the lease {record.id} are still being deleted", kind="timed_out"
        )
    return Waiting("releasing the hosts")


def _enter(work: PoolRun, record: LeaseRecord, state: LeaseState, **changes: Any) -> LeaseRecord:
    return work.change(record, state=state, state_since=now(), **changes)


def _chip_hours(record: LeaseRecord) -> float:
    held_s = seconds_since(record.held_at) if record.held_at else 0
    return record.chip_hours + record.chips * held_s / 3600
