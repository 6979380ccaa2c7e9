"""What the engines share that hand a cache in host memory to someone else's library."""

import importlib
import os
import sys
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cached_property
from queue import SimpleQueue
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field, JsonValue

from raiden_perf.coordination.nics import describe_links
from raiden_perf.devices import Device
from raiden_perf.engines.base import Engine, Move, Transfer, TransferSetup, Unsupported
from raiden_perf.engines.channel import Channel
from raiden_perf.errors import RunError
from raiden_perf.model.members import Role, other_role

Plan = TypeVar("Plan")
#: Which side's call moves the bytes: the receiver's `read`, or the sender's `write`.
Verb = Literal["read", "write"]
CALLER: dict[Verb, Role] = {"read": "receiver", "write": "sender"}
_DEVICE = r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,63}"
#: Such as `mlx5_0,mlx5_1`. A suite is not trusted, so nothing else may reach the library.
DeviceNames = Annotated[str, Field(pattern=rf"^({_DEVICE}(,{_DEVICE})*)?$", max_length=256)]

_NEEDS_HOST_MEMORY = "it is given only host memory, which this device's tensors are not in"
_CLOSE_TIMEOUT_S = 5.0
_LOADING = threading.Lock()


class LibraryEngine(Engine):
    overlaps_reads = True

    def require(self, device: Device | None) -> None:
        if device is not None and (device.platform != "cpu" or device.name == "xla"):
            raise Unsupported(f"the {self.name} engine cannot run here: {_NEEDS_HOST_MEMORY}")
        super().require(device)

    def load(self, submodule: str) -> Any:
        name = f"{self.installed_module()}.{submodule}"
        try:
            # A library that logs to standard output would spoil --json.
            with _LOADING, redirect_stdout(sys.stderr):
                return importlib.import_module(name)
        except ImportError as error:
            raise RunError(
                f"the engine {self.name} does not load ({error}): {self.install_hint}"
            ) from None


