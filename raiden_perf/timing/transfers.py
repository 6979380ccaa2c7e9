"""Timing a transfer between two sides, by any engine.

The initiator holds the clock and drives the timing loop; the other side follows its requests. In
every iteration the sender gets a new pattern, and the receiver is poisoned before and verified
after.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from raiden_perf.coordination.messages import (
    Allocated,
    Handshake,
    Observed,
    Proposal,
    Reply,
    Request,
    Sampled,
)
from raiden_perf.devices import Cache, Device
from raiden_perf.devices.cache import BlockIds
from raiden_perf.devices.host import host_hardware
from raiden_perf.engines import Move, Transfer, TransferSetup, Unsupported, shuffled_blocks
from raiden_perf.errors import UsageError
from raiden_perf.model.cases import BaseCase
from raiden_perf.model.geometry import TransferCase
from raiden_perf.model.members import Role
from raiden_perf.model.naming import pair_class
from raiden_perf.model.results import Result
from raiden_perf.timing.caches import CachePlan, plan_caches
from raiden_perf.timing.context import Context
from raiden_perf.timing.followers import FollowerWatch
from raiden_perf.timing.loop import Iteration, TimedCall, to_result

if TYPE_CHECKING:
    from raiden_perf.coordination.pair import Pair

Action = Literal["prepare", "arm", "check"]


def run_transfer(
    case: TransferCase,
    context: Context,
    *,
    initiator: Role,
    open_transfer: Callable[[TransferSetup], Transfer],
    allocate: Callable[[int], Cache],
    **tuning: Any,
) -> tuple[Result, ...]:
    """One side's part. `allocate` takes a number of sets; `tuning` is of `TransferSetup`."""
    pair = context.pair
    assert pair is not None
    device = context.device if case.framework else None
    sets, place = agree(case, pair, device)
    setup = TransferSetup(
        role=pair.role,
        framework=case.framework,
        num_layers=case.num_layers,
        num_blocks=case.cache_blocks,
        block_bytes=case.block_bytes,
        sets=sets,
        allocate=lambda: allocate(sets),
        links=pair.links,
        settings=pair.settings,
        token=pair.token,
        is_strided=max(case.strides) > 1,
        **tuning,
    )
    try:
        transfer = open_transfer(setup)
    except Unsupported as reason:
        link = pair.link_class(len(pair.links))
        return case.without_values("unsupported", str(reason), link=link, **place)
    with transfer, plan_caches(case, case.payload_bytes, device, sets=sets) as caches:
        _require_same_shards(pair, transfer.cache)
        transfer.connect(pair.swap(Handshake(data=transfer.handshake())).data)
        place["link"] = pair.link_class(transfer.link_count)
        side = TransferSide(case, context, pair, transfer, caches, place)
        if pair.role == initiator:
            return (side.drive(),)
        side.follow()
        return ()


