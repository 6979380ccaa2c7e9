"""The end of a control connection that calls."""

import secrets
import threading
import time

import grpc

from raiden_perf.coordination.addresses import UnknownHostError, join_address, resolve
from raiden_perf.coordination.pairing_pb2 import Frame
from raiden_perf.coordination.peer import Outbox, Peer, PeerLostError
from raiden_perf.coordination.terms import (
    METHOD,
    NONCE_KEY,
    PROOF_KEY,
    SERVICE,
    Terms,
    caller_credentials,
)

_LONGEST_PAUSE_S = 0.5
_REFUSALS = {
    grpc.StatusCode.UNAUTHENTICATED: "refused this side's token; give both sides the same one",
    grpc.StatusCode.UNIMPLEMENTED: "is not raiden-perf; check the address and the port",
}


def call(host: str, port: int, terms: Terms, timeout_s: float) -> Peer:
    """Connect to a listener, which may start later."""
    who = f"{terms.peer_name} at {join_address(host, port)}"
    deadline = time.monotonic() + timeout_s
    pause_s, cause = 0.02, "no answer"
    while (left_s := deadline - time.monotonic()) > 0:
        try:
            return _call_once(host, port, terms, left_s)
        except UnknownHostError as error:
            # A pod's name appears only once it runs.
            cause = str(error)
        except grpc.RpcError as error:
            if error.code() in _REFUSALS:
                raise PeerLostError(f"{who} {_REFUSALS[error.code()]}") from None
            if error.code() != grpc.StatusCode.CANCELLED:
                cause = (error.details() or "").rpartition("last error: ")[2]
        if terms.tls and any(word in cause.lower() for word in ("ssl_error", "verif", "peer name")):
            raise PeerLostError(
                f"TLS with {who} failed ({cause}); check that it uses TLS, and ca_file and "
                "server_name"
            )
        time.sleep(pause_s)
        pause_s = min(1.3 * pause_s, _LONGEST_PAUSE_S)
    raise PeerLostError(
        f"cannot reach {who} within {timeout_s:g} s ({cause}); check that it runs, that no "
        "firewall blocks the port, and that both sides or neither use TLS"
    )


def _call_once(host: str, port: int, terms: Terms, timeout_s: float) -> Peer:
    # Left to gRPC, a name with both kinds of address could give control the one and data the other.
    address = resolve(host)
    channel = _open_channel(join_address(address, port), host, terms)
    converse = channel.stream_stream(
        f"/{SERVICE}/{METHOD}", Frame.SerializeToString, Frame.FromString
    )
    nonce, outbox = secrets.token_hex(16), Outbox()
    metadata = ((NONCE_KEY, nonce), (PROOF_KEY, terms.proof("caller", nonce)))
    incoming = converse(outbox.drain(), metadata=metadata)
    # A deadline on the call would bound the whole conversation, not just its opening.
    timer = threading.Timer(timeout_s, incoming.cancel)
    timer.start()
    try:
        if not terms.proves("listener", nonce, next(incoming, Frame()).body):
            raise PeerLostError(
                f"what listens at {join_address(host, port)} does not know the token, so it "
                f"is not {terms.peer_name}; check the address and the port"
            )
    except BaseException:
        outbox.close()
        channel.close()
        raise
    finally:
        timer.cancel()
    return Peer(terms.peer_name, address, incoming, outbox, terms.patience_s, channel.close)


def _open_channel(target: str, host: str, terms: Terms) -> grpc.Channel:
    # With the shared pool, a new channel would sit out the back-off of the one before it.
    options: list[tuple[str, int | str]] = [("grpc.use_local_subchannel_pool", 1)]
    options += terms.grpc_options
    if terms.tls is None:
        return grpc.insecure_channel(target, options)
    options.append(("grpc.ssl_target_name_override", terms.tls.server_name or host))
    return grpc.secure_channel(target, caller_credentials(terms.tls), options)
