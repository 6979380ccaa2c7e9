"""Evidence of a loss in a series whose nights fall at several levels, as on two kinds of host.

One bell curve over such nights is so wide that it hides any loss. Here the earlier nights are
themselves the distribution, smoothed by a kernel, and a loss moves all of it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from raiden_perf.regression.scale import median
from raiden_perf.regression.steps import LOOK_BACK_NIGHTS, LevelShift, discount

_Array = NDArray[np.float64]

_FEWEST_NIGHTS = 20
_LOSSES_TRIED = 12
#: The kernel's widths to choose from, in units of the series' noise.
_WIDTHS = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
# A share of the nights is expected to be like none before, so that no single one decides.
_WILD_SHARE = 0.1


class Distribution:
    """Where a series' nights fell. The kernel is the one that best predicts each from the rest."""

    def __init__(self, levels: Sequence[float], sigma: float, min_loss: float) -> None:
        self._levels, self._wide = np.array(levels), 2 * sigma
        apart = (self._levels[:, None] - self._levels)[~np.eye(len(levels), dtype=bool)]
        widths = np.maximum(sigma * np.array(_WIDTHS), min_loss / 5)
        self._width, self._usual_fit = widths[0], -np.inf
        if len(levels) > 1:
            fits = self._log_density(apart.reshape(len(levels), -1), widths[:, None, None])
            means = fits.mean(axis=1)
            self._width, self._usual_fit = widths[means.argmax()], means.max()

    def explains(self, levels: Sequence[float], loss: float) -> bool:
        """Whether these nights, but for the loss, are about as likely as the earlier ones were."""
        fits = self._log_density(np.array(levels)[:, None] - loss - self._levels, self._width)
        return bool(fits.mean() > self._usual_fit - 1)

    def evidence(self, levels: Sequence[float], losses: Sequence[float]) -> _Array:
        """For each loss, its log-likelihood ratio over none in the last 1, 2, ... nights."""
        nights = np.array(levels[::-1]) - np.array([0, *losses])[:, None]
        fits = self._log_density(nights[:, :, None] - self._levels, self._width)
        return np.cumsum(fits[1:] - fits[0], axis=1)

    def refit(self, levels: Sequence[float], loss: float, min_loss: float) -> float:
        """A smaller loss, if one explains all these nights and this one does not."""
        if self.explains(levels, loss) and self.explains(levels[-1:], loss):
            return loss
        smaller = [each for each in np.linspace(loss, 0, 2 * _LOSSES_TRIED) if each >= min_loss]
        if not smaller:
            return loss
        best = float(smaller[self.evidence(levels, smaller)[:, -1].argmax()])
        return best if self.explains(levels, best) else loss

    def _log_density(self, distances: _Array, width: _Array | float) -> _Array:
        near, wild = _student(distances, width), _student(distances, self._wide)
        density: _Array = ((1 - _WILD_SHARE) * near + _WILD_SHARE * wild).sum(axis=-1)
        return np.log(density)


def likeliest_loss(levels: Sequence[float], sigma: float, min_loss: float) -> LevelShift | None:
    """The loss, and its first night, that best explain a regime's last nights."""
    if len(levels) < _FEWEST_NIGHTS:
        return None
    nights = min(LOOK_BACK_NIGHTS, len(levels) * 2 // 5)
    before, recent = sorted(levels[:-nights]), levels[-nights:]
    if median(recent[-5:]) - median(before) < min_loss:
        return None
    # But for the loss, tonight would be like one of the earlier nights.
    places = np.linspace(0, len(before) - 1, _LOSSES_TRIED).astype(int)
    losses = [loss for place in places if (loss := levels[-1] - before[place]) >= min_loss]
    if not losses:
        return None
    distribution = Distribution(before, sigma, min_loss)
    found = distribution.evidence(recent, losses)
    found *= [discount(count, len(before)) for count in range(1, nights + 1)]
    loss, last = divmod(int(found.argmax()), nights)
    if not distribution.explains(recent[-last - 1 :], losses[loss]):
        return None
    old = median(before)
    return LevelShift(last + 1, old, old + losses[loss], float(found[loss, last]))


def _student(distances: _Array, width: _Array | float) -> _Array:
    """Student's t with four degrees of freedom, but for a constant."""
    base = 1 + (distances / width) ** 2 / 4
    return 1 / (width * base * base * np.sqrt(base))
