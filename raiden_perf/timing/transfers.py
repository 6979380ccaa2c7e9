"""The rounds of a benchmark that crosses the wire.

One side holds the clock and drives the timing loop; the other follows its requests. In every
round the sender gets a new pattern, and the receiver is poisoned before and verified after.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np
from pydantic import JsonValue

from raiden_perf.coordination.messages import Allocated, Proposal, Reply, Request
from raiden_perf.coordination.pair import Pair
from raiden_perf.devices import Cache, Device
from raiden_perf.devices.cache import BlockIds
from raiden_perf.devices.host import host_hardware
from raiden_perf.engines import shuffled_blocks
from raiden_perf.errors import UsageError
from raiden_perf.model.cases import PairCase
from raiden_perf.model.results import Result
from raiden_perf.timing.caches import CachePlan, plan_caches
from raiden_perf.timing.loop import Iteration, Measurement, TimedCall, measure, to_result

Hook = Callable[[Iteration], object]
Action = Literal["prepare", "arm", "check"]


def _nothing(round_: Iteration) -> None:
    pass


@dataclass(frozen=True)
class Rounds:
    """One side's cache for a case, with what both sides have agreed about it."""

    case: PairCase
    pair: Pair
    cache: Cache
    caches: CachePlan
    platform: str
    hardware: str
    #: Within a set, the sender's block `source_order[i]` goes to `destination_order[i]`.
    source_order: BlockIds
    destination_order: BlockIds

    def block_lists(self) -> list[tuple[BlockIds, BlockIds]]:
        """For each set, the sender's and the receiver's blocks, ready before any timer starts."""
        sets = (self.cache.block_set(index).ids for index in range(self.caches.sets))
        return [(ids[self.source_order], ids[self.destination_order]) for ids in sets]

    def drive(self, call: Hook, *, peer_arms: bool) -> Measurement:
        """Time `call`, with the other side following."""

        def arm(round_: Iteration) -> None:
            if peer_arms or self.case.flushes:
                self._on_both_sides("arm", round_, _nothing)

        step = TimedCall(
            call=call,
            check=lambda round_: self._on_both_sides("check", round_, self._verify),
            prepare=lambda round_: self._on_both_sides("prepare", round_, self._prepare),
            arm=arm,
            synchronise=self.cache.synchronise,
        )
        return measure([step], self.case.sampling, self.caches)[0]

    def follow(self, arm: Hook = _nothing, settle: Hook = _nothing) -> None:
        """Do the other side's bidding until it is done. `settle` runs after each transfer."""
        while self.pair.peer.next_is(Request):
            request = self.pair.peer.receive(Request)
            round_ = Iteration(request.number, request.buffer_set, request.seed)
            damage = None
            if request.action == "prepare":
                self._prepare(round_)
            elif request.action == "arm":
                arm(round_)
                self.caches.flush()
            else:
                settle(round_)
                damage = self._verify(round_)
            self.pair.peer.send(Reply(damage=str(damage or "")))

    def result(
        self,
        measurement: Measurement,
        link_count: int,
        details: dict[str, JsonValue],
        hop_busy_ns: dict[str, int] | None = None,
    ) -> Result:
        return to_result(
            self.case,
            self.case.slots()[0],
            measurement,
            platform=self.platform,
            hardware=self.hardware,
            link=self.pair.link_class(link_count),
            details=self.cache.details | details,
            hop_busy_ns=hop_busy_ns or {},
        )

    def _on_both_sides(self, action: Action, round_: Iteration, own_part: Hook) -> object:
        self.pair.peer.send(Request(action=action, **asdict(round_)))
        own = own_part(round_)
        return self.pair.peer.receive(Reply).damage or own

    def _prepare(self, round_: Iteration) -> None:
        blocks = self.cache.block_set(round_.buffer_set)
        if self.pair.role == "sender":
            blocks.fill(round_.seed)
        else:
            blocks.poison()
        self.cache.synchronise()

    def _verify(self, round_: Iteration) -> object:
        if self.pair.role == "sender":
            return None
        blocks = self.cache.block_set(round_.buffer_set)
        return blocks.verify(round_.seed, self.source_order, self.destination_order)


def set_up_rounds(
    case: PairCase,
    pair: Pair,
    device: Device | None,
    allocate: Callable[[int], Cache],
    stack: ExitStack,
) -> Rounds:
    """Agree on the rotation, `allocate(sets)`, and check that the two caches fit each other."""
    with plan_caches(case, case.payload_bytes, device) as alone:
        own = Proposal(
            sets=alone.sets,
            platform=device.platform if device else "cpu",
            hardware=device.hardware if device else host_hardware(),
        )
    theirs = pair.swap(own)
    sets = max(own.sets, theirs.sets)
    caches = stack.enter_context(plan_caches(case, case.payload_bytes, device, sets=sets))
    cache = allocate(sets)
    peer_shards = pair.swap(Allocated(shards=cache.shards)).shards
    if peer_shards != cache.shards:
        raise UsageError(
            f"its cache has {cache.shards} shards and the {pair.peer_role}'s {peer_shards}; "
            "use hosts with as many devices"
        )
    sides = (own, theirs) if pair.role == "sender" else (theirs, own)
    in_order = np.arange(case.num_blocks, dtype=np.uint32)
    return Rounds(
        case=case,
        pair=pair,
        cache=cache,
        caches=caches,
        # A figure with one end on a CPU is no accelerator's figure.
        platform="cpu" if theirs.platform == "cpu" else own.platform,
        hardware="+".join(dict.fromkeys(side.hardware for side in sides)),
        source_order=shuffled_blocks(case.num_blocks, 1) if case.scatter else in_order,
        destination_order=shuffled_blocks(case.num_blocks, 2) if case.scatter else in_order,
    )
