"""Where the added time went: one round of each build under profilers, which nothing judges."""

from collections.abc import Sequence

from raiden_perf.errors import RunError
from raiden_perf.model.builds import Build
from raiden_perf.model.cases import Case, Sampling
from raiden_perf.model.runs import Arm, Trial
from raiden_perf.model.words import counted
from raiden_perf.pipeline.attempts import MeasurementRequest, advance_attempt
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.experiments.measured import read_measured
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.providers.base import UnreachableError
from raiden_perf.store import StoreError
from raiden_perf.store.operations import Experiment

#: A profile takes seconds to record and more to read, and one cause mostly slows many cases.
MAX_CASES = 5
#: No interval is this tight, so the whole budget is spent.
SAMPLING = Sampling(budget_s=3, min_samples=5, max_samples=5000, target_interval=1e-9)


def profile_builds(
    work: PoolRun, baseline: Build, candidate: Build, cases: Sequence[Case]
) -> Waiting | None:
    """Profile the first `MAX_CASES` cases on both builds. Call it again until it returns None.

    Only corruption by a build that the run is about fails it. `report.profiles` reads the rest.
    """
    if not cases:
        return None
    experiment = _experiment(work, baseline, candidate, cases)
    arms: tuple[tuple[Arm, Build], ...] = (("baseline", baseline), ("candidate", candidate))
    for number, (arm, build) in enumerate(arms, start=2 * experiment.number):
        trial = Trial(experiment.id, arm, 0)
        request = MeasurementRequest("profile", build, experiment.cases, number, trial)
        try:
            if waiting := advance_attempt(work, request):
                return waiting
        except (StoreError, UnreachableError):
            raise
        except RunError as error:
            work.log_progress(f"could not profile {build.id}: {error}")
    found = read_measured(work, experiment)
    for entry in (*found.baseline.stored, *found.candidate.stored):
        if entry.result.status == "corrupt":
            cause = f"a profiled round of {entry.series} was corrupt: {entry.result.reason}"
            # A night is not about the builds that its bisections come to.
            if work.assignment.against or work.is_answerable_for(entry.batch.build):
                work.fail(cause, "failed")
            else:
                work.log_progress(f"warning: with {entry.batch.build}, {cause}")
    return None


def _experiment(
    work: PoolRun, baseline: Build, candidate: Build, cases: Sequence[Case]
) -> Experiment:
    stored = work.experiments("profile")
    for each in stored:
        if (each.baseline, each.candidate) == (baseline, candidate):
            return each
    chosen = [case.model_copy(update={"sampling": SAMPLING}) for case in cases[:MAX_CASES]]
    experiment = Experiment(
        id=f"{work.run_id}/{work.pool}/profile-{len(stored)}",
        run_id=work.run_id,
        pool=work.pool,
        purpose="profile",
        number=len(stored),
        baseline=baseline,
        candidate=candidate,
        cases=tuple(chosen),
    )
    with work.store.write() as connection:
        experiment.add(connection)
    work.log_progress(f"profiling {counted(len(chosen), 'case')} on each build")
    return experiment
