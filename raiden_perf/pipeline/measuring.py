"""A night's own measurements: one request for each of the pool's builds."""

from collections.abc import Iterable

from raiden_perf.errors import RunError
from raiden_perf.model.builds import Build
from raiden_perf.model.results import Result
from raiden_perf.pipeline.attempts import MeasurementRequest, NoAttemptLeftError, advance_attempt
from raiden_perf.pipeline.collecting import batch_of
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.owners import Owners
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.store.measurements import close_gaps
from raiden_perf.store.results import read_results
from raiden_perf.store.runs import planned


def requests(work: PoolRun) -> list[MeasurementRequest]:
    return [
        MeasurementRequest("measure", choice.build, work.assignment.cases_of(choice), number)
        for number, choice in enumerate(work.assignment.builds)
        if not choice.failure
    ]


def measure(work: PoolRun) -> Waiting | None:
    """One build's failure does not cost the others their night."""
    errors: list[RunError] = []
    for request in requests(work):
        try:
            if waiting := advance_attempt(work, request):
                return waiting
        except NoAttemptLeftError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    with work.store.read() as connection:
        stored = read_results(connection, work.run_id, pool=work.pool, kind="nightly")
    for choice in work.assignment.builds:
        require_loaded(choice.build, (e.result for e in stored if e.batch.build == choice.build.id))
    return None


def require_loaded(build: Build, results: Iterable[Result]) -> None:
    """Figures must not pass for a build's if it had no part in them."""
    ran = [result for result in results if result.status != "unsupported" or result.uses_build]
    if build.is_package and ran and all(result.uses_build is False for result in ran):
        subjects = sorted({result.subject.name for result in ran if result.subject})
        instead = f" (they measured {', '.join(subjects)})" if subjects else ""
        raise RunError(
            f"no selected case loads the build {build.id}{instead}; "
            "select a case that uses its package, or name another build",
            kind="bad_input",
        )


def mark_gaps(work: PoolRun) -> None:
    assignment = work.assignment
    # A build check's gaps are in rounds; a slot with no round at all counts as missing anyway.
    if assignment.against:
        return
    reason = assignment.failure or "no result arrived"
    with work.store.write() as connection:
        owed = planned(connection, work.run_id, work.pool)
        for choice in assignment.builds:
            own = filter(Owners(assignment.cases_of(choice)).of, owed)
            batch = batch_of(work, "measure", choice.build.id)
            close_gaps(connection, batch, "missing", choice.failure or reason, own)
        # These have no build, if it could not be resolved.
        close_gaps(connection, batch_of(work, "measure", ""), "missing", reason)
