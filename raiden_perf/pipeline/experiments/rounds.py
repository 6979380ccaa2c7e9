"""Measuring two builds in turns, each time in fresh processes, until the answer is clear."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from raiden_perf.clock import seconds_since
from raiden_perf.model.builds import Build
from raiden_perf.model.cases import Case
from raiden_perf.model.series import Slot
from raiden_perf.model.words import counted
from raiden_perf.pipeline.attempts import MeasurementRequest, advance_attempt
from raiden_perf.pipeline.collecting import batch_of
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.regression.comparison import MAX_ROUNDS, new_goes_first
from raiden_perf.store.operations import Purpose
from raiden_perf.store.results import StoredResult, read_results

#: A slot's value in each turn.
Values = dict[Slot, dict[int, float]]


@dataclass(frozen=True)
class Measured:
    new: Values
    old: Values
    #: One result of each slot that has a value.
    results: dict[Slot, StoredResult]
    #: The slots that failed or were corrupt on either build.
    broken: frozenset[Slot]
    #: What the new build delivered wrong.
    corrupt: list[StoredResult]


@dataclass(frozen=True)
class Experiment:
    """A turn is a round of each build, or of the new one alone.

    Rounds are numbered across both builds, so a build can be told from itself.
    """

    purpose: Purpose
    new: Build
    old: Build | None
    #: The budget counts only once there have been this many.
    fewest_turns: int = 1

    @property
    def rounds_a_turn(self) -> int:
        return 2 if self.old else 1

    def turn_of(self, round: int) -> int:
        return round // self.rounds_a_turn

    def is_new(self, round: int) -> bool:
        return not self.old or (round % 2 == 0) == new_goes_first(self.turn_of(round))

    def request(self, round: int, cases: Sequence[Case]) -> MeasurementRequest:
        build = self.old if self.old and not self.is_new(round) else self.new
        return MeasurementRequest(self.purpose, build, tuple(cases), round)


def run_rounds(
    work: PoolRun, experiment: Experiment, open_cases: Callable[[Measured], Sequence[Case]]
) -> Waiting | None:
    """Go on until no case is open, or the assignment's budget is spent."""
    while True:
        firsts = work.attempts(purpose=experiment.purpose, number=1)
        if firsts and (
            waiting := advance_attempt(work, experiment.request(firsts[-1].round, firsts[-1].cases))
        ):
            return waiting
        round = len(firsts)
        if round % experiment.rounds_a_turn:
            cases: Sequence[Case] = firsts[-1].cases
        else:
            turn = experiment.turn_of(round)
            is_late = (
                turn >= experiment.fewest_turns
                and seconds_since(firsts[0].created_at) > work.assignment.budget_s
            )
            so_far = measured(work, experiment)
            cases = [case for case in open_cases(so_far) if so_far.broken.isdisjoint(case.slots())]
            if is_late or turn >= MAX_ROUNDS or not cases:
                return None
            work.log_progress(
                f"{experiment.purpose}: round {turn + 1}, {counted(len(cases), 'case')}"
            )
        if waiting := advance_attempt(work, experiment.request(round, cases)):
            return waiting


def measured(work: PoolRun, experiment: Experiment) -> Measured:
    kind = batch_of(work, experiment.purpose, "", 0).kind
    with work.store.read() as connection:
        stored = read_results(connection, work.run_id, pool=work.pool, kind=kind)
    new: Values = defaultdict(dict)
    old: Values = defaultdict(dict)
    results, broken = {}, set()
    for entry in stored:
        result, round = entry.result, entry.batch.round
        if result.value is not None:
            values = new if experiment.is_new(round) else old
            values[result.slot][experiment.turn_of(round)] = result.value
            results[result.slot] = entry
        elif result.status != "unsupported":
            broken.add(result.slot)
    corrupt = [
        e for e in stored if e.result.status == "corrupt" and experiment.is_new(e.batch.round)
    ]
    return Measured(dict(new), dict(old), results, frozenset(broken), corrupt)
