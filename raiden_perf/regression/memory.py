"""All that the detector remembers of a series. Its size is bounded, whatever the history."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from raiden_perf.regression.verdicts import AlertKind

WINDOW_NIGHTS = 60
FEWEST_BEFORE_STEP = 5
#: Raise this when a stored memory cannot carry on: its series is then judged afresh.
MEMORY_VERSION = 1
#: A night keeps the rules that first judged it, so that an upgrade rewrites no alert that people
#: have been told of or have decided on. Version 1 is release 0.1.0's.
RULES_VERSION = 2


class Night(NamedTuple):
    """One value. `id` is the caller's name for it, and means nothing here."""

    id: int
    value: float
    build: str = ""
    #: The loss that its peers had in common, if it had any.
    shift: float | None = None


@dataclass(slots=True)
class Alert:
    """A regression. It keeps the baseline that it left, so that it cannot fade with time."""

    kind: AlertKind
    first_bad: int
    raised: int
    last_good: int | None
    baseline: float
    #: The level that the series fell to.
    value: float
    nights_bad: int
    #: The regime that ended, to which a recovery returns.
    before: list[Night]
    #: For an alert that a rerun opened, the build that was faster.
    good_build: str = ""
    #: Where the loss showed, which is where its recovery must show.
    found_in: Literal["levels", "own_levels", "distribution"] = "levels"


@dataclass(slots=True)
class Memory:
    """The detector's state between two nights."""

    #: The latest nights since the level last changed.
    regime: list[Night] = field(default_factory=list)
    #: The regime's nights that must come before a step: fewer if an alert began it with fewer.
    fewest_before_step: int = FEWEST_BEFORE_STEP
    #: Sizes of the latest moves between nights. Noise outlives a change of level.
    moves: list[float] = field(default_factory=list)
    #: The same moves with their signs, each with that of the shift.
    shared_moves: list[tuple[float, float]] = field(default_factory=list)
    #: The latest levels, whatever their regime.
    recent: list[float] = field(default_factory=list)
    #: The best running median of this regime, from which drift is measured.
    best: Night | None = None
    #: Open alerts, oldest first.
    alerts: list[Alert] = field(default_factory=list)
    #: A level beyond the floor was accepted, and the series has not met the floor since.
    floor_waived: bool = False
