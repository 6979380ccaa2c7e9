"""What a benchmark's `run` is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from raiden_perf.devices import Device
from raiden_perf.model.cases import BaseCase, without_value
from raiden_perf.model.members import Member, Role
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.model.results import Result
from raiden_perf.model.series import Slot
from raiden_perf.timing.caches import CachePlan, plan_caches
from raiden_perf.timing.counters import HostCounters
from raiden_perf.timing.loop import Measurement, TimedCall, measure, to_result
from raiden_perf.timing.profilers import CallProfiler, profilers_for

if TYPE_CHECKING:
    from raiden_perf.coordination.group import Group
    from raiden_perf.coordination.pair import Pair


@dataclass(frozen=True)
class Context:
    """One member, for one case."""

    member: Member
    device: Device
    settings: WorkerSettings = field(default_factory=WorkerSettings)
    #: The other side and the links to it, for a paired case.
    pair: Pair | None = None
    #: Keeps a corrupt result, whatever becomes of the rest of its case.
    keep_corrupt: Callable[[Result], object] = lambda result: None
    #: All members and the links to them, for a grouped case.
    group: Group | None = None
    #: Whether profilers run beside the timed calls.
    profile: bool = False

    @property
    def role(self) -> Role:
        return self.member.role

    @property
    def place(self) -> dict[str, Any]:
        """The fields of a result that say where it was measured."""
        return {"platform": self.device.platform, "hardware": self.device.hardware}

    def time(self, case: BaseCase, call: TimedCall) -> tuple[Result, ...]:
        """Time one call that gives all of this member's results."""
        with plan_caches(case, case.payload_bytes, self.device) as caches:
            found = self.measure(case, dict.fromkeys(case.slots(self.role), call), caches)
        return tuple(to_result(case, slot, each, **self.place) for slot, each in found.items())

    def measure(
        self, case: BaseCase, calls: Mapping[Slot, TimedCall], caches: CachePlan, **place: str
    ) -> dict[Slot, Measurement]:
        """Time the calls in turns. Slots that have the same call share its samples."""

        def report(call: TimedCall, damage: str) -> None:
            for slot in (slot for slot in calls if calls[slot] is call):
                self.report_corruption(case, slot, damage, **place)

        distinct = list(dict.fromkeys(calls.values()))
        watched = [replace(call, on_corruption=partial(report, call)) for call in distinct]
        with self.profiler(case, holds_clock=True) as profiler:
            watched = [profiler.watch(number, call) for number, call in enumerate(watched)]
            host = HostCounters(uses_network=case.paired)
            found = dict(zip(distinct, measure(watched, case.sampling, caches), strict=True))
            shared = host.with_own_process()
        for number, each in enumerate(found.values()):
            each.profiles = profiler.profiles(number)
            own = each.usage.counters(each.warmups, case.payload_bytes)
            each.counters = {str(self.member): own | shared}
        return {slot: found[call] for slot, call in calls.items()}

    def profiler(self, case: BaseCase, *, holds_clock: bool) -> CallProfiler:
        chosen = profilers_for(case.framework, holds_clock=holds_clock) if self.profile else []
        return CallProfiler(str(self.member), chosen, case.sampling.warmups)

    def report_corruption(self, case: BaseCase, slot: Slot, damage: str, **place: str) -> None:
        described = {"parameters": case.parameters, "payload_bytes": case.payload_bytes}
        self.keep_corrupt(without_value(slot, "corrupt", damage, **described, **self.place | place))
