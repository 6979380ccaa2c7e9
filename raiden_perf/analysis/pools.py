"""What the verdicts say about a whole pool."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime

import sqlalchemy as sa

from raiden_perf.model.builds import DEFAULT_KEY, build_key
from raiden_perf.model.cases import BASELINES
from raiden_perf.model.runs import SUITE_IN_USE, Run
from raiden_perf.status.series_changes import changed_series
from raiden_perf.store import Store, verdicts
from raiden_perf.store.alerts import AlertRow, read_alerts
from raiden_perf.store.operations import KnownBuild
from raiden_perf.store.outcomes import read_parts, recent_nights
from raiden_perf.store.runs import planned
from raiden_perf.store.verdict_rows import NightlyOutcome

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


def last_good_build(
    store: Store, pool: str, key: str = DEFAULT_KEY, keys: Collection[str] = ()
) -> str | None:
    """The build of the newest night that was whole, and left no doubt of its build.

    Where a pool has `builds` with these keys, only the cases that go by `key` count.
    A recent night with no unexplained suspect is preferred to a newer one with some.
    """
    doubted: list[str] = []
    with store.read() as connection:
        blamed = {
            alert.first_bad_build
            for alert in read_alerts(connection, state="open")
            if alert.pool == pool and alert.first_bad_build != alert.last_good_build
        }
        for run, rows in _whole_nights(connection, pool):
            rows = _of_key([row for row in rows if row.status != "unsupported"], key, keys)
            if not rows or any(row.verdict in (None, "regressed") for row in rows):
                continue
            build = rows[0].build
            if not build or build in blamed or _was_not_loaded(connection, build, rows):
                continue
            if any(row.cause == "unknown" and row.against_build != build for row in rows):
                continue
            if changed_series(connection, run, pool):
                continue
            if not any(row.verdict == "suspect" and row.cause in (None, "unknown") for row in rows):
                return build
            doubted.append(build)
            if len(doubted) == _SPOTLESS_WITHIN:
                break
    return doubted[0] if doubted else None


def _whole_nights(
    connection: sa.Connection, pool: str
) -> Iterator[tuple[Run, list[NightlyOutcome]]]:
    """Newest first. A few cases, by a filter or a smaller suite, cannot vouch for a build."""
    runs = recent_nights(connection)
    parts = read_parts(connection, runs)
    nights = [(r, p) for r in runs for p in parts[r.id] if p.pool == pool and not p.filtered]
    # Without its last step, a night's reruns have not had their say.
    nights = [(run, part) for run, part in nights if part.completed]
    own = next((run for run, part in nights if not part.named_suite), None)
    usual = len(planned(connection, own.id, pool)) if own else 0
    for run, part in nights:
        rows = verdicts.nightly_outcomes(connection, run.id, pool)
        owed = len(planned(connection, run.id, pool))
        is_aside = part.named_suite and own and run.started_at - own.started_at < SUITE_IN_USE
        if len(rows) >= owed and not (is_aside and owed < usual):
            yield run, rows


def _of_key(rows: list[NightlyOutcome], key: str, keys: Collection[str]) -> list[NightlyOutcome]:
    if not keys:
        return rows
    # A framework's own copy ran with the build of the engine that it is a control for.
    engines = [row for row in rows if row.engine not in BASELINES]
    builds = {row.build for row in engines if build_key(row.engine, row.framework, keys) == key}
    return [row for row in rows if row.build in builds]


def _was_not_loaded(connection: sa.Connection, build_id: str, rows: list[NightlyOutcome]) -> bool:
    if any(row.uses_build is not False for row in rows):
        return False
    return any(build.is_package for build in KnownBuild.read(connection, id=build_id))
