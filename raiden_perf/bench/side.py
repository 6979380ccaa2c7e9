"""Running cases on one side, in step with the other, whatever goes wrong in any of them."""

import gc
import logging
from collections.abc import Callable, Iterator

from raiden_perf.bench.environment import describe_environment
from raiden_perf.bench.memory import require_memory
from raiden_perf.benchmarks.attention import run_attention
from raiden_perf.benchmarks.d2d_read import run_d2d_read
from raiden_perf.benchmarks.dma import run_dma
from raiden_perf.benchmarks.h2h import run_h2h
from raiden_perf.coordination.messages import CaseReport
from raiden_perf.coordination.pair import Pair
from raiden_perf.coordination.peer import OutOfStepError, PeerLostError
from raiden_perf.devices import Device
from raiden_perf.errors import RaidenPerfError
from raiden_perf.model.cases import AttentionCase, Case, D2dReadCase, DmaCase, H2hCase, PairCase
from raiden_perf.model.members import Role
from raiden_perf.model.results import Result, ResultDocument

log = logging.getLogger(__name__)


def take_turns(case: Case, pair: Pair, device: Device) -> Iterator[ResultDocument]:
    """Run a case, and yield what this side reports of it while the other side is idle."""
    for role in case.roles:
        if isinstance(case, H2hCase | D2dReadCase):
            results = run_together(case, pair, device)
        elif role == pair.role:
            results = run_alone(case, device, role, pair.settings.peer_timeout_s)
        if role == pair.role:
            yield document(results, device, pair if case.paired else None)
        pair.barrier()


def run_alone(
    case: DmaCase | AttentionCase, device: Device, role: Role, timeout_s: float
) -> tuple[Result, ...]:
    def run() -> tuple[Result, ...]:
        require_memory([case], both_sides_here=False)
        if isinstance(case, DmaCase):
            return run_dma(case, device, role, timeout_s)
        return run_attention(case, device, role)

    outcome = _attempt(case, run)
    if outcome.error:
        return case.without_values("failed", outcome.error, role)
    return _in_serving_terms(outcome.results)


def run_together(case: PairCase, pair: Pair, device: Device) -> tuple[Result, ...]:
    """Both sides return the same results. If the peer is lost there are none: that is raised."""

    def run() -> tuple[Result, ...]:
        require_memory([case], pair.shares_machine)
        if isinstance(case, H2hCase):
            return run_h2h(case, pair)
        return run_d2d_read(case, pair, device)

    # A broken transfer is the case's failure only if the peer is still there to say so.
    own = _attempt(case, run)
    outcomes = {pair.role: own, pair.peer_role: pair.peer.exchange(own)}
    errors = {role: outcome.error for role, outcome in sorted(outcomes.items()) if outcome.error}
    if len(errors) == 2 and len(set(errors.values())) == 1:
        return case.without_values("failed", f"on both sides: {own.error}")
    results = own.results or outcomes[pair.peer_role].results
    if errors or not results:
        reason = "; ".join(f"on the {role}: {error}" for role, error in errors.items())
        return case.without_values("failed", reason or "the two sides fell out of step")
    return _in_serving_terms(results)


def document(results: tuple[Result, ...], device: Device, pair: Pair | None) -> ResultDocument:
    environment = describe_environment([device])
    if pair is not None:
        # The peer's load is from when the two met, so it says nothing about this case.
        peer = {key: value for key, value in pair.peer_environment.items() if key != "load"}
        environment[pair.peer_role] = peer
    return ResultDocument(environment=environment, results=results)


def _attempt(case: Case, run: Callable[[], tuple[Result, ...]]) -> CaseReport:
    # Frameworks keep tensors in cycles, which would hold the last case's memory.
    gc.collect()
    try:
        return CaseReport(results=run())
    except PeerLostError:
        raise
    except OutOfStepError:
        # The peer has given up, and its own outcome says why.
        return CaseReport()
    except Exception as error:
        log.info("%s failed", case.label, exc_info=True)
        return CaseReport(error=describe_error(error))


def describe_error(error: BaseException) -> str:
    message = " ".join(str(error).split())
    return message if isinstance(error, RaidenPerfError) else f"{type(error).__name__}: {message}"


def _in_serving_terms(results: tuple[Result, ...]) -> tuple[Result, ...]:
    """Say how long moving a model's cache takes."""
    return tuple(
        result.model_copy(
            update={"details": result.details | {"cache_ms": result.summary.median_ns / 1e6}}
        )
        if "model" in result.parameters and result.status == "ok" and result.summary
        else result
        for result in results
    )
