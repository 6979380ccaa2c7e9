"""Where the time of a timed call went, as a profiler saw it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import ConfigDict, Field

from raiden_perf.model.base import Model
from raiden_perf.model.words import printable

#: Outermost first, each as `function (its file or library)`.
Frames = tuple[str, ...]

#: One of these ends the stack of a thread that was off the CPU. Waiting is for another thread,
#: the device or the peer.
ASLEEP, WAITING, PREEMPTED = "(asleep)", "(waiting)", "(pre-empted)"
#: Stands for the interpreter's own native frames.
INTERPRETER = "(Python)"
RARE_STACKS = "(rare stacks)"

#: These keep a result small enough for a pod's log.
MAX_STACKS = 300
MAX_DEPTH = 48
_MAX_FRAME_CHARACTERS = 200


class Profile(Model):
    """One profiler's view of one member, in one process."""

    model_config = ConfigDict(extra="ignore")

    member: str
    #: `py-spy`, `perf`, or the name of the framework whose trace it is.
    profiler: str
    #: Each stack's own time in a mean call, in seconds, added up over the threads.
    stacks: tuple[tuple[Annotated[Frames, Field(min_length=1)], float], ...] = ()
    #: Why the profiler could not be used.
    problem: str = ""

    @classmethod
    def of(
        cls, member: str, profiler: str, seconds: Mapping[Frames, float], problem: str = ""
    ) -> Self:
        """Within the limits, with the same total."""
        cut: dict[Frames, float] = defaultdict(float)
        for frames, own_s in seconds.items():
            cut[_shortened(frames)] += own_s
        ranked = sorted(cut.items(), key=lambda stack: -stack[1])
        stacks = ranked[:MAX_STACKS]
        if rare := ranked[MAX_STACKS:]:
            stacks.append(((RARE_STACKS,), sum(own_s for _, own_s in rare)))
        return cls(member=member, profiler=profiler, stacks=tuple(stacks), problem=problem)


def _shortened(frames: Frames) -> Frames:
    if len(frames) > MAX_DEPTH:
        frames = (*frames[: MAX_DEPTH // 2 - 1], "(more frames)", *frames[-MAX_DEPTH // 2 :])
    return tuple(printable(_short_frame(frame)) for frame in frames)


def _short_frame(frame: str) -> str:
    """A template's name may take pages. The library at its end stays."""
    half = _MAX_FRAME_CHARACTERS // 2
    return frame if len(frame) <= 2 * half else f"{frame[:half]}...{frame[-half:]}"
