"""The status of one run, from the store and never from the states of its tasks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import sqlalchemy as sa

from raiden_perf import clock
from raiden_perf.errors import ExitStatus, RunError
from raiden_perf.model.runs import Run
from raiden_perf.model.words import counted
from raiden_perf.status.concerns import WHOLE, Concern, State, Status
from raiden_perf.status.series_changes import changed_series
from raiden_perf.store.activity import attempt_summaries, compared_series, tolerance_of
from raiden_perf.store.alerts import AlertRow, read_alerts
from raiden_perf.store.bisections import Bisection, BisectionFinding
from raiden_perf.store.figures import Figure, night_figures, series_of_night_before
from raiden_perf.store.news import fails_only_on_news, mark_known
from raiden_perf.store.operations import LeaseRecord
from raiden_perf.store.outcomes import Outcome, Part, read_outcomes, read_parts, save_outcomes
from raiden_perf.store.runs import Problem, finish_run, get_run, lost_figures, problems

#: The states of figures that are concerns of their own, and how each is said.
_OF_FIGURES: dict[State, str] = {
    "unjudged": "not judged; run `raiden-perf check`",
    "suspect": "worse than usual, not confirmed",
    "noisy": "too noisy to tell",
    "no_baseline": "with no baseline yet",
}


_SUBJECTS = {"nightly": "Last night", "bisect": "The bisection"}


def run_status(connection: sa.Connection, run_id: str, *, is_ending: bool = False) -> Status:
    """As it stands now. Unless the run has ended or is ending, it is unfinished."""
    run = get_run(connection, run_id)
    if run is None:
        raise RunError(f"the run {run_id} was never recorded")
    return with_alerts(connection, own_status(connection, run, is_ending=is_ending), run)


def recorded_state(run: Run, outcomes: Mapping[str, str], pool: str = WHOLE) -> str:
    """How a run ended, as `v_runs` has it. Release 0.1.0 kept only the exit status."""
    if state := outcomes.get(pool) or outcomes.get(WHOLE):
        return state
    if run.finished_at is None:
        return "unfinished"
    if run.kind == "import":
        return "imported"
    if run.exit_status == ExitStatus.REGRESSION:
        return "slower" if run.kind == "build_check" else "regressed"
    return "failed" if run.exit_status else "passed"


def record_outcome(connection: sa.Connection, run_id: str, at: datetime | None = None) -> Status:
    """End a run with the status that it has now."""
    status = run_status(connection, run_id, is_ending=True)
    save_status(connection, run_id, status, at)
    return status


def save_status(
    connection: sa.Connection, run_id: str, status: Status, at: datetime | None = None
) -> None:
    parts = {pool: status.of_pool(pool) for pool in (WHOLE, *status.pools)}
    outcomes = [Outcome(run_id, pool, own.state, own.cause) for pool, own in parts.items()]
    save_outcomes(connection, outcomes)
    for pool in status.pools:
        if parts[pool].state == "regressed":
            mark_known(connection, run_id, pool, clock.now())
    finish_run(connection, run_id, status.exit_status, status.cause, finished_at=at)


def own_status(connection: sa.Connection, run: Run, *, is_ending: bool = False) -> Status:
    """What the run itself did, whatever alerts are open."""
    parts = read_parts(connection, [run])[run.id]
    subject = _SUBJECTS.get(run.kind, "The build check")
    judged = dict.fromkeys((part.pool for part in parts), 0)
    if not (run.finished_at or is_ending):
        # No more is said of it, since what is missing may yet come.
        message = f"the run {run.id} has not finished: it is under way, or it was killed"
        waiting = (Concern("unfinished", pool, message, run.id) for pool in judged or [""])
        return Status(tuple(waiting), judged, subject)
    failures = list(_failures(connection, run, parts))
    concerns = [*failures, *_recorded_failures(connection, run, failures)]
    concerns += _retries(connection, run)
    if run.kind == "build_check":
        concerns += _comparisons(connection, run)
    elif run.kind == "bisect":
        concerns += _bisections(connection, run)
    else:
        figures = night_figures(connection, run.id)
        for pool in judged:
            own = [figure for figure in figures if figure.pool == pool]
            concerns += _night(connection, run, pool, own)
            judged[pool] = sum(figure.state in ("ok", "improved") for figure in own)
    return Status(tuple(concerns), judged, subject)


def with_alerts(connection: sa.Connection, status: Status, run: Run) -> Status:
    if run.kind != "nightly":
        return status
    alerts = [a for a in read_alerts(connection, state="open") if a.pool in status.judged]
    nights = dict.fromkeys(status.judged, run)
    concerns = (*status.concerns, *alert_concerns(connection, alerts, nights, clock.now()))
    return Status(concerns, status.judged, status.subject)


def alert_concerns(
    connection: sa.Connection,
    open_alerts: Iterable[AlertRow],
    nights: Mapping[str, Run],
    now: datetime,
) -> Iterator[Concern]:
    """`nights` has the night by which each pool's alerts are new or known."""
    groups: dict[tuple[str, str], list[AlertRow]] = defaultdict(list)
    for alert in open_alerts:
        groups[alert.pool, alert.state_at(now)].append(alert)
    for (pool, alert_state), alerts in groups.items():
        names, run = tuple(dict.fromkeys(alert.series for alert in alerts)), nights.get(pool)
        state: State = "regressed" if alert_state == "open" else "muted"
        new = []
        if state == "regressed":
            new = [alert for alert in alerts if not _is_known(alert, run)]
            if run and not new and fails_only_on_news(connection, run, pool):
                state = "known"
        yield Concern(
            state,
            pool,
            f"{len(names)} series with {'a muted' if state == 'muted' else 'an open'} alert",
            series=names,
            incident_ids=tuple({alert.incident_id for alert in alerts if alert.incident_id}),
            new_incident_ids=tuple({alert.incident_id for alert in new if alert.incident_id}),
        )


