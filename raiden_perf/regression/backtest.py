"""Replaying the detector over a whole history, as if each night had come in its turn."""

from collections.abc import Iterable
from typing import NamedTuple

from raiden_perf.regression.detector import Detector, Rerun
from raiden_perf.regression.memory import Night
from raiden_perf.regression.scale import change_pct
from raiden_perf.regression.verdicts import AlertKind


class Raised(NamedTuple):
    """An alert as it was raised. Nights are named by their ids."""

    kind: AlertKind
    first_bad: int
    raised: int
    change_pct: float | None
    recovered: int | None = None


def replay(detector: Detector, nights: Iterable[tuple[Night, Rerun | None]]) -> list[Raised]:
    """The alerts that a series' nights raise, oldest first."""
    raised: list[Raised] = []
    places: dict[int, int] = {}
    for night, rerun in nights:
        outcome = detector.observe(night, rerun)
        for alert in outcome.recovered:
            place = places.pop(alert.first_bad)
            raised[place] = raised[place]._replace(recovered=night.id)
        if opened := outcome.opened:
            places[opened.first_bad] = len(raised)
            change = change_pct(opened.value, opened.baseline)
            raised.append(Raised(opened.kind, opened.first_bad, night.id, change))
    return raised
