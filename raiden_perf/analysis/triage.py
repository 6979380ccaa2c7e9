"""Acting on people's decisions. Each has a reason, is recorded, and can be undone."""

import getpass
import os
from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from raiden_perf.analysis.nights import judge_series
from raiden_perf.errors import UsageError
from raiden_perf.model.limits import Limits
from raiden_perf.status.runs import own_status
from raiden_perf.store import Store, verdicts
from raiden_perf.store.alerts import AlertRow, read_alerts, save_alert
from raiden_perf.store.figures import latest_imports
from raiden_perf.store.runs import get_run, lost_figures
from raiden_perf.store.triage import Action, add_decision, mark_undone, read_decisions
from raiden_perf.store.verdict_rows import SeriesRow

_LARGEST_ID = 2**63 - 1


def find_alerts(connection: sa.Connection, number: int, *, incident: bool) -> list[AlertRow]:
    """The alert with this id, or all alerts of the incident with this id."""
    found = []
    if 0 < number <= _LARGEST_ID:
        key = {"incident_id" if incident else "id": number}
        found = read_alerts(connection, series_ids=None, **key)
    if not found:
        what = "incident" if incident else "alert"
        raise UsageError(f"there is no {what} {number}; `raiden-perf alerts list --all` names them")
    return found


def accept(
    store: Store, limits: Limits, number: int, reason: str, *, incident: bool, author: str = ""
) -> list[int]:
    """Take the level that an alert's series stands at as its new baseline."""
    with store.write() as connection:
        alerts = _open_alerts(connection, number, incident=incident)
        decisions = []
        for alert in alerts:
            newest = verdicts.nights_before(connection, alert.series_id, None, 1)[0]
            about = {"alert_id": alert.id, "until": newest.measured_at}
            decisions.append(_decide(connection, "accept", reason, author, **about))
        affected = _forget(connection, _series_of(connection, alerts))
    judge_series(store, limits, affected)
    return decisions


def mute(
    store: Store, number: int, until: datetime, reason: str, *, incident: bool, author: str = ""
) -> list[int]:
    """Keep an open alert from failing nights and sending messages, for a while."""
    with store.write() as connection:
        decisions = []
        for alert in _open_alerts(connection, number, incident=incident):
            about = {"alert_id": alert.id, "until": until}
            decisions.append(_decide(connection, "mute", reason, author, **about))
            _apply_mutes(connection, alert.id)
    return decisions


def exclude(store: Store, limits: Limits, run_id: str, reason: str) -> int:
    """Judge every series as if a run had never been. Its measurements stay stored."""
    with store.write() as connection:
        if get_run(connection, run_id) is None:
            raise UsageError(f"there is no run '{run_id}'; the view v_runs lists them")
        if earlier := read_decisions(connection, action="exclude", run_id=run_id, undone_at=None):
            raise UsageError(f"run '{run_id}' is already excluded, by decision {earlier[0].id}")
        decision = _decide(connection, "exclude", reason, run_id=run_id)
        affected = _forget(connection, verdicts.series_in(connection, run_id, None))
    judge_series(store, limits, affected)
    return decision


def accept_series(store: Store, run_id: str, reason: str, *, keep_old: bool) -> int:
    """Take a run's series as those to expect: a night's links and hardware, or an import's."""
    with store.write() as connection:
        run = get_run(connection, run_id)
        if run is None or run.kind == "build_check":
            raise UsageError(f"there is no night or import '{run_id}'; the view v_runs lists them")
        if run.kind == "import":
            imported = latest_imports(connection)
            until = max((each.measured_at for each in imported), default=None)
            return _decide(connection, "accept_series", reason, run_id=run_id, until=until)
        if not (
            own_status(connection, run).of("series_changed") or lost_figures(connection, run_id)
        ):
            raise UsageError(f"no series of the night {run_id} waits to be accepted")
        action: Action = "add_series" if keep_old else "accept_series"
        return _decide(connection, action, reason, run_id=run_id)


def undo(
    store: Store, limits: Limits, numbers: int | Sequence[int], reason: str, *, author: str = ""
) -> None:
    """Take decisions back: all of them, or if one is refused, none."""
    with store.write() as connection:
        ids: set[int] = set()
        for number in dict.fromkeys([numbers] if isinstance(numbers, int) else numbers):
            ids |= {row.id for row in _undo(connection, number, reason, author or current_user())}
        affected = [row for row in verdicts.series_in(connection, None, None) if row.id in ids]
        _forget(connection, affected)
    judge_series(store, limits, affected)


def _undo(connection: sa.Connection, number: int, reason: str, author: str) -> list[SeriesRow]:
    """Returns the series that must be judged afresh."""
    found = read_decisions(connection, id=number) if 0 < number <= _LARGEST_ID else []
    if not found:
        raise UsageError(f"there is no decision {number}; `raiden-perf alerts log` lists them")
    decision = found[0]
    if decision.undone_at:
        raise UsageError(f"decision {number} is already undone")
    mark_undone(connection, number, author, checked_reason(reason), datetime.now(UTC))
    if decision.action == "exclude":
        return verdicts.series_in(connection, decision.run_id, None)
    if decision.action == "accept":
        return _series_of(connection, read_alerts(connection, id=decision.alert_id))
    if decision.alert_id is not None:
        _apply_mutes(connection, decision.alert_id)
    return []


def _open_alerts(connection: sa.Connection, number: int, *, incident: bool) -> list[AlertRow]:
    found = find_alerts(connection, number, incident=incident)
    if still_open := [alert for alert in found if alert.state == "open"]:
        return still_open
    what = f"incident {number} is closed" if incident else f"alert {number} is {found[0].state}"
    raise UsageError(f"{what}, not open")


def _decide(
    connection: sa.Connection, action: Action, reason: str, author: str = "", **about: object
) -> int:
    signed = {"reason": checked_reason(reason), "author": author or current_user()}
    return add_decision(connection, action=action, created_at=datetime.now(UTC), **signed, **about)


def _apply_mutes(connection: sa.Connection, alert_id: int) -> None:
    """The newest mute that stands is the one that holds."""
    mutes = read_decisions(connection, action="mute", alert_id=alert_id, undone_at=None)
    save_alert(connection, alert_id, {"muted_until": mutes[-1].until if mutes else None})


def _series_of(connection: sa.Connection, alerts: list[AlertRow]) -> list[SeriesRow]:
    ids = {alert.series_id for alert in alerts}
    return [row for row in verdicts.series_in(connection, None, alerts[0].pool) if row.id in ids]


def _forget(connection: sa.Connection, affected: list[SeriesRow]) -> list[SeriesRow]:
    verdicts.forget_states(connection, [row.id for row in affected])
    return affected


def checked_reason(reason: str) -> str:
    if not reason.strip():
        raise UsageError("--reason is empty; say why, for whoever reads the log later")
    return reason.strip()


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has no name.
        return f"uid {os.getuid()}"
