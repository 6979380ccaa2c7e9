"""What every engine must do. Subclass `EngineContract` in a test module, and name the engine."""

import json
import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import pytest

from raiden_perf.bench.environment import describe_environment
from raiden_perf.bench.side import run_alone, run_together
from raiden_perf.coordination.caller import call
from raiden_perf.coordination.group import greet, terms_of
from raiden_perf.coordination.listener import Listener
from raiden_perf.coordination.peer import Peer
from raiden_perf.devices import open_device
from raiden_perf.engines import engine_type
from raiden_perf.model.cases import BaseCase, case_type
from raiden_perf.model.jobs import Job
from raiden_perf.model.members import RECEIVER, ROLES
from raiden_perf.model.pools import Framework, WorkerSettings
from raiden_perf.model.results import Result
from raiden_perf.timing.context import Context

_LOOPBACK = "127.0.0.1"
_TIMEOUT_S = 60
_SAMPLING = {"budget_s": 0.001, "min_samples": 3, "max_samples": 3, "warmups": 1}
#: Odd sizes, since an engine may round its pieces up.
_GEOMETRIES: dict[str, dict[str, Any]] = {
    "dma": {"shape": (5, 4, 2, 33), "baselines": False},
    "h2h": {"num_blocks": 5, "block_size": 4099},
    "d2d_read": {"shape": (5, 4, 2, 33)},
    "d2d_load": {
        "token_shape": (1, 2, 33),
        "page_tokens": 4,
        "token_mix": "4:3,20",
        "requests": 124,
    },
}
_each_benchmark = pytest.mark.parametrize("benchmark_name", ["dma", "h2h", "d2d_read"])


def run_case(case: BaseCase, settings: WorkerSettings | None = None) -> tuple[Result, ...]:
    """Run any benchmark's case on the CPU in this process; a pair's sides get a thread each."""
    settings = settings or WorkerSettings(peer_timeout_s=_TIMEOUT_S)
    device, token = open_device(case.framework or "numpy"), secrets.token_hex(16)
    if not case.paired:
        return run_alone(case, Context(RECEIVER, device, settings))

    def run_side(job: Job, meet: Callable[[], Peer | None]) -> tuple[Result, ...]:
        peer = meet()
        assert peer is not None
        with peer:
            group = greet([peer], job, [case], token, describe_environment())
            return run_together(
                case, Context(job.member, device, settings, group.pair, group=group)
            )

    sender, receiver = (Job(attempt_id="test", role=role, settings=settings) for role in ROLES)
    with Listener(_LOOPBACK, 0, terms_of(sender, token)) as listener, ThreadPoolExecutor() as pool:
        sent = pool.submit(run_side, sender, lambda: listener.accept(_TIMEOUT_S))
        terms = terms_of(receiver, token)
        results = run_side(receiver, lambda: call(_LOOPBACK, listener.port, terms, _TIMEOUT_S))
        sent.result()
    return results


class EngineContract:
    """Runs the engine through the real benchmarks, which verify every byte of every move."""

    engine: ClassVar[str]
    options: ClassVar[dict[str, Any]] = {}
    framework: ClassVar[Framework] = "numpy"

    def measure(
        self, benchmark: str, *, may_refuse: bool = False, **fields: Any
    ) -> Sequence[Result]:
        kind: Any = case_type(benchmark)
        if not engine_type(self.engine).supports(kind.operation):
            pytest.skip(f"{self.engine} has no {kind.operation}")
        if kind.grouped and not engine_type(self.engine).overlaps_reads:
            pytest.skip(f"{self.engine} does not overlap reads")
        if kind.model_fields["framework"].default:
            fields["framework"] = self.framework
        named = {"engine": self.engine, "options": self.options, "sampling": _SAMPLING}
        results = run_case(kind(**named, **{"num_layers": 3, **_GEOMETRIES[benchmark], **fields}))
        if may_refuse and results[0].status == "unsupported":
            pytest.skip(results[0].reason)
        assert {(r.status, r.reason, r.verified) for r in results} == {("ok", "", True)}
        return results

    @_each_benchmark
    def test_every_byte_arrives_in_the_block_named(self, benchmark_name: str) -> None:
        self.measure(benchmark_name)
        self.measure(benchmark_name, scatter=True)

    @_each_benchmark
    def test_it_moves_any_of_several_sets(self, benchmark_name: str) -> None:
        self.measure(benchmark_name, scatter=True, cache_mode="rotate", rotating_buffer_size=3)

    @pytest.mark.parametrize("benchmark_name", ["h2h", "d2d_read"])
    @pytest.mark.parametrize("parallelism", [2, 16])
    def test_it_takes_any_number_of_streams(self, benchmark_name: str, parallelism: int) -> None:
        self.measure(benchmark_name, num_layers=2, scatter=True, parallelism=parallelism)

    @pytest.mark.parametrize("load", [{"concurrency": 5}, {"request_rate": 5000}], ids=str)
    def test_overlapping_reads_each_reach_their_own_blocks(self, load: dict[str, Any]) -> None:
        if self.options.get("verb") == "write":
            pytest.skip("the receiver starts each read")
        self.measure("d2d_load", scatter=True, parallelism=2, **load)

    @pytest.mark.parametrize("benchmark_name", ["h2h", "d2d_read"])
    @pytest.mark.parametrize("side", ["tp_sender", "tp_receiver"])
    def test_it_moves_strided_pieces_or_says_why_not(self, benchmark_name: str, side: str) -> None:
        ranks: dict[str, Any] = {side: 2}
        self.measure(benchmark_name, scatter=True, may_refuse=True, **ranks)

    @_each_benchmark
    def test_it_says_what_was_loaded_and_how_it_ran(self, benchmark_name: str) -> None:
        for result in self.measure(benchmark_name):
            assert result.subject is not None, "`modules` must name the library that it imports"
            assert result.subject.origin
            assert result.subject.digest
            assert json.loads(json.dumps(result.details)) == result.details
            assert result.hop_busy_ns.keys() <= {"d2h", "wire", "h2d"}
            assert all(busy_ns >= 0 for busy_ns in result.hop_busy_ns.values())
