"""What the profilers share: dealing the time that they saw out to the timed calls."""

import bisect
import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import ClassVar, NamedTuple

from raiden_perf.model.profiles import Frames

#: Each stack's own seconds in a mean call.
Stacks = Mapping[Frames, float]
#: How long a profiler may take to start, record and write its file.
TIMEOUT_S = 900
_MARKER = re.compile(r"timed_call_(\d+)")


class Window(NamedTuple):
    """The time in which a call was made once."""

    start_s: float
    end_s: float
    call: int


class Span(NamedTuple):
    """The time that a thread spent in one stack. A sample has no length, but stands for a time."""

    start_s: float
    end_s: float
    frames: Frames
    seconds: float


class Profiler(ABC):
    """It watches this process."""

    name: ClassVar[str]

    @abstractmethod
    def start(self, folder: Path, stack: ExitStack) -> None:
        """Return once it records. `stack` takes what must not be left behind."""

    def mark(self, marker: str) -> AbstractContextManager[object]:
        """Entered around each call."""
        return nullcontext()

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def read(self, windows: Sequence[Window]) -> dict[int, Stacks]:
        """By the call's number. The windows are on the monotonic clock."""


def marker_of(call: int) -> str:
    return f"timed_call_{call}"


def marked_call(name: str) -> int | None:
    return int(found[1]) if (found := _MARKER.fullmatch(name)) else None


def within(
    spans: Iterable[Span], windows: Sequence[Window], made: Sequence[Window] | None = None
) -> dict[int, Stacks]:
    """The mean over the calls `made`, of which a sampler may have seen only some.

    A span that outlasts a call is left out: it is an idle thread's, and no call waited for it.
    """
    counts = Counter(window.call for window in (windows if made is None else made))
    ordered = sorted(windows)
    starts = [window.start_s for window in ordered]
    stacks: dict[int, dict[Frames, float]] = defaultdict(lambda: defaultdict(float))
    for span in spans:
        place = bisect.bisect_right(starts, span.start_s) - 1
        if place >= 0 and span.end_s <= ordered[place].end_s and span.seconds > 0:
            call = ordered[place].call
            stacks[call][span.frames] += span.seconds / counts[call]
    return dict(stacks)
