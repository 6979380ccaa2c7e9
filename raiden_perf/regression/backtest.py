"""Replaying the detector over a whole history, as if each night had come in its turn."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from raiden_perf.regression.detector import Detector
from raiden_perf.regression.memory import Night
from raiden_perf.regression.peers import Reading, shifts_of
from raiden_perf.regression.scale import change_pct, level_of
from raiden_perf.regression.verdicts import AlertKind, Rerun

#: Noise blurs a first bad night, so alerts that began this close together are one incident.
TOGETHER_NIGHTS = 2.5


class Raised(NamedTuple):
    """An alert as it was raised. Nights are named by their ids."""

    kind: AlertKind
    first_bad: int
    raised: int
    change_pct: float | None
    recovered: int | None = None
    #: Numbered from 1 within its pool.
    incident: int = 0


class History(NamedTuple):
    """A series of a pool, with its detector."""

    detector: Detector
    group: str
    #: Oldest first.
    nights: Sequence[tuple[Night, Rerun | None]]
    #: By its id, each night's number in the pool. Values with one number ran together.
    numbers: Mapping[int, int]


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


def replay_pool(pool: Mapping[str, History], *, together: bool = True) -> dict[str, list[Raised]]:
    """Each series' alerts. Unless they ran `together`, no series has peers."""
    readings = [
        Reading(
            name,
            history.group,
            history.numbers[night.id],
            level_of(night.value, higher_is_better=history.detector.higher_is_better),
        )
        for name, history in pool.items()
        for night, _ in history.nights
    ]
    shifts = iter(shifts_of(readings) if together else [None] * len(readings))
    alerts = {
        name: replay(
            history.detector,
            [(night._replace(shift=next(shifts)), rerun) for night, rerun in history.nights],
        )
        for name, history in pool.items()
    }
    _number_incidents(pool, alerts)
    return alerts


def _number_incidents(pool: Mapping[str, History], alerts: dict[str, list[Raised]]) -> None:
    """As a night does while no cause is known: the nearest incident that has not ended, or new."""
    spans: list[tuple[float, float]] = []
    in_order = sorted(
        (pool[name].numbers[alert.raised], pool[name].numbers[alert.first_bad], name, place)
        for name, own in alerts.items()
        for place, alert in enumerate(own)
    )
    for raised, first_bad, name, place in in_order:
        alert = alerts[name][place]
        ended = float("inf") if alert.recovered is None else pool[name].numbers[alert.recovered]
        near = [
            (abs(start - first_bad), number)
            for number, (start, end) in enumerate(spans)
            if abs(start - first_bad) <= TOGETHER_NIGHTS and end >= raised
        ]
        if not near:
            spans.append((first_bad, ended))
        number = min(near)[1] if near else len(spans) - 1
        spans[number] = (min(spans[number][0], first_bad), max(spans[number][1], ended))
        alerts[name][place] = alert._replace(incident=number + 1)
