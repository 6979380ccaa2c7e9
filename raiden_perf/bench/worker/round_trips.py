"""The end of a preflight: one block through every engine and dtype of the cases to come.

What goes wrong is a finding and stops nothing, since one engine must not cost the others a night.
"""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from raiden_perf.bench.worker.stages import Child, Event, Stage, plan_stages
from raiden_perf.benchmarks.base import EngineTensorCase
from raiden_perf.benchmarks.h2h import H2hCase
from raiden_perf.errors import RunError
from raiden_perf.model.cases import Case, Sampling
from raiden_perf.model.jobs import RESULTS_DIR, Finding, Job
from raiden_perf.model.results import Result, ResultDocument

CHECK = "round trip"
_ONCE = {
    "num_layers": 1,
    "cache_mode": "warm",
    "rotating_buffer_size": 0,
    "scatter": False,
    "parallelism": 1,
    "tp_sender": 1,
    "tp_receiver": 1,
    "sampling": Sampling(min_samples=1, max_samples=1, warmups=0),
}
_ADVICE = "its cases will not be measured until that is mended; the worker's log has more"


def run_round_trips(job: Job, token: str, tick_s: float) -> Iterator[Event]:
    """All members call this at once."""
    small = job.model_copy(update={"preflight": False, "cases": one_block_cases(job.later_cases)})
    with tempfile.TemporaryDirectory() as folder:
        for stage in plan_stages(small, Path(folder)):
            failure = ""
            try:
                with Child(stage, token, may_fork=True) as child:
                    # These are not among the cases that the job counts as done.
                    yield from (Event() for _ in child.events(tick_s))
            except RunError as error:
                failure = str(error)
            yield from (Event(finding=finding) for finding in _findings(stage, failure))


def one_block_cases(cases: Iterable[Case]) -> tuple[Case, ...]:
    """The smallest block of each kind, in an order that loads each library once."""
    chosen: dict[tuple[tuple[str, str], str], Case] = {}
    movers = (case for case in cases if isinstance(case, EngineTensorCase | H2hCase))
    for case in sorted(movers, key=lambda case: case.block_bytes):
        blocks = {"num_blocks": 1} if isinstance(case, H2hCase) else {"shape": (1, *case.shape[1:])}
        once = {name: value for name, value in _ONCE.items() if name in type(case).model_fields}
        chosen.setdefault((case.process, _kind(case)), case.model_copy(update=once | blocks))
    return tuple(chosen[key] for key in sorted(chosen))


def _kind(case: Case) -> str:
    parts = (case.benchmark, case.engine, case.framework, getattr(case, "dtype", ""))
    return " ".join(filter(None, parts))


def _findings(stage: Stage, failure: str) -> Iterator[Finding]:
    assert stage.folder is not None
    for index in stage.indexes:
        case, path = stage.job.cases[index], stage.folder / RESULTS_DIR / f"{index:05}.json"
        if path.exists():
            yield _judge(_kind(case), ResultDocument.model_validate_json(path.read_bytes()).results)
        elif failure:
            message = f"{_kind(case)} did not finish: {failure}"
            yield Finding(check=CHECK, level="error", message=message, advice=_ADVICE)


def _judge(kind: str, results: tuple[Result, ...]) -> Finding:
    if bad := [result for result in results if result.status not in ("ok", "unsupported")]:
        message = f"{kind}: {bad[0].status} with {bad[0].engine}: {bad[0].reason}"
        return Finding(check=CHECK, level="error", message=message, advice=_ADVICE)
    # The frameworks' own copies come after the case's engine, and may be unsupported anywhere.
    if results and results[0].status == "unsupported":
        message = f"{kind} is unsupported: {results[0].reason}"
        return Finding(check=CHECK, level="warning", message=message, advice="it gets no figures")
    return Finding(check=CHECK, level="ok", message=f"{kind}: one block arrived intact")
