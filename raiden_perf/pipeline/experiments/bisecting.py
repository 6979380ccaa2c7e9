"""Bisections: the experiments that the search asks for, on one lease, and what it finds.

Each answer is stored as a step. The search is replayed from them, so any process can go on.
"""

import contextlib
from collections.abc import Collection, Sequence
from datetime import timedelta

import sqlalchemy as sa
from pydantic import ValidationError

from raiden_perf.builds import resolving
from raiden_perf.builds.sources import parse_source
from raiden_perf.clock import now
from raiden_perf.errors import BuildError, RunError
from raiden_perf.model.builds import Build
from raiden_perf.model.cases import Case
from raiden_perf.model.config import LoadedConfig
from raiden_perf.model.limits import Limits
from raiden_perf.model.series import Slot
from raiden_perf.pipeline.attempts import NoAttemptLeftError
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.experiments.comparing import require_builds_loaded
from raiden_perf.pipeline.experiments.measured import Measured, read_measured
from raiden_perf.pipeline.experiments.profiling import profile_builds
from raiden_perf.pipeline.experiments.rounds import Budget, add_experiments, run_rounds
from raiden_perf.pipeline.owners import Owners
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.regression.bisection import Answer, BisectionStep, Question, Search, assess, replay
from raiden_perf.regression.screening import OWED_ROUNDS
from raiden_perf.store.bisections import Bisection, BisectionFinding, BisectionOutcome, series_named
from raiden_perf.store.operations import Experiment

#: An older one may have met other hosts or packages, so it is not resumed.
_RESUMED_WITHIN = timedelta(days=7)
#: Any other failure is the hosts', and would be the next build's too.
_FAULTS_OF_A_BUILD = ("build_failed", "check_failed", "crashed", "failed", "frozen", "timed_out")


def add_bisection(connection: sa.Connection, new: Bisection) -> None:
    """It goes on from where the last one of the same range and cases broke off, if it did."""
    ends = {"good_build": new.good_build, "bad_build": new.bad_build}
    alike = [
        each
        for each in Bisection.read(connection, pool=new.pool, **ends)
        if (each.sources, each.cases) == (new.sources, new.cases)
    ]
    if alike and now() - alike[-1].created_at < _RESUMED_WITHIN:
        # Another release may have asked other questions.
        with contextlib.suppress(RunError, ValidationError):
            _, question = replay(len(new.sources), _steps_of(alike[-1]))
            if question or not alike[-1].finished_at:
                new = new.model_copy(update={"steps": alike[-1].steps})
    new.add(connection)


def bisections_of(work: PoolRun) -> list[Bisection]:
    with work.store.read() as connection:
        return Bisection.read(connection, run_id=work.run_id, pool=work.pool)


def run_bisections(work: PoolRun, config: LoadedConfig, budget_s: float) -> Waiting | None:
    """All of the pool's in this run, one after another, within one budget."""
    bisections = bisections_of(work)
    for bisection in (each for each in bisections if not each.finished_at):
        since = max(bisections[0].created_at, work.lease().held_at or now())
        if waiting := _bisect(work, config, bisection, Budget(budget_s, OWED_ROUNDS, since)):
            return waiting
    return None


def _bisect(
    work: PoolRun, config: LoadedConfig, bisection: Bisection, budget: Budget
) -> Waiting | None:
    while True:
        search, question = replay(len(bisection.sources), _steps_of(bisection))
        # The loss is reproduced whatever the budget, and an experiment that has begun ends.
        is_late = bisection.steps and not _open_experiment(work) and budget.left_s([]) <= 0
        if question is None or is_late:
            if waiting := _profile_culprit(work, config, bisection, search):
                return waiting
            _record(work, bisection, search)
            return None
        step = _answer(work, config, bisection, question, budget)
        if isinstance(step, Waiting):
            return step
        work.log_progress(f"bisect: {_in_words(step)}")
        bisection = work.change(bisection, steps=(*bisection.steps, step.model_dump(mode="json")))


def _steps_of(bisection: Bisection) -> list[BisectionStep]:
    return [BisectionStep.model_validate(step) for step in bisection.steps]


def _open_experiment(work: PoolRun) -> Experiment | None:
    """The newest, unless a step has its answer."""
    experiments = work.experiments("bisect")
    answered = {step.experiment_id for each in bisections_of(work) for step in _steps_of(each)}
    return experiments[-1] if experiments and experiments[-1].id not in answered else None


def _answer(
    work: PoolRun, config: LoadedConfig, bisection: Bisection, question: Question, budget: Budget
) -> BisectionStep | Waiting:
    def open_cases(so_far: Sequence[Measured]) -> dict[str, tuple[Case, ...]]:
        [found] = so_far
        _fail_on_own_corruption(work, found)
        require_builds_loaded(so_far)
        wanted = _assess(question, found, config.limits)[1] if found.experiment.round_sets else []
        return {found.experiment.id: found.cases_to_run(wanted)}

    experiment = _open_experiment(work)
    try:
        experiment = experiment or _design(work, config, bisection, question)
        if waiting := run_rounds(work, "bisect", open_cases, budget, first=experiment.number):
            return waiting
        answer, _ = _assess(question, read_measured(work, experiment), config.limits)
    except (BuildError, NoAttemptLeftError) as error:
        if not question.may_fail or error.kind not in _FAULTS_OF_A_BUILD:
            raise
        answer = Answer(failure=str(error))
    if not (experiment and experiment.baseline):
        old, new = (bisection.sources[place] for place in (question.old, question.new))
        return BisectionStep(question=question, answer=answer, old_build=old, new_build=new)
    return BisectionStep(
        question=question,
        answer=answer,
        old_build=experiment.baseline.id,
        new_build=experiment.candidate.id,
        experiment_id=experiment.id,
    )


