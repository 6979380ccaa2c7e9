"""Caches for tests, and the wire protocol written anew from docs/engine.md, to play a peer."""

import hashlib
import hmac
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager

from raiden_perf import _native
from tests.support.needs import CHECKOUT

HEADER = struct.Struct("<4sHHQQ")
HELLO, CHALLENGE, PROOF, WELCOME, REFUSAL, PUSH, PULL, READ, DATA, SENT, RECEIVED, NOTE = range(
    1, 13
)
SEED = 11


def filled(*geometry):
    cache = _native.BlockCache.allocate(*geometry)
    _native.fill_pattern(cache, SEED)
    return cache


def poisoned(*geometry):
    cache = _native.BlockCache.allocate(*geometry)
    _native.poison(cache)
    return cache


def links(server):
    return [_native.Link(endpoint) for endpoint in server.endpoints]


@contextmanager
def python_process(code, *arguments):
    """Another interpreter, with `n` as the engine. It is killed at the end."""
    program = f"import sys\nfrom raiden_perf import _native as n\n{code}"
    words = [sys.executable, "-u", "-c", program, *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, cwd=CHECKOUT, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def text(value):
    return numbers(len(value)) + value


def stripe(blocks, count):
    ids = struct.pack(f"<{len(blocks)}I", *blocks)
    return numbers(len(blocks), 0, count, len(blocks)) + ids


def frame(kind, message, payload_bytes=0, version=1):
    return HEADER.pack(b"RDNP", version, kind, len(message), payload_bytes) + message


class RawPeer:
    """One end of a connection, which sends whatever a test wants."""

    def __init__(self, connected):
        self.socket = connected
        self.socket.settimeout(60)
        self.send = connected.sendall

    @classmethod
    def connect(cls, endpoint):
        host, _, port = endpoint.rpartition(":")
        return cls(socket.create_connection((host, int(port))))

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.socket.close()

    def read(self, nbytes):
        got = b""
        while len(got) < nbytes:
            if not (piece := self.socket.recv(nbytes - len(got))):
                raise EOFError
            got += piece
        return got

    def receive(self):
        _, _, kind, message_bytes, _ = HEADER.unpack(self.read(HEADER.size))
        return kind, self.read(message_bytes)

    def refusal(self):
        kind, message = self.receive()
        assert kind == REFUSAL
        return message[8:].decode()

    def greet_server(self, geometry, token=b""):
        hello = frame(HELLO, text(b"block transfers") + b"n" * 16)
        self.send(hello)
        challenge = frame(*self.receive())
        self.send(credentials(PROOF, hello + challenge, geometry, token))
        assert self.receive()[0] == WELCOME

    def greet_client(self, geometry, token=b""):
        hello, challenge = frame(*self.receive()), frame(CHALLENGE, b"m" * 16)
        self.send(challenge)
        proof = frame(*self.receive())
        self.send(credentials(WELCOME, hello + challenge, geometry, token))
        return hello + proof


def credentials(kind, transcript, geometry, token):
    rest = numbers(*geometry, 1) + text(b"reno")
    digest = hmac.digest(token, transcript + frame(kind, bytes(32) + rest), hashlib.sha256)
    return frame(kind, digest + rest)
