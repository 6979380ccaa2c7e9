"""What an engine offers for synchronising weights."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from raiden_perf.coordination.nics import DataLink
from raiden_perf.devices import Device
from raiden_perf.engines.base import Resource
from raiden_perf.model.members import Role
from raiden_perf.model.pools import WorkerSettings


@dataclass(frozen=True)
class WeightsSetup:
    role: Role
    device: Device
    #: How many there are of each shape.
    tensors: Mapping[tuple[int, int], int]
    dtype: str
    #: The sender cuts each tensor's rows into this many, and the receiver its columns.
    shards: int
    links: tuple[DataLink, ...]
    parallelism: int
    settings: WorkerSettings
    token: str = field(repr=False)


class Weights(Resource, ABC):
    """One side's tensors. Each call returns when its work has ended, and failures are RunError.

    The sender is told to `fill`, `d2h` and `send`; the receiver to `poison`, `h2d` and `verify`.
    """

    #: How many of the links carry data.
    link_count = 1

    @abstractmethod
    def handshake(self) -> bytes:
        """What the other side needs to know of this one."""

    @abstractmethod
    def connect(self, handshake: bytes) -> None: ...

    @abstractmethod
    def fill(self, seed: int) -> None: ...

    @abstractmethod
    def poison(self) -> None: ...

    @abstractmethod
    def verify(self, seed: int) -> str | None:
        """The first place where the tensors on the device are not what `fill` gave the sender's."""

    @abstractmethod
    def d2h(self) -> None: ...

    @abstractmethod
    def send(self, number: int) -> None:
        """From this host's memory into the other's. `number` counts from 0."""

    @abstractmethod
    def h2d(self) -> None: ...
