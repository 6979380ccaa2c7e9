"""The other side, as a pair of ordered mailboxes."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

import grpc
from pydantic import BaseModel, ValidationError

from raiden_perf.coordination.pairing_pb2 import Frame
from raiden_perf.errors import RunError

M = TypeVar("M", bound=BaseModel)

_CLOSE_TIMEOUT_S = 5
_FAREWELL = "farewell"


class PeerLostError(RunError):
    """The peer is dead, frozen, cut off or not understood: no more can be done with it."""


class OutOfStepError(RunError):
    """The peer's next message is of another kind. It is kept for a later call."""


class Outbox:
    """Frames on their way out. gRPC's thread drains it."""

    def __init__(self) -> None:
        self._frames: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()

    def put(self, frame: Frame) -> None:
        self._frames.put(frame)

    def close(self) -> None:
        self._frames.put(None)

    def drain(self) -> Iterator[Frame]:
        while (frame := self._frames.get()) is not None:
            yield frame


class Peer:
    """One end of a control connection, for one thread. Listener and caller are alike here."""

    def __init__(
        self,
        name: str,
        host: str,
        incoming: Iterable[Frame],
        outbox: Outbox,
        timeout_s: float,
        on_close: Callable[[], object] = lambda: None,
    ) -> None:
        """`timeout_s` bounds a wait for a peer that lives; gRPC's pings find one that does not."""
        #: Such as "the sender at 10.0.0.2".
        self.name = f"{name} at {host}"
        self.host = host
        self._outbox = outbox
        self._timeout_s = timeout_s
        self._on_close = on_close
        self._inbox: queue.SimpleQueue[Frame | PeerLostError] = queue.SimpleQueue()
        self._next: Frame | PeerLostError | None = None
        self._reader = threading.Thread(target=self._read, args=(incoming,), daemon=True)
        self._reader.start()

    def send(self, message: BaseModel) -> None:
        """Never blocks or fails: a lost peer shows in the next `receive`."""
        self._outbox.put(Frame(kind=type(message).__name__, body=message.model_dump_json()))

    def next_is(self, kind: type[BaseModel]) -> bool:
        """Wait for the next message, and leave it there."""
        return self._peek().kind == kind.__name__

    def receive(self, kind: type[M]) -> M:
        frame = self._peek()
        if frame.kind != kind.__name__:
            raise OutOfStepError(f"{self.name} sent {frame.kind} in place of {kind.__name__}")
        self._next = None
        try:
            return kind.model_validate_json(frame.body)
        except ValidationError as error:
            detail = error.errors()[0]
            where = ".".join(map(str, (frame.kind, *detail["loc"])))
            raise PeerLostError(
                f"{self.name} is not understood ({where}: {detail['msg']}); "
                "run the same version of raiden-perf on both sides"
            ) from None

    def exchange(self, message: M) -> M:
        """Swap messages of one kind, dropping any others before it, which puts both in step."""
        self.send(message)
        return self.skip_to(type(message))

    def skip_to(self, kind: type[M]) -> M:
        while not self.next_is(kind):
            self._next = None
        return self.receive(kind)

    def has_spoken(self) -> bool:
        """Whether `receive` would return or raise at once."""
        return self._next is not None or not self._inbox.empty()

    def close(self) -> None:
        """Deliver what was sent, and hang up."""
        self._outbox.close()
        self._reader.join(_CLOSE_TIMEOUT_S)
        self._on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Whichever side's account is read first, it then names the real cause.
        if error is not None:
            self._outbox.put(Frame(kind=_FAREWELL, body=str(error) or type(error).__name__))
        self.close()

    def _peek(self) -> Frame:
        if self._next is None:
            try:
                self._next = self._inbox.get(timeout=self._timeout_s)
            except queue.Empty:
                self._next = PeerLostError(
                    f"{self.name} is connected, but has said nothing for {self._timeout_s:g} s; "
                    "see its log"
                )
        if isinstance(self._next, PeerLostError):
            raise self._next
        return self._next

    def _read(self, incoming: Iterable[Frame]) -> None:
        detail = ""
        try:
            for frame in incoming:
                if frame.kind == _FAREWELL:
                    self._inbox.put(PeerLostError(f"{self.name} gave up: {frame.body}"))
                else:
                    self._inbox.put(frame)
        except grpc.RpcError as error:
            # Only the caller's end is told why.
            detail = f" ({error.details()})" if isinstance(error, grpc.Call) else ""
        self._outbox.close()
        self._inbox.put(
            PeerLostError(f"lost {self.name}: it ended, froze or was cut off{detail}; see its log")
        )
