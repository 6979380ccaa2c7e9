"""Running experiments: rounds of each arm, in fresh processes, for as long as a policy wants."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from raiden_perf.clock import seconds_since
from raiden_perf.model.builds import Build
from raiden_perf.model.cases import Case
from raiden_perf.model.runs import Arm, Trial
from raiden_perf.model.series import Slot
from raiden_perf.model.words import counted
from raiden_perf.pipeline.attempts import MeasurementRequest, advance_attempt
from raiden_perf.pipeline.collecting import batch_of
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.owners import Owners
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.regression.comparison import MAX_ROUNDS, new_goes_first
from raiden_perf.store.operations import Experiment, Purpose
from raiden_perf.store.results import StoredResult, read_results


@dataclass
class ArmResults:
    stored: list[StoredResult] = field(default_factory=list)
    #: Each slot's value in each round.
    values: dict[Slot, dict[int, float]] = field(default_factory=dict)
    #: One result of each slot that has a value.
    examples: dict[Slot, StoredResult] = field(default_factory=dict)


@dataclass(frozen=True)
class Measured:
    """What an experiment has given so far."""

    experiment: Experiment
    baseline: ArmResults = field(default_factory=ArmResults)
    candidate: ArmResults = field(default_factory=ArmResults)

    def cases_to_run(self, wanted: Sequence[Slot] | None) -> tuple[Case, ...]:
        """Those of the slots wanted, or all, unless they failed or were corrupt on either arm."""
        owners = Owners(self.experiment.cases)
        results = (entry.result for entry in (*self.baseline.stored, *self.candidate.stored))
        broken = owners.of_any(r.slot for r in results if r.status not in ("ok", "unsupported"))
        cases = self.experiment.cases if wanted is None else owners.of_any(wanted)
        return tuple(case for case in cases if case not in broken)


#: From all that was measured, the cases that each experiment should run again, by its id.
Policy = Callable[[Sequence[Measured]], dict[str, tuple[Case, ...]]]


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
    work: PoolRun,
    purpose: Purpose,
    policy: Policy,
    fewest_rounds: int = 1,
    check: Callable[[Sequence[Measured]], None] = lambda _: None,
) -> Waiting | None:
    """Go on until no case is open, or the budget is spent and all have had the fewest rounds.

    `check` sees the results after each arm, and may raise.
    """
    while True:
        begun = work.attempts(purpose=purpose, number=1)
        requests = [MeasurementRequest(purpose, a.build, a.cases, a.round, a.trial) for a in begun]
        if requests and (waiting := advance_attempt(work, requests[-1])):
            return waiting
        so_far = measured(work, purpose)
        check(so_far)
        request = _other_arm(so_far, requests)
        if request is None:
            is_late = begun and seconds_since(begun[0].created_at) > work.assignment.budget_s
            limit = fewest_rounds if is_late else MAX_ROUNDS
            request = _next_round(work, so_far, requests, policy, limit)
        if request is None:
            return None
        if waiting := advance_attempt(work, request):
            return waiting


def measured(work: PoolRun, purpose: Purpose) -> list[Measured]:
    found = {each.id: Measured(each) for each in work.experiments(purpose)}
    kind = batch_of(work, purpose, "").kind
    with work.store.read() as connection:
        stored = read_results(connection, work.run_id, pool=work.pool, kind=kind)
    for entry in stored:
        trial, result = entry.batch.trial, entry.result
        assert trial, "every result of this kind is of an experiment"
        own = found[trial.experiment_id]
        arm = own.baseline if trial.arm == "baseline" else own.candidate
        arm.stored.append(entry)
        if result.value is not None:
            arm.values.setdefault(result.slot, {})[trial.experiment_round] = result.value
            arm.examples[result.slot] = entry
    return list(found.values())


def _arms(experiment: Experiment, round: int) -> list[tuple[Arm, Build]]:
    """In the order in which a round runs them."""
    arms: list[tuple[Arm, Build]] = [("candidate", experiment.candidate)]
    if experiment.baseline:
        arms.append(("baseline", experiment.baseline))
    return arms if new_goes_first(round) else arms[::-1]


def _other_arm(
    so_far: Sequence[Measured], requests: Sequence[MeasurementRequest]
) -> MeasurementRequest | None:
    """What is left of the last round."""
    if not requests or not (trial := requests[-1].trial):
        return None
    [experiment] = [e.experiment for e in so_far if e.experiment.id == trial.experiment_id]
    arm, build = _arms(experiment, trial.experiment_round)[-1]
    if arm == trial.arm:
        return None
    cases = requests[-1].cases
    return MeasurementRequest(
        experiment.purpose, build, cases, len(requests), trial._replace(arm=arm)
    )


def _next_round(
    work: PoolRun,
    so_far: Sequence[Measured],
    requests: Sequence[MeasurementRequest],
    policy: Policy,
    max_rounds: int,
) -> MeasurementRequest | None:
    """Experiments take turns, so that none uses up the others' time."""
    rounds = Counter(
        r.trial.experiment_id for r in requests if r.trial and r.trial.arm == "candidate"
    )
    cases = policy(so_far)
    experiments = (each.experiment for each in so_far)
    ready = [each for each in experiments if cases.get(each.id) and rounds[each.id] < max_rounds]
    if not ready:
        return None
    chosen = min(ready, key=lambda each: rounds[each.id])
    round, purpose = rounds[chosen.id], chosen.purpose
    which = f" of {chosen.candidate.id}" if len(so_far) > 1 else ""
    amount = counted(len(cases[chosen.id]), "case")
    work.log_progress(f"{purpose}: round {round + 1}{which}, {amount}")
    arm, build = _arms(chosen, round)[0]
    trial = Trial(chosen.id, arm, round)
    return MeasurementRequest(purpose, build, cases[chosen.id], len(requests), trial)
