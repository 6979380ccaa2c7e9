"""A trainer's weights, sharded by rows, go to a server that shards them by columns."""

import math
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from raiden_perf.benchmarks.base import OnEngine
from raiden_perf.coordination.messages import Handshake, Observed, Sampled
from raiden_perf.engines import Unsupported
from raiden_perf.engines.weights import Weights, WeightsSetup
from raiden_perf.model.base import Model
from raiden_perf.model.cases import BANDWIDTH, DTYPE_BYTES, DtypeField, Streams
from raiden_perf.model.geometry import MAX_BLOCKS
from raiden_perf.model.hops import HOPS
from raiden_perf.model.pools import Framework
from raiden_perf.model.results import Result
from raiden_perf.timing.caches import plan_caches
from raiden_perf.timing.context import Context
from raiden_perf.timing.followers import FollowerWatch
from raiden_perf.timing.loop import Iteration, TimedCall, to_result
from raiden_perf.timing.transfers import agree

if TYPE_CHECKING:
    from raiden_perf.coordination.pair import Pair

_MAX_SHAPES = 16
_SIZE = r"([1-9]\d{0,7})"


def _counts(tensors: str) -> dict[tuple[int, int], int]:
    """How many tensors have each shape."""
    counts: Counter[tuple[int, int]] = Counter()
    for item in tensors.split(","):
        if not (match := re.fullmatch(rf"\s*{_SIZE}x{_SIZE}(?::([1-9]\d{{0,3}}))?\s*", item)):
            raise ValueError(
                f"expected shapes with their counts, such as '2048x8192:2,512x512', not '{tensors}'"
            )
        counts[int(match[1]), int(match[2])] += int(match[3] or 1)
    if len(counts) > _MAX_SHAPES:
        raise ValueError(f"there may be {_MAX_SHAPES} different shapes, not {len(counts)}")
    return dict(sorted(counts.items()))


def _canonical(tensors: object) -> str:
    return ",".join(f"{r}x{c}:{count}" for (r, c), count in _counts(str(tensors)).items())


class _Order(Model):
    action: Literal["poison", "flush", "h2d", "verify"]
    iteration: Iteration


class _Done(Model):
    elapsed_ns: int
    damage: str = ""


