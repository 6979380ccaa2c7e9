"""What an engine offers: copies within one host, and pushes and reads between two."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import JsonValue

from raiden_perf.coordination.nics import DataLink
from raiden_perf.devices import Cache, Device
from raiden_perf.devices.cache import BlockIds, BlockSet
from raiden_perf.errors import RunError
from raiden_perf.model.base import Model
from raiden_perf.model.geometry import TensorCase
from raiden_perf.model.members import Role
from raiden_perf.model.pools import Framework, WorkerSettings

if TYPE_CHECKING:
    from raiden_perf.engines.weights import Weights, WeightsSetup

Operation = Literal["dma", "push", "read", "weights"]


class Unsupported(Exception):
    """The platform lacks this engine. The message is the reason."""


class Resource:
    """What an engine has opened for one case."""

    @property
    def details(self) -> dict[str, JsonValue]:
        """How it ran; complete once it has."""
        return {}

    def close(self) -> None:
        """Stop its threads and close its sockets."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Dma(Resource, ABC):
    """Copies a set of blocks between a device and the host. It owns the sets on both."""

    def __init__(self, case: TensorCase) -> None:
        #: The device block that each host block comes from, and goes to; None is its own.
        #: They differ, so that an engine that ignores both does not survive a round trip.
        self.d2h_order = shuffled_blocks(case.num_blocks, seed=1) if case.scatter else None
        self.h2d_order = shuffled_blocks(case.num_blocks, seed=2) if case.scatter else None

    @abstractmethod
    def d2h(self, buffer_set: int) -> None:
        """Copy a set to the host, and return when the copy has ended."""

    @abstractmethod
    def h2d(self, buffer_set: int) -> None:
        """Copy a set to the device, and return when the copy has ended."""

    @abstractmethod
    def device_set(self, buffer_set: int) -> BlockSet:
        """A set's blocks on the device. Ask again after `h2d`, which may replace them."""

    def host_set(self, buffer_set: int) -> BlockSet | None:
        """A set's blocks on the host; None if only a round trip can show them."""
        return None


@dataclass(frozen=True)
class TransferSetup:
    """All that one side needs to open a transfer."""

    role: Role
    #: None for plain host memory.
    framework: Framework | None
    num_layers: int
    #: Of one move with its gaps, or of the largest. The cache holds at least `sets` times as many.
    num_blocks: int
    block_bytes: int
    sets: int
    #: Makes the cache. An engine that can move only memory of its own makes another instead.
    allocate: Callable[[], Cache]
    links: tuple[DataLink, ...]
    #: Streams on each link.
    parallelism: int = 1
    #: Staging buffers of each stream, for an engine that stages.
    num_slots: int = 2
    busy_poll: bool = False
    #: Whether a move leaves blocks out between those that it takes or fills.
    is_strided: bool = False
    #: The most reads that `start` will have under way; 0 if moves are made by `run`.
    in_flight: int = 0
    #: The pool's: `peer_timeout_s` bounds every wait.
    settings: WorkerSettings = field(default_factory=WorkerSettings)
    #: A secret that both sides have.
    token: str = field(default="", repr=False)


@dataclass(frozen=True)
class Move:
    """One transfer: in every layer, `source_blocks[i]` goes to `destination_blocks[i]`."""

    #: Counts from 0.
    number: int
    #: Fresh, and never 0.
    uuid: int
    #: All moves of one set have the same blocks.
    buffer_set: int
    source_blocks: BlockIds
    destination_blocks: BlockIds


class Transfer(Resource, ABC):
    """One side of the moves from the sender's cache to the receiver's. Failures are RunError.

    The initiator, which is the sender of a push and the receiver of a read, calls `run`. The other
    side calls `arm` before that and `finish` after it. Only `run` is timed.
    """

    def __init__(self, cache: Cache) -> None:
        #: What the benchmark fills, poisons and verifies.
        self.cache = cache
        #: How many of the links carry data.
        self.link_count = 1

    def handshake(self) -> bytes:
        """What the other side needs to know of this one."""
        return b""

    def connect(self, handshake: bytes) -> None:
        """Both sides call this at once, each with the other's handshake."""

    def arm(self, move: Move) -> None:
        """Allow a move, without waiting for it. No byte may move yet."""

    @abstractmethod
    def run(self, move: Move) -> None:
        """Make a move, and return when the receiver's cache has its last byte."""

    def start(self, move: Move) -> None:
        """In place of `run`, if the engine `overlaps_reads`: begin a read beside the others."""
        raise NotImplementedError

    def take_ended(self, timeout_s: float) -> Sequence[int]:
        """The numbers of started reads that have ended since, as soon as there is one.

        There are none if the time is up first, and it waits that long even with none under way.
        """
        raise NotImplementedError

    def finish(self, move: Move) -> None:
        """Clear up after a move that has ended."""

    def hop_busy_ns(self, move: Move) -> Mapping[str, int]:
        """How long those of `d2h`, `wire` and `h2d` that it times were busy in its last `run`."""
        return {}

    @property
    def needs_arming(self) -> bool:
        return type(self).arm is not Transfer.arm


class Engine:
    """An engine supports the operations whose `open_` methods it overrides.

    The scheduler loads it too, so its module imports its library only inside those methods.
    """

    #: The keys of a case's `options`.
    Options: ClassVar[type[Model]] = Model
    #: Those whose tensors it copies and reads.
    frameworks: ClassVar[tuple[Framework, ...]] = ("numpy", "jax", "torch")
    #: Whether its reads have `start` and `take_ended`, and many may be armed at once.
    overlaps_reads: ClassVar[bool] = False
    #: The top-level names under which its library may be imported. Empty: it is in this package.
    modules: ClassVar[tuple[str, ...]] = ()
    #: Ends the sentence "the engine NAME is not installed: ...".
    install_hint: ClassVar[str] = "install it on the workers"

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        self.name = name
        self.options: Any = self.Options.model_validate(options or {})

    @classmethod
    def supports(cls, operation: Operation) -> bool:
        return getattr(cls, f"open_{operation}") is not getattr(Engine, f"open_{operation}")

    def require(self, device: Device | None) -> None:
        """Raise Unsupported if it can never run on the device, and RunError if it is absent."""
        self.installed_module()

    def installed_module(self) -> str:
        """The first of `modules` that is there."""
        for name in self.modules or [type(self).__module__.partition(".")[0]]:
            if find_spec(name) is not None:
                return name
        raise RunError(f"the engine {self.name} is not installed: {self.install_hint}")

    def staging_bytes(self, case: TensorCase, parallelism: int, num_slots: int) -> int:
        """An estimate of the host memory that one side of a read needs beside its cache."""
        return 0

    def open_dma(self, case: TensorCase, device: Device, sets: int, timeout_s: float) -> Dma:
        raise NotImplementedError

    def open_push(self, setup: TransferSetup) -> Transfer:
        """Host memory to host memory, begun by the sender."""
        raise NotImplementedError

    def open_read(self, setup: TransferSetup) -> Transfer:
        """A device's memory to another's, begun by the receiver."""
        raise NotImplementedError

    def open_weights(self, setup: "WeightsSetup") -> "Weights":
        """Tensors sharded by rows on the sender, to the same by columns on the receiver."""
        raise NotImplementedError


def shuffled_blocks(count: int, seed: int) -> BlockIds:
    """An order of blocks that is the same on every host and night."""
    # Unlike Generator, RandomState promises the same stream in every version of NumPy.
    return np.random.RandomState(seed).permutation(count).astype(np.uint32)
