"""All that is known about one alert, for whoever has to act on it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.model.cases import find_case_type
from raiden_perf.model.software import Software, changes_between
from raiden_perf.model.suites import bundled_suites
from raiden_perf.regression.steps import LOOK_BACK_NIGHTS
from raiden_perf.report.commits import Blame, blame_alerts
from raiden_perf.store import verdicts
from raiden_perf.store.alerts import AlertRow, read_alerts
from raiden_perf.store.operations import Assignment, KnownBuild
from raiden_perf.store.results import read_environment, read_software
from raiden_perf.store.runs import get_run
from raiden_perf.store.triage import Decision, read_decisions
from raiden_perf.store.verdict_rows import Measurement

_ABSENT = "(absent)"
# The load differs between any two nights; it is news only if it rose by a busy core.
_LOAD_KEY = "load.average_1m"
_NOTABLE_LOAD = 1.0


@dataclass(frozen=True)
class AlertDetails:
    alert: AlertRow
    last_good_at: datetime | None
    last_good_run: str | None
    first_bad_run: str
    #: The newest verdict of the series, as a sentence.
    last_night: str
    #: What rerunning its bad nights showed.
    reruns: list[str]
    #: The other alerts of its incident.
    others: list[int]
    #: Old and new values by dotted key; None unless both nights have a record.
    environment_changes: dict[str, tuple[object, object]] | None
    #: Empty for what another tool measured.
    command: str
    decisions: list[Decision]
    blame: Blame


def alert_details(connection: sa.Connection, alert: AlertRow) -> AlertDetails:
    nights = verdicts.read_measurements(connection, [alert.first_bad_id, alert.last_good_id or 0])
    bad, good = nights[alert.first_bad_id], nights.get(alert.last_good_id or 0)
    since = verdicts.nights_from(connection, alert.series_id, alert.first_bad_at, LOOK_BACK_NIGHTS)
    newest = verdicts.nights_before(connection, alert.series_id, None, 1)
    together = read_alerts(connection, incident_id=alert.incident_id) if alert.incident_id else []
    return AlertDetails(
        alert=alert,
        last_good_at=good.measured_at if good else None,
        last_good_run=good.run_id if good else None,
        first_bad_run=bad.run_id,
        last_night=newest[0].verdict_reason if newest else "",
        reruns=[
            n.cause_reason for n in since if n.cause_reason and n.measured_at <= alert.raised_at
        ],
        others=[other.id for other in together if other.id != alert.id],
        environment_changes=_environment_changes(connection, good, bad),
        command=_command(connection, alert, good, bad),
        decisions=read_decisions(connection, alert_id=alert.id),
        blame=blame_alerts(connection, [alert])[alert.id],
    )


def _environment_changes(
    connection: sa.Connection, good: Measurement | None, bad: Measurement
) -> dict[str, tuple[object, object]] | None:
    if good is None or not (good.environment_id and bad.environment_id):
        return None
    old, new = (
        dict(_flattened(read_environment(connection, night.environment_id)))
        for night in (good, bad)
    )
    pairs = {key: (old.get(key, _ABSENT), new.get(key, _ABSENT)) for key in sorted(old | new)}
    return {key: pair for key, pair in pairs.items() if _is_news(key, *pair)}


def _flattened(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, f"{key}.{name}" if key else name)
    else:
        yield key, value


def _is_news(key: str, old: object, new: object) -> bool:
    if key == _LOAD_KEY and isinstance(old, int | float) and isinstance(new, int | float):
        return new - old >= _NOTABLE_LOAD
    return old != new and not key.startswith("load.")


def _software(connection: sa.Connection, *nights: Measurement) -> list[Software]:
    found = read_software(connection, [night.id for night in nights])
    return [found[night.id] for night in nights]


def _command(
    connection: sa.Connection, alert: AlertRow, good: Measurement | None, bad: Measurement
) -> str:
    """A build check on the pool's hosts, unless `bench` would run the very same code there."""
    run = get_run(connection, bad.run_id)
    if run is None or run.kind != "nightly" or not find_case_type(alert.benchmark):
        return ""
    # The engine is left out: a framework's own copy is measured by another engine's case.
    label = "/".join(part for part in (alert.benchmark, alert.case_name, alert.framework) if part)
    ending = "/" if alert.engine else ""
    # A run keeps only its suite's name, so the user has to supply the folder of a file.
    suite = run.suite if run.suite in bundled_suites() else f"{run.suite}.toml"
    # Pools that ran different suites each ran their own, which is what `compare` picks too.
    case = [*([] if ", " in run.suite else ["--suite", suite]), "--filter", label + ending]
    against = alert.last_good_build or alert.first_bad_build
    if good and not changes_between(*_software(connection, good, bad)):
        against = alert.first_bad_build
    is_one_build = against == alert.first_bad_build
    if not (is_one_build and "--suite" in case and _ran_installed_code(connection, alert, bad)):
        builds = ["--build", alert.first_bad_build, "--against", against]
        return shlex.join(["raiden-perf", "compare", *builds, "--pool", alert.pool, *case])
    if alert.framework:
        case += ["--framework", alert.framework]
    if alert.framework and alert.platform in ("tpu", "gpu"):
        is_cuda = (alert.framework, alert.platform) == ("torch", "gpu")
        case += ["--device", "cuda" if is_cuda else alert.platform]
    return shlex.join(["raiden-perf", "bench", alert.benchmark.replace("_", "-"), *case])


def _ran_installed_code(connection: sa.Connection, alert: AlertRow, night: Measurement) -> bool:
    """In place of a wheel, a commit, an image or another Python."""
    if _software(connection, night)[0].uses_build is False:
        return True
    builds = KnownBuild.read(connection, id=alert.first_bad_build)
    assignments = Assignment.read(connection, run_id=night.run_id, pool=alert.pool)
    return all(build.kind == "installed" for build in builds) and not any(
        each.settings.installed_source or each.settings.interpreters for each in assignments
    )
