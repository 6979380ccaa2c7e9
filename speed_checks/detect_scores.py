"""The detector's scores on a labelled corpus, and on series that it was not tuned on.

    python -m speed_checks.detect_scores ../shared/detection/injected

The corpus's own score.py, in the folder above it, does the scoring. Cross-validation picks the
grid's best settings on four fifths of the series and scores them on the rest. Stretches of one
source share their noise, so they stay on one side. The exit status is 1 if F1 falls below 0.90.
"""

import argparse
import importlib
import itertools
import random
import sys
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from unittest.mock import patch

from raiden_perf.model.limits import SeriesLimits
from raiden_perf.regression import detector
from raiden_perf.regression.backtest import replay
from raiden_perf.regression.memory import Night

FOLDS = 5
SHUFFLES = 20
TARGET = 0.90


class Settings(NamedTuple):
    """The limit and the constants that move the scores most."""

    step_evidence: float
    alert_doubt: int
    window_nights: int


GRID = [Settings(*each) for each in itertools.product((7, 9, 11), (5, 10), (45, 60, 80))]


def alerts_of(score: Any, corpus: Any, limits: SeriesLimits) -> list[Any]:
    alerts = []
    for name, values in corpus.values.items():
        judge = detector.Detector(limits, higher_is_better=corpus.higher_is_better[name])
        nights = ((Night(*each), None) for each in enumerate(values.tolist()))
        alerts += [score.Alert(name, each.raised, each.first_bad) for each in replay(judge, nights)]
    return alerts


def alerts_with(score: Any, corpus: Any, settings: Settings) -> list[Any]:
    with (
        patch.object(detector, "_ALERT_DOUBT", settings.alert_doubt),
        patch.object(detector, "WINDOW_NIGHTS", settings.window_nights),
    ):
        return alerts_of(score, corpus, SeriesLimits(step_evidence=settings.step_evidence))


def f1_on(score: Any, corpus: Any, alerts: list[Any], names: set[str]) -> float:
    fields = (corpus.values, corpus.higher_is_better, corpus.labels)
    part = score.Corpus(*({name: field[name] for name in names} for field in fields))
    return float(score.score(part, [alert for alert in alerts if alert.series in names]).f1)


def held_out_f1(score: Any, corpus: Any, tried: list[list[Any]], seed: int) -> float:
    """F1 over all series, each judged with the settings that were best without it."""
    sources = sorted({name.partition("@")[0] for name in corpus.values})
    random.Random(seed).shuffle(sources)
    held_out = []
    for fold in range(FOLDS):
        left_out = set(sources[fold::FOLDS])
        training = {name for name in corpus.values if name.partition("@")[0] not in left_out}
        scores = [f1_on(score, corpus, alerts, training) for alerts in tried]
        best = tried[scores.index(max(scores))]
        held_out += [alert for alert in best if alert.series not in training]
    return float(score.score(corpus, held_out).f1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    folder = parser.parse_args().corpus.resolve()
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder.parent))
    score = importlib.import_module("score")
    corpus = score.load_corpus(folder)
    print(
        "defaults:", score.describe(score.score(corpus, alerts_of(score, corpus, SeriesLimits())))
    )
    tried = [alerts_with(score, corpus, settings) for settings in GRID]
    everywhere = sorted(score.score(corpus, alerts).f1 for alerts in tried)
    print(f"F1 of the grid's {len(GRID)} settings: {everywhere[0]:.3f} to {everywhere[-1]:.3f}")
    found = [held_out_f1(score, corpus, tried, seed) for seed in range(SHUFFLES)]
    spread = f"{min(found):.3f} to {max(found):.3f}"
    print(f"held-out F1: {fmean(found):.3f} ({spread} over {SHUFFLES} shuffles of {FOLDS} folds)")
    return int(fmean(found) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
