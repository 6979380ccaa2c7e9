"""Where the time of a timed call went, as a profiler saw it."""

from collections import Counter
from collections.abc import Mapping
from typing import Self

from pydantic import ConfigDict

from raiden_perf.model.base import Model
from raiden_perf.model.words import printable

#: Outermost first.
Frames = tuple[str, ...]

#: These keep a result small enough for a pod's log.
MAX_STACKS = 300
MAX_DEPTH = 48
_MAX_FRAME_CHARACTERS = 200
RARE_STACKS: Frames = ("(rare stacks)",)


class Profile(Model):
    """One profiler's view of one member, in one process."""

    model_config = ConfigDict(extra="ignore")

    member: str
    #: `py-spy`, `perf`, or the name of the framework whose trace it is.
    profiler: str
    #: Each stack's own time in a mean call, in seconds.
    stacks: tuple[tuple[Frames, float], ...] = ()
    #: Why there are none.
    problem: str = ""

    @classmethod
    def of(cls, member: str, profiler: str, seconds: Mapping[Frames, float]) -> Self:
        """Within the limits, with the same total."""
        cut: Counter[Frames] = Counter()
        for frames, own_s in seconds.items():
            cut[_shortened(frames)] += own_s  # type: ignore[assignment]
        ranked = cut.most_common()
        rare = [(RARE_STACKS, sum(own_s for _, own_s in ranked[MAX_STACKS:]))]
        stacks = ranked[:MAX_STACKS] + (rare if ranked[MAX_STACKS:] else [])
        return cls(member=member, profiler=profiler, stacks=tuple(stacks))


def _shortened(frames: Frames) -> Frames:
    if len(frames) > MAX_DEPTH:
        frames = (*frames[: MAX_DEPTH // 2 - 1], "(more frames)", *frames[-MAX_DEPTH // 2 :])
    return tuple(printable(frame[:_MAX_FRAME_CHARACTERS]) for frame in frames)