class WeightSyncCase(OnEngine):
    """Weights of mixed shapes, from rows to columns, with D2H, the wire and H2D timed apart."""

    paired = True
    operation = "weights"
    metrics = dict.fromkeys(("bandwidth", *(f"{hop}_bandwidth" for hop in HOPS)), BANDWIDTH)

    benchmark: Literal["weight_sync"] = "weight_sync"
    framework: Framework = Field(default="numpy", description="numpy, jax or torch.")
    dtype: DtypeField = "bf16"
    # One decoder layer of Llama 3.2 1B.
    tensors: Annotated[str, BeforeValidator(_canonical)] = Field(
        default="2048x512:2,2048x2048:2,2048x8192:2,8192x2048:1",
        description="ROWSxCOLUMNS:COUNT, with commas.",
    )
    shards: int = Field(
        default=4, ge=1, le=64, strict=True, description="Of a tensor, on each side."
    )
    parallelism: Streams = 1

    @model_validator(mode="after")
    def _can_be_sharded(self) -> Self:
        if self.rotates:
            raise ValueError("weights do not rotate; use the cache mode warm or flush")
        for rows, columns in _counts(self.tensors):
            if rows % self.shards or columns % self.shards:
                raise ValueError(f"{rows}x{columns} cannot be cut into {self.shards} equal shards")
            if rows * self.shards > MAX_BLOCKS:
                raise ValueError(f"{rows}x{columns} would have over {MAX_BLOCKS} pieces")
        return self

    @property
    def payload_bytes(self) -> int:
        elements = sum(math.prod(shape) * count for shape, count in _counts(self.tensors).items())
        return elements * DTYPE_BYTES[self.dtype]

    def set_bytes(self) -> int:
        # On the device and on the host, and a third while new weights take the old ones' place.
        return 3 * self.payload_bytes

    def name_parts(self) -> list[str]:
        shapes = "+".join(f"{n}x{r}x{c}" for (r, c), n in _counts(self.tensors).items())
        tuning = [f"shards{self.shards}", f"P{self.parallelism}"]
        return [self.dtype, shapes, *tuning, *self.option_parts()]

    def run(self, context: Context) -> Sequence[Result]:
        pair = context.pair
        assert pair is not None
        _, place = agree(self, pair, context.device)
        place["link"] = pair.link_class(len(pair.links))
        setup = WeightsSetup(
            role=pair.role,
            device=context.device,
            tensors=_counts(self.tensors),
            dtype=self.dtype,
            shards=self.shards,
            links=pair.links,
            parallelism=self.parallelism,
            settings=pair.settings,
            token=pair.token,
        )
        try:
            self.require(context)
            weights = self.load_engine().open_weights(setup)
        except Unsupported as reason:
            return self.without_values("unsupported", str(reason), **place)
        with weights:
            weights.connect(pair.swap(Handshake(data=weights.handshake())).data)
            place["link"] = pair.link_class(weights.link_count)
            if pair.role == "sender":
                return self._drive(context, pair, weights, place)
            self._follow(context, pair, weights, place)
            return ()

    def _drive(
        self, context: Context, pair: "Pair", weights: Weights, place: dict[str, Any]
    ) -> list[Result]:
        hops_ns: list[tuple[int, ...]] = []

        def order(action: Any, current: Iteration) -> _Done:
            pair.peer.send(_Order(action=action, iteration=current))
            return pair.peer.receive(_Done)

        def call(current: Iteration) -> None:
            d2h_ns = _timed_ns(weights.d2h)
            wire_ns = _timed_ns(lambda: weights.send(current.number))
            hops_ns.append((d2h_ns, wire_ns, order("h2d", current).elapsed_ns))

        timed = TimedCall(
            call=call,
            check=lambda current: order("verify", current).damage or None,
            prepare=lambda current: (weights.fill(current.seed), order("poison", current)),
            arm=lambda current: self.flushes and order("flush", current),
        )
        whole, *hop_slots = self.slots()
        with plan_caches(self, self.payload_bytes, context.device) as caches:
            found = context.measure(self, dict.fromkeys(self.slots(), timed), caches, **place)[
                whole
            ]
        pair.peer.send(Sampled(warmups=found.warmups))
        theirs = pair.peer.receive(Observed)
        found.counters |= theirs.counters
        found.profiles += theirs.profiles
        measurements = {whole: found} | {
            slot: replace(found, samples_ns=[hops[index] for hops in hops_ns[found.warmups :]])
            for index, slot in enumerate(hop_slots)
        }
        return [
            to_result(self, slot, each, **place, details=weights.details)
            for slot, each in measurements.items()
        ]

    def _follow(
        self, context: Context, pair: "Pair", weights: Weights, place: dict[str, Any]
    ) -> None:
        watch = FollowerWatch(self, context)
        with watch.following(), plan_caches(self, self.payload_bytes, context.device) as caches:
            actions = {"poison": weights.poison, "flush": caches.flush, "h2d": weights.h2d}
            while pair.peer.next_is(_Order):
                order = pair.peer.receive(_Order)
                if order.action != "verify":
                    elapsed_ns = _timed_ns(actions[order.action])
                    if order.action != "h2d":
                        watch.call_may_begin()
                    pair.peer.send(_Done(elapsed_ns=elapsed_ns))
                    continue
                watch.call_has_ended(order.iteration)
                damage = weights.verify(order.iteration.seed) or ""
                # The other side may not live to hear of it.
                for slot in self.slots() if damage else ():
                    context.report_corruption(self, slot, damage, **place)
                pair.peer.send(_Done(elapsed_ns=0, damage=damage))
        if pair.peer.next_is(Sampled):
            pair.peer.send(watch.observed(pair.peer.receive(Sampled).warmups))


def _timed_ns(action: Callable[[], object]) -> int:
    start_ns = time.perf_counter_ns()
    action()
    return max(time.perf_counter_ns() - start_ns, 1)