def _fail_on_own_corruption(work: PoolRun, found: Measured) -> None:
    """A night outlasts a bisection that fails, but not the news that its build corrupts data."""
    for entry in (*found.baseline.stored, *found.candidate.stored):
        if entry.result.status == "corrupt" and work.is_answerable_for(entry.batch.build):
            how = f"corrupt with {entry.batch.build}: {entry.result.reason}"
            work.fail(f"{entry.series} was {how}", "failed")


def _design(
    work: PoolRun, config: LoadedConfig, bisection: Bisection, question: Question
) -> Experiment:
    old, new = (_build_at(work, config, bisection, each) for each in (question.old, question.new))
    cases = _cases_of(work, bisection, question.series) if question.series else bisection.cases
    add_experiments(work, "bisect", [(old, new, cases)])
    return work.experiments("bisect")[-1]


def _build_at(work: PoolRun, config: LoadedConfig, bisection: Bisection, place: int) -> Build:
    """A build that has been made is not made again, if it is still kept."""
    known = _build_ids(bisection).get(place)
    if known and (build := resolving.runnable_build(work.store, known, work.settings)):
        return build
    build = resolving.resolve(parse_source(bisection.sources[place], config.folder))
    resolving.remember(work.store, build)
    return build


def _build_ids(bisection: Bisection) -> dict[int, str]:
    ids = {0: bisection.good_build, len(bisection.sources) - 1: bisection.bad_build}
    for step in _steps_of(bisection):
        if step.experiment_id:
            ids |= {step.question.old: step.old_build, step.question.new: step.new_build}
    return ids


def _assess(question: Question, found: Measured, limits: Limits) -> tuple[Answer, list[Slot]]:
    for arm in (found.candidate, found.baseline):
        for entry in arm.broken:
            how = f"{entry.result.status} with {entry.batch.build}: {entry.result.reason}"
            # A halving's old build has run its case before.
            is_new_to_it = arm is found.candidate or question.purpose == "verify"
            kind = BuildError if is_new_to_it else RunError
            raise kind(f"{entry.series} was {how}")
    slots = {found.candidate.examples[slot].series: slot for slot in found.pairs()}
    if not slots or not set(question.series) <= set(slots):
        lacking = min(set(question.series) - set(slots), default="any series")
        raise BuildError(f"{found.experiment.candidate.id} gave no value for {lacking}")
    pairs = found.pairs()
    answer, wanted = assess(question, {name: pairs[slot] for name, slot in slots.items()}, limits)
    return answer, [slots[name] for name in wanted]


def _in_words(step: BisectionStep) -> str:
    if step.answer.failure and step.question.purpose == "verify":
        return f"following the series apart: {step.answer.failure}"
    if step.answer.failure:
        return f"left out {step.new_build}: {step.answer.failure}"
    worst = max(step.answer.compared.values(), key=lambda each: each.loss)
    speed = f"{worst.ratio or 1:.3f} of the speed of {step.old_build}"
    return f"{step.new_build} has {speed}, in {worst.rounds} rounds"


def _profile_culprit(
    work: PoolRun, config: LoadedConfig, bisection: Bisection, search: Search
) -> Waiting | None:
    for found in (each for each in search.findings if not each.reason):
        old, new = (_build_at(work, config, bisection, place) for place in (found.old, found.new))
        if waiting := profile_builds(work, old, new, _cases_of(work, bisection, found.slower)):
            return waiting
    return None


def _cases_of(work: PoolRun, bisection: Bisection, names: Collection[str]) -> tuple[Case, ...]:
    with work.store.read() as connection:
        series = series_named(connection, names)
    return Owners(bisection.cases).of_any(slot for _, slot in series.values())


def _record(work: PoolRun, bisection: Bisection, search: Search) -> None:
    ids = _build_ids(bisection)
    outcome: BisectionOutcome = "range" if search.findings else "not_reproduced"
    with work.store.write() as connection:
        for number, finding in enumerate(search.findings):
            series = series_named(connection, finding.slower)
            outcome = outcome if finding.reason else "culprit"
            reason = finding.reason
            if finding.likely and finding.likely != (finding.old, finding.new):
                after, up_to = (ids[place] for place in finding.likely)
                reason += f"; the search had come to those after {after}, up to {up_to}"
            for name, found in finding.slower.items():
                BisectionFinding(
                    bisection_id=bisection.id,
                    number=number,
                    series_id=series[name][0],
                    culprit=None if finding.reason else ids[finding.new],
                    after_build=ids[finding.old],
                    up_to_build=ids[finding.new],
                    reason=reason,
                    ratio=found.ratio,
                    ratio_low=found.low,
                    ratio_high=found.high,
                    rounds=found.rounds,
                ).add(connection)
        bisection.update(connection, outcome=outcome, finished_at=now())
