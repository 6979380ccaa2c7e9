"""What the detector knows of one series while it judges a night."""

from collections.abc import Sequence

from raiden_perf.model.limits import SeriesLimits
from raiden_perf.regression import peers, scale
from raiden_perf.regression.memory import FEWEST_BEFORE_STEP, WINDOW_NIGHTS, Alert, Memory, Night
from raiden_perf.regression.scale import loss_of, median
from raiden_perf.regression.verdicts import AlertKind

# A few nights that happen to agree must not make the next ones look wild, so noise from n moves
# is widened by 1 + k / n. The first k follows Student's t; an alert costs more than a rerun.
SUSPECT_DOUBT = 4
ALERT_DOUBT = 10
# The evidence that a series' own values must add, so that a gain of its peers is no loss of its.
OWN_WORD = 1


class SeriesState:
    """A series' stored memory, its limits, and what follows from the two."""

    def __init__(self, limits: SeriesLimits, memory: Memory, *, higher_is_better: bool) -> None:
        self.limits = limits
        self.memory = memory
        self.higher_is_better = higher_is_better
        self.min_loss = loss_of(limits.min_effect_pct)
        #: Of the regime's nights.
        self.levels = [self.level(night.value) for night in memory.regime]
        memory.recent = memory.recent or list(self.levels)
        #: How the series follows its peers, if tonight has any.
        self.hosts: peers.HostFit | None = None
        #: Tonight is a night that release 0.1.0 judged.
        self.has_first_rules = False

    def level(self, value: float) -> float:
        return scale.level_of(value, higher_is_better=self.higher_is_better)

    def worsened(self, value: float, loss: float) -> float:
        return scale.worsened(value, loss, higher_is_better=self.higher_is_better)

    def past_floor(self, value: float) -> bool:
        floor = self.limits.floor
        return floor is not None and (value < floor if self.higher_is_better else value > floor)

    def sigma(self) -> float | None:
        """The noise between nights, or None while there are too few to tell."""
        moves = self.memory.moves
        if len(moves) + 1 < self.limits.min_nights:
            return None
        # A constant series has no noise at all, which no statistic can be divided by.
        return max(scale.sigma_of_moves(moves), self.min_loss / 10)

    def doubt(self, nights: int, hosts: peers.HostFit | None = None) -> float:
        return 1 + nights / max(1, hosts.moves if hosts else len(self.memory.moves))

    def _fit_hosts(self, night: Night) -> peers.HostFit | None:
        hosts = None if night.shift is None else peers.fit_hosts(self.memory.shared_moves)
        return hosts and hosts._replace(sigma=max(hosts.sigma, self.min_loss / 10))

    def own_levels(self, nights: Sequence[Night], hosts: peers.HostFit) -> list[float]:
        """The levels without their hosts' part, of those nights that had peers."""
        return [
            self.level(night.value) - hosts.slope * night.shift
            for night in nights
            if night.shift is not None
        ]

    def remember(self, night: Night) -> None:
        self.hosts = self._fit_hosts(night)
        memory, level = self.memory, self.level(night.value)
        if self.levels:
            memory.moves.append(abs(level - self.levels[-1]))
            if night.shift is not None and (last := memory.regime[-1].shift) is not None:
                memory.shared_moves.append((level - self.levels[-1], night.shift - last))
        memory.regime.append(night)
        memory.recent.append(level)
        self.levels.append(level)
        for window in (
            memory.moves,
            memory.shared_moves,
            memory.regime,
            memory.recent,
            self.levels,
        ):
            del window[:-WINDOW_NIGHTS]
        for alert in memory.alerts:
            alert.nights_bad += 1
        memory.floor_waived &= self.past_floor(night.value)

    def halfway(self, alert: Alert) -> float:
        """The level midway between an alert's baseline and its bad level."""
        return (self.level(alert.baseline) + self.level(alert.value)) / 2

    def open_alert(self, kind: AlertKind, nights: int) -> Alert:
        """Open an alert whose bad nights are the last `nights`, and start a regime with them."""
        before, after = self.memory.regime[:-nights], self.memory.regime[-nights:]
        value = median([night.value for night in after])
        alert = Alert(
            kind,
            first_bad=after[0].id,
            raised=after[-1].id,
            last_good=before[-1].id if before else None,
            baseline=median([night.value for night in before] or [self.limits.floor or 0.0]),
            value=value,
            nights_bad=nights,
            before=before,
        )
        self.memory.alerts.append(alert)
        self.start_regime(after)
        return alert

    def start_regime(self, nights: list[Night]) -> None:
        self.memory.regime = nights[-WINDOW_NIGHTS:]
        self.memory.fewest_before_step = min(len(nights), FEWEST_BEFORE_STEP)
        self.memory.best = None
        self.levels = [self.level(night.value) for night in self.memory.regime]

    def forget_tonight(self) -> None:
        del self.memory.regime[-1], self.levels[-1], self.memory.recent[-1]
