"""The `dma` benchmark: device to host and back, by an engine and by the framework."""

from contextlib import ExitStack

from raiden_perf.devices import BlockSet, Device
from raiden_perf.engines import Dma, Unsupported, open_dma
from raiden_perf.model.cases import DmaCase, without_value
from raiden_perf.model.members import Role
from raiden_perf.model.results import Result
from raiden_perf.model.series import Slot
from raiden_perf.timing.caches import plan_caches
from raiden_perf.timing.loop import Iteration, TimedCall, measure, to_result

_METRICS = ("d2h_bandwidth", "h2d_bandwidth")


def run_dma(
    case: DmaCase, device: Device, role: Role, timeout_s: float = 120.0
) -> tuple[Result, ...]:
    """Measure both directions of all the case's engines, in turns."""
    results: dict[Slot, Result] = {}
    steps: dict[Slot, TimedCall] = {}
    engines: dict[str, Dma] = {}
    # An accelerator's caches see one end of a copy, and the host's see the other.
    touched_bytes = case.payload_bytes * (2 if device.platform == "cpu" else 1)
    with ExitStack() as stack:
        caches = stack.enter_context(plan_caches(case, touched_bytes, device))
        # Sets are prepared ahead when they rotate, so then each direction needs its own.
        first_h2d_set = caches.sets if caches.sets > 1 else 0
        for name in case.engines:
            slots = [case.slot(metric, role, name) for metric in _METRICS]
            try:
                engine = open_dma(name, case, device, first_h2d_set + caches.sets, timeout_s)
            except Unsupported as reason:
                results |= {slot: _unsupported(case, slot, device, str(reason)) for slot in slots}
                continue
            engines[name] = stack.enter_context(engine)
            steps.update(zip(slots, dma_steps(engine, device, first_h2d_set), strict=True))
        measurements = measure(list(steps.values()), case.sampling, caches)
        for slot, measurement in zip(steps, measurements, strict=True):
            results[slot] = to_result(
                case,
                slot,
                measurement,
                platform=device.platform,
                hardware=device.hardware,
                details=engines[slot.engine].details,
            )
    return tuple(results[slot] for slot in case.slots(role))


def dma_steps(engine: Dma, device: Device, first_h2d_set: int = 0) -> tuple[TimedCall, TimedCall]:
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
