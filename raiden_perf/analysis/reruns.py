"""Choosing what to rerun before a lease ends, and recording what the reruns showed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from raiden_perf.analysis.nights import judge_series
from raiden_perf.model.cases import BASELINES
from raiden_perf.model.limits import Limits
from raiden_perf.model.results import Better
from raiden_perf.model.series import Slot
from raiden_perf.model.software import Changes, Software, changes_between
from raiden_perf.regression.cause import CLEARED_LOSS, Diagnosis, Reruns, diagnose
from raiden_perf.regression.comparison import Comparison, Paired
from raiden_perf.regression.scale import loss_between
from raiden_perf.regression.steps import LOOK_BACK_NIGHTS
from raiden_perf.store import Store, verdicts
from raiden_perf.store.alerts import AlertRow, read_alerts, save_alert
from raiden_perf.store.outcomes import cut_short
from raiden_perf.store.results import read_software
from raiden_perf.store.runs import slot_of
from raiden_perf.store.verdict_rows import JudgedNight, Measurement

#: One build's reruns: for each slot, its value in each round.
Rounds = Mapping[Slot, Mapping[int, float]]

# A night vouches for a new build if it is this much noise clear of a slowdown worth finding.
_VOUCHING_SIGMAS = 2


@dataclass(frozen=True)
class Suspect:
    """A night that is worth rerunning."""

    measurement_id: int
    series_id: int
    series: str
    pool: str
    slot: Slot
    better: Better
    verdict: str
    value: float
    baseline: float
    #: False for a night within its limits, but too noisy to vouch for or clear its new build.
    dropped: bool
    build: str
    last_good_id: int | None
    last_good_build: str
    #: The framework's own copy, which the same case measures.
    control: Slot | None
    software: Software
    last_good_software: Software

    @property
    def changes(self) -> Changes:
        return changes_between(self.last_good_software, self.software)

    @property
    def build_changed(self) -> bool:
        """Whether running the last good build again may change what the case loads."""
        return self.build != self.last_good_build and bool(self.changes)


@dataclass(frozen=True)
class Confirmation(Diagnosis):
    suspect: Suspect


def suspects(store: Store, run_id: str, pool: str) -> list[Suspect]:
    """A judged night's series that want a rerun and have not had one, most urgent first."""
    with store.read() as connection:
        nights = verdicts.nights_of_run(connection, run_id, pool)
        measured = {slot_of(night) for night in nights}
        alerts = [alert for alert in read_alerts(connection, state="open") if alert.pool == pool]
        found = [
            _suspect(connection, night, _last_good_night(connection, night, alerts), measured)
            for night in sorted(filter(_is_doubtful, nights), key=_urgency, reverse=True)
            if night.missed is not None
            or night.verdict == "ok"
            or _may_be_mended(connection, night, alerts)
        ]
    return [suspect for suspect in found if suspect.dropped or suspect.build_changed]


def diagnose_suspects(
    found: Sequence[Suspect],
    new: Rounds,
    old: Rounds,
    limits: Limits,
    old_software: Mapping[Slot, Software] | None = None,
    out_of: int = 0,
) -> list[Confirmation]:
    """Say what the rounds so far show of each suspect.

    `old_software` is what the old build's rounds loaded. The intervals are corrected for `out_of`
    series, by default those given.
    """
    findings = []
    for suspect in found:
        control = None
        if suspect.control is not None and suspect.control in new and suspect.control in old:
            control = Paired(new[suspect.control], old[suspect.control], suspect.better)
        old_arm = (old_software or {}).get(suspect.slot, suspect.last_good_software)
        reruns = Reruns(
            suspect.better,
            suspect.baseline,
            suspect.value,
            suspect.dropped,
            suspect.changes,
            new.get(suspect.slot, {}),
            old.get(suspect.slot, {}),
            control,
            between_arms=changes_between(old_arm, suspect.software),
            in_both_arms=changes_between(suspect.last_good_software, old_arm),
        )
        min_effect_pct = limits.for_series(suspect.series).min_effect_pct
        diagnosis = diagnose(reruns, out_of=out_of or len(found), min_effect_pct=min_effect_pct)
        findings.append(Confirmation(**vars(diagnosis), suspect=suspect))
    return findings


def record_confirmations(store: Store, limits: Limits, findings: Sequence[Confirmation]) -> None:
    """Store the findings. A slower build makes its series `regressed` tonight."""
    series_ids = {finding.suspect.series_id for finding in findings}
    with store.write() as connection:
        verdicts.save_confirmations(connection, [_row(finding) for finding in findings])
        verdicts.forget_states(
            connection, [each.suspect.series_id for each in findings if _may_change_verdict(each)]
        )
        for alert in read_alerts(connection, series_ids=series_ids, state="open"):
            save_alert(connection, alert.id, {"explained": False})
        chosen = [row for row in verdicts.series_in(connection, None, None) if row.id in series_ids]
    judge_series(store, limits, chosen)


def _may_change_verdict(finding: Confirmation) -> bool:
    """A refuted drop is no evidence on later nights, and a repeated one may be a collapse."""
    may_clear_alert = finding.cause == "noise" and finding.suspect.verdict == "regressed"
    is_settled_drop = finding.suspect.dropped and finding.cause != "unknown"
    return finding.proved_slower or may_clear_alert or is_settled_drop


