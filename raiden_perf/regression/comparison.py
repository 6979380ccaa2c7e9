"""Two builds, measured in turns: which is faster, by how much, and how surely.

A round is one fresh process of each build, back to back. The difference of their logarithms
cancels whatever the machine did to both. Those differences get a trimmed t-interval (Tukey and
McLaughlin, 1963), which one disturbed round cannot stretch.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal, NamedTuple, TypeVar

from raiden_perf.model.results import Better
from raiden_perf.regression.scale import LARGEST_LOSS, loss_between, loss_of

ComparisonOutcome = Literal["faster", "slower", "same", "inconclusive"]
K = TypeVar("K")

#: The numbers of rounds after which a series may stop. Each is even, so both orders count alike.
LOOKS = (6, 10, 16, 26, 40)
MAX_ROUNDS = LOOKS[-1]
#: The chance that any interval of a comparison, at any look, misses its true ratio.
ERROR_RATE = 0.05
#: `same` means that the interval lies within this of 1, or within the minimum effect if larger.
SAME_WITHIN_PCT = 5.0
FEWEST_ROUNDS = 3
_TRIMMED_SHARE = 0.15


class Paired(NamedTuple):
    """One series' values by round number. A round that one arm lacks is left out."""

    new: Mapping[int, float]
    old: Mapping[int, float]
    better: Better


class Interval(NamedTuple):
    """An estimate of a loss, with its bounds."""

    centre: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """The new build's speed over the old one's: below 1 is slower, for times as for rates."""

    rounds: int
    outcome: ComparisonOutcome
    ratio: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def settled(self) -> bool:
        """Whether to stop measuring this series."""
        decided = self.rounds in LOOKS and self.outcome != "inconclusive"
        return decided or self.rounds >= MAX_ROUNDS


def new_goes_first(round_number: int) -> bool:
    """The order of a round's arms. It alternates, so that going second favours neither."""
    return round_number % 2 == 0


def compare(series: Mapping[K, Paired], min_effect_pct: float = 2.5) -> dict[K, Comparison]:
    """Compare every series. Pass them all, settled or not: the correction counts them."""
    return {key: compare_one(pair, len(series), min_effect_pct) for key, pair in series.items()}


def compare_one(pair: Paired, out_of: int, min_effect_pct: float) -> Comparison:
    """Compare one series out of so many."""
    higher_is_better = pair.better == "higher"
    losses = [
        loss_between(pair.new[number], pair.old[number], higher_is_better=higher_is_better)
        for number in pair.new.keys() & pair.old.keys()
    ]
    if len(losses) < FEWEST_ROUNDS:
        return Comparison(len(losses), "inconclusive", _speed(fmean(losses)) if losses else None)
    # Bonferroni, over the series and over the looks; a time budget's end is one look more.
    loss = interval(losses, ERROR_RATE / out_of / (len(LOOKS) + 1))
    outcome = _outcome(loss, min_effect_pct)
    return Comparison(len(losses), outcome, *map(_speed, (loss.centre, loss.high, loss.low)))


def interval(losses: Sequence[float], error_rate: float) -> Interval:
    """The trimmed mean of two or more losses, with its two-sided interval."""
    from scipy.special import stdtrit  # type: ignore[import-untyped]

    cut = int(len(losses) * _TRIMMED_SHARE)
    kept = sorted(losses)[cut : len(losses) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    squares = stdev(winsorised) ** 2 * (len(losses) - 1)
    error = math.sqrt(squares / len(kept) / (len(kept) - 1))
    reach = -float(stdtrit(len(kept) - 1, error_rate / 2)) * error
    centre = fmean(kept)
    return Interval(centre, centre - reach, centre + reach)


def _outcome(loss: Interval, min_effect_pct: float) -> ComparisonOutcome:
    smallest = loss_of(min_effect_pct)
    if loss.low > 0 and loss.centre >= smallest:
        return "slower"
    if loss.high < 0 and loss.centre <= -smallest:
        return "faster"
    within = max(smallest, loss_of(SAME_WITHIN_PCT))
    return "same" if -within < loss.low and loss.high < within else "inconclusive"


def _speed(loss: float) -> float:
    return math.exp(-max(-LARGEST_LOSS, min(loss, LARGEST_LOSS)))
