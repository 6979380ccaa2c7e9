"""When a series gets an alert: for a step, for a drift, or on the word of one night."""

import math
from collections.abc import Sequence
from itertools import takewhile

from raiden_perf.regression import peers, scale, steps, uneven
from raiden_perf.regression.memory import Alert, Night
from raiden_perf.regression.scale import loss_of, median
from raiden_perf.regression.state import ALERT_DOUBT, OWN_WORD, SeriesState
from raiden_perf.regression.verdicts import Judgement, Rerun

_DRIFT_NIGHTS = 20
# A lucky streak that became the baseline would make the return to normal a regression.
_IMPROVEMENT_PATIENCE = 2
# A slope on the hosts, or a distribution with several levels, fits more by chance than one level.
_FIT_PATIENCE = 2
#: A collapse needs no second night if it is this many times the series' largest move.
_UNHEARD_OF = 20


def follow_step(series: SeriesState, tonight: Judgement, sigma: float) -> None:
    """Start a new regime at a confirmed step, with an alert if it is for the worse."""
    own = _own_step(series, sigma)
    plain = None if own else _step_in(series, series.levels, series.memory.recent, sigma)
    if (step := own or plain or _uneven_step(series, sigma)) is None:
        return
    levels, alerts, after = (
        series.levels,
        series.memory.alerts,
        series.memory.regime[-step.nights :],
    )
    follows_alert = alerts and len(levels) - step.nights < steps.LOOK_BACK_NIGHTS
    if step.loss < 0:
        tonight.verdict = "improved"
        series.start_regime(after)
    elif follows_alert and steps.is_slope(levels, step, sigma):
        # The slide that raised the last alert goes on: it is still one regression.
        alerts[-1].value = median([night.value for night in after])
        series.start_regime(after)
    else:
        alert = series.open_alert("step", step.nights)
        if series.hosts or not plain:
            _size_by_hosts(series, alert, step)


def _size_by_hosts(series: SeriesState, alert: Alert, step: steps.LevelShift) -> None:
    """Medians would give the difference between two kinds of host as much as the loss."""
    alert.found_in, loss = "distribution", step.loss
    if hosts := series.hosts:
        before, after = (series.own_levels(n, hosts) for n in (alert.before, series.memory.regime))
        own = scale.midmean(after) - scale.midmean(before) if before else 0
        if own >= max(series.min_loss, loss / 4):
            alert.found_in, loss = "own_levels", own
    alert.value = series.worsened(alert.baseline, loss)


def _step_in(
    series: SeriesState,
    levels: Sequence[float],
    recent: Sequence[float],
    sigma: float,
    hosts: peers.HostFit | None = None,
) -> steps.LevelShift | None:
    """The confirmed step in a regime's levels, if there is one."""
    limits, doubt, tonight = series.limits, series.doubt(ALERT_DOUBT, hosts), levels[-1]
    if not steps.may_have_stepped(levels, sigma * doubt, series.min_loss, limits.step_evidence):
        return None
    step = steps.likeliest_step(levels, sigma, doubt, series.memory.fewest_before_step)
    if step is None or abs(tonight - step.new) >= abs(tonight - step.old):
        return None
    if step.loss < 0:
        return step if _is_confirmed(series, step, _IMPROVEMENT_PATIENCE) else None
    # A run of nights on the slower hosts is no step, though some are the worst yet.
    margin = 2 * series.hosts.sigma if series.hosts and not hosts else 0
    is_news = steps.stands_out(recent, step.nights, limits.confirm_nights, step.loss, margin)
    if not (is_news or series.has_first_rules):
        return None
    return step if _is_confirmed(series, step, 1) else None


def _own_step(series: SeriesState, sigma: float) -> steps.LevelShift | None:
    """A loss that shows once the hosts' part is taken out."""
    if not (hosts := series.hosts):
        return None
    own = series.own_levels(series.memory.regime, hosts)
    step = _step_in(series, own, own, hosts.sigma, hosts)
    if step is None or step.loss < 0 or step.evidence < _evidence_for_a_fit(series):
        return None
    before = uneven.Distribution(series.levels[: -step.nights], sigma, series.min_loss)
    seen = before.evidence(series.levels[-step.nights :], [step.loss])[0, -1]
    return step if seen >= OWN_WORD else None


