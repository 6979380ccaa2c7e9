"""What the verdicts say about a whole pool."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

from raiden_perf.store import Store, verdicts
from raiden_perf.store.alerts import AlertRow, read_alerts

_RUNS_SEARCHED = 400
# In a large pool some series is suspect on most nights, so a spotless night is not sought far.
_SPOTLESS_WITHIN = 5


class SeriesChanges(NamedTuple):
    """The names of series that a night lacks, and of those that it is the first of."""

    vanished: list[str]
    started: list[str]


def open_alerts(store: Store, pools: Collection[str] | None = None) -> list[AlertRow]:
    """The alerts that fail a night: open, and not muted."""
    now = datetime.now(UTC)
    with store.read() as connection:
        found = read_alerts(connection, state="open")
    return [
        alert
        for alert in found
        if alert.state_at(now) == "open" and (pools is None or alert.pool in pools)
    ]


def last_good_build(store: Store, pool: str) -> str | None:
    """The build of the newest night that was whole and had no regression.

    A recent night with no unexplained suspect is preferred to a newer one with some.
    """
    doubted: list[str] = []
    with store.read() as connection:
        blamed = {
            alert.first_bad_build
            for alert in read_alerts(connection, state="open")
            if alert.pool == pool and alert.first_bad_build != alert.last_good_build
        }
        for run in verdicts.recent_nightlies(connection, _RUNS_SEARCHED):
            rows = verdicts.nightly_outcomes(connection, run.id, pool)
            rows = [row for row in rows if row.status != "unsupported"]
            if not rows or any(row.verdict in (None, "regressed") for row in rows):
                continue
            build: str = rows[0].build
            if not build or build in blamed:
                continue
            if not any(row.verdict == "suspect" and row.cause in (None, "unknown") for row in rows):
                return build
            doubted.append(build)
            if len(doubted) == _SPOTLESS_WITHIN:
                break
    return doubted[0] if doubted else None


def series_changes(store: Store, run_id: str, pool: str) -> SeriesChanges:
    """How a night's series differ from those of the pool's previous night of the same suite."""
    with store.read() as connection:
        tonight = verdicts.nightly_outcomes(connection, run_id, pool)
        nightlies = verdicts.recent_nightlies(connection, _RUNS_SEARCHED)
        this = next((run for run in nightlies if run.id == run_id), None)
        if this is None or not tonight:
            return SeriesChanges([], [])
        for run in nightlies[nightlies.index(this) + 1 :]:
            earlier = verdicts.nightly_outcomes(connection, run.id, pool)
            if run.suite == this.suite and any(row.status == "ok" for row in earlier):
                return SeriesChanges(_only_in(earlier, tonight), _only_in(tonight, earlier))
    return SeriesChanges([], [])


def _only_in(rows: list[verdicts.Row], others: list[verdicts.Row]) -> list[str]:
    measured = {row.name for row in rows if row.status == "ok"}
    return sorted(measured - {row.name for row in others})
