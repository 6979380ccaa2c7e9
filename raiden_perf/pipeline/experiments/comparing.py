"""A build check: is the new build slower than the known one?"""

from collections.abc import Sequence

from raiden_perf.errors import RunError
from raiden_perf.model.cases import Case
from raiden_perf.model.limits import Limits
from raiden_perf.model.series import Slot
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.experiments.rounds import Measured, add_experiments, measured, run_rounds
from raiden_perf.pipeline.measuring import require_loaded
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.regression.comparison import LOOKS, Comparison, Paired, compare
from raiden_perf.store.operations import StoredComparison


def compare_builds(work: PoolRun, limits: Limits) -> Waiting | None:
    assignment = work.assignment
    if not work.experiments("compare"):
        designs = [(e.against, e.build, assignment.cases_of(e)) for e in assignment.builds]
        add_experiments(work, "compare", designs)

    def open_cases(so_far: Sequence[Measured]) -> dict[str, tuple[Case, ...]]:
        unsettled = [slot for slot, found in _compare(so_far, limits).items() if not found.settled]
        return {
            each.experiment.id: each.cases_to_run(unsettled if each.candidate.stored else None)
            for each in so_far
        }

    # With fewer rounds, any slowdown would pass as inconclusive.
    if waiting := run_rounds(work, "compare", open_cases, LOOKS[0], _require_loaded):
        return waiting
    found = measured(work, "compare")
    _store(work, found, _compare(found, limits))
    for each in found:
        old, new = each.baseline.examples, each.candidate.examples
        if lone := sorted((old | new)[slot].series for slot in old.keys() ^ new.keys()):
            raise RunError(f"only one of the two builds gave a value for {lone[0]}")
    if not any(each.candidate.values for each in found):
        raise RunError("neither build gave a value")
    return None


def _require_loaded(so_far: Sequence[Measured]) -> None:
    """Each build is checked as soon as all of its cases have run once."""
    arms = [(each.experiment.candidate, each.candidate) for each in so_far]
    arms += [(old, each.baseline) for each in so_far if (old := each.experiment.baseline)]
    for build in dict.fromkeys(build for build, _ in arms):
        own = [arm for each, arm in arms if each == build]
        if all(arm.stored for arm in own):
            require_loaded(build, (entry.result for arm in own for entry in arm.stored))


def _compare(found: Sequence[Measured], limits: Limits) -> dict[Slot, Comparison]:
    series = {
        slot: Paired(each.candidate.values[slot], each.baseline.values[slot], stored.result.better)
        for each in found
        for slot, stored in each.candidate.examples.items()
        if slot in each.baseline.values
    }
    return compare(series, limits.min_effect_pct)


def _store(work: PoolRun, found: Sequence[Measured], compared: dict[Slot, Comparison]) -> None:
    with work.store.write() as connection:
        for each in found:
            for slot in each.candidate.examples.keys() & compared.keys():
                new, old = each.candidate.examples[slot], each.baseline.examples[slot]
                comparison = compared[slot]
                StoredComparison(
                    run_id=work.run_id,
                    series_id=new.series_id,
                    pool=work.pool,
                    build=new.batch.build,
                    against_build=old.batch.build,
                    ratio=comparison.ratio,
                    ratio_low=comparison.low,
                    ratio_high=comparison.high,
                    rounds=comparison.rounds,
                    outcome=comparison.outcome,
                ).add(connection)
