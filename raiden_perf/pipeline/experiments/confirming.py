"""Code or machine: rerunning tonight's suspects while the hosts are still ours."""

from collections.abc import Sequence

from raiden_perf import analysis
from raiden_perf.analysis import Confirmation, Suspect
from raiden_perf.builds.resolving import runnable_build
from raiden_perf.errors import RunError
from raiden_perf.model.builds import Build
from raiden_perf.model.cases import Case
from raiden_perf.model.limits import Limits
from raiden_perf.model.series import Slot
from raiden_perf.model.software import Software
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.experiments.measured import Measured
from raiden_perf.pipeline.experiments.rounds import Budget, add_experiments, measured, run_rounds
from raiden_perf.pipeline.owners import Owners
from raiden_perf.pipeline.progress import Waiting
from raiden_perf.providers.base import UnreachableError
from raiden_perf.store import StoreError


def confirm_suspects(work: PoolRun, limits: Limits) -> Waiting | None:
    suspects = analysis.suspects(work.store, work.run_id, work.pool)
    if not suspects or not work.assignment.budget_s:
        # An earlier try may have recorded its findings, and died before it had judged by them.
        analysis.judge_run(work.store, limits, work.run_id, work.pool)
        return None
    if not work.experiments("confirm"):
        _design(work, suspects)

    def open_cases(so_far: Sequence[Measured]) -> dict[str, tuple[Case, ...]]:
        return {
            each.experiment.id: each.cases_to_run([f.suspect.slot for f in found if not f.settled])
            for each, found in _diagnose(suspects, so_far, limits)
        }

    budget = Budget(work.assignment.budget_s, owed_rounds=2)
    try:
        if waiting := run_rounds(work, "confirm", open_cases, budget):
            return waiting
    except (StoreError, UnreachableError):
        raise
    except RunError as error:
        # The night itself is complete; its suspects just stay unexplained.
        work.log_progress(f"the reruns ended early: {error}")
    found = measured(work, "confirm")
    # Before the record, after which a repeat of this step would find no suspects.
    for entry in (entry for each in found for entry in each.candidate.stored):
        if entry.result.status == "corrupt":
            work.fail(f"a rerun of {entry.series} was corrupt: {entry.result.reason}", "failed")
    findings = [finding for _, own in _diagnose(suspects, found, limits) for finding in own]
    analysis.record_confirmations(work.store, limits, findings)
    return None


def _design(work: PoolRun, suspects: Sequence[Suspect]) -> None:
    """An experiment for each of tonight's builds and each last good one that can still run."""
    tonight = {choice.build.id: choice.build for choice in work.assignment.builds}
    wanted = {suspect.last_good_build for suspect in suspects if suspect.build_changed}
    runnable = {name: runnable_build(work.store, name, work.settings) for name in wanted}
    slots: dict[tuple[Build | None, Build], list[Slot]] = {}
    for suspect in suspects:
        baseline = runnable[suspect.last_good_build] if suspect.build_changed else None
        slots.setdefault((baseline, tonight[suspect.build]), []).append(suspect.slot)
    owners = Owners(work.assignment.cases)
    add_experiments(work, "confirm", [(*pair, owners.of_any(own)) for pair, own in slots.items()])


def _diagnose(
    suspects: Sequence[Suspect], found: Sequence[Measured], limits: Limits
) -> list[tuple[Measured, list[Confirmation]]]:
    """Each experiment with the findings on its own suspects."""
    pairs = [_build_ids(each) for each in found]
    grouped: dict[tuple[str | None, str], list[Suspect]] = {pair: [] for pair in pairs}
    for suspect in suspects:
        pair = (suspect.last_good_build, suspect.build)
        is_paired = suspect.build_changed and pair in grouped
        grouped.setdefault(pair if is_paired else (None, suspect.build), []).append(suspect)
    compared = sum(len(own) for (baseline, _), own in grouped.items() if baseline)

    def findings(each: Measured) -> list[Confirmation]:
        examples = each.baseline.examples.items()
        loaded = {slot: Software.of(entry.result, entry.batch.build) for slot, entry in examples}
        arms = (each.candidate.values, each.baseline.values)
        own = grouped[_build_ids(each)]
        return analysis.diagnose_suspects(own, *arms, limits, loaded, out_of=compared)

    return [(each, findings(each)) for each in found]


def _build_ids(found: Measured) -> tuple[str | None, str]:
    baseline = found.experiment.baseline
    return baseline.id if baseline else None, found.experiment.candidate.id
