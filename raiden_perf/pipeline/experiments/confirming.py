"""Code or machine: rerunning tonight's suspects while the hosts are still ours."""

from collections.abc import Sequence

from raiden_perf import analysis
from raiden_perf.builds.resolving import runnable_build
from raiden_perf.errors import RunError
from raiden_perf.model.builds import Build
from raiden_perf.model.cases import Case
from raiden_perf.model.limits import Limits
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.experiments.rounds import Experiment, Measured, measured, run_rounds
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.providers.base import UnreachableError
from raiden_perf.store import StoreError


def confirm_suspects(work: PoolRun, limits: Limits) -> Waiting | None:
    suspects = analysis.suspects(work.store, work.run_id, work.pool)
    if not suspects or not work.assignment.budget_s:
        # An earlier try may have recorded its findings, and died before it had judged by them.
        analysis.judge_run(work.store, limits, work.run_id, work.pool)
        return None
    experiment = Experiment("confirm", work.build, _last_good_build(work, suspects))

    def diagnose_suspects(found: Measured) -> list[analysis.Confirmation]:
        """Only the suspects whose last good build is the one being run have a second arm."""
        old_id = experiment.old.id if experiment.old else None
        paired = [s for s in suspects if s.build_changed and s.last_good_build == old_id]
        alone = [suspect for suspect in suspects if suspect not in paired]
        return [
            *analysis.diagnose_suspects(paired, found.new, found.old, limits),
            *analysis.diagnose_suspects(alone, found.new, {}, limits),
        ]

    def open_cases(found: Measured) -> Sequence[Case]:
        unsettled = {
            finding.suspect.slot for finding in diagnose_suspects(found) if not finding.settled
        }
        return [case for case in work.assignment.cases if unsettled.intersection(case.slots())]

    try:
        if waiting := run_rounds(work, experiment, open_cases):
            return waiting
    except (StoreError, UnreachableError):
        raise
    except RunError as error:
        # The night itself is complete; its suspects just stay unexplained.
        work.log_progress(f"the reruns ended early: {error}")
    found = measured(work, experiment)
    # Before the record, after which a repeat of this step would find no suspects.
    for entry in found.corrupt[:1]:
        work.fail(f"a rerun of {entry.series} was corrupt: {entry.result.reason}")
    analysis.record_confirmations(work.store, limits, diagnose_suspects(found))
    return None


def _last_good_build(work: PoolRun, suspects: Sequence[analysis.Suspect]) -> Build | None:
    """That of the most urgent suspect whose last good build is another, and can still run."""
    for build_id in dict.fromkeys(s.last_good_build for s in suspects if s.build_changed):
        if build := runnable_build(work.store, build_id, work.settings):
            return build
    return None
