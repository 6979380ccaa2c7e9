"""Many reads at once, as serving makes them, between any number of senders and receivers."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from raiden_perf import stats
from raiden_perf.benchmarks.paged_reads import PagedReadsCase
from raiden_perf.engines import Unsupported
from raiden_perf.errors import UsageError
from raiden_perf.model.cases import BANDWIDTH, LATENCY
from raiden_perf.model.members import Member, MemberCount, Role, members_of
from raiden_perf.model.results import Result
from raiden_perf.model.series import Slot
from raiden_perf.timing.context import Context
from raiden_perf.timing.flows import Load
from raiden_perf.timing.loop import Measurement, to_result
from raiden_perf.timing.traffic import Batches, Traffic

_MAX_REQUESTS = 65536
_DEFAULT_CONCURRENCY = 16
# Of the rate that was asked for. A batch's last read is due at its very end, so 1 is not reached.
_KEEPING_UP = 0.9
_SLOWEST = "slowest_bandwidth"


def _shares(mix: str) -> dict[int, int]:
    """How often each count of tokens occurs."""
    shares: Counter[int] = Counter()
    for item in mix.split(","):
        if not (match := re.fullmatch(r"\s*([1-9]\d{0,8})(?::([1-9]\d{0,4}))?\s*", item)):
            raise ValueError(
                f"expected token counts with their shares, such as '128:7,4096:1', not '{mix}'"
            )
        shares[int(match[1])] += int(match[2] or 1)
    divisor = math.gcd(*shares.values())
    return {tokens: shares[tokens] // divisor for tokens in sorted(shares)}


def _canonical_mix(mix: object) -> str:
    return ",".join(f"{tokens}:{share}" for tokens, share in _shares(str(mix)).items())


class D2dLoadCase(PagedReadsCase):
    """Many reads at once, of mixed sizes: their latency and their total rate."""

    metrics = {
        "bandwidth": BANDWIDTH,
        "p50_latency": LATENCY,
        "p99_latency": LATENCY,
        _SLOWEST: BANDWIDTH,
    }
    samples_by_hand = 6
    # Every slice would need the reads for a 99th percentile.
    is_sliced = False

    benchmark: Literal["d2d_load"] = "d2d_load"
    token_mix: Annotated[str, BeforeValidator(_canonical_mix)] = Field(
        default="128:12,1024:3,4096:1", description="The reads' sizes, as TOKENS:SHARE with commas."
    )
    concurrency: int | None = Field(
        default=None,
        ge=1,
        le=4096,
        strict=True,
        description=f"Reads in flight between each pair. Default: {_DEFAULT_CONCURRENCY}.",
    )
    request_rate: float | None = Field(
        default=None,
        gt=0,
        le=1e6,
        strict=True,
        description="In place of that: Poisson arrivals a second.",
    )
    requests: int | None = Field(
        default=None,
        ge=1,
        le=_MAX_REQUESTS,
        strict=True,
        description="Reads in a pair's batch. Default: 64, or four times the concurrency.",
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="Of the arrivals and their order.")
    senders: MemberCount = Field(default=1, description="Every receiver reads from each.")
    receivers: MemberCount = 1

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        if (tokens := data.pop("tokens", None)) is not None:
            if "token_mix" in data:
                raise ValueError("give either tokens or token_mix")
            if not str(tokens).strip().isdecimal():
                # As a mix, "16,384" would be two sizes.
                raise ValueError(f"tokens is one whole number, such as 16384, not '{tokens}'")
            data["token_mix"] = tokens
        if data.get("request_rate") is None and data.get("concurrency") is None:
            data["concurrency"] = _DEFAULT_CONCURRENCY
        return data

    @model_validator(mode="after")
    def _has_one_kind_of_load(self) -> Self:
        if self.concurrency and self.request_rate:
            raise ValueError("give either concurrency or request_rate")
        if self.batch_requests < (self.concurrency or 0):
            raise ValueError(f"{self.requests} requests cannot keep {self.concurrency} in flight")
        if self.batch_requests > _MAX_REQUESTS:
            raise ValueError(f"a batch has at most {_MAX_REQUESTS} reads; use smaller shares")
        return self

    @property
    def members(self) -> tuple[Member, ...]:
        return members_of(self.senders, self.receivers)

    @property
    def batch_requests(self) -> int:
        """Rounded up, so that a batch holds the mix exactly."""
        whole = sum(_shares(self.token_mix).values())
        wanted = self.requests or max(64, 4 * (self.concurrency or 0))
        return math.ceil(wanted / whole) * whole

    @property
    def read_tokens(self) -> dict[int, int]:
        shares = _shares(self.token_mix)
        repeats = self.batch_requests // sum(shares.values())
        return {tokens: share * repeats for tokens, share in shares.items()}

    def require(self, context: Context) -> None:
        super().require(context)
        self._require_time(context)

    def run(self, context: Context) -> Sequence[Result]:
        self._require_time(context)
        reads = self.batch_requests * self.senders * self.receivers
        fewest = max(self.sampling.min_samples, math.ceil(stats.samples_for(99) / reads))
        counts = {"min_samples": fewest, "max_samples": max(self.sampling.max_samples, fewest)}
        sampled = self.model_copy(update={"sampling": self.sampling.model_copy(update=counts)})
        load = Load(self.read_blocks, self.concurrency or 1, self.request_rate, self.seed)
        traffic = Traffic(sampled, context)
        try:
            with self.open_traffic(traffic, context, load):
                batches = traffic.measure()
        except Unsupported as reason:
            return self.without_values("unsupported", str(reason), **traffic.place)
        return self._results(batches, traffic.place) if batches else ()

    def name_parts(self) -> list[str]:
        mix = "+".join(f"{count}x{tokens}" for tokens, count in self.read_tokens.items())
        parts = [
            mix,
            f"C{self.concurrency}" if self.concurrency else f"{self.request_rate:.12g}rps",
        ]
        parts += [f"seed{self.seed}"] if self.seed else []
        parts += [f"{self.senders}to{self.receivers}"] if len(self.members) > 2 else []
        return self.named(parts)

    def _slots(self, side: Role) -> list[Slot]:
        is_group = len(self.members) > 2
        return [slot for slot in super()._slots(side) if is_group or slot.metric != _SLOWEST]

    def _require_time(self, context: Context) -> None:
        """A batch's reads are allowed before it begins, and expire."""
        timeout_s = context.settings.peer_timeout_s
        if (
            self.request_rate
            and (batch_s := self.batch_requests / self.request_rate) > timeout_s / 2
        ):
            raise UsageError(
                f"a batch of {self.batch_requests} reads takes {batch_s:.0f} s to arrive, over "
                f"half of the time-out of {timeout_s:g} s; use fewer requests or a longer time-out"
            )

    def _results(self, batches: Batches, place: dict[str, Any]) -> list[Result]:
        found = batches.measurement

        def result(slot: Slot, samples: Measurement, **fields: Any) -> Result:
            return to_result(self, slot, samples, **place, **fields)

        if found.corruption:
            return [result(slot, found) for slot in self.slots()]
        slots = {slot.metric: slot for slot in self.slots()}
        times = [batch for kept in batches.times.values() for batch in kept]
        found = replace(found, warnings=[*found.warnings, *self._overload(found.samples_ns)])
        # The reads of a batch are not in the order of time, and differ in size.
        reads = replace(found, samples_ns=[ns for batch in times for ns in batch.latencies_ns])
        details = batches.details | {"by_tokens": self._by_tokens(reads.samples_ns)}
        rates = self._member_rates(batches)
        slowest = min(rates, key=rates.__getitem__)
        if _SLOWEST in slots:
            by_member: dict[str, JsonValue] = {str(member): rate for member, rate in rates.items()}
            details |= {"slowest_member": str(slowest), "member_bytes_per_s": by_member}
        tail = result(slots["p99_latency"], reads, details=details)
        p99_ns = stats.tail(reads.samples_ns, 99)
        assert tail.summary is not None
        assert p99_ns is not None
        summary = tail.summary.model_copy(update={"p99_ns": float(p99_ns)})
        results = [
            result(slots["bandwidth"], found, details=details),
            result(slots["p50_latency"], reads, details=details),
            tail.model_copy(update={"value": p99_ns / 1e9, "summary": summary}),
        ]
        if _SLOWEST in slots:
            own = replace(found, samples_ns=_batch_times_ns(batches, slowest))
            changes = {"value": rates[slowest], "payload_bytes": self.pair_bytes}
            results.append(result(slots[_SLOWEST], own, details=details).model_copy(update=changes))
        return results

    def _member_rates(self, batches: Batches) -> dict[Member, float]:
        """For one peer, so that a receiver compares with its senders."""
        return {
            member: self.pair_bytes / statistics.median(_batch_times_ns(batches, member)) * 1e9
            for member in self.members
        }

    def _by_tokens(self, latencies_ns: list[int]) -> dict[str, JsonValue]:
        sizes = [tokens for tokens, count in self.read_tokens.items() for _ in range(count)]
        table: dict[str, JsonValue] = {}
        for tokens in self.read_tokens:
            own = [ns for at, ns in enumerate(latencies_ns) if sizes[at % len(sizes)] == tokens]
            table[str(tokens)] = {
                "reads": len(own),
                "p50_ns": statistics.median(own),
                "p99_ns": stats.tail(own, 99),
            }
        return table

    def _overload(self, batch_times_ns: list[int]) -> list[str]:
        served = self.batch_requests / statistics.median(batch_times_ns) * 1e9
        if self.request_rate is None or served >= _KEEPING_UP * self.request_rate:
            return []
        return [
            f"only {served:.0f} of the {self.request_rate:g} reads a second were served, so the "
            "latencies would grow with a longer batch"
        ]


def _batch_times_ns(batches: Batches, member: Member) -> list[int]:
    """For each batch, the mean time of the member's pairs."""
    own = [kept for ends, kept in batches.times.items() if member in ends]
    return [
        round(statistics.fmean(pair.elapsed_ns for pair in batch))
        for batch in zip(*own, strict=True)
    ]
