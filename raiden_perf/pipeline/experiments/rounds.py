"""Running experiments: rounds of each arm, in fresh processes, for as long as a policy wants.

The hosts run a set of rounds as one job. Between the sets, the policy chooses the cases.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from raiden_perf.clock import now, seconds_since
from raiden_perf.model.builds import Build
from raiden_perf.model.cases import Case
from raiden_perf.model.runs import Arm, Trial
from raiden_perf.model.turns import RoundSet
from raiden_perf.model.words import counted
from raiden_perf.pipeline.attempts import MeasurementRequest, advance_in_turns
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.experiments.measured import Measured, read_measured
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.regression.comparison import MAX_ROUNDS
from raiden_perf.regression.screening import new_goes_first, next_round_set
from raiden_perf.store.operations import Experiment, Purpose

#: Processes differ more than the samples of one do, so many short rounds beat a few long ones.
_ROUND_BUDGET_S = 0.1
_ROUND_MIN_SAMPLES = 5

#: From all that was measured, the cases that each experiment should run again, by its id and the
#: most suspicious first. It may raise, to end the experiments.
Policy = Callable[[Sequence[Measured]], dict[str, tuple[Case, ...]]]


@dataclass(frozen=True)
class Budget:
    seconds: float
    #: What an open case gets however late it is.
    owed_rounds: int
    #: By default, since the first round.
    since: datetime | None = None

    def left_s(self, experiments: Sequence[Experiment]) -> float:
        starts = (each.planned_at for own in experiments for each in own.round_sets)
        since = self.since or min(starts, default=None)
        return self.seconds - (seconds_since(since) if since else 0)


def add_experiments(
    work: PoolRun, purpose: Purpose, designs: Sequence[tuple[Build | None, Build, Sequence[Case]]]
) -> None:
    """Store an experiment for each baseline, candidate and cases, after those that there are."""
    first = len(work.experiments(purpose))
    with work.store.write() as connection:
        for number, (baseline, candidate, cases) in enumerate(designs, start=first):
            Experiment(
                id=f"{work.run_id}/{work.pool}/{purpose}-{number}",
                run_id=work.run_id,
                pool=work.pool,
                purpose=purpose,
                number=number,
                baseline=baseline,
                candidate=candidate,
                cases=tuple(cases),
            ).add(connection)


def run_rounds(
    work: PoolRun, purpose: Purpose, policy: Policy, budget: Budget, first: int = 0
) -> Waiting | None:
    """Go on until no case is open, or the budget is spent and none is owed a round.

    The experiments before the number `first` are over.
    """
    while True:
        every = work.experiments(purpose)
        experiments = every[first:]
        if waiting := _advance_newest_set(work, experiments):
            return waiting
        open_cases = policy([read_measured(work, each) for each in experiments])
        left_s = budget.left_s(experiments)
        # Experiments take turns, so that none uses up the others' time.
        for experiment in sorted(experiments, key=lambda each: len(each.round_sets)):
            wanted = open_cases.get(experiment.id, ())
            if planned := _plan(work, experiment, wanted, left_s, budget.owed_rounds):
                _begin(work, experiment, *planned, first_turn=sum(map(_turn_count, every)))
                break
        else:
            return None


def measured(work: PoolRun, purpose: Purpose) -> list[Measured]:
    return [read_measured(work, each) for each in work.experiments(purpose)]


def _advance_newest_set(work: PoolRun, experiments: Sequence[Experiment]) -> Waiting | None:
    begun = [each for each in experiments if each.round_sets]
    if not begun:
        return None
    experiment = max(begun, key=lambda each: each.round_sets[-1].first_turn)
    return advance_in_turns(work, _requests(experiment, experiment.round_sets[-1]))


def _brief(case: Case) -> Case:
    less = {
        "budget_s": min(case.sampling.budget_s, _ROUND_BUDGET_S),
        "min_samples": min(case.sampling.min_samples, _ROUND_MIN_SAMPLES),
    }
    return case.model_copy(update={"sampling": case.sampling.model_copy(update=less)})


def _requests(experiment: Experiment, round_set: RoundSet) -> list[MeasurementRequest]:
    arms: list[tuple[Arm, Build]] = [("candidate", experiment.candidate)]
    if experiment.baseline:
        arms.append(("baseline", experiment.baseline))
    trials = [
        (build, Trial(experiment.id, arm, round))
        for round in range(round_set.first_round, round_set.first_round + round_set.rounds)
        for arm, build in (arms if new_goes_first(round) else arms[::-1])
    ]
    cases = tuple(_brief(experiment.cases[index]) for index in round_set.case_indexes)
    return [
        MeasurementRequest(experiment.purpose, build, cases, number, trial)
        for number, (build, trial) in enumerate(trials, start=round_set.first_turn)
    ]


def _turn_count(experiment: Experiment) -> int:
    return sum(each.rounds for each in experiment.round_sets) * (2 if experiment.baseline else 1)


def _plan(
    work: PoolRun, experiment: Experiment, wanted: Sequence[Case], left_s: float, owed_rounds: int
) -> tuple[list[int], int] | None:
    """The next set's cases and its number of rounds."""
    done: Counter[int] = Counter()
    for each in experiment.round_sets:
        done.update(dict.fromkeys(each.case_indexes, each.rounds))
    most = MAX_ROUNDS if left_s > 0 else min(owed_rounds, MAX_ROUNDS)
    places = {case.label: index for index, case in enumerate(experiment.cases)}
    indexes = [places[case.label] for case in wanted if done[places[case.label]] < most]
    if not indexes:
        return None
    count, rounds = next_round_set([done[index] for index in indexes], len(experiment.round_sets))
    if left_s > 0:
        indexes = indexes[:count]
        if round_s := _round_s(work, experiment, count):
            rounds = min(rounds, 2 * math.ceil(left_s / round_s / 2))
    return sorted(indexes), min(rounds, most - max(done[index] for index in indexes))


def _round_s(work: PoolRun, experiment: Experiment, cases: int) -> float:
    """How long a round of so many cases may take, by the last set that is most like it."""
    if not experiment.round_sets:
        return 0
    alike = min(reversed(experiment.round_sets), key=lambda s: abs(len(s.case_indexes) - cases))
    turns = {request.round for request in _requests(experiment, alike)}
    took_s = sum(
        (attempt.ended_at - attempt.created_at).total_seconds()
        for attempt in work.attempts(purpose=experiment.purpose)
        if attempt.round in turns and attempt.ended_at
    )
    return took_s / alike.rounds * max(1, cases / len(alike.case_indexes))


def _begin(
    work: PoolRun, experiment: Experiment, indexes: list[int], rounds: int, first_turn: int
) -> None:
    first_round = sum(each.rounds for each in experiment.round_sets)
    new = RoundSet(
        case_indexes=tuple(indexes),
        first_round=first_round,
        rounds=rounds,
        first_turn=first_turn,
        planned_at=now(),
    )
    work.change(experiment, round_sets=(*experiment.round_sets, new))
    work.log_progress(
        f"{experiment.purpose}: rounds {first_round + 1} to {first_round + rounds} of "
        f"{experiment.candidate.id}, {counted(len(indexes), 'case')}"
    )
