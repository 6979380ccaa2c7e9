"""The `dma` benchmark: device to host and back, by an engine and by the framework."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Literal, Self

from pydantic import Field

from raiden_perf.benchmarks.base import EngineTensorCase
from raiden_perf.devices import Device
from raiden_perf.devices.all_chips import AllChips, spread_over_chips
from raiden_perf.engines import Dma, Unsupported, load_engine
from raiden_perf.engines.framework_copies import open_framework_copies
from raiden_perf.engines.spread_dma import SpreadDma
from raiden_perf.errors import RaidenPerfError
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
from raiden_perf.timing.copies import Checks, checks_for
from raiden_perf.timing.loop import Iteration, TimedCall, to_result

log = logging.getLogger(__name__)


class DmaCase(EngineTensorCase):
    """Device to host and back, beside the framework's own copies."""

    roles = ("sender", "receiver")
    sides_are_alike = True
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
        return _run(self, replace(context, device=spread_over_chips(context.device, self.shape)))

    def subject_modules(self, engine: str) -> Sequence[str]:
        return [self.framework] if engine in BASELINES else super().subject_modules(engine)

    @property
    def engines(self) -> tuple[str, ...]:
        return (self.engine, *(BASELINES if self.baselines and not self.scatter else ()))

    @property
    def device_caches(self) -> int:
        """On the device at once: the frameworks' copies may make a new one beside the old."""
        return 2 * len(self.engines) - 1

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
    opened: dict[str, Checks] = {}
    # An accelerator's caches see one end of a copy, and the host's see the other.
    touched_bytes = case.payload_bytes * (2 if device.platform == "cpu" else 1)
    with ExitStack() as stack:
        caches = stack.enter_context(plan_caches(case, touched_bytes, device))
        # Sets are prepared ahead when they rotate, so then each direction needs its own.
        first_h2d_set = caches.sets if caches.sets > 1 else 0
        sets, timeout_s = first_h2d_set + caches.sets, context.settings.peer_timeout_s
        device.require_room(sets * case.device_caches * case.payload_bytes, case.label)
        for name in case.engines:
            slots = [case.slot(metric, role, name) for metric in case.metrics]
            try:
                engine = stack.enter_context(open_dma(name, case, device, sets, timeout_s))
            except Exception as error:
                results |= {slot: _not_opened(case, slot, context, error) for slot in slots}
                continue
            opened[name] = checks_for(engine, device, case.payload_bytes)
            calls.update(zip(slots, dma_calls(opened[name], device, first_h2d_set), strict=True))
        for slot, measurement in context.measure(case, calls, caches).items():
            checks = opened[slot.engine]
            is_d2h = case.metrics[slot.metric].hop == "d2h"
            if is_d2h and not measurement.corruption and (damage := checks.check_last_d2h()):
                measurement.corruption = f"after the last iteration: {damage}"
                context.report_corruption(case, slot, measurement.corruption)
            details = checks.engine.details
            results[slot] = to_result(case, slot, measurement, **context.place, details=details)
    return tuple(results[slot] for slot in case.slots(role))


def open_dma(name: str, case: DmaCase, device: Device, sets: int, timeout_s: float) -> Dma:
    """One of the case's engines. Raises Unsupported for one that the platform lacks."""
    if isinstance(device, AllChips):
        return SpreadDma(
            name, case, device, partial(open_dma, name, sets=sets, timeout_s=timeout_s)
        )
    if name in BASELINES:
        return open_framework_copies(case, device, sets, pinned=name == "pinned")
    engine = load_engine(name, case.options)
    engine.require(device)
    return engine.open_dma(case, device, sets, timeout_s)


def dma_calls(
    checks: Checks, device: Device, first_h2d_set: int = 0
) -> tuple[TimedCall, TimedCall]:
    """An engine's D2H and H2D, each with the checks that prove that it was a copy."""
    engine = checks.engine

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


def _not_opened(case: DmaCase, slot: Slot, context: Context, error: Exception) -> Result:
    """The other engines are measured all the same."""
    reason = " ".join(str(error).split())
    if not isinstance(error, Unsupported | RaidenPerfError):
        log.info("%s did not open for %s", slot.engine, case.label, exc_info=error)
        reason = f"{type(error).__name__}: {reason}"
    return without_value(
        slot,
        "unsupported" if isinstance(error, Unsupported) else "failed",
        reason,
        **context.place,
        payload_bytes=case.payload_bytes,
        parameters=case.parameters,
    )