def _uneven_step(series: SeriesState, sigma: float) -> steps.LevelShift | None:
    """A loss that moves all of a series' levels, whether or not its peers share it."""
    if series.has_first_rules:
        return None
    step = uneven.likeliest_loss(series.levels, sigma, series.min_loss)
    if step is None or step.nights < _FIT_PATIENCE * series.limits.confirm_nights:
        return None
    return step if step.evidence >= _evidence_for_a_fit(series) else None


def _evidence_for_a_fit(series: SeriesState) -> float:
    is_clear = series.hosts is not None and series.hosts.is_clear
    return series.limits.step_evidence * (1 if is_clear else _FIT_PATIENCE)


def _is_confirmed(series: SeriesState, step: steps.LevelShift, patience: int) -> bool:
    return (
        abs(step.loss) >= series.min_loss
        and step.nights >= patience * series.limits.confirm_nights
        and step.evidence >= patience * series.limits.step_evidence
    )


def follow_drift(series: SeriesState, sigma: float) -> None:
    """Hold the running median against the regime's best, which no window forgets."""
    memory = series.memory
    if len(memory.regime) < _DRIFT_NIGHTS:
        return
    recent = memory.regime[-_DRIFT_NIGHTS:]
    now = Night(recent[len(recent) // 2].id, median([night.value for night in recent]))
    if memory.best is None or series.level(now.value) <= series.level(memory.best.value):
        memory.best = now
    best = memory.best
    allowed = max(
        loss_of(series.limits.drift_pct), series.min_loss, series.limits.suspect_sigmas * sigma
    )
    if series.level(now.value) - series.level(best.value) > allowed and not memory.alerts:
        alert = series.open_alert("drift", _DRIFT_NIGHTS)
        alert.baseline, alert.last_good = best.value, best.id


def open_at_once(series: SeriesState, tonight: Judgement, rerun: Rerun | None) -> None:
    """Open an alert on the word of one night, where that is enough."""
    memory = series.memory
    value = memory.regime[-1].value
    has_baseline = tonight.baseline is not None and not tonight.provisional
    if rerun and rerun.cause == "build" and rerun.ratio and has_baseline:
        if rerun.against_build in {alert.good_build for alert in memory.alerts}:
            return
        alert = series.open_alert("rerun", _nights_of_build(series))
        alert.last_good, alert.good_build = rerun.against, rerun.against_build
        alert.value = series.worsened(alert.baseline, -math.log(rerun.ratio))
    elif has_baseline and (nights := _nights_collapsed(series, tonight.missed, rerun)):
        series.open_alert("collapse", nights)
    elif series.past_floor(value) and not memory.alerts and not memory.floor_waived:
        series.open_alert("floor", 1)


def _nights_of_build(series: SeriesState) -> int:
    """How many nights in a row have run tonight's build, short of the regime's first."""
    *earlier, tonight = series.memory.regime
    same = takewhile(lambda night: night.build == tonight.build, reversed(earlier[1:]))
    return 1 + len(list(same)) if tonight.build else 1


def _nights_collapsed(series: SeriesState, missed: float | None, rerun: Rerun | None) -> int:
    """The nights of a collapse that is beyond doubt; 0 if there is none."""
    if missed is None or (rerun and rerun.cause == "noise"):
        return 0
    usual, kept = series.level(missed), 1 - series.limits.collapse_pct / 100
    fallen = [math.exp(min(usual - level, 0)) < kept for level in series.levels[1:][-2:]]
    if series.has_first_rules or not fallen[-1]:
        return int(fallen[-1])
    if missed <= 0:
        return 0  # No value is a share of zero, so any would be a collapse.
    if fallen == [True, True] and steps.stands_out(
        series.memory.recent, 2, 2, series.levels[-1] - usual
    ):
        return 2
    largest_move = max(series.memory.moves[:-1], default=0)
    is_repeated = rerun is not None and rerun.repeated
    return int(is_repeated or series.levels[-1] - usual > _UNHEARD_OF * largest_move)
