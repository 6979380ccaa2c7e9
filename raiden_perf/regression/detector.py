"""The detector: takes a series' nights in order, and judges each from those before it."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from raiden_perf.model.limits import SeriesLimits
from raiden_perf.model.runs import Cause
from raiden_perf.regression import peers, scale, steps, uneven
from raiden_perf.regression.memory import (
    FEWEST_BEFORE_STEP,
    RULES_VERSION,
    WINDOW_NIGHTS,
    Alert,
    Memory,
    Night,
)
from raiden_perf.regression.scale import loss_of, median
from raiden_perf.regression.verdicts import AlertKind, Judgement

# A few nights that happen to agree must not make the next ones look wild, so noise from n moves
# is widened by 1 + k / n. The first k follows Student's t; an alert costs more than a rerun.
_SUSPECT_DOUBT = 4
_ALERT_DOUBT = 10
_DRIFT_NIGHTS = 20
# A lucky streak that became the baseline would make the return to normal a regression.
_IMPROVEMENT_PATIENCE = 2
# A slope on the hosts, or a distribution with several levels, fits more by chance than one level.
_FIT_PATIENCE = 2
# The evidence that a series' own values must add, so that a gain of its peers is no loss of its.
_OWN_WORD = 1
#: A collapse needs no second night if it is this many times the series' largest move.
_UNHEARD_OF = 20
# Another harness measured an imported baseline, so small differences mean nothing.
_PROVISIONAL_LOSS = loss_of(10)


class Rerun(NamedTuple):
    """What rerunning a night's case showed."""

    #: `build` only if tonight's build was slower than the last good one, in turns with it.
    cause: Cause
    #: The night that it was held against, and that night's build.
    against: int | None = None
    against_build: str = ""
    #: The speed of tonight's build over that one's, and the least that it may be.
    ratio: float | None = None
    ratio_low: float | None = None
    #: The drop came again, whatever its cause.
    repeated: bool = False


class Observation(NamedTuple):
    """A night's judgement, and the alerts that it opened or closed."""

    judgement: Judgement
    opened: Alert | None
    recovered: list[Alert]


