"""A process for each of a host's chips, where a runtime gives a process only one.

The process that measures has the first chip, and has the others do as it does.
"""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from raiden_perf.devices.base import Device
from raiden_perf.errors import RaidenPerfError, RunError
from raiden_perf.processes import die_with_parent, python_command

T = TypeVar("T")

#: A new slice can take minutes to start, and a program to compile.
ANSWER_TIMEOUT_S = 900
_LOOK_EVERY_S = 0.05

log = logging.getLogger(__name__)


@dataclass
class Chip:
    """What a function is given in each process."""

    rank: int
    device: Device
    #: What lasts from one call to the next.
    held: dict[str, Any] = field(default_factory=dict)


class ChipProcesses:
    """They last as long as this process, since a new slice is slow to start."""

    def __init__(
        self, open_chip: Callable[[], Device], variables: Sequence[Mapping[str, str]], lock: int
    ) -> None:
        """Each process gets its `variables`, and keeps the descriptor `lock` until it ends."""
        self.count = len(variables)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._connections: list[Connection] = []
        self._lifelines: list[int] = []
        self._failure = ""
        try:
            for rank, own in enumerate(variables[1:], 1):
                self._launch(own, lock).send((rank, open_chip))
            os.environ.update(variables[0])
            self.first = Chip(0, self._open_first(open_chip))
        except BaseException:
            self._stop("they did not start")
            raise

    def each(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """Call `function(chip, *arguments)` in all processes at once, and wait for all."""
        if self._failure:
            raise RunError(f"the chips' processes are gone: {self._failure}")
        for connection in self._connections:
            # A dead process shows when its answer is awaited.
            with suppress(OSError):
                connection.send((function, arguments))
        try:
            own = function(self.first, *arguments)
        finally:
            answers = [self._answer(connection) for connection in self._connections]
        for rank, (_, error) in enumerate(answers, 1):
            if error:
                raise RunError(f"on chip {rank}: {error}")
        return [own, *(value for value, _ in answers)]

    def _launch(self, variables: Mapping[str, str], lock: int) -> Connection:
        ours, theirs = socket.socketpair()
        lifeline, kept = os.pipe()
        self._lifelines.append(kept)
        self._connections.append(Connection(ours.detach()))
        with theirs, os.fdopen(lifeline):
            process = subprocess.Popen(
                python_command(sys.executable, __name__, theirs.fileno(), lifeline),
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                # Frameworks print, and standard output may be someone's JSON.
                stdout=2,
                pass_fds=(theirs.fileno(), lifeline, lock),
            )
        self._processes.append(process)
        return self._connections[-1]

    def _open_first(self, open_chip: Callable[[], Device]) -> Device:
        """In a thread, since a runtime waits for ever for a process that has failed."""
        own: Future[Device] = Future()

        def open_own() -> None:
            try:
                own.set_result(open_chip())
            except BaseException as error:
                own.set_exception(error)

        threading.Thread(target=open_own, daemon=True).start()
        awaited, deadline = list(self._connections), time.monotonic() + ANSWER_TIMEOUT_S
        while not (own.done() and (own.exception() or not awaited)):
            if time.monotonic() > deadline:
                raise RunError(f"the {self.count} chips did not start in {ANSWER_TIMEOUT_S} s")
            ready = wait(awaited, _LOOK_EVERY_S)
            for rank, connection in enumerate(self._connections, 1):
                if connection in ready:
                    awaited.remove(connection)
                    if error := self._answer(connection)[1]:
                        raise RunError(f"on chip {rank}: {error}")
        return own.result()

    def _answer(self, connection: Connection) -> tuple[Any, str]:
        """A value, and why there is none."""
        try:
            if connection.poll(ANSWER_TIMEOUT_S):
                answer: tuple[Any, str] = connection.recv()
                return answer
            fate = f"gave no answer in {ANSWER_TIMEOUT_S} s"
        except (EOFError, OSError):
            fate = "died"
        self._stop(f"the process of chip {self._connections.index(connection) + 1} {fate}")
        raise RunError(f"{self._failure}; see the log")

    def _stop(self, cause: str) -> None:
        self._failure = self._failure or cause
        for process in self._processes:
            process.kill()
            process.wait()
        while self._lifelines:
            os.close(self._lifelines.pop())


def main() -> None:
    die_with_parent(int(sys.argv[2]))
    connection = Connection(int(sys.argv[1]))
    try:
        rank, open_chip = connection.recv()
        device, error = _attempt(open_chip)
        connection.send((None, error))
        chip = Chip(rank, device)
        while True:
            function, arguments = connection.recv()
            connection.send(_attempt(function, chip, *arguments))
    except (EOFError, KeyboardInterrupt):
        os._exit(0)


def _attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str]:
    try:
        return function(*arguments), ""
    except RaidenPerfError as error:
        return None, str(error)
    except Exception as error:
        log.exception("chip %s failed", os.environ.get("RANK"))
        return None, f"{type(error).__name__}: {error}"