def _is_known(alert: AlertRow, night: Run | None) -> bool:
    return bool(night and alert.known_since and alert.known_since < night.started_at)


def watched_concerns(pool: str, figures: Sequence[Figure], run_id: str = "") -> Iterator[Concern]:
    """Where no series could raise an alert, that none did says nothing."""
    measured = [figure for figure in figures if figure.value is not None]
    if measured and all(figure.state == "watched" for figure in measured):
        names = tuple(figure.name for figure in measured)
        yield Concern("watched", pool, "every series has `alerts = false`", run_id, names)


def figure_concerns(pool: str, figures: Sequence[Figure], run_id: str = "") -> Iterator[Concern]:
    for state, words in _OF_FIGURES.items():
        if names := tuple(figure.name for figure in figures if figure.state == state):
            yield Concern(state, pool, f"{counted(len(names), 'series')} {words}", run_id, names)


def _failures(connection: sa.Connection, run: Run, parts: Sequence[Part]) -> Iterator[Concern]:
    if not parts and not run.finished_at:
        yield Concern("failed", "", "nothing was planned", run.id)
    # A bisection leaves out the builds that do not run, and fails if one of its ends does not.
    found = problems(connection, run.id) if run.kind != "bisect" else []
    lost = lost_figures(connection, run.id) if found and run.kind == "nightly" else []
    leases = LeaseRecord.read(connection, run_id=run.id)
    for part in parts:
        causes = [part.failure] if part.failure else []
        if not (part.failure or part.completed):
            causes.append("a step did not finish; see Airflow's logs")
        causes += _problems_in_words([each for each in found if each.pool == part.pool], part)
        if not part.failure and any(each.pool == part.pool for each in lost):
            causes.append(
                f"if a figure is gone for good, `raiden-perf alerts accept-series {run.id}`"
            )
        causes += [
            f"the lease {lease.id} is not released; `raiden-perf watchdog` tries again"
            for lease in leases
            if lease.pool == part.pool and lease.state != "released"
        ]
        if causes:
            yield Concern("failed", part.pool, "; ".join(causes), run.id)


def _problems_in_words(found: Sequence[Problem], part: Part) -> Iterator[str]:
    for status, count in Counter(problem.status for problem in found).items():
        reason = next(problem.reason for problem in found if problem.status == status)
        is_explained = status == "missing" and part.failure
        yield f"{counted(count, 'result')} {status}{'' if is_explained else f' ({reason})'}"


