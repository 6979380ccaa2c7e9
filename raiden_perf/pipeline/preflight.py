"""Installing each of a pool's builds, and checking the hosts with it."""

from raiden_perf.errors import RaidenPerfError
from raiden_perf.pipeline.attempts import MeasurementRequest, advance_attempt
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.store import StoreError

#: With any other, the hosts or the lease are gone.
_MAY_BE_ONE_BUILDS = ("bad_input", "build_failed", "check_failed", "crashed", "failed", "frozen")


def preflight(work: PoolRun) -> Waiting | None:
    for number, choice in enumerate(work.assignment.builds):
        request = MeasurementRequest("preflight", choice.build, (), number)
        try:
            if not choice.failure and (waiting := advance_attempt(work, request)):
                return waiting
        except StoreError:
            raise
        except RaidenPerfError as error:
            left = [each for each in work.assignment.builds if not each.failure]
            # A build check needs all of its builds.
            if len(left) == 1 or choice.against or error.kind not in _MAY_BE_ONE_BUILDS:
                raise
            _leave_out(work, number, str(error))
    return None


def _leave_out(work: PoolRun, number: int, failure: str) -> None:
    builds = list(work.assignment.builds)
    builds[number] = builds[number].model_copy(update={"failure": failure})
    work.note(builds=tuple(builds))
    work.log_progress(f"going on without the build {builds[number].build.id}: {failure}")
