"""Which frames took the time that a build added to a call."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from raiden_perf.model.profiles import (
    ASLEEP,
    INTERPRETER,
    PREEMPTED,
    RARE_STACKS,
    WAITING,
    Frames,
    Profile,
)

#: Time in these is charged to their caller: `memcpy` and `nanosleep` are not what changed.
_SYSTEM = re.compile(
    r"\((lib(c|m|rt|pthread|stdc\+\+|c\+\+|gcc_s)(-[\d.]+)?|ld-linux.*|\[(vdso|kernel.*)\]"
    r"|(threading|queue|selectors|socket|concurrent/futures/\w+)\.py)\)$"
)
_STATES = {ASLEEP: "asleep", WAITING: "waiting"}
#: Of the slower call's time. Less is within a sampler's noise.
_LEAST_SHARE = 0.03


@dataclass(frozen=True)
class FrameChange:
    """A function's own time in a mean call, added up over the threads."""

    frame: str
    member: str
    profiler: str
    #: `asleep` or `waiting`; empty if it ran, or if the profiler cannot tell.
    state: str
    before_s: float
    after_s: float

    @property
    def added_s(self) -> float:
        return self.after_s - self.before_s


def top_frames(
    pairs: Sequence[tuple[Profile, Profile]], before_s: float, after_s: float
) -> list[FrameChange]:
    """The frames that grew, from two builds' profiles and mean calls; the likeliest cause first.

    A delay shows in its own frame, in the Python frame above it, and in each thread that waits.
    So of the frames that account for half of the added time, the innermost goes first.
    """
    changes = []
    for old, new in pairs:
        before, after = _own_seconds(old), _own_seconds(new)
        changes += [
            FrameChange(frame, new.member, new.profiler, state, before[frame, state], own_s)
            for (frame, state), own_s in after.items()
            if own_s - before[frame, state] >= _LEAST_SHARE * max(before_s, after_s)
        ]
    half_s = (after_s - before_s) / 2

    def rank(change: FrameChange) -> tuple[bool, int, float]:
        explains = change.added_s >= half_s > 0
        is_waiting = change.state == "waiting"
        depth = 3 if is_waiting else {"perf": 0, "py-spy": 2}.get(change.profiler, 1)
        return not explains, depth if explains else is_waiting, -change.added_s

    return sorted(changes, key=rank)


def _own_seconds(profile: Profile) -> dict[tuple[str, str], float]:
    """By frame and state. The interpreter's time is left to py-spy, which has its names."""
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for frames, own_s in profile.stacks:
        if (owner := _owner(frames)) not in (INTERPRETER, PREEMPTED, RARE_STACKS, None):
            seconds[str(owner), _STATES.get(frames[-1], "")] += own_s
    return seconds


def _owner(frames: Frames) -> str | None:
    named = [frame for frame in reversed(frames) if frame not in _STATES]
    return next((frame for frame in named if not _SYSTEM.search(frame)), next(iter(named), None))
