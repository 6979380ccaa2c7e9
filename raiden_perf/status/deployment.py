"""The status of every pool as it is now: its newest night, its alerts, its hosts and its age."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import sqlalchemy as sa

from raiden_perf import clock
from raiden_perf.errors import ExitStatus
from raiden_perf.model.config import Config
from raiden_perf.model.pools import PoolBase
from raiden_perf.model.runs import Run
from raiden_perf.model.series import Slot
from raiden_perf.model.words import counted, minute
from raiden_perf.status.concerns import WHOLE, Concern, Status
from raiden_perf.status.imports import imports_status
from raiden_perf.status.runs import alert_concerns, own_status
from raiden_perf.status.series_changes import changed_series
from raiden_perf.store.alerts import read_alerts
from raiden_perf.store.operations import Deployment, LeaseRecord
from raiden_perf.store.outcomes import (
    Part,
    PoolState,
    excluded_since,
    read_parts,
    recent_nights,
    save_pool_states,
)
from raiden_perf.store.runs import last_fresh_data, planned, problems, uncovered, unfinished_runs

#: A pool that is not configured counts as retired once it is this far behind the others.
_RETIRED_AFTER = timedelta(days=7)

#: A night with one pool's part in it.
PoolNight = tuple[Run, Part]


def deployment_status(
    connection: sa.Connection, config: Config, *, any_age: bool = False
) -> Status:
    now = clock.now()
    nights = pool_nights(connection, config)
    concerns: list[Concern] = []
    judged: dict[str, int] = {}
    of_run: dict[str, Status] = {}
    for pool, own in nights.items():
        run = own[0][0]
        if run.id not in of_run:
            of_run[run.id] = own_status(connection, run)
        newest = of_run[run.id].of_pool(pool)
        concerns += [replace(concern, pool=pool) for concern in newest.concerns]
        concerns += _left_from_earlier_nights(connection, pool, own)
        judged |= newest.judged
        if excluded := excluded_since(connection, pool, run.started_at):
            concerns.append(
                Concern("excluded", pool, f"the night {excluded} was excluded", excluded)
            )
    alerts = read_alerts(connection, state="open")
    newest_runs = {pool: own[0][0] for pool, own in nights.items()}
    concerns += alert_concerns(connection, alerts, newest_runs, now)
    concerns += _leaked_leases(connection, now, concerns)
    due = [alert.muted_until for alert in alerts if alert.muted_until and alert.muted_until > now]
    for pool, last_at, stale_at in freshness(connection, config, set(nights) - {""}):
        since = f"since {minute(last_at)}" if last_at else "yet"
        if stale_at <= now and not any_age:
            concerns.append(
                Concern("stale", pool, f"no fresh data {since}; is the nightly running?")
            )
        elif pool not in nights:
            concerns.append(Concern("no_data", pool, "it has had no night yet"))
        due += [stale_at] if stale_at > now else []
    imported = imports_status(connection, None if any_age else now, has_nights=bool(nights))
    due += filter(None, [imported.expires_at])
    concerns += imported.concerns
    judged = {
        pool: judged.get(pool, 0) + imported.judged.get(pool, 0)
        for pool in judged | imported.judged
    }
    # A pool's nights may be judged while its imports are only watched, or the reverse.
    concerns = [each for each in concerns if each.state != "watched" or not judged[each.pool]]
    if not (concerns or any(judged.values())):
        concerns.append(Concern("no_baseline", "", "nothing has been judged"))
    subject = "Last night" if nights else imported.subject
    return Status(tuple(concerns), judged, subject, min(due, default=None))


def record_deployment_status(connection: sa.Connection, status: Status) -> bool:
    """Keep it for the view `v_status`, and say whether that is news."""
    parts = {pool: status.of_pool(pool) for pool in (WHOLE, *status.pools)}
    states = [
        PoolState(pool, own.state, int(own.exit_status), own.headline, own.cause, own.expires_at)
        for pool, own in parts.items()
    ]
    return save_pool_states(connection, states, clock.now())


def pool_nights(connection: sa.Connection, config: Config) -> dict[str, list[PoolNight]]:
    """Each live pool's recent nights, newest first. One that failed before its plan is of all."""
    runs = recent_nights(connection)
    parts = read_parts(connection, runs)
    newest: dict[str, datetime] = {}
    for run in runs:
        for part in parts[run.id]:
            newest.setdefault(part.pool, run.started_at)
    live = [
        pool
        for pool, started_at in newest.items()
        if pool in config.pools or runs[0].started_at - started_at < _RETIRED_AFTER
    ]
    nights: dict[str, list[PoolNight]] = defaultdict(list)
    for run in runs:
        for part in parts[run.id] or [Part(run.id, pool, filtered=True) for pool in live or [""]]:
            if part.pool in (live or [""]):
                nights[part.pool].append((run, part))
    return dict(nights)


