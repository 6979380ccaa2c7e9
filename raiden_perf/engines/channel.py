"""A TCP connection beside a library's own, for what the library cannot tell its peer."""

import hmac
import secrets
import socket
import struct
import time
from contextlib import suppress

from raiden_perf.coordination.addresses import family_of
from raiden_perf.coordination.nics import DataLink

_LENGTH = struct.Struct("<I")
_INVITATION = struct.Struct("<H16s")
# How long a caller that says nothing can keep the real peer waiting.
_GREETING_TIMEOUT_S = 3.0


class Channel:
    """Messages of bytes, in order. Failures are OSError, and every wait ends within `timeout_s`."""

    def __init__(self, link: DataLink, timeout_s: float, *, listens: bool) -> None:
        self._link, self._timeout_s = link, timeout_s
        self._socket = socket.socket(family_of(link.local.address))
        self._listens = listens
        self._secret = secrets.token_bytes(16)

    def invitation(self) -> bytes:
        """Start to listen, if this side does, and say how to call."""
        if not self._listens:
            return b""
        self._socket.bind((self._link.local.address, 0))
        self._socket.listen()
        return _INVITATION.pack(self._socket.getsockname()[1], self._secret)

    def connect(self, invitation: bytes) -> None:
        if self._listens:
            with self._socket:
                self._socket = self._accept()
            self._socket.settimeout(self._timeout_s)
        else:
            port, secret = _INVITATION.unpack(invitation)
            self._socket.settimeout(self._timeout_s)
            self._socket.connect((self._link.remote.address, port))
            self._socket.sendall(secret)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, message: bytes = b"") -> None:
        self._socket.sendall(_LENGTH.pack(len(message)) + message)

    def receive(self) -> bytes:
        (length,) = _LENGTH.unpack(_read(self._socket, _LENGTH.size))
        return _read(self._socket, length)

    def close(self) -> None:
        # Unlike closing, this wakes a thread that waits in `receive`.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self) -> socket.socket:
        deadline = time.monotonic() + self._timeout_s
        while (left_s := deadline - time.monotonic()) > 0:
            self._socket.settimeout(left_s)
            caller, _ = self._socket.accept()
            caller.settimeout(min(left_s, _GREETING_TIMEOUT_S))
            with suppress(OSError):
                if hmac.compare_digest(_read(caller, len(self._secret)), self._secret):
                    return caller
            caller.close()
        raise TimeoutError


def _read(connection: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (piece := connection.recv(count - len(data))):
            raise ConnectionResetError("it closed the connection")
        data += piece
    return data
