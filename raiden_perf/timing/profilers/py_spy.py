"""py-spy: the Python frames of every thread, running or not."""

import ctypes
import functools
import json
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path

from raiden_perf.errors import RunError
from raiden_perf.model.jobs import BUILD_DIR_VARIABLE
from raiden_perf.model.profiles import WAITING
from raiden_perf.resources import PACKAGE_DIR
from raiden_perf.timing.profilers.base import TIMEOUT_S, Profiler, Span, Stacks, Window, within
from raiden_perf.timing.profilers.chrome_trace import Event, read_events
from raiden_perf.timing.programs import Program

_SAMPLES_PER_S = 500
_PR_SET_PTRACER = 0x59616D61
#: A thread whose last frame is in one of these waits for another thread, or for the peer.
_WAITING_FILES = ("threading.py", "queue.py", "selectors.py", "socket.py", "concurrent/futures/")


class PySpy(Profiler):
    name = "py-spy"

    def start(self, folder: Path, stack: ExitStack) -> None:
        self._path = folder / "trace.json"
        words = [_executable(), "record", "--pid", str(os.getpid()), "--output", str(self._path)]
        words += ["--format", "chrometrace", "--rate", str(_SAMPLES_PER_S)]
        words += ["--idle", "--nonblocking", "--function", "--full-filenames"]
        # Under Yama, a process must name who may read it: here, its own descendants.
        _allow_ptracer(os.getpid())
        stack.callback(_allow_ptracer, 0)
        self._program = program = stack.enter_context(Program(words, folder, os.environ, TIMEOUT_S))
        try:
            program.wait_until(lambda: b"Sampling process" in program.stdout.read_bytes(), "start")
        except RunError as error:
            raise RunError(f"{error} (it needs the right to ptrace)") from None

    def stop(self) -> None:
        self._program.interrupt()
        self._program.wait_until(lambda: False, "end")

    def read(self, windows: Sequence[Window]) -> dict[int, Stacks]:
        spans, seen = read_events(json.loads(self._path.read_bytes()), _frame_of)
        return within(map(_with_state, spans), seen, made=windows)


def _executable() -> str:
    """A worker's environment is not activated, so its programs are not on the path."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("py-spy") or ():
            if file.name == "py-spy" and Path(file.locate()).is_file():
                return str(file.locate())
    if found := shutil.which("py-spy"):
        return found
    raise RunError(f"py-spy is not installed; run `{sys.executable} -m pip install py-spy`")


def _allow_ptracer(pid: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))


def _frame_of(event: Event) -> str:
    return f"{event['name']} ({_module_path(event['args']['filename'])})"


@functools.cache
def _module_path(file: str) -> str:
    """The same in two builds, wherever each is installed."""
    roots = [*sys.path, str(PACKAGE_DIR.parent), os.environ.get(BUILD_DIR_VARIABLE, "")]
    return min((file.removeprefix(f"{root}/") for root in roots if root), key=len)


def _with_state(span: Span) -> Span:
    is_waiting = span.frames[-1].rpartition("(")[2].startswith(_WAITING_FILES)
    return span._replace(frames=(*span.frames, WAITING)) if is_waiting else span
