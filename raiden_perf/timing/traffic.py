"""Timing batches of reads, in which every receiver of a case reads from every sender.

The first receiver holds the clock and drives the timing loop, one batch an iteration; the other
members follow its orders. Each pair has caches of its own, which are refilled before a batch and
verified after it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import JsonValue

from raiden_perf.coordination.messages import Handshake, Observed, Proposal
from raiden_perf.engines import Transfer, TransferSetup, Unsupported
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.base import Model
from raiden_perf.model.geometry import TransferCase
from raiden_perf.model.members import RECEIVER, ROLES, Member
from raiden_perf.model.naming import link_class, pair_class
from raiden_perf.timing.caches import plan_caches
from raiden_perf.timing.context import Context
from raiden_perf.timing.flows import BatchTimes, Flow, Load
from raiden_perf.timing.followers import FollowerWatch
from raiden_perf.timing.loop import Iteration, Measurement, TimedCall

M = TypeVar("M", bound=Model)
T = TypeVar("T")
Action = Literal["prepare", "arm", "run", "check", "stop"]
#: A sender and a receiver.
Ends = tuple[Member, Member]


class _Opened(Model):
    #: For each peer, in the order of their ranks.
    handshakes: tuple[Handshake, ...] = ()
    shards: int = 0
    unsupported: str = ""


class _Order(Model):
    """Only the first receiver's counts."""

    action: Action = "stop"
    batch: Iteration = Iteration(0, 0, 0)
    #: With `stop`: how many of the batches were no samples.
    warmups: int = 0


class _Done(Model):
    damage: str = ""
    #: A receiver's, after a check: for each sender, in the order of their ranks.
    times: tuple[BatchTimes, ...] = ()


@dataclass(frozen=True)
class Batches:
    """What the first receiver measured."""

    #: Its samples are the times of whole batches.
    measurement: Measurement
    #: Each pair's part of those same batches.
    times: dict[Ends, list[BatchTimes]]
    details: dict[str, JsonValue]


