"""Ranking settings that were measured in turns."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

#: A run's samples are autocorrelated, so each setting is measured in this many separate rounds.
ROUNDS = 5
_RISK = 0.05


class Rank(NamedTuple):
    #: Of the setting, in the order given.
    setting: int
    #: The geometric mean of its rounds, and the 95 % interval of that.
    value: float
    interval: tuple[float, float]
    #: Whether the rounds do not show it to be worse than the best.
    like_best: bool


def rank(values: Sequence[Sequence[float]], *, higher_is_better: bool) -> list[Rank]:
    """The best first. Each setting has a value above zero for each of the same `ROUNDS`."""
    logs = [[math.log(value) for value in rounds] for rounds in values]
    means = [statistics.fmean(rounds) for rounds in logs]
    order = sorted(range(len(logs)), key=means.__getitem__, reverse=higher_is_better)
    # Bonferroni's correction. It is for all pairs, since any of them might have held the best.
    risk = _RISK / max(math.comb(len(logs), 2), 1)
    ranks = []
    for index in order:
        gaps = [own - best for own, best in zip(logs[index], logs[order[0]], strict=True)]
        margin = _margin(logs[index], _RISK)
        interval = math.exp(means[index] - margin), math.exp(means[index] + margin)
        like_best = abs(statistics.fmean(gaps)) <= _margin(gaps, risk)
        ranks.append(Rank(index, math.exp(means[index]), interval, like_best))
    return ranks


def _margin(values: Sequence[float], risk: float) -> float:
    """Half of Student's interval, whose quantile has this closed form for five values."""
    assert len(values) == ROUNDS == 5
    root = math.sqrt(risk * (2 - risk))
    quantile = 2 * math.sqrt(math.cos(math.acos(root) / 3) / root - 1)
    return quantile * statistics.stdev(values) / math.sqrt(ROUNDS)
