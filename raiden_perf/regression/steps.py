"""Evidence that the latest nights stand at a new level.

Evidence is a log-likelihood ratio under Student's t noise. Its heavy tail means that one wild
night counts for little, while several nights that agree add up.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import linear_regression
from typing import NamedTuple

from raiden_perf.regression.memory import FEWEST_BEFORE_STEP
from raiden_perf.regression.scale import loss_of, midmean, quantile, sigma_of_distances

LOOK_BACK_NIGHTS = 20
# Early in a regime, a smaller loss is more likely the end of the step that began it.
_EARLY_LOSS = loss_of(10)
# Interference makes a night slow far more often than luck makes it fast, so only the slow side
# has a heavy tail.
_FREEDOM_SLOW = 4
_FREEDOM_FAST = 30
#: A step must be worse than this share of the nights before it.
_USUAL_SHARE = 0.9
#: And this share of its loss must lie beyond any level that those held for so many nights in a row.
_NEW_SHARE = 0.25
_SPELL_NIGHTS = 3


class LevelShift(NamedTuple):
    """A change of level that the last `nights` nights show."""

    nights: int
    old: float
    new: float
    evidence: float

    @property
    def loss(self) -> float:
        return self.new - self.old


def evidence(levels: Sequence[float], *, old: float, new: float, sigma: float) -> float:
    """How much better the level `new` explains these nights than the level `old`."""
    return _misfit(levels, old, sigma) - _misfit(levels, new, sigma)


def may_have_stepped(levels: Sequence[float], sigma: float, min_loss: float, needed: float) -> bool:
    """A quick look, which spares most nights the search.

    It asks for half of the step and half of the evidence, by plain means under normal noise.
    """
    old = midmean(levels[: -LOOK_BACK_NIGHTS // 2] or levels[:1])
    total = 0.0
    for nights, level in enumerate(reversed(levels[-LOOK_BACK_NIGHTS:]), start=1):
        total += level - old
        if abs(total) / nights >= min_loss / 2 and (total / sigma) ** 2 / nights >= needed:
            return True
    return False


def likeliest_step(
    levels: Sequence[float], sigma: float, doubt: float, fewest_before: int
) -> LevelShift | None:
    """Find the split of a regime's last nights with the most evidence for a change.

    `doubt` is the factor by which noise is widened, for being estimated from few nights.
    """
    sigma *= doubt
    splits = []
    for nights in range(1, min(LOOK_BACK_NIGHTS, len(levels) - fewest_before) + 1):
        old, new = midmean(levels[:-nights]), midmean(levels[-nights:])
        if len(levels) - nights < FEWEST_BEFORE_STEP and new - old < _EARLY_LOSS:
            continue
        if abs(levels[-nights] - new) <= abs(levels[-nights] - old):
            splits.append(_weigh(levels, nights, old, new, sigma))
    if not splits:
        return None
    best = max(splits, key=lambda split: split.evidence)
    # Rivals for the first night are no rivals for the step: their likelihoods add up, as in
    # the Shiryaev-Roberts procedure.
    support = math.log(sum(math.exp(split.evidence - best.evidence) for split in splits))
    # A series that wanders strays further from its level than its nightly moves suggest.
    distances = [abs(x - best.old) for x in levels[: -best.nights]]
    distances += [abs(x - best.new) for x in levels[-best.nights :]]
    sigma = max(sigma, doubt * sigma_of_distances(distances))
    step = _weigh(levels, best.nights, best.old, best.new, sigma)
    return step._replace(evidence=step.evidence + support)


def stands_out(
    levels: Sequence[float], nights: int, last: int, loss: float, margin: float = 0
) -> bool:
    """Say whether a step's `last` nights are worse than nearly all of those just before it.

    Real noise comes in spells, so a few nights like some recent ones are no news.
    """
    before = levels[:-nights][-LOOK_BACK_NIGHTS:]
    if not before:
        return True
    after = levels[-nights:]
    spells = [min(before[i : i + _SPELL_NIGHTS]) for i in range(len(before) - _SPELL_NIGHTS + 1)]
    is_new_level = not spells or midmean(after) - max(spells) >= _NEW_SHARE * loss
    return is_new_level and min(after[-last:]) > quantile(before, _USUAL_SHARE) + margin


def smallest_step(sigma: float, *, nights: int, nights_before: int, needed: float) -> float:
    """The smallest loss that gathers the needed evidence in so many nights."""
    per_night = needed / discount(nights, nights_before) / nights
    exponent = min(2 * per_night / (_FREEDOM_SLOW + 1), 50)
    return sigma * math.sqrt(_FREEDOM_SLOW * math.expm1(exponent))


def is_slope(levels: Sequence[float], step: LevelShift, sigma: float) -> bool:
    """Say whether a straight line explains a step and the nights before it better."""
    recent = levels[-step.nights - LOOK_BACK_NIGHTS :]
    slope, start = linear_regression(range(len(recent)), recent)
    first_bad = len(recent) - step.nights
    off_line = [x - start - slope * i for i, x in enumerate(recent)]
    off_step = [x - (step.old if i < first_bad else step.new) for i, x in enumerate(recent)]
    return _misfit(map(abs, off_line), 0, sigma) < _misfit(map(abs, off_step), 0, sigma)


def _weigh(
    levels: Sequence[float], nights: int, old: float, new: float, sigma: float
) -> LevelShift:
    found = evidence(levels[-nights:], old=old, new=new, sigma=sigma)
    # A shorter start is an alert's own. Discounted further, any drop from it would become the
    # baseline before it had the evidence.
    nights_before = max(len(levels) - nights, FEWEST_BEFORE_STEP)
    return LevelShift(nights, old, new, discount(nights, nights_before) * found)


def _misfit(levels: Iterable[float], centre: float, sigma: float) -> float:
    """Minus the log-likelihood of nights about a level, but for a constant."""
    slow_width, fast_width = _FREEDOM_SLOW * sigma**2, _FREEDOM_FAST * sigma**2
    slow = fast = 0.0
    for level in levels:
        distance = level - centre
        if distance > 0:
            slow += math.log1p(distance * distance / slow_width)
        else:
            fast += math.log1p(distance * distance / fast_width)
    return ((_FREEDOM_SLOW + 1) * slow + (_FREEDOM_FAST + 1) * fast) / 2


def discount(nights: int, nights_before: int) -> float:
    """A baseline of few nights is itself uncertain, and takes its share of the evidence."""
    return nights_before / (nights_before + nights)
