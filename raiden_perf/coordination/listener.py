"""The end of a control connection that waits."""

import errno
import logging
import queue
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self
from urllib.parse import unquote

import grpc

from raiden_perf.coordination.addresses import (
    family_of,
    is_wildcard,
    join_address,
    resolve,
    split_address,
)
from raiden_perf.coordination.pairing_pb2 import Frame
from raiden_perf.coordination.peer import Outbox, Peer, PeerLostError
from raiden_perf.coordination.terms import (
    METHOD,
    NONCE_KEY,
    PROOF_KEY,
    SERVICE,
    Terms,
    listener_credentials,
)
from raiden_perf.errors import RunError, UsageError

log = logging.getLogger(__name__)

# Threads start on demand. Only the callers of TPU Sync's barrier hold many at once.
_MAX_THREADS = 64
_STOP_GRACE_S = 2


class PortTakenError(RunError):
    """Another process listens on the control port."""


class Listener:
    """Takes the first callers that prove the token, and refuses all others."""

    def __init__(self, host: str, port: int, terms: Terms, callers: int = 1) -> None:
        """Listen at once. An empty host is every address, and port 0 any free one."""
        self._terms = terms
        self._arrivals: queue.SimpleQueue[Peer | None] = queue.SimpleQueue()
        self._vacancy = threading.Semaphore(callers)
        self._is_answering = False
        self._refusal = ""
        self._server = grpc.server(
            ThreadPoolExecutor(_MAX_THREADS + callers), options=terms.grpc_options
        )
        converse = grpc.stream_stream_rpc_method_handler(
            self._converse, Frame.FromString, Frame.SerializeToString
        )
        self.serve(grpc.method_handlers_generic_handler(SERVICE, {METHOD: converse}))
        self.port = self._bind("" if is_wildcard(host) else resolve(host), port)

    def serve(self, service: grpc.GenericRpcHandler) -> None:
        """Offer another service on the same port. Call it before `accept`."""
        self._server.add_generic_rpc_handlers([service])

    def accept(self, timeout_s: float) -> Peer | None:
        """Begin to answer, and wait for the next peer. None if `give_up` came first."""
        if not self._is_answering:
            self._is_answering = True
            self._server.start()
        try:
            return self._arrivals.get(timeout=timeout_s)
        except queue.Empty:
            raise PeerLostError(
                f"{self._terms.peer_name} did not connect to port {self.port} within "
                f"{timeout_s:g} s{self._refusal}; check that it runs and can reach this port"
            ) from None

    def give_up(self) -> None:
        """End the wait of `accept`, from any thread."""
        self._arrivals.put(None)

    def close(self) -> None:
        self._server.stop(_STOP_GRACE_S).wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _bind(self, address: str, port: int) -> int:
        # gRPC does not say why it cannot bind.
        with socket.socket(family_of(address)) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((address, port))
            except OSError as error:
                kind = PortTakenError if error.errno == errno.EADDRINUSE else UsageError
                raise kind(
                    f"cannot listen on {join_address(address or '*', port)}: {error.strerror}; "
                    "choose a free port on one of this host's addresses"
                ) from None
        target = join_address(address or "::", port)
        tls = self._terms.tls
        try:
            if tls is None:
                return self._server.add_insecure_port(target)
            return self._server.add_secure_port(target, listener_credentials(tls))
        except RuntimeError:
            if tls is None:
                raise PortTakenError(f"cannot listen on {target}; choose a free port") from None
            raise UsageError(
                f"cannot serve TLS on {target}; check that {tls.key_file} is the key "
                f"of {tls.certificate_file}"
            ) from None

    def _converse(
        self, incoming: Iterator[Frame], context: grpc.ServicerContext
    ) -> Iterator[Frame]:
        host = host_of(context)
        metadata = {key: str(value) for key, value in context.invocation_metadata()}
        nonce = metadata.get(NONCE_KEY, "")
        # The proof comes with the call, so a stranger never holds a thread.
        if not self._terms.proves("caller", nonce, metadata.get(PROOF_KEY, "")):
            log.warning("refused a caller at %s: its token differs", host)
            self._refusal = f" (a caller at {host} was refused: its token differs)"
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "the tokens differ")
        if not self._vacancy.acquire(blocking=False):
            context.abort(grpc.StatusCode.UNAVAILABLE, "it has a peer already")
        outbox = Outbox()
        outbox.put(Frame(kind=PROOF_KEY, body=self._terms.proof("listener", nonce)))
        terms = self._terms
        self._arrivals.put(Peer(terms.peer_name, host, incoming, outbox, terms.patience_s))
        return outbox.drain()


def host_of(context: grpc.ServicerContext) -> str:
    """A caller's address. gRPC gives it as `ipv4:1.2.3.4:5` or `ipv6:%5B::1%5D:5`."""
    return split_address(unquote(context.peer()).partition(":")[2], 1)[0]
