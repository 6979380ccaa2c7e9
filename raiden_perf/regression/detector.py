"""The detector: takes a series' nights in order, and judges each from those before it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from raiden_perf.model.limits import SeriesLimits
from raiden_perf.regression import scale, steps
from raiden_perf.regression.memory import FEWEST_BEFORE_STEP, RULES_VERSION, Alert, Memory, Night
from raiden_perf.regression.opening import follow_drift, follow_step, open_at_once
from raiden_perf.regression.recovery import recover
from raiden_perf.regression.scale import loss_of, median
from raiden_perf.regression.state import ALERT_DOUBT, SUSPECT_DOUBT, SeriesState
from raiden_perf.regression.verdicts import Judgement, Rerun

# Another harness measured an imported baseline, so small differences mean nothing.
_PROVISIONAL_LOSS = loss_of(10)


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
        self.higher_is_better = higher_is_better
        self._series = SeriesState(limits, self.memory, higher_is_better=higher_is_better)
        self._provisional = provisional

    def observe(
        self, night: Night, rerun: Rerun | None = None, rules: int = RULES_VERSION
    ) -> Observation:
        """Judge the next night."""
        series = self._series
        memory, sigma = series.memory, series.sigma()
        series.has_first_rules = rules == 1
        series.remember(night)
        recovered = recover(series, sigma, night.build, rerun)
        judgement = self._judge_alone(night, sigma)
        open_before = len(memory.alerts)
        is_refuted = self._is_refuted(judgement, rerun)
        if sigma is not None and not is_refuted:
            follow_step(series, judgement, sigma)
            follow_drift(series, sigma * series.doubt(ALERT_DOUBT))
        if len(memory.alerts) == open_before:
            open_at_once(series, judgement, rerun)
        if not series.limits.alerts:
            memory.alerts.clear()
            judgement.verdict, judgement.missed = "watched", None
        opened = memory.alerts[-1] if len(memory.alerts) > open_before else None
        if opened:
            judgement.missed = opened.baseline
        if memory.alerts:
            judgement = self._regressed(night, sigma, judgement.missed)
        if is_refuted and not opened:
            series.forget_tonight()
        return Observation(judgement, opened, recovered)

    def accept(self, count: int) -> Judgement:
        """Close the oldest open alerts as the new normal, and judge the last night again."""
        series = self._series
        memory, sigma = series.memory, series.sigma()
        del memory.alerts[:count]
        night = memory.regime[-1]
        memory.floor_waived = series.past_floor(night.value)
        if memory.alerts:
            return self._regressed(night, sigma, None)
        baseline = median([earlier.value for earlier in memory.regime])
        change = scale.change_pct(night.value, baseline)
        return Judgement("ok", len(memory.regime), baseline, change_pct=change, accepted=True)

    def _is_refuted(self, tonight: Judgement, rerun: Rerun | None) -> bool:
        """Whether reruns showed a drop to be noise, so that the night is evidence of nothing."""
        series = self._series
        is_noise = rerun is not None and rerun.cause == "noise" and tonight.missed is not None
        return is_noise and len(series.levels) > 1 and not series.has_first_rules

    def _judge_alone(self, night: Night, sigma: float | None) -> Judgement:
        """Hold tonight against the median of the regime's earlier nights."""
        series = self._series
        before = series.memory.regime[:-1]
        if sigma is not None and before:
            return self._against(night, median([each.value for each in before]), before, sigma)
        if not self._provisional:
            return Judgement("no_baseline", len(before))
        spread = scale.sigma_of_spread([series.level(value) for value in self._provisional])
        allowed = max(series.min_loss, _PROVISIONAL_LOSS, series.limits.suspect_sigmas * spread)
        judgement = self._within(night, median(self._provisional), len(self._provisional), allowed)
        judgement.provisional = True
        if judgement.verdict == "ok":
            judgement.verdict = "no_baseline"
        return judgement

    def _against(
        self, night: Night, baseline: float, before: Sequence[Night], sigma: float
    ) -> Judgement:
        series = self._series
        limits, nights, hosts = series.limits, len(before), series.hosts
        shifts = sorted(each.shift for each in before if each.shift is not None)
        if hosts and night.shift is not None and len(shifts) >= FEWEST_BEFORE_STEP:
            # Only hosts like those of two earlier nights are an excuse: a loss in every series
            # looks just like a slower host.
            shift = min(max(night.shift, shifts[1]), shifts[-2])
            expected = median(series.own_levels(before, hosts)) + hosts.slope * shift
            usual = median([series.level(each.value) for each in before])
            baseline, sigma = series.worsened(baseline, expected - usual), hosts.sigma
        else:
            hosts = None
        allowed = limits.suspect_sigmas * sigma * series.doubt(SUSPECT_DOUBT, hosts)
        judgement = self._within(night, baseline, nights, max(series.min_loss, allowed))
        judgement.for_hosts = hosts is not None
        detectable = steps.smallest_step(
            sigma * series.doubt(ALERT_DOUBT, hosts),
            nights=limits.confirm_nights,
            nights_before=nights,
            needed=limits.step_evidence,
        )
        judgement.noise_pct = 100 * sigma
        judgement.detectable_pct = -100 * math.expm1(-max(series.min_loss, detectable))
        return judgement

    def _within(self, night: Night, baseline: float, nights: int, allowed: float) -> Judgement:
        series = self._series
        is_bad = series.level(night.value) - series.level(baseline) > allowed
        return Judgement(
            verdict="suspect" if is_bad else "ok",
            nights_used=nights,
            baseline=baseline,
            limit=series.worsened(baseline, allowed),
            change_pct=scale.change_pct(night.value, baseline),
            missed=baseline if is_bad else None,
        )

    def _regressed(self, night: Night, sigma: float | None, missed: float | None) -> Judgement:
        """Hold tonight against the baseline that the oldest open alert left."""
        series = self._series
        alert = series.memory.alerts[0]
        if sigma is not None and alert.before:
            judgement = self._against(night, alert.baseline, alert.before, sigma)
        else:
            change = scale.change_pct(night.value, alert.baseline)
            judgement = Judgement("regressed", len(alert.before), alert.baseline, change_pct=change)
        judgement.recovering = judgement.verdict == "ok" and self._is_past_halfway(alert, night)
        judgement.verdict, judgement.alert_kind, judgement.missed = "regressed", alert.kind, missed
        return judgement

    def _is_past_halfway(self, alert: Alert, night: Night) -> bool:
        series = self._series
        return series.level(night.value) < series.halfway(alert) and not series.past_floor(
            night.value
        )