def _recorded_failures(
    connection: sa.Connection, run: Run, failures: Sequence[Concern]
) -> Iterator[Concern]:
    """A run that ended as failed stays so, even when the cause has gone, as a lease's does."""
    outcomes = read_outcomes(connection, run.id)
    if not outcomes and run.exit_status == ExitStatus.FAILED and not failures:
        yield Concern("failed", "", run.cause or "the cause was not recorded", run.id)
    explained = {concern.pool for concern in failures}
    for outcome in outcomes:
        pool = "" if outcome.pool == WHOLE else outcome.pool
        if (pool or len(outcomes) == 1) and pool not in explained:
            cause = outcome.cause.removeprefix(f"{pool}: ")
            if outcome.state == "failed":
                yield Concern("failed", pool, cause, run.id)
            elif outcome.state == "refused":
                yield Concern("refused", pool, cause, run.id)


def _retries(connection: sa.Connection, run: Run) -> Iterator[Concern]:
    """An engine that crashes one time in two is not fine, though its second attempt passes."""
    for attempt in attempt_summaries(connection, run.id):
        is_expected = (
            attempt.purpose in ("bisect", "profile") or attempt.failure_kind == "check_failed"
        )
        if attempt.failure_kind not in (None, "stopped") and not is_expected:
            yield Concern("retried", attempt.pool, f"an attempt failed: {attempt.cause}", run.id)


def _comparisons(connection: sa.Connection, run: Run) -> Iterator[Concern]:
    tolerance_pct, is_required = tolerance_of(connection, run.id)
    groups = defaultdict(list)
    for row in compared_series(connection, run.id):
        groups[row.pool, row.outcome].append(row.series)
    for (pool, outcome), names in groups.items():
        amount = counted(len(names), "series")
        if outcome == "slower":
            message = f"the new build is slower in {amount}"
            yield Concern("slower", pool, message, run.id, tuple(names))
        elif outcome == "inconclusive" and is_required:
            message = f"a loss of {tolerance_pct:g}% is not excluded in {amount}"
            yield Concern("not_excluded", pool, message, run.id, tuple(names))
        elif outcome == "inconclusive":
            yield Concern("inconclusive", pool, f"{amount} inconclusive", run.id, tuple(names))


def _bisections(connection: sa.Connection, run: Run) -> Iterator[Concern]:
    for each in Bisection.read(connection, run_id=run.id):
        findings = BisectionFinding.read(connection, bisection_id=each.id)
        for message in dict.fromkeys(finding.in_words() for finding in findings):
            yield Concern("slower", each.pool, message, run.id, headline=f"Bisected: {message}")
        if each.outcome == "not_reproduced":
            message = "could not reproduce a loss"
            yield Concern("inconclusive", each.pool, message, run.id, headline=message.capitalize())


def _night(
    connection: sa.Connection, run: Run, pool: str, figures: Sequence[Figure]
) -> Iterator[Concern]:
    if not figures:
        return
    yield from figure_concerns(pool, figures, run.id)
    yield from watched_concerns(pool, figures, run.id)
    if changes := changed_series(connection, run, pool):
        first = changes[0]
        message = (
            f"{counted(len(changes), 'series')} moved from {first.expected} to {first.found}, "
            "where no history applies; if that is intended, run `raiden-perf "
            f"alerts accept-series {run.id}`"
        )
        yield Concern("series_changed", pool, message, run.id, tuple(c.series for c in changes))
    if uncleared := [figure for figure in figures if figure.is_uncleared]:
        builds = ", ".join(sorted({figure.build for figure in uncleared}))
        message = f"the reruns could not clear the new build {builds}"
        yield Concern("not_cleared", pool, message, run.id, tuple(f.name for f in uncleared))
    if gone := series_of_night_before(connection, run, pool) - {f.name for f in figures}:
        message = f"{counted(len(gone), 'series')} of the night before not measured"
        yield Concern("incomplete", pool, message, run.id, tuple(sorted(gone)))
    if all(figure.state == "unsupported" for figure in figures):
        message = "every case is unsupported"
        yield Concern("incomplete", pool, message, run.id, headline="Nothing was measured")
