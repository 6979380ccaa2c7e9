"""perf: the native frames of every thread, on the CPU by samples and off it by switches."""

import functools
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from raiden_perf.errors import RunError
from raiden_perf.model.profiles import ASLEEP, INTERPRETER, PREEMPTED, WAITING, Frames
from raiden_perf.timing.profilers.base import TIMEOUT_S, Profiler, Span, Stacks, Window, within
from raiden_perf.timing.programs import Program

_PERIOD_NS = 1_000_000
_RECORD = (
    f"--event cpu-clock/period={_PERIOD_NS}/ --event context-switches/period=1/ --switch-events "
    # Most libraries have no frame pointers.
    "--call-graph dwarf --user-callchains --clockid CLOCK_MONOTONIC --max-size 400M "
    "--no-buildid --no-buildid-cache --no-bpf-event --delay -1 --control fifo:control,ack"
)
_SCRIPT = "--ns --no-inline --show-switch-events --show-lost-events -F tid,time,event,ip,sym,dso"
_HEADING = re.compile(r"\s*(-?\d+)\s+(\d+\.\d+):\s+(.*?)\s*")
_FRAME = re.compile(r"\t\s*[0-9a-f]+ (.*?) \(([/\[].*)\)\s*")
#: What differs between two builds of the same function, or of the same library.
_SYMBOL_ENDING = re.compile(r"@.*|( \[clone .*)|(\.(isra|constprop|part|cold|llvm|lto_priv).*)")
_LIBRARY_ENDING = re.compile(r"(-[0-9a-f]{8})?\.(so|cpython-|abi3).*")
_MOST_LOST_SHARE = 0.2


class Record(NamedTuple):
    thread: int
    time_s: float
    event: str
    frames: Frames


class Perf(Profiler):
    name = "perf"

    def start(self, folder: Path, stack: ExitStack) -> None:
        if not shutil.which("perf"):
            raise RunError("perf is not installed on the host")
        self._folder = folder
        self._control, ack = (_fifo(folder / name, stack) for name in ("control", "ack"))
        words = ["perf", "record", "--pid", str(os.getpid()), *_RECORD.split()]
        # Others may not lock this much memory.
        words += ["--mmap-pages", "8M"] if os.geteuid() == 0 else []
        self._program = stack.enter_context(Program(words, folder, os.environ, TIMEOUT_S))
        os.write(self._control, b"enable\n")

        def has_answered() -> bool:
            with suppress(BlockingIOError):
                return bool(os.read(ack, 16))
            return False

        try:
            self._program.wait_until(has_answered, "start")
        except RunError as error:
            raise RunError(f"{error} (it needs root, or perf_event_paranoid below 3)") from None

    def stop(self) -> None:
        os.write(self._control, b"stop\n")
        self._program.wait_until(lambda: False, "end")

    def read(self, windows: Sequence[Window]) -> dict[int, Stacks]:
        words = ["perf", "script", "--input", "perf.data", *_SCRIPT.split()]
        path = self._folder / "script.txt"
        with path.open("wb") as output:
            # With it, perf would ask a server for symbols.
            env = os.environ | {"DEBUGINFOD_URLS": ""}
            subprocess.run(
                words, cwd=self._folder, env=env, stdout=output, timeout=TIMEOUT_S, check=True
            )
        with path.open(errors="replace") as lines:
            return stacks_of(list(read_script(lines)), windows)


def read_script(lines: Iterable[str]) -> Iterator[Record]:
    """A record is a heading, and then a line for each frame from the innermost."""
    heading, frames = None, list[str]()
    for line in itertools.chain(lines, ["0 0.0: end"]):
        if line.startswith("\t"):
            frames += filter(None, [_frame(line)])
        elif following := _HEADING.fullmatch(line):
            if heading:
                outermost_first = tuple(name for name, _ in itertools.groupby(reversed(frames)))
                yield Record(int(heading[1]), float(heading[2]), heading[3], outermost_first)
            heading, frames = following, []


def stacks_of(records: Sequence[Record], windows: Sequence[Window]) -> dict[int, Stacks]:
    lost = sum(int(r.event.split()[-1]) for r in records if r.event.startswith("PERF_RECORD_LOST"))
    if lost > _MOST_LOST_SHARE * (lost + len(records)):
        raise RunError(f"perf lost {lost} of {lost + len(records)} records; the host is too busy")
    # It stops early when its file is full.
    until_s = max((record.time_s for record in records), default=0)
    return within(_spans(records), [window for window in windows if window.end_s <= until_s])


def _spans(records: Iterable[Record]) -> Iterator[Span]:
    last_stack: dict[int, Frames] = {}
    switched_out: dict[int, tuple[float, Frames]] = {}
    for thread, time_s, event, frames in records:
        if event.startswith("cpu-clock"):
            yield Span(time_s, time_s, frames or ("[unknown]",), _PERIOD_NS / 1e9)
        elif event.startswith("context-switches"):
            last_stack[thread] = frames
        elif event.startswith("PERF_RECORD_SWITCH OUT"):
            # Without the right to sample the kernel, a switch has no stack.
            stack = last_stack.pop(thread, ())
            is_asleep = any(re.match(r"(__|clock_)*nanosleep ", frame) for frame in stack)
            state = PREEMPTED if "preempt" in event else ASLEEP if is_asleep else WAITING
            switched_out[thread] = time_s, (state,) if state == PREEMPTED else (*stack, state)
        elif event.startswith("PERF_RECORD_SWITCH IN") and thread in switched_out:
            since_s, stack = switched_out.pop(thread)
            yield Span(since_s, time_s, stack, time_s - since_s)


@functools.lru_cache(maxsize=2**16)
def _frame(line: str) -> str:
    found = _FRAME.fullmatch(line)
    if not found or found[2] == "[unknown]":
        return ""
    library = _LIBRARY_ENDING.sub("", Path(found[2]).name)
    if re.match(r"(lib)?python\d", library):
        return INTERPRETER
    return f"{_SYMBOL_ENDING.sub('', found[1])} ({library})"


def _fifo(path: Path, stack: ExitStack) -> int:
    os.mkfifo(path)
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    stack.callback(os.close, descriptor)
    return descriptor
