"""Two builds, measured in turns: which is faster, by how much, and how surely.

A round is one fresh process of each build, back to back. The difference of their logarithms
cancels whatever the machine did to both. Those differences get a trimmed t-statistic (Tukey and
McLaughlin, 1963), which one disturbed round cannot stretch. Its critical values come from the
mixture t-test (Lai, 1976), so the interval holds at every round at once, and a series may stop
at any.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median, stdev
from typing import Literal, NamedTuple

from raiden_perf.model.limits import SeriesLimits
from raiden_perf.model.results import Better
from raiden_perf.regression.scale import LARGEST_LOSS, loss_between, loss_of

ComparisonOutcome = Literal["faster", "slower", "same", "inconclusive"]

#: Each build has then gone first twice.
FEWEST_ROUNDS = 4
MAX_ROUNDS = 200
#: The chance that any interval of a comparison, after any round, misses its true ratio.
ERROR_RATE = 0.05
#: `same` means that the interval lies within this of 1, or within the minimum effect if larger.
SAME_WITHIN_PCT = 5.0
_TRIMMED_SHARE = 0.15
#: The variances of the effects, in units of noise, that the test expects. It keeps its error rate
#: with any; these find a small effect in many rounds, and a large one in few.
_EFFECT_VARIANCES = (1, 16, 1024)


class Paired(NamedTuple):
    """One series' values by round number. A round that one arm lacks is left out."""

    new: Mapping[int, float]
    old: Mapping[int, float]
    better: Better
    #: How many series are judged by these same values.
    shared_by: int = 1

    def losses(self) -> list[float]:
        return [self.loss(self.new[n], self.old[n]) for n in self.new.keys() & self.old.keys()]

    def loss(self, value: float, reference: float) -> float:
        return loss_between(value, reference, higher_is_better=self.better == "higher")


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

    @classmethod
    def of(cls, rounds: int, outcome: ComparisonOutcome, loss: Interval) -> "Comparison":
        return cls(rounds, outcome, *map(_speed, (loss.centre, loss.high, loss.low)))

    @property
    def settled(self) -> bool:
        """Whether to stop measuring this series."""
        return self.outcome != "inconclusive" or self.rounds >= MAX_ROUNDS

    @property
    def loss(self) -> float:
        """The estimate; 0 before the first round."""
        return -math.log(self.ratio or 1)


def count_tests(pairs: Iterable[Paired]) -> int:
    """Series that share their values are right or wrong together, so they count once."""
    return math.ceil(math.fsum(1 / pair.shared_by for pair in pairs))


def compare_one(
    pair: Paired, out_of: int, limits: SeriesLimits, tolerance_pct: float | None = None
) -> Comparison:
    """Compare one series out of so many, settled or not: the Bonferroni correction counts them.

    With a tolerance, `same` means that a loss of that share of the speed is excluded.
    """
    losses = pair.losses()
    rounds = len(losses)
    reach = _sequential_t(rounds - 2 * _cut(rounds), ERROR_RATE / out_of)
    if rounds < FEWEST_ROUNDS or reach is None:
        return Comparison(rounds, "inconclusive", _speed(fmean(losses)) if losses else None)
    centre, error = _trimmed_mean(losses)
    loss = Interval(centre, centre - reach * error, centre + reach * error)
    if _falls_through_floor(pair, limits.floor):
        return Comparison.of(rounds, "slower" if loss.low > 0 else "inconclusive", loss)
    return Comparison.of(rounds, _outcome(loss, limits.min_effect_pct, tolerance_pct), loss)


def interval(losses: Sequence[float], error_rate: float) -> Interval:
    """The trimmed mean of two or more losses, with the two-sided interval of a single look."""
    from scipy.special import stdtrit  # type: ignore[import-untyped]

    centre, error = _trimmed_mean(losses)
    reach = -float(stdtrit(len(losses) - 2 * _cut(len(losses)) - 1, error_rate / 2)) * error
    return Interval(centre, centre - reach, centre + reach)


def _cut(count: int) -> int:
    return int(count * _TRIMMED_SHARE)


def _trimmed_mean(losses: Sequence[float]) -> tuple[float, float]:
    """With its standard error."""
    cut = _cut(len(losses))
    kept = sorted(losses)[cut : len(losses) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    squares = stdev(winsorised) ** 2 * (len(losses) - 1)
    return fmean(kept), math.sqrt(squares / len(kept) / (len(kept) - 1))


@cache
def _sequential_t(count: int, error_rate: float) -> float | None:
    """The t at which the evidence against a mean is 1 / error_rate; None if no t would do."""

    def evidence(unexplained: float) -> float:
        """`unexplained` is 1 / (1 + t² / degrees of freedom)."""
        spreads = (1 + count * variance for variance in _EFFECT_VARIANCES)
        logs = (
            -(math.log(spread) + count * math.log(unexplained + (1 - unexplained) / spread)) / 2
            for spread in spreads
        )
        return fmean(math.exp(min(each, 100)) for each in logs)

    if count < 2 or evidence(0) <= 1 / error_rate:
        return None
    from scipy.optimize import brentq  # type: ignore[import-untyped]

    unexplained = brentq(lambda share: math.log(evidence(share) * error_rate), 0, 1)
    return math.sqrt((count - 1) * (1 / unexplained - 1))


def _falls_through_floor(pair: Paired, floor: float | None) -> bool:
    if floor is None:
        return False
    new, old = (pair.loss(median(arm.values()), floor) for arm in (pair.new, pair.old))
    return new > 0 >= old


def _outcome(
    loss: Interval, min_effect_pct: float, tolerance_pct: float | None
) -> ComparisonOutcome:
    smallest = loss_of(min_effect_pct)
    tolerated = math.inf if tolerance_pct is None else -math.log1p(-tolerance_pct / 100)
    if loss.low > 0 and loss.centre >= min(smallest, tolerated):
        return "slower"
    if loss.high < 0 and loss.centre <= -smallest:
        return "faster"
    if tolerance_pct is not None:
        return "same" if loss.high < tolerated else "inconclusive"
    within = max(smallest, loss_of(SAME_WITHIN_PCT))
    return "same" if -within < loss.low and loss.high < within else "inconclusive"


def _speed(loss: float) -> float:
    return math.exp(-max(-LARGEST_LOSS, min(loss, LARGEST_LOSS)))
