"""`raiden-perf bench` with lists of settings: which is best, and which cannot be told from it."""

import math
from collections.abc import Sequence
from typing import Any

from rich.table import Column, Table

from raiden_perf.cli.case_flags import SWEPT_KEYS
from raiden_perf.cli.common import stdout
from raiden_perf.model.cases import Case
from raiden_perf.model.results import Result
from raiden_perf.model.units import format_value
from raiden_perf.model.words import counted
from raiden_perf.stats.ranking import ROUNDS, rank


class Sweep:
    """The cases take turns, so that a machine that drifts favours none."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        self._found: list[list[Sequence[Result]]] = [[] for _ in cases]
        # Each round begins with another case.
        self._turns = [
            (at + turn) % len(cases) for turn in range(ROUNDS) for at in range(len(cases))
        ]
        #: What to run. A case's rounds share its budget and its samples.
        self.runs = [_one_round(cases[index]) for index in self._turns]

    def add(self, number: int, results: Sequence[Result]) -> None:
        self._found[self._turns[number]].append(results)

    def results(self) -> tuple[Result, ...]:
        """Those of each case's median round."""
        middles = (sorted(rounds, key=_value)[len(rounds) // 2] for rounds in self._found)
        return tuple(result for results in middles for result in results)

    def ranking(self) -> list[dict[str, Any]]:
        """By the benchmark's first metric."""
        first = self._found[0][0][0]
        values = [list(map(_value, rounds)) for rounds in self._found]
        keys = [key for key in SWEPT_KEYS if len({c.parameters.get(key) for c in self._cases}) > 1]
        if "page_tokens" in keys and "block_size" in keys:
            keys.remove("block_size")  # It follows from the page.
        return [
            {
                "case_name": self._cases[each.setting].name,
                "settings": {key: self._cases[each.setting].parameters[key] for key in keys},
                "metric": first.metric,
                "unit": first.unit,
                "value": each.value,
                "interval": list(each.interval),
                "rounds": values[each.setting],
                "like_best": each.like_best,
            }
            for each in rank(values, higher_is_better=first.better == "higher")
        ]


def print_ranking(ranking: list[dict[str, Any]]) -> None:
    best = ranking[0]
    headings = (*best["settings"], best["metric"], "95% interval", "of best")
    table = Table(*(Column(name, justify="right") for name in headings), box=None, pad_edge=False)
    table.add_column("")
    for row in ranking:
        value, low, high = (format_value(x, row["unit"]) for x in (row["value"], *row["interval"]))
        verdict = "cannot tell" if row["like_best"] else "worse"
        table.add_row(
            *map(str, row["settings"].values()),
            value,
            f"{low} to {high}",
            f"{row['value'] / best['value']:.0%}",
            "best" if row is best else verdict,
        )
    stdout.print(table)
    if alike := sum(row["like_best"] for row in ranking[1:]):
        stdout.print(f"{counted(alike, 'setting')} cannot be told from the best; raise --budget-s")


def _value(results: Sequence[Result]) -> float:
    assert results[0].value is not None
    return results[0].value


def _one_round(case: Case) -> Case:
    whole = case.sampling
    share = {
        "budget_s": whole.budget_s / ROUNDS,
        "min_samples": math.ceil(whole.min_samples / ROUNDS),
        "max_samples": math.ceil(whole.max_samples / ROUNDS),
    }
    return case.model_copy(update={"sampling": whole.model_copy(update=share)})
