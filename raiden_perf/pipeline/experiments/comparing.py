"""A build check: is the new build slower than the known one?"""

from collections.abc import Sequence
from statistics import median

from raiden_perf.errors import RunError
from raiden_perf.model.cases import Case, find_metric
from raiden_perf.model.hops import HOPS
from raiden_perf.model.limits import Limits
from raiden_perf.model.series import Slot
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.experiments.measured import Measured
from raiden_perf.pipeline.experiments.profiling import profile_builds
from raiden_perf.pipeline.experiments.rounds import Budget, add_experiments, measured, run_rounds
from raiden_perf.pipeline.measuring import require_loaded
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.regression.comparison import Comparison, compare_one, count_tests
from raiden_perf.regression.screening import OWED_ROUNDS, open_series
from raiden_perf.store.operations import StoredComparison


def compare_builds(work: PoolRun, limits: Limits) -> Waiting | None:
    assignment = work.assignment
    if not work.experiments("compare"):
        designs = [(e.against, e.build, assignment.cases_of(e)) for e in assignment.builds]
        add_experiments(work, "compare", designs)

    def open_cases(so_far: Sequence[Measured]) -> dict[str, tuple[Case, ...]]:
        require_builds_loaded(so_far)
        unsettled = open_series(_compare(work, so_far, limits))
        return {each.experiment.id: each.cases_to_run(unsettled) for each in so_far}

    if waiting := run_rounds(work, "compare", open_cases, Budget(assignment.budget_s, OWED_ROUNDS)):
        return waiting
    found = measured(work, "compare")
    compared = _compare(work, found, limits)
    _store(work, found, compared)
    for each in found:
        old, new = each.baseline.examples, each.candidate.examples
        if lone := sorted((old | new)[slot].series for slot in old.keys() ^ new.keys()):
            raise RunError(f"only one of the two builds gave a value for {lone[0]}")
    if not any(each.candidate.values for each in found):
        raise RunError("neither build gave a value")
    return _profile(work, found, compared) if assignment.profile else None


def _profile(
    work: PoolRun, found: Sequence[Measured], compared: dict[Slot, Comparison]
) -> Waiting | None:
    """The cases that are slower, the worst first; if none is, those that came closest."""
    slots = sorted(compared, key=lambda slot: compared[slot].ratio or 1)
    slots = [slot for slot in slots if compared[slot].outcome == "slower"] or slots
    for each in found:
        old, new = each.experiment.baseline, each.experiment.candidate
        if old and (waiting := profile_builds(work, old, new, each.cases_to_run(slots))):
            return waiting
    return None


def require_builds_loaded(so_far: Sequence[Measured]) -> None:
    """Each build is checked as soon as all of its cases have run."""
    arms = [(each.experiment.candidate, each.candidate) for each in so_far]
    arms += [(old, each.baseline) for each in so_far if (old := each.experiment.baseline)]
    for build in dict.fromkeys(build for build, _ in arms):
        own = [arm for each, arm in arms if each == build]
        if all(arm.stored for arm in own):
            require_loaded(build, (entry.result for arm in own for entry in arm.stored))


def _compare(work: PoolRun, found: Sequence[Measured], limits: Limits) -> dict[Slot, Comparison]:
    tolerance_pct = work.assignment.tolerance_pct if work.assignment.require_conclusive else None
    series = [
        (slot, pair, limits.for_series(each.candidate.examples[slot].series))
        for each in found
        for slot, pair in each.pairs().items()
    ]
    tests = count_tests(pair for _, pair, _ in series)
    return {slot: compare_one(pair, tests, own, tolerance_pct) for slot, pair, own in series}


def _store(work: PoolRun, found: Sequence[Measured], compared: dict[Slot, Comparison]) -> None:
    with work.store.write() as connection:
        for each in found:
            for slot, pair in each.pairs().items():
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
                    value=median(pair.new.values()),
                    against_value=median(pair.old.values()),
                    hop=_hop(each, slot, comparison),
                ).add(connection)


def _hop(found: Measured, slot: Slot, comparison: Comparison) -> str | None:
    """The one that the metric measures alone, or else the one that a slower read waits for."""
    metric = find_metric(slot.benchmark, slot.metric)
    if (metric and metric.hop) or comparison.outcome != "slower":
        return metric.hop if metric else None
    new, old = (
        [e.result for e in arm.stored if e.result.slot == slot and e.result.summary]
        for arm in (found.candidate, found.baseline)
    )
    timed = [hop for hop in HOPS if new and old and all(hop in r.hop_busy_ns for r in new + old)]
    if not timed:
        return None
    added_ns = {
        hop: median(r.hop_busy_ns[hop] for r in new) - median(r.hop_busy_ns[hop] for r in old)
        for hop in timed
    }
    new_ns, old_ns = (median(r.summary.median_ns for r in arm if r.summary) for arm in (new, old))
    worst = max(added_ns, key=added_ns.__getitem__)
    return worst if added_ns[worst] > (new_ns - old_ns) / 2 else None
