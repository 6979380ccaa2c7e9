"""Code or machine: what the reruns of a suspect series say about its drop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from raiden_perf.model.limits import SeriesLimits
from raiden_perf.model.results import Better
from raiden_perf.model.runs import Cause
from raiden_perf.model.software import Changes
from raiden_perf.regression import comparison
from raiden_perf.regression.comparison import Comparison, Interval, Paired
from raiden_perf.regression.scale import loss_between, loss_of

#: A new build is cleared once a slowdown of this size, or the drop if smaller, is excluded.
CLEARED_LOSS = loss_of(10)
_FEWEST_RERUNS, _ONE_ARM_ROUNDS = 3, 6


@dataclass(frozen=True)
class Reruns:
    """A suspect night, and its reruns by round number."""

    better: Better
    baseline: float
    tonight: float
    #: False for a night within its limits, rerun only because its new build cannot be vouched for.
    dropped: bool
    #: Since the last good night.
    changes: Changes
    new: Mapping[int, float]
    #: Empty if the build has not changed, or the old one is gone.
    old: Mapping[int, float] = field(default_factory=dict)
    #: The framework's own copy, in the same processes.
    control: Paired | None = None
    #: How tonight differs from the old build's reruns, and how those differ from the last good
    #: night: the old build does not undo an upgrade of the pool's own packages.
    between_arms: Changes = field(default_factory=Changes)
    in_both_arms: Changes = field(default_factory=Changes)

    def loss(self, value: float) -> float:
        return loss_between(value, self.baseline, higher_is_better=self.better == "higher")

    @property
    def drop(self) -> float:
        """The loss that wants explaining."""
        return self.loss(self.tonight) if self.dropped else CLEARED_LOSS

    def below_baseline(self, arm: Mapping[int, float]) -> Interval:
        return comparison.interval([self.loss(x) for x in arm.values()], comparison.ERROR_RATE)


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    reason: str
    #: Whether more rounds are unlikely to change the cause.
    settled: bool
    rounds: int
    compared: Comparison | None
    #: The changes that go with the cause.
    software_changes: str = field(default="", kw_only=True)

    @property
    def proved_slower(self) -> bool:
        """Whether tonight's build is to blame, by a comparison with the last good one."""
        is_slower = self.compared is not None and self.compared.outcome == "slower"
        return is_slower and self.cause in ("build", "dependency")


def cause_of(changes: Changes) -> Cause:
    """What a real drop is put down to, if these are the changes that came with it."""
    if changes.subject:
        return "build"
    if changes.build_only:
        return "unknown"
    return "dependency" if changes.dependencies else "environment"


def diagnose(reruns: Reruns, *, out_of: int, min_effect_pct: float) -> Diagnosis:
    """Name the cause of one series' drop, out of so many that are rerun."""
    if reruns.changes and reruns.old:
        return _two_arms(reruns, out_of, min_effect_pct)
    return _one_arm(reruns)


def _one_arm(reruns: Reruns) -> Diagnosis:
    rounds = len(reruns.new)
    enough = rounds >= _ONE_ARM_ROUNDS
    if rounds < _FEWEST_RERUNS:
        return Diagnosis("unknown", f"Only {rounds} reruns finished.", False, rounds, None)
    again = reruns.below_baseline(reruns.new)
    seen = f"{rounds} reruns are {_say(again.centre)} than the baseline"
    if reruns.dropped and _excludes(again, reruns.drop):
        return Diagnosis("noise", f"The drop did not repeat: {seen}.", True, rounds, None)
    cause = cause_of(reruns.changes)
    repeats = again.low > reruns.drop / 2
    # A change that came with no drop is blamed only for one that the reruns show.
    if cause == "unknown" or not (reruns.dropped or repeats):
        reason = f"The last good build could not run; {seen}."
        return Diagnosis("unknown", reason, enough, rounds, None)
    changes = str(reruns.changes)
    opening = f"The software has changed ({changes})" if changes else "The build has not changed"
    reason = f"{opening}, and {seen}."
    return Diagnosis(cause, reason, enough or repeats, rounds, None, software_changes=changes)


def _two_arms(reruns: Reruns, out_of: int, min_effect_pct: float) -> Diagnosis:
    pair = Paired(reruns.new, reruns.old, reruns.better)
    compared = comparison.compare_one(pair, out_of, SeriesLimits(min_effect_pct=min_effect_pct))
    rounds = compared.rounds
    if compared.ratio is None or compared.low is None:
        reason = f"Only {rounds} rounds of both builds finished."
        return Diagnosis("unknown", reason, False, rounds, compared)
    seen = f"in {rounds} rounds the new build is {_say(compared.loss)} than the old"
    worst_loss = -math.log(compared.low)
    if compared.outcome == "slower":
        cause, reason = _blame_build(reruns, compared.loss, min_effect_pct)
        changes = str(reruns.between_arms)
        reason = f"{reason}{changes and f' ({changes})'}: {seen}."
        return Diagnosis(
            cause, reason, compared.settled, rounds, compared, software_changes=changes
        )
    cause, reason = _look_elsewhere(reruns, compared.loss, worst_loss)
    cleared = worst_loss < min(reruns.drop, CLEARED_LOSS)
    settled = rounds >= comparison.MAX_ROUNDS or (cleared and cause != "unknown")
    changes = str(reruns.in_both_arms) if cause in ("build", "dependency") else ""
    reason = f"{reason}{changes and f', and both now run with {changes}'}: {seen}."
    return Diagnosis(cause, reason, settled, rounds, compared, software_changes=changes)


def _blame_build(reruns: Reruns, loss: float, min_effect_pct: float) -> tuple[Cause, str]:
    if reruns.control:
        limits = SeriesLimits(min_effect_pct=min_effect_pct)
        control = comparison.compare_one(reruns.control, 1, limits)
        if control.outcome == "slower" and control.loss > loss * 2 / 3:
            if reruns.between_arms.dependencies:
                return "dependency", "The framework's own copy slowed as much"
            return "unknown", "The framework's own copy slowed as much, so suspect a dependency"
    if cause_of(reruns.between_arms) == "dependency":
        return "dependency", "The same subject is slower with the new build"
    return "build", "The build is slower"


def _look_elsewhere(reruns: Reruns, loss: float, worst_loss: float) -> tuple[Cause, str]:
    """The new build is not shown to be slower; `worst_loss` is the most that it may be."""
    drop = reruns.drop
    if not reruns.dropped:
        if worst_loss < drop:
            return "noise", "The build is not slower"
        return "unknown", "The reruns are too noisy to clear the build"
    old = reruns.below_baseline(reruns.old)
    if old.low > 0 and old.centre > drop / 2 > loss:
        reason = f"The old build too is {_say(old.centre)} than the baseline"
        return cause_of(reruns.in_both_arms), reason
    if worst_loss < drop and _excludes(reruns.below_baseline(reruns.new), drop):
        return "noise", "The drop did not repeat"
    return "unknown", "The reruns do not settle it"


def _excludes(loss: Interval, drop: float) -> bool:
    # An interval that merely stops short of the drop may still show most of it.
    return loss.high < drop and loss.centre < drop / 2


def _say(loss: float) -> str:
    speed_change = math.expm1(-max(loss, -10))
    return f"{abs(100 * speed_change):.1f}% {'slower' if loss > 0 else 'faster'}"