def _expected(night: JudgedNight) -> float:
    expected = night.baseline if night.missed is None else night.missed
    assert expected is not None, "a night with known noise has a baseline"
    return expected


def _loss(night: JudgedNight) -> float:
    return loss_between(night.value, _expected(night), higher_is_better=night.better == "higher")


def _is_doubtful(night: JudgedNight) -> bool:
    if night.cause or night.provisional or night.noise_pct is None:
        return False
    if night.missed is not None:
        return True
    margin = _VOUCHING_SIGMAS * night.noise_pct / 100
    if night.verdict == "regressed":
        return _loss(night) < margin
    # The framework's own copies are controls, and clearing them too would blunt every interval.
    return night.engine not in BASELINES and _loss(night) + margin > CLEARED_LOSS


def _may_be_mended(
    connection: sa.Connection, night: JudgedNight, open_alerts: Sequence[AlertRow]
) -> bool:
    """Whether a series that a rerun found slower has a new build tonight."""
    if not any(a.series_id == night.series_id and a.kind == "rerun" for a in open_alerts):
        return False
    previous = verdicts.nights_before(connection, night.series_id, night.measured_at, 1)
    return any(each.build != night.build for each in previous)


def _urgency(night: JudgedNight) -> tuple[bool, float]:
    return night.missed is not None, _loss(night) / (night.noise_pct or 1)


def _suspect(
    connection: sa.Connection,
    night: JudgedNight,
    last_good: Measurement | None,
    measured: set[Slot],
) -> Suspect:
    software = read_software(connection, [each.id for each in (night, last_good) if each])
    slot = slot_of(night)
    copies = () if slot.engine in BASELINES else BASELINES
    controls = (slot.model_copy(update={"engine": engine}) for engine in copies)
    return Suspect(
        measurement_id=night.id,
        series_id=night.series_id,
        series=night.name,
        pool=night.pool,
        slot=slot,
        better=night.better,
        verdict=night.verdict,
        value=night.value,
        baseline=_expected(night),
        dropped=night.missed is not None,
        build=night.build,
        last_good_id=last_good.id if last_good else None,
        last_good_build=last_good.build if last_good else "",
        control=next((control for control in controls if control in measured), None),
        software=software[night.id],
        last_good_software=software[last_good.id] if last_good else Software(),
    )


def _last_good_night(
    connection: sa.Connection, night: JudgedNight, open_alerts: Sequence[AlertRow]
) -> Measurement | None:
    """The newest night with no bad news, preferring one whose build is above suspicion."""
    for alert in open_alerts:
        is_recheck = alert.series_id == night.series_id and night.missed is None
        if alert.last_good_id and (
            alert.raised_id == night.id or (is_recheck and alert.kind == "rerun")
        ):
            return verdicts.read_measurements(connection, [alert.last_good_id])[alert.last_good_id]
    earlier = verdicts.nights_before(
        connection, night.series_id, night.measured_at, LOOK_BACK_NIGHTS
    )
    known = read_alerts(connection, series_ids=[night.series_id])
    standing = next((each for each in reversed(known) if each.state in ("open", "accepted")), None)
    good = [each for each in earlier if _is_reference(each, standing)]
    doubted = {each.build for each in earlier if each.cause == "unknown"}
    doubted |= {alert.first_bad_build for alert in open_alerts if _blames_build(alert)}
    # A build that has had only nights without their reruns was never put to the test.
    unconfirmed = cut_short(connection, night.pool)
    tested = {each.build for each in earlier if each.run_id not in unconfirmed}
    doubted |= {each.build for each in earlier} - tested
    doubted -= {each.build for each in earlier if each.cause == "noise" or each.proved_slower}
    best = next((each for each in good if each.build not in doubted), good[0] if good else None)
    if best and night.missed is not None and standing is None:
        return verdicts.cleared_night(connection, night.series_id, best)
    return best


def _blames_build(alert: AlertRow) -> bool:
    is_new = alert.first_bad_build != alert.last_good_build
    return alert.kind == "rerun" or (alert.cause == "build" and is_new)


def _is_reference(night: JudgedNight, standing: AlertRow | None) -> bool:
    """Whether later nights may be held against this one, given the newest alert that stands."""
    if standing and night.measured_at <= standing.raised_at:
        # A loss that has been reported, or accepted, must not be measured into another alert.
        return bool(standing.first_bad_at <= night.measured_at)
    # The first bad night of a slower build is the level that later nights are held against.
    return night.missed is None or bool(night.proved_slower)


def _row(finding: Confirmation) -> dict[str, object]:
    compared = finding.compared or Comparison(finding.rounds, "inconclusive")
    return {
        "measurement_id": finding.suspect.measurement_id,
        "cause": finding.cause,
        "reason": finding.reason,
        "software_changes": finding.software_changes,
        "proved_slower": finding.proved_slower,
        "against_id": finding.suspect.last_good_id,
        "against_build": finding.suspect.last_good_build,
        "ratio": compared.ratio,
        "ratio_low": compared.low,
        "ratio_high": compared.high,
        "rounds": finding.rounds,
        "created_at": datetime.now(UTC),
    }
