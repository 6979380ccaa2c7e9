"""The detector's scores on real pools, and on each with settings that were chosen without it.

    python -m speed_checks.detect_scores CORPUS

CORPUS has the folders `steady` and `injected`, which docs/detection.md describes, and its scorer,
score_pools.py, in the folder above it. Each pool in turn is left out: the others choose the grid's
settings that find the most within the allowed false incidents, and the pool is judged with those.
"""

import argparse
import csv
import importlib
import itertools
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from raiden_perf.importers.backtest_files import read_directions, read_groups, read_series
from raiden_perf.model.limits import SeriesLimits
from raiden_perf.regression import steps
from raiden_perf.regression.backtest import History, replay_pool
from raiden_perf.regression.detector import Detector
from raiden_perf.regression.memory import Night

MOST_FALSE_PER_100_NIGHTS = 1.6
FOLDERS = ("steady", "injected")


class Settings(NamedTuple):
    """The limit and the constant that move the scores most."""

    step_evidence: float
    usual_share: float


class Tally(NamedTuple):
    false_per_100_nights: float
    found_pct: float
    median_delay: float


GRID = [Settings(*each) for each in itertools.product((8, 9, 10), (0.8, 0.9))]
#: By folder and pool, the rows `series,raised_at,change_at`.
Alerts = dict[tuple[str, str], list[tuple[str, int, int]]]


def alerts_with(corpus: Path, settings: Settings) -> Alerts:
    limits, found = SeriesLimits(step_evidence=settings.step_evidence), {}
    for name in FOLDERS:
        better = read_directions(corpus / name / "directions.csv")
        places = read_groups(corpus / name / "groups.csv.gz")
        pools: dict[str, dict[str, History]] = defaultdict(dict)
        for series, points in read_series(corpus / name / "series.csv.gz").items():
            pools[places[series].pool][series] = History(
                Detector(limits, higher_is_better=better[series] == "higher"),
                places[series].group,
                [(Night(index, point.value), None) for index, point in points.items()],
                {index: point.night or 0 for index, point in points.items()},
            )
        for pool, histories in pools.items():
            with patch.object(steps, "_USUAL_SHARE", settings.usual_share):
                raised = replay_pool(histories)
            found[name, pool] = [(s, a.raised, a.first_bad) for s in raised for a in raised[s]]
    return found


def tally(scorer: Any, corpus: Path, alerts: Alerts, pools: set[str]) -> Tally:
    """The corpus's own scorer, shown these pools alone."""
    read = scorer.rows
    with tempfile.TemporaryDirectory() as folder:
        for name in FOLDERS:
            with Path(folder, name).open("w", newline="", encoding="utf-8") as file:
                rows = [row for pool in pools for row in alerts[name, pool]]
                csv.writer(file).writerows([("series", "raised_at", "change_at"), *rows])
        with patch.object(
            scorer, "rows", lambda path: [r for r in read(path) if r.get("pool") in (None, *pools)]
        ):
            found = scorer.score(corpus, *(Path(folder, name) for name in FOLDERS))
    return Tally(*list(found.values())[:3])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus.resolve()
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(corpus.parent))
    scorer = importlib.import_module("score_pools")
    tried = {settings: alerts_with(corpus, settings) for settings in GRID}
    pools = {pool for _, pool in tried[GRID[0]]}
    for settings, alerts in tried.items():
        print(settings, tally(scorer, corpus, alerts, pools), flush=True)
    held_out: Alerts = {}
    for pool in sorted(pools):
        scores = {each: tally(scorer, corpus, tried[each], pools - {pool}) for each in GRID}
        ranks = {
            each: (max(s.false_per_100_nights, MOST_FALSE_PER_100_NIGHTS), -s.found_pct)
            for each, s in scores.items()
        }
        best = min(ranks, key=ranks.__getitem__)
        print(f"without {pool}: {best}", flush=True)
        held_out |= {(name, pool): tried[best][name, pool] for name in FOLDERS}
    print("each pool left out:", tally(scorer, corpus, held_out, pools))


if __name__ == "__main__":
    main()
