"""Profilers beside the timed calls of a profiled round. One that fails says why, and no more."""

import logging
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from raiden_perf.errors import RaidenPerfError
from raiden_perf.model.profiles import Profile
from raiden_perf.timing.loop import Iteration, TimedCall
from raiden_perf.timing.profilers.base import Profiler, Stacks, Window, marker_of
from raiden_perf.timing.profilers.frameworks import TRACES
from raiden_perf.timing.profilers.perf import Perf
from raiden_perf.timing.profilers.py_spy import PySpy

log = logging.getLogger(__name__)


def profilers_for(framework: str | None, *, holds_clock: bool) -> list[Profiler]:
    """Only perf shares this process's clock; the others must see a call being made."""
    if not holds_clock:
        return [Perf()]
    trace = [TRACES[framework]()] if framework in TRACES else []
    # perf follows the processes that start after it, so it is last.
    return [*trace, PySpy(), Perf()]


class CallProfiler:
    """Profiles of one member's calls, which are numbered from 0. With no profilers it is idle."""

    def __init__(self, member: str, profilers: Sequence[Profiler], warmups: int) -> None:
        self._member, self._profilers = member, profilers
        # The first call may compile.
        self._warmups = max(warmups, 1)
        self._windows: list[Window] = []
        self._stacks: dict[str, dict[int, Stacks]] = {}
        self._problems: dict[str, str] = {}
        self._running = ExitStack()

    def watch(self, number: int, timed: TimedCall) -> TimedCall:
        """The same call, marked so that each profiler can tell it from the work around it."""
        if not self._profilers:
            return timed
        marker = marker_of(number)

        def call(iteration: Iteration) -> None:
            with ExitStack() as marks:
                for profiler in self._working:
                    marks.enter_context(profiler.mark(marker))
                start_ns = time.monotonic_ns()
                timed.call(iteration)
                timed.synchronise()
                self.add_call(number, iteration, start_ns)

        # py-spy's mark is the function's name.
        call.__code__ = call.__code__.replace(co_name=marker, co_qualname=marker)
        return replace(
            timed, call=lambda now: (call if now.number >= self._warmups else timed.call)(now)
        )

    def add_call(self, number: int, iteration: Iteration, start_ns: int) -> None:
        """Note a call that has just ended."""
        if self._profilers and iteration.number >= self._warmups:
            self._windows.append(Window(start_ns / 1e9, time.monotonic_ns() / 1e9, number))

    def profiles(self, number: int) -> list[Profile]:
        """After the `with` block."""
        return [
            Profile.of(
                self._member,
                each.name,
                self._stacks.get(each.name, {}).get(number, Counter()),
                self._problems.get(each.name, ""),
            )
            for each in self._profilers
        ]

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for profiler in self._profilers:
                with self._trying(profiler):
                    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="raiden-perf-"))
                    profiler.start(Path(folder), stack)
            self._running = stack.pop_all()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._running:
            for profiler in reversed(self._working):
                with self._trying(profiler):
                    profiler.stop()
            for profiler in self._working if kind is None else ():
                with self._trying(profiler):
                    self._stacks[profiler.name] = profiler.read(self._windows)

    @property
    def _working(self) -> list[Profiler]:
        return [each for each in self._profilers if each.name not in self._problems]

    @contextmanager
    def _trying(self, profiler: Profiler) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_ours = isinstance(error, RaidenPerfError)
            log.warning("no profile by %s: %s", profiler.name, error, exc_info=not is_ours)
            self._problems[profiler.name] = str(error) if is_ours else repr(error)