class Traffic:
    """One member's part in a case. All members make the same calls."""

    def __init__(self, case: TransferCase, context: Context) -> None:
        assert context.group is not None
        self._case, self._context, self._group = case, context, context.group
        self._own = context.member
        self._senders, self._receivers = (
            [member for member in case.members if member.role == role] for role in ROLES
        )
        self._receives = self._own.role == "receiver"
        self._peers = self._senders if self._receives else self._receivers
        self._flows: dict[Member, Flow] = {}
        self._latest: list[BatchTimes] = []
        #: The fields of a result that say where it was measured.
        self.place: dict[str, Any] = {}

    @contextmanager
    def opened(
        self,
        load: Load,
        shape: Sequence[int],
        dtype: str,
        open_read: Callable[..., Transfer],
        **tuning: Any,
    ) -> Iterator[None]:
        """Connect all pairs. `shape` is of a block, and `tuning` of `TransferSetup`.

        If the engine is Unsupported on one member, it is on all.
        """
        case, device = self._case, self._context.device
        sets = self._agree()
        layer = (sum(load.read_blocks), *shape)
        with ExitStack() as stack:
            self._caches = stack.enter_context(
                plan_caches(case, case.payload_bytes, device, sets=sets)
            )
            self._threads = stack.enter_context(ThreadPoolExecutor(len(self._peers), "flow"))
            try:
                for peer in self._peers:
                    setup = self._setup(
                        peer,
                        load,
                        sets,
                        allocate=lambda: device.allocate(layer, dtype, case.num_layers, sets),
                        **tuning,
                    )
                    sender, receiver = (peer, self._own) if self._receives else (self._own, peer)
                    self._flows[peer] = Flow(
                        stack.enter_context(open_read(setup)),
                        load,
                        index=sender.rank * len(self._receivers) + receiver.rank,
                        scatter=case.scatter,
                        timeout_s=setup.settings.peer_timeout_s,
                    )
            except Unsupported as reason:
                self._share(_Opened(unsupported=str(reason)))
                raise
            self._connect()
            yield

    def measure(
        self,
        around: Callable[[Callable[[], object]], object] = lambda read: read(),
        check: Callable[[], object] = lambda: None,
    ) -> Batches | None:
        """None on all members but the first receiver.

        There each batch is run by `around`, and `check` then verifies what else that did.
        """
        if self._own != RECEIVER:
            self._follow()
            return None
        times: dict[Ends, list[BatchTimes]] = {
            (sender, receiver): [] for sender in self._senders for receiver in self._receivers
        }

        def run(batch: Iteration) -> None:
            # Hosts share no clock, so the time of several receivers includes telling them.
            step = self._on_all if len(self._receivers) > 1 else self._do
            around(lambda: step(_Order(action="run", batch=batch)))

        def check_all(batch: Iteration) -> object:
            reports = self._on_all(_Order(action="check", batch=batch))
            for (sender, receiver), kept in times.items():
                kept.append(reports[receiver].times[sender.rank])
            return next((done.damage for done in reports.values() if done.damage), None) or check()

        call = TimedCall(
            call=run,
            check=check_all,
            prepare=lambda batch: self._on_all(_Order(action="prepare", batch=batch)),
            arm=lambda batch: self._on_all(_Order(action="arm", batch=batch)),
        )
        calls = dict.fromkeys(self._case.slots(), call)
        found, *_ = self._context.measure(self._case, calls, self._caches, **self.place).values()
        self._share(_Order(action="stop", warmups=found.warmups))
        for theirs in self._share(Observed(counters={})).values():
            found.counters |= theirs.counters
            found.profiles += theirs.profiles
        first = self._flows[self._peers[0]].transfer
        sampled = {ends: kept[found.warmups :] for ends, kept in times.items()}
        return Batches(found, sampled, first.cache.details | first.details)

    def _follow(self) -> None:
        watch = FollowerWatch(self._case, self._context)
        with watch.following():
            while (order := self._share(_Order())[RECEIVER]).action != "stop":
                if order.action == "check":
                    watch.call_has_ended(order.batch)
                done = self._do(order)
                if order.action != "run":
                    watch.call_may_begin()
                self._share(done)
        self._share(watch.observed(order.warmups))

    def _share(self, message: M) -> dict[Member, M]:
        return self._group.share(self._case.members, message)

    def _agree(self) -> int:
        """Find the place, and return the sets to rotate through."""
        device = self._context.device
        with plan_caches(self._case, self._case.payload_bytes, device) as alone:
            offers = self._share(
                Proposal(sets=alone.sets, platform=device.platform, hardware=device.hardware)
            )
        sides = (
            "+".join(sorted({offers[member].hardware for member in members}))
            for members in (self._senders, self._receivers)
        )
        # A figure with one end on a CPU is no accelerator's figure.
        has_cpu = any(offer.platform == "cpu" for offer in offers.values())
        self.place = {
            "platform": "cpu" if has_cpu else device.platform,
            "hardware": pair_class(*sides),
            "link": self._link(len(self._group.routes[self._peers[0]].links)),
        }
        return max(offer.sets for offer in offers.values())

    def _link(self, count: int) -> str:
        is_loopback = any(self._group.routes[peer].is_loopback for peer in self._peers)
        return link_class(self._context.settings.link, count, is_loopback=is_loopback)

    def _setup(self, peer: Member, load: Load, sets: int, **more: Any) -> TransferSetup:
        settings = self._context.settings
        if settings.data_port and not self._receives:
            # A sender listens once for each receiver.
            settings = settings.model_copy(update={"data_port": settings.data_port + peer.rank})
        return TransferSetup(
            role=self._own.role,
            framework=self._case.framework,
            num_layers=self._case.num_layers,
            num_blocks=max(load.read_blocks),
            block_bytes=self._case.block_bytes,
            sets=sets,
            links=self._group.routes[peer].links,
            settings=settings,
            token=self._group.token,
            in_flight=load.in_flight,
            **more,
        )

    def _connect(self) -> None:
        transfers = [flow.transfer for flow in self._flows.values()]
        own = _Opened(
            handshakes=tuple(Handshake(data=each.handshake()) for each in transfers),
            shards=transfers[0].cache.shards,
        )
        opened = self._share(own)
        if reason := next((each.unsupported for each in opened.values() if each.unsupported), ""):
            raise Unsupported(reason)
        for member, theirs in opened.items():
            if theirs.shards != own.shards:
                raise UsageError(
                    f"its cache has {own.shards} shards and the {member}'s {theirs.shards}; "
                    "use hosts with as many devices"
                )
        self._at_once(
            lambda peer, flow: flow.transfer.connect(opened[peer].handshakes[self._own.rank].data)
        )
        self.place["link"] = self._link(transfers[0].link_count)

    def _on_all(self, order: _Order) -> dict[Member, _Done]:
        self._share(order)
        return self._share(self._do(order))

    def _do(self, order: _Order) -> _Done:
        batch = order.batch
        if order.action == "check":
            return self._check(batch)
        if order.action == "run":
            self._latest = self._at_once(lambda _, flow: flow.run()) if self._receives else []
            return _Done()
        for flow in self._flows.values():
            if order.action == "prepare":
                (flow.poison if self._receives else flow.fill)(batch)
                flow.transfer.cache.synchronise()
            else:
                flow.plan(batch)
                if not self._receives:
                    flow.arm()
        if order.action == "arm" and self._own != RECEIVER:
            self._caches.flush()
        return _Done()

    def _check(self, batch: Iteration) -> _Done:
        for peer, flow in self._flows.items():
            if not self._receives:
                flow.finish()
            elif (mismatch := flow.verify(batch)) is not None:
                damage = f"from the {peer} to the {self._own}: {mismatch}"
                # The other members may not live to hear of it.
                for slot in self._case.slots():
                    reason = f"iteration {batch.number}: {damage}"
                    self._context.report_corruption(self._case, slot, reason, **self.place)
                return _Done(damage=damage, times=tuple(self._latest))
        return _Done(times=tuple(self._latest))

    def _at_once(self, work: Callable[[Member, Flow], T]) -> list[T]:
        def naming_the_peer(peer: Member) -> T:
            try:
                return work(peer, self._flows[peer])
            except RunError as error:
                raise RunError(f"with the {peer}: {error}") from None

        others = [self._threads.submit(naming_the_peer, peer) for peer in self._peers[1:]]
        return [naming_the_peer(self._peers[0]), *(other.result() for other in others)]
