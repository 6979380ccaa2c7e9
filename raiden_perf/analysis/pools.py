"""What the verdicts say about a whole pool."""

from collections.abc import Collection
from datetime import UTC, datetime

from raiden_perf.store import Store, verdicts
from raiden_perf.store.alerts import AlertRow, read_alerts

# In a large pool some series is suspect on most nights, so a spotless night is not sought far.
_SPOTLESS_WITHIN = 5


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
        for run in verdicts.recent_nightlies(connection):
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
