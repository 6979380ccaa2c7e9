"""The untimed work that proves each timed copy between a device and the host."""

from abc import ABC, abstractmethod

from raiden_perf.devices import BlockSet, Device
from raiden_perf.devices.cache import spoil
from raiden_perf.engines import Dma


class Checks(ABC):
    """Each takes a set of buffers and the iteration's seed. A check returns None or the damage."""

    def __init__(self, engine: Dma) -> None:
        self.engine = engine

    @abstractmethod
    def prepare_d2h(self, index: int, seed: int) -> None: ...

    @abstractmethod
    def check_d2h(self, index: int, seed: int) -> object: ...

    @abstractmethod
    def prepare_h2d(self, index: int, seed: int) -> None: ...

    @abstractmethod
    def check_h2d(self, index: int, seed: int) -> object: ...

    def check_last_d2h(self) -> object:
        """After the last iteration, do any check that was put off."""
        return None

    def _after_round_trip(self, index: int, seed: int) -> str | None:
        engine = self.engine
        mismatch = engine.device_set(index).verify(seed, engine.d2h_order, engine.h2d_order)
        return None if mismatch is None else f"after a round trip, {mismatch}"


def checks_for(engine: Dma, device: Device, payload_bytes: int = 0) -> Checks:
    """Untimed passes warm a payload that fits the caches, so only a larger one is spared some."""
    if not device.addressable:
        return _ChainedChecks(engine)
    is_large = payload_bytes > device.cache_bytes
    if engine.host_set(0) is None:
        return _ChainedChecks(engine, may_alias=True) if is_large else _RoundTripChecks(engine)
    return _LeanChecks(engine) if is_large else _DirectChecks(engine)


class _DirectChecks(Checks):
    """Each check first poisons the source, which ruins an alias of it and an unfinished copy."""

    def prepare_d2h(self, index: int, seed: int) -> None:
        self._host(index).poison()
        self.engine.device_set(index).fill(seed)

    def check_d2h(self, index: int, seed: int) -> object:
        self.engine.device_set(index).poison()
        return self._host(index).verify(seed, self.engine.d2h_order, None)

    def prepare_h2d(self, index: int, seed: int) -> None:
        self.engine.device_set(index).poison()
        self._host(index).fill(seed)

    def check_h2d(self, index: int, seed: int) -> object:
        self._host(index).poison()
        return self.engine.device_set(index).verify(seed, None, self.engine.h2d_order)

    def _host(self, index: int) -> BlockSet:
        blocks = self.engine.host_set(index)
        assert blocks is not None
        return blocks


class _LeanChecks(_DirectChecks):
    """The destination is not poisoned: it has earlier seeds' patterns, which fail just as well."""

    def prepare_d2h(self, index: int, seed: int) -> None:
        self.engine.device_set(index).fill(seed)

    def check_d2h(self, index: int, seed: int) -> object:
        spoil(self.engine.device_set(index))
        return self._host(index).verify(seed, self.engine.d2h_order, None)

    def prepare_h2d(self, index: int, seed: int) -> None:
        self._host(index).fill(seed)

    def check_h2d(self, index: int, seed: int) -> object:
        spoil(self._host(index))
        return self.engine.device_set(index).verify(seed, None, self.engine.h2d_order)


class _RoundTripChecks(Checks):
    """For host memory that cannot be inspected: the other direction runs too, untimed.

    The host is not poisoned, but an earlier seed's pattern there fails just as poison would.
    """

    def __init__(self, engine: Dma) -> None:
        super().__init__(engine)
        self._h2d_is_a_copy = False

    def prepare_d2h(self, index: int, seed: int) -> None:
        self.engine.device_set(index).fill(seed)

    def check_d2h(self, index: int, seed: int) -> str | None:
        self.engine.device_set(index).poison()
        self.engine.h2d(index)
        return self._after_round_trip(index, seed)

    def prepare_h2d(self, index: int, seed: int) -> None:
        self.engine.device_set(index).fill(seed)
        self.engine.d2h(index)
        self.engine.device_set(index).poison()

    def check_h2d(self, index: int, seed: int) -> object:
        damage = self._after_round_trip(index, seed)
        if damage is None and not self._h2d_is_a_copy:
            # If the device only aliases the host, poisoning the one ruins the other.
            damage = self.check_d2h(index, seed)
            self._h2d_is_a_copy = True
        return damage


class _ChainedChecks(Checks):
    """For where a pass through the host costs as much as a timed copy, as on an accelerator.

    A timed H2D brings back what a timed D2H took, and one check on the device proves both. An
    untimed copy runs only where the order of turns leaves a timed one without its partner.
    """

    def __init__(self, engine: Dma, *, may_alias: bool = False) -> None:
        super().__init__(engine)
        self._may_alias = may_alias
        #: By set, the seed of the pattern that should be on the host.
        self._on_host: dict[int, int] = {}
        #: The sets whose last D2H awaits its check. On the device they are poisoned.
        self._unchecked: set[int] = set()
        self._d2h_damage: str | None = None

    def prepare_d2h(self, index: int, seed: int) -> None:
        self._bring_back(index)
        self.engine.device_set(index).fill(seed)

    def check_d2h(self, index: int, seed: int) -> object:
        # At once, which ruins an unfinished copy.
        self.engine.device_set(index).poison()
        self._on_host[index] = seed
        self._unchecked.add(index)
        return self._d2h_damage

    def prepare_h2d(self, index: int, seed: int) -> None:
        if index not in self._on_host:
            self.engine.device_set(index).fill(seed)
            self.engine.d2h(index)
            self._on_host[index] = seed
        if index not in self._unchecked:
            self.engine.device_set(index).poison()

    def check_h2d(self, index: int, seed: int) -> object:
        damage = self._check(index)
        if damage is None and self._may_alias:
            # If the device only aliases the host, poisoning the one ruins the other.
            self._may_alias = False
            self.engine.device_set(index).poison()
            self.engine.h2d(index)
            return self._check(index)
        return damage

    def check_last_d2h(self) -> object:
        for index in sorted(self._unchecked):
            self._bring_back(index)
        return self._d2h_damage

    def _bring_back(self, index: int) -> None:
        if index in self._unchecked:
            self.engine.h2d(index)
            self._check(index)

    def _check(self, index: int) -> str | None:
        damage = self._after_round_trip(index, self._on_host[index])
        if damage and index in self._unchecked:
            self._d2h_damage = self._d2h_damage or f"in the D2H before it, {damage}"
        self._unchecked.discard(index)
        return damage
