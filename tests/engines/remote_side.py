"""One side of a transfer, in a process of its own on a test host, with the test as its control."""

import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from raiden_perf import native
from raiden_perf.devices import HostCache
from raiden_perf.engines import TransferSetup, load_engine


class Side:
    """Runs on the host."""

    def open(self, engine, options, operation, **fields):
        geometry = (fields["num_layers"], fields["num_blocks"], fields["block_bytes"])
        cache = HostCache(native.BlockCache.allocate(*geometry))
        setup = TransferSetup(framework=None, sets=1, allocate=lambda: cache, **fields)
        self.transfer = getattr(load_engine(engine, options), f"open_{operation}")(setup)
        return self.transfer.handshake()

    def call(self, method, *arguments):
        return getattr(self.transfer, method)(*arguments)

    def blocks(self, method, *arguments):
        """Fill, poison or verify."""
        return str(getattr(self.transfer.cache.block_set(0), method)(*arguments) or "")

    def details(self):
        return self.transfer.details

    def listening(self):
        sockets = psutil.Process().net_connections()
        return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


class RemoteSide:
    """Runs in the test."""

    def __init__(self, process):
        self.process = process

    def begin(self, method, *arguments, **fields):
        pickle.dump((method, arguments, fields), self.process.stdin)
        self.process.stdin.flush()

    def end(self):
        answer = pickle.load(self.process.stdout)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def ask(self, method, *arguments, **fields):
        self.begin(method, *arguments, **fields)
        return self.end()


@contextmanager
def remote_side(host):
    command = host.command(sys.executable, "-P", Path(__file__))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield RemoteSide(process)
        finally:
            process.kill()


def _serve():
    # A library that wrote to standard output would spoil the answers, as it would spoil --json.
    side = Side()
    while sys.stdin.buffer.peek():
        method, arguments, fields = pickle.load(sys.stdin.buffer)
        try:
            answer = getattr(side, method)(*arguments, **fields)
        except Exception as error:
            answer = error
        sys.stdout.buffer.write(pickle.dumps(answer))
        sys.stdout.flush()


if __name__ == "__main__":
    _serve()
