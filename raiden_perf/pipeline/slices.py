"""A night's value from several short slices of its case, in fresh processes, spread over the run.

One process at one moment has its own memory layout and its own neighbours, and however many
samples it takes, they all share that luck.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median, median_low

from raiden_perf import stats
from raiden_perf.model.cases import Case
from raiden_perf.model.counters import merge_counters
from raiden_perf.model.limits import SENSITIVE_PCT
from raiden_perf.model.results import Result, ResultDocument
from raiden_perf.model.series import Slot
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.pipeline.owners import Owners
from raiden_perf.store.figures import latest_figures
from raiden_perf.store.operations import Attempt
from raiden_perf.store.runs import slot_of, uncovered

_MOST_SLICES = 5
#: Of the budget. The rest pays for starting the processes and for their memory.
_SAMPLED_SHARE = 0.6
_SHORTEST_SLICE_S = 0.2
_FEWEST_SAMPLES = 3
#: Roughly, with the filling and the checks.
_PAYLOAD_BYTES_PER_S = 5e9
#: A result with one of these stands for its whole case, the first above the others.
_WITHOUT_VALUE = ("corrupt", "failed", "missing", "unsupported")


def plan_slices(work: PoolRun, cases: Sequence[Case]) -> list[tuple[Case, ...]]:
    """The cases of each turn."""
    most = {case.label: most_slices(case, work.settings.has_accelerator) for case in cases}
    if max(most.values(), default=1) == 1:
        return [tuple(cases)]
    steady = _steady_cases(work, cases)
    counts = {label: math.ceil(n / 2) if label in steady else n for label, n in most.items()}
    sliced = [one_slice(case, most[case.label], counts[case.label]) for case in cases]
    turns = max(counts.values())
    return [
        tuple(case for case in sliced if turn * counts[case.label] % turns < counts[case.label])
        for turn in range(turns)
    ]


def most_slices(case: Case, has_accelerator: bool) -> int:
    sampling = case.sampling
    # A process takes many seconds to open an accelerator and to compile, with the chips idle.
    if sampling.slices or has_accelerator or not case.is_sliced:
        return sampling.slices or 1
    calls = (sampling.warmups + _FEWEST_SAMPLES) * len(case.slots()) / len(case.roles)
    slice_s = max(_SHORTEST_SLICE_S, calls * case.payload_bytes / _PAYLOAD_BYTES_PER_S)
    affordable = int(_SAMPLED_SHARE * sampling.budget_s / slice_s)
    return max(1, min(affordable, sampling.max_samples // _FEWEST_SAMPLES, _MOST_SLICES))


def one_slice(case: Case, out_of: int, taken: int) -> Case:
    """Taking fewer slices than the most saves their time, but `min_samples` is still owed."""
    if out_of == 1:
        return case
    whole = case.sampling
    fewest = max(math.ceil(whole.min_samples / taken), min(whole.min_samples, _FEWEST_SAMPLES))
    share = {
        "budget_s": _SAMPLED_SHARE * whole.budget_s / out_of,
        "min_samples": fewest,
        "max_samples": max(fewest, whole.max_samples // out_of),
        "slices": None,
    }
    return case.model_copy(update={"sampling": whole.model_copy(update=share)})


def _steady_cases(work: PoolRun, cases: Sequence[Case]) -> set[str]:
    """The labels of those whose every series could show a small loss on its last night."""
    with work.store.read() as connection:
        figures = [each for each in latest_figures(connection) if each.pool == work.pool]
    owners, able = Owners(cases), defaultdict(list)
    for figure in figures:
        if figure.value is not None and (case := owners.of(slot_of(figure))):
            able[case.label].append((figure.detectable_pct or math.inf) <= SENSITIVE_PCT)
    return {label for label, own in able.items() if all(own)}


def merge_slices(
    attempt: Attempt, turns: Sequence[Sequence[ResultDocument]], *, is_over: bool
) -> Iterator[ResultDocument]:
    """One result for each slot, from the documents of each of the attempt's turns.

    A case waits for its last slice. Once the attempt is over, it makes do with those that it has,
    unless the attempt ended in it.
    """
    unfinished = _unfinished(attempt, turns)
    waiting = Owners(unfinished[:1] if is_over else unfinished)
    slices: dict[Slot, list[Result]] = defaultdict(list)
    last_document: dict[Slot, ResultDocument] = {}
    for document in (document for own in turns for document in own):
        for result in document.results:
            slices[result.slot].append(result)
            last_document[result.slot] = document
    for slot, own in slices.items():
        merged = _merge(own)
        if merged.status == "corrupt" or not waiting.of(slot):
            yield last_document[slot].model_copy(update={"results": (merged,)})


def _unfinished(attempt: Attempt, turns: Sequence[Sequence[ResultDocument]]) -> list[Case]:
    """The cases that lack a slice, in the order in which those were due."""
    lacking: dict[int, Case] = {}
    for turn, documents in zip(attempt.turns, turns, strict=True):
        reported = {result.slot for document in documents for result in document.results}
        for index in turn.case_indexes:
            if uncovered(attempt.cases[index].slots(), reported):
                lacking.setdefault(index, attempt.cases[index])
    return list(lacking.values())


def _merge(slices: Sequence[Result]) -> Result:
    for status in _WITHOUT_VALUE:
        if found := next((each for each in slices if each.status == status), None):
            return found
    if len(slices) == 1:
        return slices[0]
    values = [each.value for each in slices if each.value is not None]
    typical = slices[values.index(median_low(values))]
    samples_ns = tuple(sample for each in slices for sample in each.samples_ns)
    merged = {
        "value": median(values),
        "verified": all(each.verified for each in slices),
        "samples_ns": samples_ns,
        "summary": stats.summarise(samples_ns) if samples_ns else None,
        "hop_busy_ns": _median_of_each(each.hop_busy_ns for each in slices),
        "counters": merge_counters((each.counters, len(each.samples_ns)) for each in slices),
        "details": typical.details | {"slice_values": values},
        "measured_at": slices[-1].measured_at,
    }
    return typical.model_copy(update=merged)


def _median_of_each(tables: Iterable[dict[str, int]]) -> dict[str, int]:
    columns = defaultdict(list)
    for table in tables:
        for key, value in table.items():
            columns[key].append(value)
    return {key: round(median(own)) for key, own in columns.items()}
