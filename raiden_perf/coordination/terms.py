"""What both ends of a control connection must agree on: the token, TLS and the time-outs."""

import hmac
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import grpc

from raiden_perf.errors import UsageError
from raiden_perf.model.pools import Tls

SERVICE = "raiden_perf.coordination.Pairing"
METHOD = "Converse"
NONCE_KEY = "raiden-nonce"
PROOF_KEY = "raiden-proof"


@dataclass(frozen=True)
class Terms:
    #: What to call the other side in messages, such as "the sender".
    peer_name: str
    token: str = field(default="", repr=False)
    tls: Tls | None = None
    #: How long the peer's process may fail to answer pings.
    silence_s: float = 120
    #: How long a peer that answers them may take to send its next message.
    patience_s: float = 3600

    def proof(self, end: Literal["caller", "listener"], nonce: str) -> str:
        """Shows that one end knows the token, which never crosses the wire."""
        return hmac.new(self.token.encode(), f"{end} {nonce}".encode(), "sha256").hexdigest()

    def proves(self, end: Literal["caller", "listener"], nonce: str, proof: str) -> bool:
        return hmac.compare_digest(proof.encode(), self.proof(end, nonce).encode())

    @property
    def grpc_options(self) -> list[tuple[str, int]]:
        # gRPC's own threads answer pings, so a peer that is busy, or holds the GIL, is not lost.
        interval_ms = max(100, int(self.silence_s * 1000 / 4))
        return [
            ("grpc.keepalive_time_ms", interval_ms),
            ("grpc.keepalive_timeout_ms", 3 * interval_ms),
            ("grpc.http2.ping_timeout_ms", 3 * interval_ms),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.http2.max_ping_strikes", 0),
            ("grpc.max_receive_message_length", 64 * 2**20),
            ("grpc.enable_http_proxy", 0),
            # Else two runs could share a port, and each get the other's caller.
            ("grpc.so_reuseport", 0),
        ]


def listener_credentials(tls: Tls) -> grpc.ServerCredentials:
    return grpc.ssl_server_credentials([(_read(tls.key_file), _read(tls.certificate_file))])


def caller_credentials(tls: Tls) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(_read(tls.ca_file))


def _read(file: str) -> bytes:
    try:
        content = Path(file).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the TLS file {file}: {error.strerror}") from None
    if b"-----BEGIN " not in content:
        raise UsageError(f"the TLS file {file} is not in PEM format")
    return content
