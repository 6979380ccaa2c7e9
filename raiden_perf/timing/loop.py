"""The one timing loop."""

import gc
import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from raiden_perf import stats
from raiden_perf.model.cases import BaseCase, Sampling, without_value
from raiden_perf.model.counters import Counters
from raiden_perf.model.profiles import Profile
from raiden_perf.model.results import Result
from raiden_perf.model.series import Slot
from raiden_perf.timing.caches import CachePlan
from raiden_perf.timing.counters import CallUsage

# The most of the budget that waiting for steady calls may take.
_WARMUP_SHARE = 0.25
# Samples are autocorrelated, so a short burst looks tighter than it is.
_EARLIEST_STOP_SHARE = 0.5
# Judging the samples takes longer than a short call, so it is done as their number grows.
_JUDGE_GROWTH = 1.1


@dataclass(frozen=True)
class Iteration:
    """One call of one timed call."""

    number: int
    buffer_set: int
    #: New each time, so that an earlier iteration's bytes cannot pass for this one's.
    seed: int


def _nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class TimedCall:
    """One thing to time, and the untimed work around it."""

    call: Callable[[Iteration], object]
    #: None if the call did its work; otherwise something whose `str` names the damage.
    check: Callable[[Iteration], object]
    #: Fill the source and poison the destination. That warms them, so it is done a whole
    #: rotation ahead of the call, and the last iterations prepared never run.
    prepare: Callable[[Iteration], object] = _nothing
    #: What must come just before the flush and the call.
    arm: Callable[[Iteration], object] = _nothing
    #: Wait until the device is idle. It precedes both readings of the clock.
    synchronise: Callable[[], object] = _nothing
    #: Told of damage at once, since whatever caused it may go on to end the process.
    on_corruption: Callable[[str], object] = _nothing


@dataclass
class Measurement:
    """What became of one timed call."""

    #: In the order taken. Sample k is iteration `warmups + k`.
    samples_ns: list[int] = field(default_factory=list)
    warmups: int = 0
    #: The first damage found, after which it was not called again.
    corruption: str = ""
    warnings: list[str] = field(default_factory=list)
    details: dict[str, JsonValue] = field(default_factory=dict)
    #: This process's, warm-ups included.
    usage: CallUsage = field(default_factory=CallUsage)
    counters: Counters = field(default_factory=dict)
    profiles: list[Profile] = field(default_factory=list)


def measure(
    calls: Sequence[TimedCall],
    sampling: Sampling,
    caches: CachePlan,
    clock_ns: Callable[[], int] = time.perf_counter_ns,
) -> list[Measurement]:
    """Time the calls in turns, verifying every call, until the samples suffice."""
    loop = _Loop(calls, caches, clock_ns)
    loop.warm_up(sampling)
    stopped_by = loop.sample(sampling)
    return [runner.measurement(loop.warmups, stopped_by) for runner in loop.runners]


def to_result(
    case: BaseCase,
    slot: Slot,
    measurement: Measurement,
    *,
    platform: str,
    hardware: str,
    link: str = "",
    details: Mapping[str, JsonValue] | None = None,
    hop_busy_ns: Mapping[str, int] | None = None,
) -> Result:
    """A slot's result: in seconds, or else its payload a second, from the median sample."""
    fields: dict[str, Any] = {
        "platform": platform,
        "hardware": hardware,
        "link": link,
        "payload_bytes": case.payload_bytes,
        "parameters": case.parameters,
        "details": {**measurement.details, **(details or {})},
    }
    if measurement.corruption:
        return without_value(slot, "corrupt", measurement.corruption, **fields)
    summary = stats.summarise(measurement.samples_ns)
    seconds = summary.median_ns / 1e9
    unit, better, _ = case.metrics[slot.metric]
    return Result(
        **slot.model_dump(),
        **fields,
        status="ok",
        verified=case.verifies,
        value=seconds if unit == "s" else case.payload_bytes / seconds,
        unit=unit,
        better=better,
        samples_ns=tuple(measurement.samples_ns),
        summary=summary,
        hop_busy_ns=dict(hop_busy_ns or {}),
        counters=measurement.counters,
        call_profiles=tuple(measurement.profiles),
        warnings=tuple(measurement.warnings),
    )


