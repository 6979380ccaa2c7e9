"""The `dma` benchmark: device to host and back, by an engine and by the framework."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Literal, Self

from pydantic import Field

from raiden_perf.benchmarks.base import EngineTensorCase
from raiden_perf.devices import BlockSet, Device
from raiden_perf.engines import Dma, Unsupported, load_engine
from raiden_perf.engines.framework_copies import open_framework_copies
from raiden_perf.model.cases import (
    BANDWIDTH,
    BASELINES,
    Count,
    DtypeField,
    without_value,
)
from raiden_perf.model.geometry import LayerShape
from raiden_perf.model.members import Role
from raiden_perf.model.results import Result
from raiden_perf.model.series import Slot
from raiden_perf.timing.caches import plan_caches
from raiden_perf.timing.context import Context
from raiden_perf.timing.loop import Iteration, TimedCall, to_result


class DmaCase(EngineTensorCase):
    """Device to host and back, beside the framework's own copies."""

    roles = ("sender", "receiver")
    metrics = {
        "d2h_bandwidth": BANDWIDTH._replace(hop="d2h"),
        "h2d_bandwidth": BANDWIDTH._replace(hop="h2d"),
    }
    operation = "dma"

    benchmark: Literal["dma"] = "dma"
    dtype: DtypeField = "bf16"
    shape: LayerShape = (16, 128, 8, 2, 128)
    num_layers: Count = 64
    baselines: bool = Field(
        default=True,
        description="Measure the framework's own copies too. They move whole tensors, so not with "
        "scatter.",
    )

    def run(self, context: Context) -> Sequence[Result]:
        return _run(self, context)

    def subject_modules(self, engine: str) -> Sequence[str]:
        return [self.framework] if engine in BASELINES else super().subject_modules(engine)

    @property
    def engines(self) -> tuple[str, ...]:
        return (self.engine, *(BASELINES if self.baselines and not self.scatter else ()))

    def without_controls(self) -> Self:
        return self.model_copy(update={"baselines": False})

    def _slots(self, side: Role) -> list[Slot]:
        return [
            self.slot(metric, side, engine) for engine in self.engines for metric in self.metrics
        ]

    def name_parts(self) -> list[str]:
        return [*super().name_parts(), *self._name_ending()]

    def set_bytes(self) -> int:
        # Each engine has a cache on both ends, and JAX's copies make new ones beside the old.
        caches = 2 + (4 if self.framework == "jax" else 2) * (len(self.engines) - 1)
        # When they rotate, each direction has sets of its own.
        return (2 if self.rotates else 1) * caches * self.payload_bytes


def _run(case: DmaCase, context: Context) -> tuple[Result, ...]:
    """Measure both directions of all the case's engines, in turns."""
    device, role = context.device, context.role
    results: dict[Slot, Result] = {}
    calls: dict[Slot, TimedCall] = {}
    engines: dict[str, Dma] = {}
    # An accelerator's caches see one end of a copy, and the host's see the other.
    touched_bytes = case.payload_bytes * (2 if device.platform == "cpu" else 1)
    with ExitStack() as stack:
        caches = stack.enter_context(plan_caches(case, touched_bytes, device))
        # Sets are prepared ahead when they rotate, so then each direction needs its own.
        first_h2d_set = caches.sets if caches.sets > 1 else 0
        sets, timeout_s = first_h2d_set + caches.sets, context.settings.peer_timeout_s
        for name in case.engines:
            slots = [case.slot(metric, role, name) for metric in case.metrics]
            try:
                engine = open_dma(name, case, device, sets, timeout_s)
            except Unsupported as reason:
                results |= {slot: _unsupported(case, slot, device, str(reason)) for slot in slots}
                continue
            engines[name] = stack.enter_context(engine)
            calls.update(zip(slots, dma_calls(engine, device, first_h2d_set), strict=True))
        for slot, measurement in context.measure(case, calls, caches).items():
            details = engines[slot.engine].details
            results[slot] = to_result(case, slot, measurement, **context.place, details=details)
    return tuple(results[slot] for slot in case.slots(role))


