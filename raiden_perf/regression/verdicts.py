"""What the detector says about a night, and how to say it in one sentence."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from raiden_perf.model.limits import NOISY_PCT
from raiden_perf.model.runs import Cause
from raiden_perf.model.words import counted

Verdict = Literal["no_baseline", "ok", "improved", "suspect", "regressed", "watched"]
AlertKind = Literal["step", "drift", "collapse", "floor", "rerun"]


@dataclass(slots=True)
class Judgement:
    """A verdict with its reasons. Values are in the series' own unit."""

    verdict: Verdict
    nights_used: int
    baseline: float | None = None
    #: The value beyond which one night is suspect.
    limit: float | None = None
    change_pct: float | None = None
    noise_pct: float | None = None
    #: The smallest loss of speed that is confirmed within `confirm_nights`.
    detectable_pct: float | None = None
    #: The baseline was imported, not measured on this pool.
    provisional: bool = False
    #: The value that tonight fell short of, if it brought bad news of its own. Under an open
    #: alert this is the level that the series had fallen to, not the baseline.
    missed: float | None = None
    alert_kind: AlertKind | None = None
    #: Under an open alert, tonight is nearer to the old baseline than to the bad level.
    recovering: bool = False
    #: Someone accepted this night's level as the new baseline.
    accepted: bool = False
    #: The baseline is the one for hosts as fast as tonight's.
    for_hosts: bool = False


_WHY_REGRESSED: dict[AlertKind, str] = {
    "step": "since a confirmed step",
    "drift": "after a gradual drift",
    "collapse": "since a drop too large to be noise",
    "floor": "and past its floor",
    "rerun": "since a build that a rerun showed to be slower",
}


def _describe_change(change_pct: float | None) -> str:
    """Say a signed change as `12.3% below` or `4.0% above`."""
    if change_pct is None:
        return "away from"
    return f"{abs(change_pct):.1f}% {'below' if change_pct < 0 else 'above'}"


def sentence(judgement: Judgement) -> str:
    """Say a verdict and its reasons."""
    verdict, change = judgement.verdict, _describe_change(judgement.change_pct)
    adjusted = ", adjusted for tonight's hosts" * judgement.for_hosts
    nights = counted(judgement.nights_used, "night") + adjusted
    if judgement.accepted:
        return "OK: this level was accepted as the new baseline."
    if verdict == "watched":
        position = (
            f"{change} the median of {nights}" if judgement.nights_used else "no baseline yet"
        )
        return f"Watched without alerts: {position}."
    if judgement.provisional:
        opening = "Suspect" if verdict == "suspect" else "No baseline of its own yet"
        return f"{opening}: {change} a provisional, imported baseline."
    if verdict == "no_baseline":
        return f"No baseline yet: {nights} before this one."
    if not judgement.nights_used:
        return f"{verdict.capitalize()}: {change} its floor."
    position = f"{verdict.capitalize()}: {change} the median of {nights}"
    noise = "" if judgement.noise_pct is None else f" (noise {judgement.noise_pct:.1f}%)"
    if judgement.recovering:
        return f"{position}{noise}; tonight is better, and more such nights would close the alert."
    if judgement.alert_kind:
        return f"{position}, {_WHY_REGRESSED[judgement.alert_kind]}{noise}."
    if verdict == "suspect":
        return f"{position}, not confirmed{noise}."
    if verdict == "improved":
        return f"{position}, which starts a new baseline{noise}."
    reach = f"a lasting drop of {judgement.detectable_pct:.1f}% would show"
    opening = "Too noisy to tell" if (judgement.detectable_pct or 0) > NOISY_PCT else "OK"
    return f"{opening}: {change} the median of {nights}{noise}; {reach}."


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
