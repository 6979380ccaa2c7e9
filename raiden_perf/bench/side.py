"""Running cases on one member, in step with the others, whatever goes wrong in any of them."""

import gc
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

from raiden_perf.bench.environment import describe_environment
from raiden_perf.bench.memory import require_memory
from raiden_perf.coordination.group import Group
from raiden_perf.coordination.messages import CaseReport
from raiden_perf.coordination.peer import OutOfStepError, PeerLostError
from raiden_perf.errors import RaidenPerfError, UsageError
from raiden_perf.model.cases import Case
from raiden_perf.model.members import Member
from raiden_perf.model.results import Result, ResultDocument
from raiden_perf.timing.context import Context
from raiden_perf.timing.software import loaded_versions, with_software

log = logging.getLogger(__name__)


def take_turns(case: Case, group: Group, context: Context) -> Iterator[ResultDocument]:
    """Run a case, and yield what this member reports of it while the others are idle."""
    for reporter in map(Member, case.roles):
        if case.grouped or (case.paired and group.pair):
            context = replace(context, pair=group.pair, group=group)
            results = run_together(case, context)
        elif reporter == group.member:
            results = run_alone(case, context)
        if reporter == group.member:
            yield document(results, context)
        group.barrier()


def run_alone(case: Case, context: Context) -> tuple[Result, ...]:
    report = _attempt(case, context)
    if not report.error:
        return report.results
    failed = case.without_values("failed", report.error, context.role)
    return _unless_corrupt(with_software(case, failed), report.results)


def run_together(case: Case, context: Context) -> tuple[Result, ...]:
    """All members return the same results. If one is lost there are none: that is raised."""
    # A broken transfer is the case's failure only if the others are still there to say so.
    own = _attempt(case, context) if context.member in case.members else CaseReport()
    reports = dict(sorted(_exchange(case, context, own).items()))
    errors = {role: report.error for role, report in reports.items() if report.error}
    reporter = next((report for report in reports.values() if report.results), None)
    if reporter and not errors:
        # A package that changed on one host alone is a change too.
        others = {
            f"{name} on the {role}": version
            for role, report in reports.items()
            for name, version in report.loaded.items()
            if version != reporter.loaded.get(name, version)
        }
        return tuple(
            result.model_copy(update={"dependencies": result.dependencies | others})
            for result in reporter.results
        )
    reason = "; ".join(f"on the {role}: {error}" for role, error in errors.items())
    if len(errors) == len(case.members) and len(causes := set(errors.values())) == 1:
        reason = f"on {'both sides' if len(errors) == 2 else 'all members'}: {causes.pop()}"
    failed = case.without_values("failed", reason or "the two sides fell out of step")
    found = [result for report in reports.values() for result in report.results]
    return _unless_corrupt(with_software(case, failed), found)


def _exchange(case: Case, context: Context, own: CaseReport) -> dict[Member, CaseReport]:
    if case.grouped:
        assert context.group is not None
        return context.group.conclude(own)
    pair = context.pair
    assert pair is not None
    return {Member(pair.role): own, Member(pair.peer_role): pair.peer.exchange(own)}


def document(results: tuple[Result, ...], context: Context) -> ResultDocument:
    environment = describe_environment([context.device])
    if pair := context.pair:
        # The peer's load is from when the two met, so it says nothing about this case.
        peer = {key: value for key, value in pair.peer_environment.items() if key != "load"}
        environment[pair.peer_role] = peer
    return ResultDocument(environment=environment, results=results)


def _attempt(case: Case, context: Context) -> CaseReport:
    """Beside an error, the report's results are the corruption that was found before it."""
    corrupt: list[Result] = []

    def keep_corrupt(result: Result) -> None:
        corrupt.extend(with_software(case, [result]))
        context.keep_corrupt(corrupt[-1])

    # Frameworks keep tensors in cycles, which would hold the last case's memory.
    gc.collect()
    try:
        if context.group and (absent := set(case.members) - set(context.group.members)):
            raise UsageError(f"the pool has no {min(absent)}")
        others = context.group if case.grouped else context.pair
        require_memory([case], bool(others and others.shares_machine))
        results = with_software(case, case.run(replace(context, keep_corrupt=keep_corrupt)))
        return CaseReport(results=_in_serving_terms(results), loaded=loaded_versions(case))
    except PeerLostError:
        raise
    except OutOfStepError:
        # The peer has given up, and its own report says why.
        return CaseReport(results=tuple(corrupt))
    except Exception as error:
        log.info("%s failed", case.label, exc_info=True)
        return CaseReport(results=tuple(corrupt), error=describe_error(error))


def _unless_corrupt(failed: Iterable[Result], found: Iterable[Result]) -> tuple[Result, ...]:
    """A failure is tried again, so it must not take the place of corruption."""
    corrupt = {result.slot: result for result in found if result.status == "corrupt"}
    return tuple(corrupt.get(result.slot, result) for result in failed)


def describe_error(error: BaseException) -> str:
    message = " ".join(str(error).split())
    return message if isinstance(error, RaidenPerfError) else f"{type(error).__name__}: {message}"


def _in_serving_terms(results: tuple[Result, ...]) -> tuple[Result, ...]:
    """Say how long moving a model's cache takes."""
    return tuple(
        result.model_copy(
            update={"details": result.details | {"cache_ms": result.summary.median_ns / 1e6}}
        )
        if {"model", "tokens"} <= result.parameters.keys()
        and result.unit == "B/s"
        and result.status == "ok"
        and result.summary
        else result
        for result in results
    )