def open_dma(name: str, case: DmaCase, device: Device, sets: int, timeout_s: float) -> Dma:
    """One of the case's engines. Raises Unsupported for one that the platform lacks."""
    if name in BASELINES:
        return open_framework_copies(case, device, sets, pinned=name == "pinned")
    engine = load_engine(name, case.options)
    engine.require(device)
    return engine.open_dma(case, device, sets, timeout_s)


def dma_calls(engine: Dma, device: Device, first_h2d_set: int = 0) -> tuple[TimedCall, TimedCall]:
    """The engine's D2H and H2D, each with the checks that prove that it was a copy."""
    checks = _RoundTripChecks(engine) if engine.host_set(0) is None else _DirectChecks(engine)

    def h2d_set(current: Iteration) -> int:
        return first_h2d_set + current.buffer_set

    d2h = TimedCall(
        prepare=lambda current: checks.prepare_d2h(current.buffer_set, current.seed),
        call=lambda current: engine.d2h(current.buffer_set),
        check=lambda current: checks.check_d2h(current.buffer_set, current.seed),
        synchronise=device.synchronise,
    )
    h2d = TimedCall(
        prepare=lambda current: checks.prepare_h2d(h2d_set(current), current.seed),
        call=lambda current: engine.h2d(h2d_set(current)),
        check=lambda current: checks.check_h2d(h2d_set(current), current.seed),
        synchronise=device.synchronise,
    )
    return d2h, h2d


class _DirectChecks:
    """Each check first poisons the source, which ruins an alias of it and an unfinished copy."""

    def __init__(self, engine: Dma) -> None:
        self._engine = engine

    def prepare_d2h(self, index: int, seed: int) -> None:
        self._host(index).poison()
        self._engine.device_set(index).fill(seed)

    def check_d2h(self, index: int, seed: int) -> object:
        self._engine.device_set(index).poison()
        return self._host(index).verify(seed, self._engine.d2h_order, None)

    def prepare_h2d(self, index: int, seed: int) -> None:
        self._engine.device_set(index).poison()
        self._host(index).fill(seed)

    def check_h2d(self, index: int, seed: int) -> object:
        self._host(index).poison()
        return self._engine.device_set(index).verify(seed, None, self._engine.h2d_order)

    def _host(self, index: int) -> BlockSet:
        blocks = self._engine.host_set(index)
        assert blocks is not None
        return blocks


class _RoundTripChecks:
    """For host memory that cannot be inspected: the other direction runs too, untimed.

    The host is not poisoned, but an earlier seed's pattern there fails just as poison would.
    """

    def __init__(self, engine: Dma) -> None:
        self._engine = engine
        self._h2d_is_a_copy = False

    def prepare_d2h(self, index: int, seed: int) -> None:
        self._engine.device_set(index).fill(seed)

    def check_d2h(self, index: int, seed: int) -> str | None:
        self._engine.device_set(index).poison()
        self._engine.h2d(index)
        return self._verify(index, seed)

    def prepare_h2d(self, index: int, seed: int) -> None:
        self._engine.device_set(index).fill(seed)
        self._engine.d2h(index)
        self._engine.device_set(index).poison()

    def check_h2d(self, index: int, seed: int) -> object:
        damage = self._verify(index, seed)
        if damage is None and not self._h2d_is_a_copy:
            # If the device only aliases the host, poisoning the one ruins the other.
            damage = self.check_d2h(index, seed)
            self._h2d_is_a_copy = True
        return damage

    def _verify(self, index: int, seed: int) -> str | None:
        engine = self._engine
        mismatch = engine.device_set(index).verify(seed, engine.d2h_order, engine.h2d_order)
        return None if mismatch is None else f"after a round trip, {mismatch}"


def _unsupported(case: DmaCase, slot: Slot, device: Device, reason: str) -> Result:
    return without_value(
        slot,
        "unsupported",
        reason,
        platform=device.platform,
        hardware=device.hardware,
        payload_bytes=case.payload_bytes,
        parameters=case.parameters,
    )