class TransferSide:
    """One side's part in each iteration."""

    def __init__(
        self,
        case: TransferCase,
        context: Context,
        pair: Pair,
        transfer: Transfer,
        caches: CachePlan,
        place: dict[str, Any],
    ) -> None:
        self.case, self.pair, self.cache = case, pair, transfer.cache
        self._context, self._transfer, self._caches, self._place = context, transfer, caches, place
        [self._slot] = case.slots()
        sets = [self.cache.block_set(index).ids for index in range(caches.sets)]
        #: Within a set, the sender's block `_orders[0][i]` goes to `_orders[1][i]`.
        self._orders = block_orders(case)
        self._blocks = [(ids[self._orders[0]], ids[self._orders[1]]) for ids in sets]

    def drive(self) -> Result:
        """Time the moves, with the other side following."""
        transfer = self._transfer
        # The next move is made ready before the timer starts.
        move: Move
        hops: list[dict[str, int]] = []

        def arm(iteration: Iteration) -> None:
            nonlocal move
            move = self._move(iteration)
            if transfer.needs_arming or self.case.flushes:
                self._on_both_sides("arm", iteration, lambda _: None)

        def check(iteration: Iteration) -> object:
            damage = self._on_both_sides("check", iteration, self._verify)
            if damage is None:
                hops.append(dict(transfer.hop_busy_ns(move)))
            return damage

        call = TimedCall(
            call=lambda _: transfer.run(move),
            check=check,
            prepare=lambda iteration: self._on_both_sides("prepare", iteration, self._prepare),
            arm=arm,
            synchronise=self.cache.synchronise,
        )
        found = self._context.measure(self.case, {self._slot: call}, self._caches, **self._place)
        measurement = found[self._slot]
        self.pair.peer.send(Sampled(warmups=measurement.warmups))
        # Release 0.1.0, started by hand on the other side, knows neither message.
        if self.pair.peer.next_is(Observed):
            theirs = self.pair.peer.receive(Observed)
            measurement.counters |= theirs.counters
            measurement.profiles += theirs.profiles
        return to_result(
            self.case,
            self._slot,
            measurement,
            **self._place,
            details=self.cache.details | transfer.details,
            hop_busy_ns=_medians(hops[measurement.warmups :]),
        )

    def follow(self) -> None:
        """Answer the initiator's requests until it is done."""
        peer, watch = self.pair.peer, FollowerWatch(self.case, self._context)
        with watch.following():
            while peer.next_is(Request):
                request = peer.receive(Request)
                iteration = Iteration(request.number, request.buffer_set, request.seed)
                damage = None
                if request.action == "prepare":
                    self._prepare(iteration)
                elif request.action == "arm":
                    self._transfer.arm(self._move(iteration))
                    self._caches.flush()
                else:
                    watch.call_has_ended(iteration)
                    self._transfer.finish(self._move(iteration))
                    damage = self._verify(iteration)
                watch.call_may_begin()
                peer.send(Reply(damage=str(damage or "")))
        if peer.next_is(Sampled):
            peer.send(watch.observed(peer.receive(Sampled).warmups))

    def _move(self, iteration: Iteration) -> Move:
        blocks = self._blocks[iteration.buffer_set]
        return Move(iteration.number, iteration.seed | 1, iteration.buffer_set, *blocks)

    def _on_both_sides(
        self, action: Action, iteration: Iteration, own_part: Callable[[Iteration], object]
    ) -> object:
        self.pair.peer.send(Request(action=action, **asdict(iteration)))
        own = own_part(iteration)
        return self.pair.peer.receive(Reply).damage or own

    def _prepare(self, iteration: Iteration) -> None:
        blocks = self.cache.block_set(iteration.buffer_set)
        if self.pair.role == "sender":
            blocks.fill(iteration.seed)
        else:
            blocks.poison()
        self.cache.synchronise()

    def _verify(self, iteration: Iteration) -> object:
        if self.pair.role == "sender":
            return None
        damage = self.cache.block_set(iteration.buffer_set).verify(iteration.seed, *self._orders)
        if damage is not None:
            # The other side may not live to hear of it.
            reason = f"iteration {iteration.number}: {damage}"
            self._context.report_corruption(self.case, self._slot, reason, **self._place)
        return damage


def block_orders(case: TransferCase) -> list[BlockIds]:
    """The sender's blocks, and where each goes. Strided blocks are shuffled in whole pages."""
    count = case.cache_blocks // max(case.strides)
    page = (case.page_tokens or 1) if max(case.strides) > 1 else 1
    tokens = np.arange(count, dtype=np.uint32).reshape(-1, page)
    return [
        stride * (tokens[shuffled_blocks(len(tokens), seed)] if case.scatter else tokens).ravel()
        for seed, stride in enumerate(case.strides, start=1)
    ]


def agree(case: BaseCase, pair: Pair, device: Device | None) -> tuple[int, dict[str, Any]]:
    """The sets to rotate through, and the platform and hardware that the result is of."""
    with plan_caches(case, case.payload_bytes, device) as alone:
        own = Proposal(
            sets=alone.sets,
            platform=device.platform if device else "cpu",
            hardware=device.hardware if device else host_hardware(),
        )
    theirs = pair.swap(own)
    sides = (own, theirs) if pair.role == "sender" else (theirs, own)
    return max(own.sets, theirs.sets), {
        # A figure with one end on a CPU is no accelerator's figure.
        "platform": "cpu" if theirs.platform == "cpu" else own.platform,
        "hardware": pair_class(*(side.hardware for side in sides)),
    }


def _require_same_shards(pair: Pair, cache: Cache) -> None:
    peer_shards = pair.swap(Allocated(shards=cache.shards)).shards
    if peer_shards != cache.shards:
        raise UsageError(
            f"its cache has {cache.shards} shards and the {pair.peer_role}'s {peer_shards}; "
            "use hosts with as many devices"
        )


def _medians(hops: list[dict[str, int]]) -> dict[str, int]:
    times = defaultdict(list)
    for one in hops:
        for hop, busy_ns in one.items():
            times[hop].append(busy_ns)
    return {hop: round(statistics.median(each)) for hop, each in times.items()}
