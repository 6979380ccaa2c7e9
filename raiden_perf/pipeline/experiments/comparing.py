"""A build check: is the new build slower than the known one?"""

from collections.abc import Sequence

from raiden_perf.errors import RunError
from raiden_perf.model.cases import BASELINES, Case
from raiden_perf.model.limits import Limits
from raiden_perf.model.series import Slot
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.experiments.rounds import Experiment, Measured, measured, run_rounds
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.regression.comparison import LOOKS, Comparison, Paired, compare
from raiden_perf.store.operations import StoredComparison


def compare_builds(work: PoolRun, limits: Limits) -> Waiting | None:
    assignment = work.assignment
    assert assignment.against
    # With fewer rounds, any slowdown would pass as inconclusive.
    experiment = Experiment("compare", work.build, assignment.against, fewest_turns=LOOKS[0])

    def open_cases(so_far: Measured) -> Sequence[Case]:
        if not so_far.results:
            return assignment.cases
        unsettled = {slot for slot, found in _compare(so_far, limits).items() if not found.settled}
        return [case for case in assignment.cases if unsettled.intersection(case.slots())]

    if waiting := run_rounds(work, experiment, open_cases):
        return waiting
    found = measured(work, experiment)
    with work.store.write() as connection:
        for slot, comparison in _compare(found, limits).items():
            StoredComparison(
                run_id=work.run_id,
                series_id=found.results[slot].series_id,
                pool=work.pool,
                build=work.build.id,
                against_build=assignment.against.id,
                ratio=comparison.ratio,
                ratio_low=comparison.low,
                ratio_high=comparison.high,
                rounds=comparison.rounds,
                outcome=comparison.outcome,
            ).add(connection)
    if lone := sorted(found.results[slot].series for slot in found.old.keys() ^ found.new.keys()):
        raise RunError(f"only one of the two builds gave a value for {lone[0]}")
    if not found.results:
        raise RunError("neither build gave a value")
    return None


def _compare(found: Measured, limits: Limits) -> dict[Slot, Comparison]:
    # The framework's own copies are controls: a build of the engine cannot change them.
    series = {
        slot: Paired(found.new[slot], found.old[slot], stored.result.better)
        for slot, stored in found.results.items()
        if slot in found.new and slot in found.old and slot.engine not in BASELINES
    }
    return compare(series, limits.min_effect_pct)