class Detector:
    """Judges one series. `memory` is all its state, so it can be stored between nights."""

    def __init__(
        self,
        limits: SeriesLimits,
        *,
        higher_is_better: bool,
        memory: Memory | None = None,
        provisional: Sequence[float] = (),
    ) -> None:
        self.memory = memory or Memory()
        self._limits = limits
        self.higher_is_better = higher_is_better
        self._provisional = provisional
        self._min_loss = loss_of(limits.min_effect_pct)
        self._levels = [self._level(night.value) for night in self.memory.regime]
        self.memory.recent = self.memory.recent or list(self._levels)
        self._hosts: peers.HostFit | None = None
        self._has_first_rules = False

    def observe(
        self, night: Night, rerun: Rerun | None = None, rules: int = RULES_VERSION
    ) -> Observation:
        """Judge the next night."""
        memory, sigma = self.memory, self._sigma()
        self._has_first_rules = rules == 1
        self._hosts = self._fit_hosts(night)
        self._remember(night)
        recovered = self._recover(sigma, night.build, rerun)
        judgement = self._judge_alone(night, sigma)
        open_before = len(memory.alerts)
        is_refuted = self._is_refuted(judgement, rerun)
        if sigma is not None and not is_refuted:
            self._follow_step(judgement, sigma)
            self._follow_drift(sigma * self._doubt(_ALERT_DOUBT))
        if len(memory.alerts) == open_before:
            self._open_at_once(judgement, rerun)
        if not self._limits.alerts:
            memory.alerts.clear()
            judgement.verdict, judgement.missed = "watched", None
        opened = memory.alerts[-1] if len(memory.alerts) > open_before else None
        if opened:
            judgement.missed = opened.baseline
        if memory.alerts:
            judgement = self._regressed(night, sigma, judgement.missed)
        if is_refuted and not opened:
            del memory.regime[-1], self._levels[-1], memory.recent[-1]
        return Observation(judgement, opened, recovered)

    def accept(self, count: int) -> Judgement:
        """Close the oldest open alerts as the new normal, and judge the last night again."""
        memory, sigma = self.memory, self._sigma()
        del memory.alerts[:count]
        night = memory.regime[-1]
        memory.floor_waived = self._past_floor(night.value)
        if memory.alerts:
            return self._regressed(night, sigma, None)
        baseline = median([earlier.value for earlier in memory.regime])
        change = scale.change_pct(night.value, baseline)
        return Judgement("ok", len(memory.regime), baseline, change_pct=change, accepted=True)

    def _level(self, value: float) -> float:
        return scale.level_of(value, higher_is_better=self.higher_is_better)

    def _worsened(self, value: float, loss: float) -> float:
        return scale.worsened(value, loss, higher_is_better=self.higher_is_better)

    def _past_floor(self, value: float) -> bool:
        floor = self._limits.floor
        return floor is not None and (value < floor if self.higher_is_better else value > floor)

    def _sigma(self) -> float | None:
        """The noise between nights, or None while there are too few to tell."""
        moves = self.memory.moves
        if len(moves) + 1 < self._limits.min_nights:
            return None
        # A constant series has no noise at all, which no statistic can be divided by.
        return max(scale.sigma_of_moves(moves), self._min_loss / 10)

    def _doubt(self, nights: int, hosts: peers.HostFit | None = None) -> float:
        return 1 + nights / max(1, hosts.moves if hosts else len(self.memory.moves))

    def _fit_hosts(self, night: Night) -> peers.HostFit | None:
        hosts = None if night.shift is None else peers.fit_hosts(self.memory.shared_moves)
        return hosts and hosts._replace(sigma=max(hosts.sigma, self._min_loss / 10))

    def _own_levels(self, nights: Sequence[Night], hosts: peers.HostFit) -> list[float]:
        """The levels without their hosts' part, of those nights that had peers."""
        return [
            self._level(night.value) - hosts.slope * night.shift
            for night in nights
            if night.shift is not None
        ]

    def _is_refuted(self, tonight: Judgement, rerun: Rerun | None) -> bool:
        """Whether reruns showed a drop to be noise, so that the night is evidence of nothing."""
        is_noise = rerun is not None and rerun.cause == "noise" and tonight.missed is not None
        return is_noise and len(self._levels) > 1 and not self._has_first_rules

    def _remember(self, night: Night) -> None:
        memory, level = self.memory, self._level(night.value)
        if self._levels:
            memory.moves.append(abs(level - self._levels[-1]))
            if night.shift is not None and (last := memory.regime[-1].shift) is not None:
                memory.shared_moves.append((level - self._levels[-1], night.shift - last))
        memory.regime.append(night)
        memory.recent.append(level)
        self._levels.append(level)
        for window in (
            memory.moves,
            memory.shared_moves,
            memory.regime,
            memory.recent,
            self._levels,
        ):
            del window[:-WINDOW_NIGHTS]
        for alert in memory.alerts:
            alert.nights_bad += 1
        memory.floor_waived &= self._past_floor(night.value)

    def _judge_alone(self, night: Night, sigma: float | None) -> Judgement:
        """Hold tonight against the median of the regime's earlier nights."""
        before = self.memory.regime[:-1]
        if sigma is not None and before:
            return self._against(night, median([each.value for each in before]), before, sigma)
        if not self._provisional:
            return Judgement("no_baseline", len(before))
        spread = scale.sigma_of_spread([self._level(value) for value in self._provisional])
        allowed = max(self._min_loss, _PROVISIONAL_LOSS, self._limits.suspect_sigmas * spread)
        judgement = self._within(night, median(self._provisional), len(self._provisional), allowed)
        judgement.provisional = True
        if judgement.verdict == "ok":
            judgement.verdict = "no_baseline"
        return judgement

    def _against(
        self, night: Night, baseline: float, before: Sequence[Night], sigma: float
    ) -> Judgement:
        limits, nights, hosts = self._limits, len(before), self._hosts
        shifts = sorted(each.shift for each in before if each.shift is not None)
        if hosts and night.shift is not None and len(shifts) >= FEWEST_BEFORE_STEP:
            # Only hosts like those of two earlier nights are an excuse: a loss in every series
            # looks just like a slower host.
            shift = min(max(night.shift, shifts[1]), shifts[-2])
            expected = median(self._own_levels(before, hosts)) + hosts.slope * shift
            usual = median([self._level(each.value) for each in before])
            baseline, sigma = self._worsened(baseline, expected - usual), hosts.sigma
        else:
            hosts = None
        allowed = limits.suspect_sigmas * sigma * self._doubt(_SUSPECT_DOUBT, hosts)
        judgement = self._within(night, baseline, nights, max(self._min_loss, allowed))
        judgement.for_hosts = hosts is not None
        detectable = steps.smallest_step(
            sigma * self._doubt(_ALERT_DOUBT, hosts),
            nights=limits.confirm_nights,
            nights_before=nights,
            needed=limits.step_evidence,
        )
        judgement.noise_pct = 100 * sigma
        judgement.detectable_pct = -100 * math.expm1(-max(self._min_loss, detectable))
        return judgement

    def _within(self, night: Night, baseline: float, nights: int, allowed: float) -> Judgement:
        is_bad = self._level(night.value) - self._level(baseline) > allowed
        return Judgement(
            verdict="suspect" if is_bad else "ok",
            nights_used=nights,
            baseline=baseline,
            limit=self._worsened(baseline, allowed),
            change_pct=scale.change_pct(night.value, baseline),
            missed=baseline if is_bad else None,
        )

    def _regressed(self, night: Night, sigma: float | None, missed: float | None) -> Judgement:
        """Hold tonight against the baseline that the oldest open alert left."""
        alert = self.memory.alerts[0]
        if sigma is not None and alert.before:
            judgement = self._against(night, alert.baseline, alert.before, sigma)
        else:
            change = scale.change_pct(night.value, alert.baseline)
            judgement = Judgement("regressed", len(alert.before), alert.baseline, change_pct=change)
        judgement.recovering = judgement.verdict == "ok" and self._is_past_halfway(alert, night)
        judgement.verdict, judgement.alert_kind, judgement.missed = "regressed", alert.kind, missed
        return judgement

    def _is_past_halfway(self, alert: Alert, night: Night) -> bool:
        return self._level(night.value) < self._halfway(alert) and not self._past_floor(night.value)

    def _halfway(self, alert: Alert) -> float:
        """The level midway between an alert's baseline and its bad level."""
        return (self._level(alert.baseline) + self._level(alert.value)) / 2

    def _follow_step(self, tonight: Judgement, sigma: float) -> None:
        """Start a new regime at a confirmed step, with an alert if it is for the worse."""
        own = self._own_step(sigma)
        plain = None if own else self._step_in(self._levels, self.memory.recent, sigma)
        if (step := own or plain or self._uneven_step(sigma)) is None:
            return
        levels, alerts, after = self._levels, self.memory.alerts, self.memory.regime[-step.nights :]
        follows_alert = alerts and len(levels) - step.nights < steps.LOOK_BACK_NIGHTS
        if step.loss < 0:
            tonight.verdict = "improved"
            self._start_regime(after)
        elif follows_alert and steps.is_slope(levels, step, sigma):
            # The slide that raised the last alert goes on: it is still one regression.
            alerts[-1].value = median([night.value for night in after])
            self._start_regime(after)
        else:
            alert = self._open("step", step.nights)
            if self._hosts or not plain:
                self._size_by_hosts(alert, step)

    def _size_by_hosts(self, alert: Alert, step: steps.LevelShift) -> None:
        """Medians would give the difference between two kinds of host as much as the loss."""
        alert.found_in, loss = "distribution", step.loss
        if hosts := self._hosts:
            before, after = (self._own_levels(n, hosts) for n in (alert.before, self.memory.regime))
            own = scale.midmean(after) - scale.midmean(before) if before else 0
            if own >= max(self._min_loss, loss / 4):
                alert.found_in, loss = "own_levels", own
        alert.value = self._worsened(alert.baseline, loss)

    def _step_in(
        self,
        levels: Sequence[float],
        recent: Sequence[float],
        sigma: float,
        hosts: peers.HostFit | None = None,
    ) -> steps.LevelShift | None:
        """The confirmed step in a regime's levels, if there is one."""
        limits, doubt, tonight = self._limits, self._doubt(_ALERT_DOUBT, hosts), levels[-1]
        if not steps.may_have_stepped(levels, sigma * doubt, self._min_loss, limits.step_evidence):
            return None
        step = steps.likeliest_step(levels, sigma, doubt, self.memory.fewest_before_step)
        if step is None or abs(tonight - step.new) >= abs(tonight - step.old):
            return None
        if step.loss < 0:
            return step if self._is_confirmed(step, _IMPROVEMENT_PATIENCE) else None
        # A run of nights on the slower hosts is no step, though some are the worst yet.
        margin = 2 * self._hosts.sigma if self._hosts and not hosts else 0
        is_news = steps.stands_out(recent, step.nights, limits.confirm_nights, step.loss, margin)
        if not (is_news or self._has_first_rules):
            return None
        return step if self._is_confirmed(step, 1) else None

    def _own_step(self, sigma: float) -> steps.LevelShift | None:
        """A loss that shows once the hosts' part is taken out."""
        if not (hosts := self._hosts):
            return None
        own = self._own_levels(self.memory.regime, hosts)
        step = self._step_in(own, own, hosts.sigma, hosts)
        if step is None or step.loss < 0 or step.evidence < self._evidence_for_a_fit():
            return None
        before = uneven.Distribution(self._levels[: -step.nights], sigma, self._min_loss)
        seen = before.evidence(self._levels[-step.nights :], [step.loss])[0, -1]
        return step if seen >= _OWN_WORD else None

    def _uneven_step(self, sigma: float) -> steps.LevelShift | None:
        """A loss that moves all of a series' levels, whether or not its peers share it."""
        if self._has_first_rules:
            return None
        step = uneven.likeliest_loss(self._levels, sigma, self._min_loss)
        if step is None or step.nights < _FIT_PATIENCE * self._limits.confirm_nights:
            return None
        return step if step.evidence >= self._evidence_for_a_fit() else None

    def _evidence_for_a_fit(self) -> float:
        is_clear = self._hosts is not None and self._hosts.is_clear
        return self._limits.step_evidence * (1 if is_clear else _FIT_PATIENCE)

    def _is_confirmed(self, step: steps.LevelShift, patience: int) -> bool:
        return (
            abs(step.loss) >= self._min_loss
            and step.nights >= patience * self._limits.confirm_nights
            and step.evidence >= patience * self._limits.step_evidence
        )

    def _follow_drift(self, sigma: float) -> None:
        """Hold the running median against the regime's best, which no window forgets."""
        memory = self.memory
        if len(memory.regime) < _DRIFT_NIGHTS:
            return
        recent = memory.regime[-_DRIFT_NIGHTS:]
        now = Night(recent[len(recent) // 2].id, median([night.value for night in recent]))
        if memory.best is None or self._level(now.value) <= self._level(memory.best.value):
            memory.best = now
        best = memory.best
        allowed = max(
            loss_of(self._limits.drift_pct), self._min_loss, self._limits.suspect_sigmas * sigma
        )
        if self._level(now.value) - self._level(best.value) > allowed and not memory.alerts:
            alert = self._open("drift", _DRIFT_NIGHTS)
            alert.baseline, alert.last_good = best.value, best.id

    def _open_at_once(self, tonight: Judgement, rerun: Rerun | None) -> None:
        """Open an alert on the word of one night, where that is enough."""
        memory = self.memory
        value = memory.regime[-1].value
        has_baseline = tonight.baseline is not None and not tonight.provisional
        if rerun and rerun.cause == "build" and rerun.ratio and has_baseline:
            if rerun.against_build in {alert.good_build for alert in memory.alerts}:
                return
            alert = self._open("rerun", self._nights_of_build())
            alert.last_good, alert.good_build = rerun.against, rerun.against_build
            alert.value = self._worsened(alert.baseline, -math.log(rerun.ratio))
        elif has_baseline and (nights := self._nights_collapsed(tonight.missed, rerun)):
            self._open("collapse", nights)
        elif self._past_floor(value) and not memory.alerts and not memory.floor_waived:
            self._open("floor", 1)

    def _nights_of_build(self) -> int:
        """How many nights in a row have run tonight's build, short of the regime's first."""
        *earlier, tonight = self.memory.regime
        same = takewhile(lambda night: night.build == tonight.build, reversed(earlier[1:]))
        return 1 + len(list(same)) if tonight.build else 1

    def _nights_collapsed(self, missed: float | None, rerun: Rerun | None) -> int:
        """The nights of a collapse that is beyond doubt; 0 if there is none."""
        if missed is None or (rerun and rerun.cause == "noise"):
            return 0
        usual, kept = self._level(missed), 1 - self._limits.collapse_pct / 100
        fallen = [math.exp(min(usual - level, 0)) < kept for level in self._levels[1:][-2:]]
        if self._has_first_rules or not fallen[-1]:
            return int(fallen[-1])
        if missed <= 0:
            return 0  # No value is a share of zero, so any would be a collapse.
        if fallen == [True, True] and steps.stands_out(
            self.memory.recent, 2, 2, self._levels[-1] - usual
        ):
            return 2
        largest_move = max(self.memory.moves[:-1], default=0)
        is_repeated = rerun is not None and rerun.repeated
        return int(is_repeated or self._levels[-1] - usual > _UNHEARD_OF * largest_move)

    def _open(self, kind: AlertKind, nights: int) -> Alert:
        """Open an alert whose bad nights are the last `nights`, and start a regime with them."""
        before, after = self.memory.regime[:-nights], self.memory.regime[-nights:]
        value = median([night.value for night in after])
        alert = Alert(
            kind,
            first_bad=after[0].id,
            raised=after[-1].id,
            last_good=before[-1].id if before else None,
            baseline=median([night.value for night in before] or [self._limits.floor or 0.0]),
            value=value,
            nights_bad=nights,
            before=before,
        )
        self.memory.alerts.append(alert)
        self._start_regime(after)
        return alert

    def _start_regime(self, nights: list[Night]) -> None:
        self.memory.regime = nights[-WINDOW_NIGHTS:]
        self.memory.fewest_before_step = min(len(nights), FEWEST_BEFORE_STEP)
        self.memory.best = None
        self._levels = [self._level(night.value) for night in self.memory.regime]

    def _recover(self, sigma: float | None, build: str, rerun: Rerun | None) -> list[Alert]:
        """Close the oldest alert whose baseline is back, and all newer ones with it."""
        memory = self.memory
        for index, alert in enumerate(memory.alerts):
            is_mended = self._build_is_mended(alert, build, rerun)
            if nights := 1 if is_mended else self._nights_recovered(alert, sigma):
                memory.alerts, recovered = memory.alerts[:index], memory.alerts[index:]
                self._start_regime(alert.before + memory.regime[-nights:])
                return recovered
        return []

    def _build_is_mended(self, alert: Alert, build: str, rerun: Rerun | None) -> bool:
        """What only a rerun could show to be slower, nights alone may take weeks to clear."""
        if not alert.good_build or build == alert.good_build:
            return bool(alert.good_build)
        if not rerun or rerun.cause != "noise" or rerun.against_build != alert.good_build:
            return False
        slow_ratio = math.exp(self._level(alert.baseline) - self._level(alert.value))
        return (rerun.ratio_low or 0) > slow_ratio and (rerun.ratio or 0) > math.sqrt(slow_ratio)

    def _nights_recovered(self, alert: Alert, sigma: float | None) -> int:
        """For how many nights an alert's series has been well again; 0 if it is not."""
        if self._past_floor(self.memory.regime[-1].value) and not self.memory.floor_waived:
            return 0
        if alert.kind == "floor":
            return 1
        if sigma is None:
            return 0
        if alert.found_in != "levels":
            return self._nights_recovered_unevenly(alert, sigma)
        good, bad = self._level(alert.baseline), self._level(alert.value)
        halfway = self._halfway(alert)
        if self._levels[-1] > halfway:
            return 0
        if alert.kind == "collapse" and alert.nights_bad == 2:
            return 1  # It was one wild night. Any loss that remains is a step to be confirmed.
        near_enough = min(halfway, good + max(self._min_loss, sigma))
        cautious = sigma * self._doubt(_ALERT_DOUBT)
        # An alert that one night opened can be closed by one night.
        fewest = min(self._limits.confirm_nights, math.ceil(alert.nights_bad / 2))
        for nights in range(fewest, min(len(self._levels), alert.nights_bad - 1) + 1):
            recent = self._levels[-nights:]
            found = steps.evidence(recent, old=bad, new=good, sigma=cautious)
            is_back = max(recent[0], median(recent)) <= near_enough
            if is_back and found >= self._limits.step_evidence:
                return nights
        return 0

    def _nights_recovered_unevenly(self, alert: Alert, sigma: float) -> int:
        needed = self._limits.step_evidence
        hosts = self._hosts if alert.found_in == "own_levels" else None
        loss = self._level(alert.value) - self._level(alert.baseline)
        most = min(len(self._levels), alert.nights_bad - 1, steps.LOOK_BACK_NIGHTS)
        levels = [self._level(night.value) for night in alert.before]
        before = uneven.Distribution(levels, sigma, self._min_loss)
        if alert.found_in == "distribution" and alert.nights_bad == len(self._levels):
            # First nights that were all on slow hosts made the loss look larger than it is.
            loss = before.refit(self._levels, loss, self._min_loss)
            alert.value = self._worsened(alert.baseline, loss)
        still_lost = before.evidence(self._levels[-most:], [loss])[0]
        own_before = self._own_levels(alert.before, hosts) if hosts else []
        for nights in range(self._limits.confirm_nights, most + 1):
            found = -still_lost[nights - 1]
            if hosts and own_before and found >= _OWN_WORD:
                good, own = (
                    median(own_before),
                    self._own_levels(self.memory.regime[-nights:], hosts),
                )
                cautious = hosts.sigma * self._doubt(_ALERT_DOUBT, hosts)
                if median(own) <= good + max(self._min_loss, hosts.sigma):
                    found = max(
                        found, steps.evidence(own, old=good + loss, new=good, sigma=cautious)
                    )
            if found >= needed:
                return nights
        return 0
