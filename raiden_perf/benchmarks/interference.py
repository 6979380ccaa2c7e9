"""What a read costs the decoding that goes on beside it, on the receiver."""

import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from raiden_perf.benchmarks.attention import AttentionCase, AttentionDtype, attention_call
from raiden_perf.benchmarks.paged_reads import PagedReadsCase
from raiden_perf.engines import Unsupported
from raiden_perf.errors import RunError
from raiden_perf.model.cases import BANDWIDTH, LATENCY, Count
from raiden_perf.model.members import RECEIVER, SENDER
from raiden_perf.model.results import Result
from raiden_perf.timing.caches import plan_caches
from raiden_perf.timing.context import Context
from raiden_perf.timing.flows import Load
from raiden_perf.timing.loop import Iteration, to_result
from raiden_perf.timing.traffic import Batches, Traffic

# The fewest whose median has an interval.
_MIN_STEPS = 6


class InterferenceCase(PagedReadsCase):
    """Decode attention's latency while a read is under way, beside the same alone."""

    metrics = {"latency": LATENCY, "latency_alone": LATENCY, "bandwidth": BANDWIDTH}
    # A short slice might hold too few steps.
    is_sliced = False

    benchmark: Literal["interference"] = "interference"
    framework: Literal["jax", "torch"] = Field(default="torch", description="jax or torch.")
    dtype: AttentionDtype = "bf16"
    tokens: Count = Field(default=16384, description="In the read.")
    seq_len: Count = Field(default=1024, description="Tokens that attention reads.")
    num_heads: Count = Field(default=32, description="Of the query.")
    num_kv_heads: Count = 8
    head_dim: Count = 128

    @model_validator(mode="after")
    def _is_a_case_of_attention(self) -> Self:
        self._attention()
        return self

    @property
    def read_tokens(self) -> dict[int, int]:
        return {self.tokens: 1}

    def run(self, context: Context) -> Sequence[Result]:
        traffic = Traffic(self, context)
        try:
            with self.open_traffic(traffic, context, Load(self.read_blocks)):
                if context.member != RECEIVER:
                    traffic.measure()
                    return ()
                decoder = _Decoder(self._attention(), context)
                batches = traffic.measure(decoder.decode_during, decoder.decode_alone)
        except Unsupported as reason:
            return self.without_values("unsupported", str(reason), **traffic.place)
        assert batches is not None
        return self._results(batches, decoder, traffic.place)

    def name_parts(self) -> list[str]:
        return self.named([f"read{self.tokens}", *self._attention().name_parts()[1:]])

    def scratch_bytes(self) -> int:
        return self._attention().memory_bytes

    def _attention(self) -> AttentionCase:
        shared = {"framework", "dtype", "seq_len", "num_heads", "num_kv_heads", "head_dim"}
        return AttentionCase(**{name: getattr(self, name) for name in shared})

    def _results(
        self, batches: Batches, decoder: "_Decoder", place: dict[str, Any]
    ) -> list[Result]:
        found = batches.measurement
        if found.corruption:
            return [to_result(self, slot, found, **place) for slot in self.slots()]
        samples_ns = {
            "latency": [ns for read in decoder.during_ns[found.warmups :] for ns in read],
            "latency_alone": [ns for read in decoder.alone_ns[found.warmups :] for ns in read],
            "bandwidth": [read.elapsed_ns for read in batches.times[SENDER, RECEIVER]],
        }
        if len(samples_ns["latency"]) < _MIN_STEPS:
            raise RunError(
                f"only {len(samples_ns['latency'])} steps of attention fitted within a read; "
                "read more tokens, or use a shorter seq_len"
            )
        during, alone = (statistics.median(samples_ns[key]) for key in ("latency", "latency_alone"))
        details = batches.details | {"slowdown": during / alone}
        return [
            to_result(
                self,
                slot,
                replace(found, samples_ns=samples_ns[slot.metric]),
                **place,
                details=details,
            )
            for slot in self.slots()
        ]


class _Decoder:
    """Steps of attention, one after another. Each is timed and verified."""

    def __init__(self, case: AttentionCase, context: Context) -> None:
        with plan_caches(case, case.payload_bytes, context.device) as caches:
            self._sets = caches.sets
        self._timed = attention_call(case, context.device, self._sets)
        self._steps = 0
        self._damage: object = None
        #: For each read, the steps that lay wholly within it, and as many after it.
        self.during_ns: list[list[int]] = []
        self.alone_ns: list[list[int]] = []
        self._step()  # It may compile.

    def decode_during(self, read: Callable[[], object]) -> None:
        times_ns = []
        with ThreadPoolExecutor(1, "read") as thread:
            reading = thread.submit(read)
            while not reading.done():
                times_ns.append(self._step())
            reading.result()
        # The read ended during the last one.
        self.during_ns.append(times_ns[:-1])

    def decode_alone(self) -> object:
        """Returns the first damage in any step so far."""
        self.alone_ns.append([self._step() for _ in self.during_ns[-1]])
        return self._damage

    def _step(self) -> int:
        current = Iteration(self._steps, self._steps % self._sets, seed=0)
        self._steps += 1
        start_ns = time.perf_counter_ns()
        self._timed.call(current)
        self._timed.synchronise()
        elapsed_ns = time.perf_counter_ns() - start_ns
        damage = self._timed.check(current)
        self._damage = self._damage or damage
        return max(elapsed_ns, 1)
