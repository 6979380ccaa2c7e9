"""When an alert's series is well again."""

import math

from raiden_perf.regression import steps, uneven
from raiden_perf.regression.memory import Alert
from raiden_perf.regression.scale import median
from raiden_perf.regression.state import ALERT_DOUBT, OWN_WORD, SeriesState
from raiden_perf.regression.verdicts import Rerun


def recover(
    series: SeriesState, sigma: float | None, build: str, rerun: Rerun | None
) -> list[Alert]:
    """Close the oldest alert whose baseline is back, and all newer ones with it."""
    memory = series.memory
    for index, alert in enumerate(memory.alerts):
        is_mended = _build_is_mended(series, alert, build, rerun)
        if nights := 1 if is_mended else _nights_recovered(series, alert, sigma):
            memory.alerts, recovered = memory.alerts[:index], memory.alerts[index:]
            series.start_regime(alert.before + memory.regime[-nights:])
            return recovered
    return []


def _build_is_mended(series: SeriesState, alert: Alert, build: str, rerun: Rerun | None) -> bool:
    """What only a rerun could show to be slower, nights alone may take weeks to clear."""
    if not alert.good_build or build == alert.good_build:
        return bool(alert.good_build)
    if not rerun or rerun.cause != "noise" or rerun.against_build != alert.good_build:
        return False
    slow_ratio = math.exp(series.level(alert.baseline) - series.level(alert.value))
    return (rerun.ratio_low or 0) > slow_ratio and (rerun.ratio or 0) > math.sqrt(slow_ratio)


def _nights_recovered(series: SeriesState, alert: Alert, sigma: float | None) -> int:
    """For how many nights an alert's series has been well again; 0 if it is not."""
    if series.past_floor(series.memory.regime[-1].value) and not series.memory.floor_waived:
        return 0
    if alert.kind == "floor":
        return 1
    if sigma is None:
        return 0
    if alert.found_in != "levels":
        return _nights_recovered_unevenly(series, alert, sigma)
    good, bad = series.level(alert.baseline), series.level(alert.value)
    halfway = series.halfway(alert)
    if series.levels[-1] > halfway:
        return 0
    if alert.kind == "collapse" and alert.nights_bad == 2:
        return 1  # It was one wild night. Any loss that remains is a step to be confirmed.
    near_enough = min(halfway, good + max(series.min_loss, sigma))
    cautious = sigma * series.doubt(ALERT_DOUBT)
    # An alert that one night opened can be closed by one night.
    fewest = min(series.limits.confirm_nights, math.ceil(alert.nights_bad / 2))
    for nights in range(fewest, min(len(series.levels), alert.nights_bad - 1) + 1):
        recent = series.levels[-nights:]
        found = steps.evidence(recent, old=bad, new=good, sigma=cautious)
        is_back = max(recent[0], median(recent)) <= near_enough
        if is_back and found >= series.limits.step_evidence:
            return nights
    return 0


def _nights_recovered_unevenly(series: SeriesState, alert: Alert, sigma: float) -> int:
    needed = series.limits.step_evidence
    hosts = series.hosts if alert.found_in == "own_levels" else None
    loss = series.level(alert.value) - series.level(alert.baseline)
    most = min(len(series.levels), alert.nights_bad - 1, steps.LOOK_BACK_NIGHTS)
    levels = [series.level(night.value) for night in alert.before]
    before = uneven.Distribution(levels, sigma, series.min_loss)
    if alert.found_in == "distribution" and alert.nights_bad == len(series.levels):
        # First nights that were all on slow hosts made the loss look larger than it is.
        loss = before.refit(series.levels, loss, series.min_loss)
        alert.value = series.worsened(alert.baseline, loss)
    still_lost = before.evidence(series.levels[-most:], [loss])[0]
    own_before = series.own_levels(alert.before, hosts) if hosts else []
    for nights in range(series.limits.confirm_nights, most + 1):
        found = -still_lost[nights - 1]
        if hosts and own_before and found >= OWN_WORD:
            good, own = (
                median(own_before),
                series.own_levels(series.memory.regime[-nights:], hosts),
            )
            cautious = hosts.sigma * series.doubt(ALERT_DOUBT, hosts)
            if median(own) <= good + max(series.min_loss, hosts.sigma):
                found = max(found, steps.evidence(own, old=good + loss, new=good, sigma=cautious))
        if found >= needed:
            return nights
    return 0
