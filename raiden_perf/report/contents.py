"""Everything that the dashboard shows, read from one snapshot of the store."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from raiden_perf.errors import UsageError
from raiden_perf.model.config import Config
from raiden_perf.model.counters import COUNTERS
from raiden_perf.model.runs import Run
from raiden_perf.report.experiments import describe_bisections, describe_commits
from raiden_perf.report.history import History
from raiden_perf.report.incidents import Incident, read_incidents
from raiden_perf.report.night import STATES, Figure, Night, marks, read_night, sensitivity
from raiden_perf.report.packing import COLUMNS, PLANES
from raiden_perf.report.reads import find_reads
from raiden_perf.report.run_details import pack_run
from raiden_perf.status import Status, deployment_status
from raiden_perf.status.deployment import freshness, pool_nights
from raiden_perf.store.outbox import undelivered
from raiden_perf.store.outcomes import recent_nights
from raiden_perf.store.retirement import retired_series
from raiden_perf.store.triage import read_decisions

#: What the raw samples of earlier runs may add to the page, and of how many runs at most.
DETAILS_BUDGET_BYTES = 3_000_000
DETAILED_RUNS = 100
_RUNS_WITH_LOGS = 5


def read_contents(
    connection: sa.Connection, config: Config, wanted_runs: Sequence[str], now: datetime
) -> tuple[dict[str, Any], list[str]]:
    """The page's data, and each series' packed trend."""
    history = History(connection)
    if unknown := [run_id for run_id in wanted_runs if run_id not in history.places]:
        raise UsageError(f"there is no run '{unknown[0]}'; the dashboard's Runs page lists them")
    last = _last_nights(connection, history, config)
    nights = _read_nights(connection, history, last)
    incidents = read_incidents(connection)
    needed = [*wanted_runs, *(night.run.id for night in nights)]
    details = _pack_runs(connection, needed, _runs_of_interest(history, incidents))
    current = {figure.id for figure in history.latest if _is_current(figure, history, last)}
    standing = _standing(connection, incidents)
    data = {
        "written_at": now,
        "min_nights": config.limits.min_nights,
        "trend_format": {"columns": COLUMNS, "planes": PLANES, "states": STATES},
        "counters": COUNTERS,
        "builds": list(history.builds),
        "runs": [{**run, "details": details.get(run["id"])} for run in history.describe_runs()],
        "series": [
            {**_describe_series(figure, figure.id in current, standing, history), "trend": place}
            for place, figure in enumerate(history.latest)
        ],
        "pools": [
            {"name": name, "fresh_at": fresh_at, "stale_at": stale_at}
            for name, fresh_at, stale_at in freshness(connection, config, set(last))
        ],
        "status": _describe_status(deployment_status(connection, config)),
        "sensitivity": sensitivity(figure for figure in history.latest if figure.id in current),
        "nights": [_describe_night(night) for night in nights],
        "reads": find_reads([figure for night in nights for figure in night.figures]),
        "incidents": incidents,
        "bisections": describe_bisections(connection),
        **describe_commits(connection, incidents),
        "triage": read_decisions(connection)[::-1],
        "undelivered": [row for row in undelivered(connection) if _is_wanted(config, row[0])],
    }
    return data, history.trends


def _last_nights(connection: sa.Connection, history: History, config: Config) -> dict[str, Run]:
    """Each live pool's newest finished night, or its first night if that is still running."""
    last = {}
    for pool, nights in pool_nights(connection, config).items():
        if own := [run for run, _ in nights if run.id in history.pools[pool]]:
            last[pool] = next((run for run in own if run.finished_at), own[0])
    return last


def _read_nights(connection: sa.Connection, history: History, last: dict[str, Run]) -> list[Night]:
    pools: dict[str, set[str]] = defaultdict(set)
    for pool, run in last.items():
        pools[run.id].add(pool)
    # A night can fail before it has any pool.
    for run in [run for run in recent_nights(connection) if run.finished_at][:1]:
        pools.setdefault(run.id, set())
    newest_first = sorted(pools, key=lambda run_id: -history.places[run_id])
    return [read_night(connection, run_id, pools[run_id] or None) for run_id in newest_first]


def _is_current(figure: Figure, history: History, last: dict[str, Run]) -> bool:
    """Whether the first screen speaks of the series. With no nights, it speaks of imports."""
    if figure.kind != "nightly" or figure.pool not in last:
        return figure.kind == "import" and not last
    return history.places[figure.run_id] >= history.places[last[figure.pool].id]


def _standing(connection: sa.Connection, incidents: list[Incident]) -> dict[int, str]:
    """The states that outlast a night, so that a list of series agrees with the incidents."""
    alerts = [alert for incident in incidents for alert in incident.open_alerts]
    return {
        **{alert.series_id: "muted" for alert in alerts},
        **{alert.series_id: "regressed" for alert in alerts if alert.state == "open"},
        **dict.fromkeys(retired_series(connection), "retired"),
    }


def _describe_series(
    figure: Figure, is_current: bool, standing: dict[int, str], history: History
) -> dict[str, Any]:
    state = history.state_of(figure.run_id, figure.state)
    if figure.kind == "nightly" and not is_current:
        state = "vanished"
    elif figure.kind not in ("nightly", "import") and state == "unjudged":
        state = "measured"
    if standing.get(figure.id) == "retired" or (figure.value is not None and state != "unverified"):
        state = standing.get(figure.id, state)
    return {
        **vars(figure),
        "state": state,
        "current": is_current,
        "uncleared": is_current and figure.is_uncleared,
        "marks": marks(figure),
    }


def _describe_night(night: Night) -> dict[str, Any]:
    return {
        "run_id": night.run.id,
        "problems": [{**vars(group), "label": group.label} for group in night.problems],
        "open_leases": night.open_leases,
        "vanished": night.vanished,
        "started": night.started,
    }


def _describe_status(status: Status) -> dict[str, Any]:
    return {
        "state": status.state,
        "headline": status.headline,
        "passes": not status.exit_status,
        "expires_at": status.expires_at,
        "concerns": [vars(concern) for concern in status.concerns],
    }


def _is_wanted(config: Config, destination: str) -> bool:
    return destination in config.notifications.destinations


def _runs_of_interest(history: History, incidents: list[Incident]) -> list[str]:
    """The nights around each open incident's step, the last that have logs, then the newest."""
    worst = [incident.alerts[0] for incident in incidents if incident.state != "closed"]
    around = [run for alert in worst for run in (alert.last_good_run, alert.first_bad_run) if run]
    with_logs = history.with_logs[: -_RUNS_WITH_LOGS - 1 : -1]
    return [*around, *with_logs, *(run.id for run in reversed(history.runs))][:DETAILED_RUNS]


def _pack_runs(
    connection: sa.Connection, needed: Iterable[str], optional: Iterable[str]
) -> dict[str, str]:
    packed = {run_id: pack_run(connection, run_id) for run_id in needed}
    spent = 0
    for run_id in optional:
        if run_id not in packed:
            details = pack_run(connection, run_id)
            spent += len(details)
            if spent > DETAILS_BUDGET_BYTES:
                break
            packed[run_id] = details
    return packed