class _Runner:
    """Takes one timed call through its iterations."""

    def __init__(self, timed: TimedCall, caches: CachePlan, clock_ns: Callable[[], int]) -> None:
        self._timed = timed
        self._caches = caches
        self._clock_ns = clock_ns
        self._seeds = random.Random()
        self._prepared: deque[Iteration] = deque()
        self._usage = CallUsage()
        self.times_ns: list[int] = []
        self.corruption = ""

    def prepare_ahead(self, iterations: int) -> None:
        while len(self._prepared) < iterations:
            number = len(self.times_ns) + len(self._prepared)
            upcoming = Iteration(number, number % self._caches.sets, self._seeds.getrandbits(63))
            self._timed.prepare(upcoming)
            self._prepared.append(upcoming)

    def run_iteration(self) -> None:
        timed, clock_ns = self._timed, self._clock_ns
        self.prepare_ahead(self._caches.sets)
        current = self._prepared.popleft()
        timed.arm(current)
        self._caches.flush()
        with _without_collections():
            timed.synchronise()
            self._usage.start()
            start_ns = clock_ns()
            timed.call(current)
            timed.synchronise()
            end_ns = clock_ns()
            self._usage.stop()
        # A clock coarser than the call must not make a rate infinite.
        self.times_ns.append(max(end_ns - start_ns, 1))
        if (damage := timed.check(current)) is not None:
            self.corruption = f"iteration {current.number}: {damage}"
            timed.on_corruption(self.corruption)

    def measurement(self, warmups: int, stopped_by: str) -> Measurement:
        details = dict(self._caches.details, warmups=warmups, stopped_by=stopped_by)
        if self.corruption:
            return Measurement(warmups=warmups, corruption=self.corruption, details=details)
        samples_ns = self.times_ns[warmups:]
        warnings = [self._caches.warning] if self._caches.warning else []
        if change := stats.trend(samples_ns):
            details["trend"] = round(change, 4)
            warnings.append(
                f"the samples still trend: the later half took {abs(change):.0%} "
                f"{'more' if change > 0 else 'less'} time than the earlier"
            )
        return Measurement(samples_ns, warmups, "", warnings, details, self._usage)


class _Loop:
    """Decides how many iterations all the calls take together."""

    def __init__(
        self, calls: Sequence[TimedCall], caches: CachePlan, clock_ns: Callable[[], int]
    ) -> None:
        self.runners = [_Runner(timed, caches, clock_ns) for timed in calls]
        self.warmups = 0
        self._sound = list(self.runners)
        # Shuffled, so that no call always follows the same other; seeded, so that nights agree.
        self._order = random.Random(0)
        self._clock_ns = clock_ns
        for runner in self.runners:
            runner.prepare_ahead(caches.sets - 1)
        self._start_ns = clock_ns()

    def warm_up(self, sampling: Sampling) -> None:
        while self._sound and (
            self.warmups < sampling.warmups
            or (
                self._elapsed_s() < _WARMUP_SHARE * sampling.budget_s
                and not all(stats.is_warm(runner.times_ns) for runner in self._sound)
            )
        ):
            self._run_iteration()
            self.warmups += 1

    def sample(self, sampling: Sampling) -> str:
        """Take the samples, and say what ended them."""
        # A compilation in the first call must not cost the samples their time.
        budget_s = max(sampling.budget_s - self._elapsed_s(), sampling.budget_s / 2)
        self._start_ns = self._clock_ns()
        judge_at = 0.0
        for count in range(1, sampling.max_samples + 1):
            self._run_iteration()
            if not self._sound:
                return "corruption"
            if count < sampling.min_samples:
                continue
            spent = self._elapsed_s() / budget_s
            if spent >= _EARLIEST_STOP_SHARE and count >= judge_at:
                if self._settled(sampling.target_interval):
                    return "interval"
                judge_at = count * _JUDGE_GROWTH
            if spent >= 1:
                return "budget"
        return "max_samples"

    def _settled(self, target_interval: float) -> bool:
        samples = [runner.times_ns[self.warmups :] for runner in self._sound]
        return all(stats.is_tight(s, target_interval) and not stats.trend(s) for s in samples)

    def _run_iteration(self) -> None:
        self._order.shuffle(self._sound)
        for runner in self._sound:
            runner.run_iteration()
        self._sound = [runner for runner in self._sound if not runner.corruption]

    def _elapsed_s(self) -> float:
        return (self._clock_ns() - self._start_ns) / 1e9


@contextmanager
def _without_collections() -> Iterator[None]:
    """With a framework loaded, one garbage collection outlasts thousands of short calls."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
