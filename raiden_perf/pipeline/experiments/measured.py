"""What an experiment has given so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from raiden_perf.model.cases import Case
from raiden_perf.model.series import Slot
from raiden_perf.pipeline.collecting import batch_of
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.owners import Owners
from raiden_perf.regression.comparison import Paired
from raiden_perf.store.operations import Experiment
from raiden_perf.store.results import StoredResult, read_results


@dataclass
class ArmResults:
    stored: list[StoredResult] = field(default_factory=list)
    #: Each slot's value in each round.
    values: dict[Slot, dict[int, float]] = field(default_factory=dict)
    #: One result of each slot that has a value.
    examples: dict[Slot, StoredResult] = field(default_factory=dict)

    @property
    def broken(self) -> list[StoredResult]:
        return [entry for entry in self.stored if entry.result.status not in ("ok", "unsupported")]

    def mean_of(self, slots: Sequence[Slot]) -> dict[int, float]:
        """In each round that gave all of them."""
        first, *others = own = [self.values[slot] for slot in slots]
        if not others:
            return first
        rounds = set(first).intersection(*others)
        return {number: geometric_mean(each[number] for each in own) for number in rounds}


@dataclass(frozen=True)
class Measured:
    experiment: Experiment
    baseline: ArmResults = field(default_factory=ArmResults)
    candidate: ArmResults = field(default_factory=ArmResults)
    on_one_machine: bool = False

    def pairs(self) -> dict[Slot, Paired]:
        """The slots of which both builds gave a value."""
        new, old, owners = self.candidate, self.baseline, Owners(self.experiment.cases)
        pairs = {}
        for slot in (slot for slot in new.values if slot in old.values):
            alike = [slot]
            if self.on_one_machine and (case := owners.of(slot)) and case.sides_are_alike:
                sides = (slot.model_copy(update={"role": role}) for role in case.roles)
                alike = [side for side in sides if side in new.values and side in old.values]
            better = new.examples[slot].result.better
            pairs[slot] = Paired(new.mean_of(alike), old.mean_of(alike), better, len(alike))
        return pairs

    def cases_to_run(self, wanted: Sequence[Slot]) -> tuple[Case, ...]:
        """Those of these slots, in their order, unless they failed or were corrupt on either arm.

        Before the first round, all.
        """
        if not self.experiment.round_sets:
            return self.experiment.cases
        owners = Owners(self.experiment.cases)
        broken = owners.of_any(e.result.slot for e in self.baseline.broken + self.candidate.broken)
        cases = {case.label: case for slot in wanted if (case := owners.of(slot))}
        return tuple(case for case in cases.values() if case not in broken)


def read_measured(work: PoolRun, experiment: Experiment) -> Measured:
    found = Measured(experiment, on_one_machine=work.settings.is_this_machine)
    kind = batch_of(work, experiment.purpose, "").kind
    with work.store.read() as connection:
        stored = read_results(connection, work.run_id, pool=work.pool, kind=kind)
    for entry in stored:
        trial, result = entry.batch.trial, entry.result
        if not trial or trial.experiment_id != experiment.id:
            continue
        arm = found.baseline if trial.arm == "baseline" else found.candidate
        arm.stored.append(entry)
        if result.value is not None:
            arm.values.setdefault(result.slot, {})[trial.experiment_round] = result.value
            arm.examples[result.slot] = entry
    return found