def _left_from_earlier_nights(
    connection: sa.Connection, pool: str, nights: Sequence[PoolNight]
) -> Iterator[Concern]:
    """A night of some cases does not mend the others. One of the pool's own suite mends all."""
    whole_suites: set[str] = set()
    for place, (run, part) in enumerate(nights):
        has_passed = run.exit_status in (ExitStatus.OK, ExitStatus.REGRESSION)
        if place and not has_passed and part.named_suite not in whole_suites:
            owed = _slots_in_trouble(connection, run, pool)
            if not planned(connection, run.id, pool):
                # It failed before its plan, so it owes what the pool's nights usually measure.
                plans = (
                    planned(connection, r.id, pool) for r, p in nights[place:] if not p.filtered
                )
                owed = next(filter(None, plans), [])
            for later, _ in nights[:place]:
                owed = owed and uncovered(owed, set(planned(connection, later.id, pool)))
            if owed:
                message = (
                    f"the night {run.id} did not pass, and {counted(len(owed), 'result')} of it "
                    "has not been measured since"
                )
                yield Concern("failed", pool, message, run.id, headline="An earlier night failed")
        if not part.filtered and (has_passed or planned(connection, run.id, pool)):
            if not part.named_suite:
                return
            whole_suites.add(part.named_suite)


def _slots_in_trouble(connection: sa.Connection, run: Run, pool: str) -> list[Slot]:
    if not run.finished_at:
        return planned(connection, run.id, pool)
    named = [problem.slot for problem in problems(connection, run.id) if problem.pool == pool]
    named += [change.slot for change in changed_series(connection, run, pool)]
    if named or not own_status(connection, run).of_pool(pool).of("failed"):
        return named
    return planned(connection, run.id, pool)


def _leaked_leases(
    connection: sa.Connection, now: datetime, known: Sequence[Concern]
) -> list[Concern]:
    running = {run.id for run in unfinished_runs(connection)}
    said = {(concern.run_id, concern.pool) for concern in known if concern.state == "failed"}
    return [
        Concern(
            "failed",
            lease.pool,
            f"the lease {lease.id} is not released; `raiden-perf watchdog` tries again",
            lease.run_id,
            headline="Hosts are still leased",
        )
        for lease in LeaseRecord.read(connection, LeaseRecord.table.c.state != "released")
        if lease.run_id not in running or lease.expires_at <= now
        if (lease.run_id, lease.pool) not in said
    ]


def freshness(
    connection: sa.Connection, config: Config, live: set[str]
) -> Iterator[tuple[str, datetime | None, datetime]]:
    """Each pool with the time of its last value, and the time at which it is stale.

    That includes those that have had no night, unless no stored night is of this configuration.
    """
    fresh_at = last_fresh_data(connection)
    began_at = next((each.created_at for each in Deployment.read(connection)), clock.now())
    for pool in sorted({*live, *config.pools} if live & config.pools.keys() else live):
        settings = config.pools.get(pool) or PoolBase(frameworks=("numpy",))
        last_at = fresh_at.get(pool)
        yield pool, last_at, (last_at or began_at) + timedelta(seconds=settings.stale_after_s)
