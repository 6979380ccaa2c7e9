"""What a bisection is to search: the range of a request, or of an alert."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from raiden_perf.builds import resolving
from raiden_perf.builds.ranges import builds_between
from raiden_perf.builds.sources import parse_source
from raiden_perf.clock import now
from raiden_perf.errors import RaidenPerfError, UsageError
from raiden_perf.model.cases import Case
from raiden_perf.model.config import LoadedConfig
from raiden_perf.model.requests import BisectRequest, BuildCheckRequest
from raiden_perf.model.series import Slot
from raiden_perf.pipeline.allowing import allowed_source
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.experiments.bisecting import add_bisection
from raiden_perf.pipeline.owners import Owners
from raiden_perf.store import Store, StoreError
from raiden_perf.store.alerts import AlertRow, read_alerts
from raiden_perf.store.bisections import Bisection, series_named
from raiden_perf.store.operations import Assignment


@dataclass(frozen=True)
class BuildRange:
    #: Oldest first.
    sources: tuple[str, ...]
    alert_id: int | None = None
    #: Only the cases of these, if there are any.
    slots: tuple[Slot, ...] = ()

    def cases_among(self, cases: Sequence[Case]) -> tuple[Case, ...]:
        own = Owners(cases).of_any(self.slots) if self.slots else tuple(cases)
        if not own:
            raise UsageError(
                f"no selected case measures the series of alert {self.alert_id}; "
                "name the suite that its night ran"
            )
        return tuple(case.without_controls() for case in own)

    def add(self, connection: sa.Connection, assignment: Assignment, good: str, bad: str) -> None:
        bisection = Bisection(
            id=f"{assignment.run_id}/{assignment.pool}/{good}..{bad}",
            run_id=assignment.run_id,
            pool=assignment.pool,
            good_build=good,
            bad_build=bad,
            alert_id=self.alert_id,
            sources=self.sources,
            cases=self.cases_among(assignment.cases),
            created_at=now(),
        )
        add_bisection(connection, bisection)


def find_range(
    store: Store, config: LoadedConfig, request: BisectRequest
) -> tuple[BuildRange, BuildCheckRequest]:
    """With the build check of its two ends, as which a bisection is planned."""
    pool, good, bad = request.pool, request.good or "", request.bad or ""
    if request.alert is None:
        found = BuildRange(_sources(store, config, good, bad))
    else:
        alert = _alert(store, request.alert, pool)
        pool, good, bad = alert.pool, alert.last_good_build, alert.first_bad_build
        found = _range_of_alerts(store, config, [alert])
    pools = list(config.select_pools(pool))
    if len(pools) > 1:
        raise UsageError(f"a bisection runs on one pool; name one of {', '.join(pools)}")
    shared = request.model_dump(include={"suite", "filter", "budget_s"})
    # An id is allowed since it has run before. A branch must not move away from its range.
    old, new = (
        text if parse_source(text, config.folder).kind == "name" else found.sources[place]
        for text, place in ((good, 0), (bad, -1))
    )
    return found, BuildCheckRequest(pool=pools[0], against=old, build=new, **shared)


def add_bisections_of_alerts(work: PoolRun, config: LoadedConfig) -> None:
    """One for each pair of builds that an open alert blames, and that has not had one."""
    with work.store.read() as connection:
        tried = {(b.good_build, b.bad_build) for b in _begun(connection, work.pool)}
        alerts = read_alerts(connection, state="open")
    pairs: dict[tuple[str, str], list[AlertRow]] = defaultdict(list)
    for alert in alerts:
        ends = (alert.last_good_build, alert.first_bad_build)
        if (alert.pool, alert.cause) == (work.pool, "build") and ends not in tried:
            pairs[ends].append(alert)
    for (good, bad), own in pairs.items():
        try:
            found = _range_of_alerts(work.store, config, own)
            with work.store.write() as connection:
                found.add(connection, work.assignment, good, bad)
        except StoreError:
            raise
        except RaidenPerfError as error:
            work.log_progress(f"alert {own[0].id} cannot be bisected: {error}")


def _begun(connection: sa.Connection, pool: str) -> Iterator[Bisection]:
    """One that breaks off is the last of its run, so those behind it have had no turn."""
    broken_off = set()
    for each in Bisection.read(connection, pool=pool):
        if each.run_id not in broken_off:
            yield each
        if not each.finished_at:
            broken_off.add(each.run_id)


def _alert(store: Store, alert_id: int, pool: str | None) -> AlertRow:
    with store.read() as connection:
        found = [alert for alert in read_alerts(connection) if alert.id == alert_id]
    if not found:
        raise UsageError(f"there is no alert {alert_id}; `raiden-perf alerts list` has their ids")
    if pool not in (None, found[0].pool):
        raise UsageError(f"alert {alert_id} is of the pool {found[0].pool}, not of {pool}")
    return found[0]


def _range_of_alerts(store: Store, config: LoadedConfig, alerts: Sequence[AlertRow]) -> BuildRange:
    first = alerts[0]
    if first.last_good_build in ("", first.first_bad_build):
        raise UsageError(f"no change of build came with alert {first.id}, so there is no range")
    with store.read() as connection:
        series = series_named(connection, [alert.series for alert in alerts])
    sources = _sources(store, config, first.last_good_build, first.first_bad_build)
    return BuildRange(sources, first.id, tuple(slot for _, slot in series.values()))


def _sources(store: Store, config: LoadedConfig, good: str, bad: str) -> tuple[str, ...]:
    sources = builds_between(_origin(store, config, good), _origin(store, config, bad), config)
    # The commits between are ancestors of one that is allowed, but a folder may hold anything.
    for text in sources[1:-1]:
        if parse_source(text, config.folder).kind == "path":
            allowed_source(config, text)
    return tuple(sources)


def _origin(store: Store, config: LoadedConfig, text: str) -> str:
    """An allowed source, or where the build with this id came from."""
    if (source := allowed_source(config, text)).kind != "name":
        return str(source)
    build = resolving.known_build(store, text)
    if build is None:
        raise UsageError(f"no build has the id '{text}'; give a commit or a wheel")
    if not build.origin:
        raise UsageError(
            f"the build {text} is not known to be a commit or a folder's wheel; "
            "name the range's ends with --good and --bad"
        )
    return build.origin
