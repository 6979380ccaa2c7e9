"""Someone's program as a process of a benchmark: watched, logged, and ended with all it started."""

import contextlib
import logging
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

from raiden_perf.errors import RunError

log = logging.getLogger(__name__)

MAX_OUTPUT_BYTES = 64 * 2**20
_LOGGED_BYTES = 64 * 2**10
_QUOTED_CHARACTERS = 300
_POLL_S = 0.05
_KILL_TIMEOUT_S = 10
#: A program's descendants inherit it, even those that leave its session.
_MARK_VARIABLE = "RAIDEN_PERF_PROGRAM"


class Program:
    """It runs in `folder`, and nothing of it outlives the `with` block."""

    def __init__(
        self, words: Sequence[str], folder: Path, env: Mapping[str, str], timeout_s: float
    ) -> None:
        self.name = Path(words[0]).name
        self.stdout, self._stderr = folder / ".stdout", folder / ".stderr"
        self._mark = secrets.token_hex(8)
        self._timeout_s = timeout_s
        self._deadline_s = time.monotonic() + timeout_s
        log.info("running %s", list(words))
        with self.stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            try:
                self._process = subprocess.Popen(
                    words,
                    cwd=folder,
                    env={**env, _MARK_VARIABLE: self._mark},
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            except OSError as error:
                raise RunError(f"cannot run {words[0]}: {error.strerror}") from None

    def has_ended(self) -> bool:
        """Raises if it has failed."""
        status = self._process.poll()
        if status:
            how = f"exited with status {status}"
            raise self.error(how if status > 0 else f"was killed by signal {-status}")
        if max(path.stat().st_size for path in (self.stdout, self._stderr)) > MAX_OUTPUT_BYTES:
            raise self.error(f"printed more than {MAX_OUTPUT_BYTES // 2**20} MiB")
        return status is not None

    def wait_until(self, is_done: Callable[[], bool], what: str) -> None:
        """Return when it has ended well, or `is_done` says so."""
        while not (self.has_ended() or is_done()):
            if time.monotonic() > self._deadline_s:
                raise self.error(f"did not {what} in {self._timeout_s:g} s")
            time.sleep(_POLL_S)

    def interrupt(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def is_listening(self, port: int | None) -> bool:
        """On a port, or on any. The kernel is asked, since a probe would use up a connection."""
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                for each in process.net_connections():
                    is_bound = each.type == socket.SOCK_DGRAM and each.laddr and not each.raddr
                    is_open = is_bound or each.status == psutil.CONN_LISTEN
                    if is_open and each.laddr and port in (None, each.laddr.port):
                        return True
        return False

    def error(self, what: str) -> RunError:
        """With its last words, which are on its standard output if it has no others."""
        text = (_tail(self._stderr).strip() or _tail(self.stdout)).strip()
        lines = [line.strip() for line in text.splitlines() if any(map(str.isalnum, line))]
        ending = f"; its output ends: {lines[-1][-_QUOTED_CHARACTERS:]}" if lines else ""
        return RunError(f"{self.name} {what}{ending}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        deadline_s = time.monotonic() + _KILL_TIMEOUT_S
        while (family := self._family()) and time.monotonic() < deadline_s:
            for process in family:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        for path in (self.stdout, self._stderr):
            if text := _tail(path).strip():
                log.info("%s's %s:\n%s", self.name, path.name[1:], text)

    def _family(self) -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter()
            if process.pid != os.getpid() and self._is_its_own(process)
        ]

    def _is_its_own(self, process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            return process.status() != psutil.STATUS_ZOMBIE and (
                os.getsid(process.pid) == self._process.pid
                or process.environ().get(_MARK_VARIABLE) == self._mark
            )
        return False


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LOGGED_BYTES))
        return file.read(_LOGGED_BYTES).decode(errors="replace")