class LibraryTransfer(Transfer, Generic[Plan]):
    """The `callers` are the sides that call the library in each move.

    If the side that does not hold the clock is one, the initiator tells it when to begin and waits
    for its answer. So a push can be a library's read, at the cost of one round trip.
    """

    #: The threads for overlapping reads, whose calls block. Further reads wait for one.
    max_calls = 64

    def __init__(
        self, engine: LibraryEngine, setup: TransferSetup, initiator: Role, callers: set[Role]
    ) -> None:
        if setup.in_flight and initiator not in callers:
            raise Unsupported(f"the {engine.name} engine overlaps reads only with the verb read")
        cache = setup.allocate()
        if (memory := cache.memory) is None:
            raise Unsupported(f"the {engine.name} engine cannot run here: {_NEEDS_HOST_MEMORY}")
        cache.hold_in_place()
        super().__init__(cache)
        self.engine, self.setup = engine, setup
        self.timeout_s = setup.settings.peer_timeout_s
        self.is_caller = setup.role in callers
        #: Each shard of each layer, in the shape (blocks, bytes of a block's piece).
        self.regions = [
            memory.layer(layer, shard)
            for layer in range(cache.num_layers)
            for shard in range(cache.shards)
        ]
        self.piece_bytes: int = self.regions[0].shape[1]
        #: How it ran.
        self.facts: dict[str, JsonValue] = {}
        self.channel = Channel(setup.links[0], self.timeout_s, listens=setup.role != initiator)
        self.cleanup = ExitStack()
        self._follower_calls = other_role(initiator) in callers
        self._plans: dict[int, Plan] = {}
        self._answered: Future[None]
        #: The overlapping reads that are under way, by their numbers.
        self._calls: dict[int, Future[None]] = {}
        self._armed: dict[int, Move] = {}

    @cached_property
    def background(self) -> "Background":
        return Background()

    @cached_property
    def _callers(self) -> "Background":
        return Background(min(self.setup.in_flight, self.max_calls))

    @abstractmethod
    def start_library(self) -> None:
        """Set the library up, and meet the peer's through `channel`."""

    @abstractmethod
    def plan(self, move: Move) -> Plan:
        """A move as the library takes it. It is kept for the later moves of the same set."""

    @abstractmethod
    def call_library(self, plan: Plan) -> None:
        """Do this side's part of a move, within `timeout_s`."""

    def set_variables(
        self, required: Mapping[str, str | None], defaults: Mapping[str, str]
    ) -> None:
        """Set and record variables. None unsets one, and a pool's `env` beats a default.

        They stay set, as each engine with its options has a process of its own.
        """
        values = {name: os.environ.get(name, value) for name, value in defaults.items()}
        wanted = {**values, **required}
        for name, value in wanted.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self.facts["variables"] = {name: value for name, value in wanted.items() if value}

    def swap(self, message: bytes) -> bytes:
        # In turn, since neither side reads while it sends.
        if self.setup.role == "sender":
            self.channel.send(message)
            return self.channel.receive()
        theirs = self.channel.receive()
        self.channel.send(message)
        return theirs

    def swap_region_addresses(self) -> tuple[list[int], list[int]]:
        """Where each region starts, on this side and on the peer."""
        own = [region.ctypes.data for region in self.regions]
        theirs = self.swap(" ".join(map(str, own)).encode())
        return own, [int(word) for word in theirs.split()]

    def handshake(self) -> bytes:
        with self.naming_the_peer():
            return self.channel.invitation()

    def connect(self, handshake: bytes) -> None:
        with self.naming_the_peer():
            self.channel.connect(handshake)
            try:
                self.start_library()
                self.swap(b"")
            except Exception:
                self.channel.close()
                raise

    @property
    def needs_arming(self) -> bool:
        return self._follower_calls

    def arm(self, move: Move) -> None:
        if self._follower_calls:
            self.plan_of(move)
            self._armed[move.number] = move
            answer = self._answer_any if self.setup.in_flight else lambda: self._answer(move)
            self._answered = self.background.submit(answer)

    def run(self, move: Move) -> None:
        with self.naming_the_peer():
            if self._follower_calls:
                self.channel.send()
            if self.is_caller:
                self.call_library(self.plan_of(move))
            if self._follower_calls and (failure := self.channel.receive()):
                raise RunError(failure.decode())

    def start(self, move: Move) -> None:
        plan = self.plan_of(move)
        if self._follower_calls:
            with self.naming_the_peer():
                self.channel.send(str(move.number).encode())
        self._calls[move.number] = self._callers.submit(lambda: self.call_library(plan))

    def take_ended(self, timeout_s: float) -> Sequence[int]:
        if not self._calls:
            time.sleep(timeout_s)
        done = wait(self._calls.values(), timeout_s, FIRST_COMPLETED).done
        ended = [number for number, call in self._calls.items() if call in done]
        with self.naming_the_peer():
            for number in ended:
                self._calls.pop(number).result()
        return ended

    def finish(self, move: Move) -> None:
        if self._follower_calls:
            with self.naming_the_peer():
                self._answered.result(self.timeout_s)
                del self._armed[move.number]
                if call := self._calls.get(move.number):
                    call.result(self.timeout_s)
                    del self._calls[move.number]

    @property
    def details(self) -> dict[str, JsonValue]:
        setup = self.setup
        asked = {
            "congestion_control": setup.settings.congestion_control,
            "data_port": setup.settings.data_port,
            "busy_poll": setup.busy_poll,
        }
        return self.facts | {
            "links": describe_links(setup.role, setup.links[: self.link_count]),
            "ignored_settings": [name for name, value in asked.items() if value],
        }

    def close(self) -> None:
        self.channel.close()
        # A call that is stuck keeps the library, and the memory that it may yet write.
        if not wait(self._calls.values(), _CLOSE_TIMEOUT_S).not_done:
            wait([self.background.submit(self.cleanup.close)], _CLOSE_TIMEOUT_S)
        self.background.stop()
        self._callers.stop()

    def plan_of(self, move: Move) -> Plan:
        if move.buffer_set not in self._plans:
            self._plans[move.buffer_set] = self.plan(move)
        return self._plans[move.buffer_set]

    def _answer(self, move: Move) -> None:
        self.channel.receive()
        try:
            self.call_library(self.plan_of(move))
        except Exception as error:
            self.channel.send(self._describe(error).encode())
        else:
            self.channel.send()

    def _answer_any(self) -> None:
        move = self._armed[int(self.channel.receive())]
        self._calls[move.number] = self._callers.submit(
            lambda: self.call_library(self.plan_of(move))
        )

    def _describe(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"no answer within {self.timeout_s:g} s"
        return " ".join(str(error).split()) or type(error).__name__

    @contextmanager
    def naming_the_peer(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            peer = f"the {other_role(self.setup.role)} at {self.setup.links[0].remote.address}"
            raise RunError(f"{self.engine.name}, with {peer}: {self._describe(error)}") from None


class _BackgroundThread(threading.Thread):
    pass


class Background:
    """Threads that take calls in turn. Unlike an executor's, a stuck one does not stop exit."""

    def __init__(self, threads: int = 1) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], object], Future[None]] | None] = SimpleQueue()
        self._threads = threads
        for _ in range(threads):
            _BackgroundThread(target=self._serve, name="transfer", daemon=True).start()

    def submit(self, call: Callable[[], object]) -> Future[None]:
        done: Future[None] = Future()
        self._calls.put((call, done))
        return done

    def call(self, call: Callable[[], object], timeout_s: float) -> None:
        """Put a deadline on a call that has none. In the background, whoever waits keeps it."""
        if isinstance(threading.current_thread(), _BackgroundThread):
            call()
        else:
            self.submit(call).result(timeout_s)

    def stop(self) -> None:
        for _ in range(self._threads):
            self._calls.put(None)

    def _serve(self) -> None:
        for call, done in iter(self._calls.get, None):
            try:
                call()
            except Exception as error:
                done.set_exception(error)
            else:
                done.set_result(None)
