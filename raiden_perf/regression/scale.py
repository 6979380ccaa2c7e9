"""The scale on which nights are compared, and the noise between them.

A night's *level* is the logarithm of its value, signed so that a higher level is always worse.
A difference of levels is a *loss*: 0.1 means about a tenth slower, for rates and times alike.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

_SMALLEST_VALUE = 1e-30
_SMALLEST_LOG = math.log(_SMALLEST_VALUE)
LARGEST_LOSS = 50


def level_of(value: float, *, higher_is_better: bool) -> float:
    """Put a value on the scale. Zeros and negative values keep their order."""
    magnitude = math.log(abs(value)) - _SMALLEST_LOG if abs(value) > _SMALLEST_VALUE else 0.0
    signed = math.copysign(magnitude, value)
    return -signed if higher_is_better else signed


def loss_of(percent: float) -> float:
    """The loss of a value that is worse by a factor of 1 + percent / 100."""
    return math.log1p(percent / 100)


def loss_between(value: float, reference: float, *, higher_is_better: bool) -> float:
    """How much worse a value is than a reference; negative where it is better."""
    return level_of(value, higher_is_better=higher_is_better) - level_of(
        reference, higher_is_better=higher_is_better
    )


def worsened(value: float, loss: float, *, higher_is_better: bool) -> float:
    """The value that lies `loss` on the bad side of `value`."""
    shrinks = higher_is_better == (value > 0)
    loss = min(loss, LARGEST_LOSS)
    return value * math.exp(-loss if shrinks else loss)


def change_pct(value: float, reference: float) -> float | None:
    """How far a value is from a reference, with its sign. None where that is not a number."""
    if reference == 0:
        return 0.0 if value == 0 else None
    change = 100 * (value - reference) / abs(reference)
    return change if math.isfinite(change) else None


def median(values: Sequence[float]) -> float:
    """The median, without the conversions that make `statistics.median` slow in a replay."""
    ordered = sorted(values)
    return ordered[(len(ordered) - 1) // 2] / 2 + ordered[len(ordered) // 2] / 2


def quantile(values: Sequence[float], share: float) -> float:
    ordered = sorted(values)
    below, part = divmod(share * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[math.ceil(below + part)]
    return low + part * (high - low)


def midmean(values: Sequence[float]) -> float:
    """The mean of the middle half: it ignores spikes, and is steadier than the median."""
    cut = (len(values) + 1) // 4
    kept = sorted(values)[cut : len(values) - cut]
    return sum(kept) / len(kept)


def sigma_of_distances(distances: Sequence[float]) -> float:
    """Noise from the nights' distances to their level, without the largest."""
    kept, expected = _trimming(len(distances))
    return sum(sorted(distances)[:kept]) / expected


@cache
def _trimming(count: int) -> tuple[int, float]:
    """How many distances to keep, and their expected sum under normal noise of 1.

    A tenth is dropped, and from a short history enough for one spike and one step.
    """
    kept = count - max(round(count / 10), min(3, count // 4))
    normal = NormalDist()
    beyond = normal.pdf(normal.inv_cdf((1 + kept / count) / 2)) if kept < count else 0
    return kept, 2 * count * (normal.pdf(0) - beyond)


def sigma_of_moves(moves: Sequence[float]) -> float:
    """Noise from the sizes of moves between successive nights.

    A step is one large move and a spike is two, so dropping the largest ignores both.
    """
    return sigma_of_distances(moves) / math.sqrt(2)


def sigma_of_spread(levels: Sequence[float]) -> float:
    """Noise from distances to the median, which also sees a series that wanders."""
    centre = median(levels)
    return sigma_of_distances([abs(level - centre) for level in levels])
