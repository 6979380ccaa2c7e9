"""Every series' nights, read in one pass that also sums up each run."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from raiden_perf.errors import ExitStatus
from raiden_perf.model.runs import Run
from raiden_perf.report.night import BROKEN_STATES, STATES, Figure
from raiden_perf.report.packing import COLUMNS, pack_trend
from raiden_perf.store.activity import chip_hours_by_run, pools_of_runs
from raiden_perf.store.figures import latest_figures, read_trend
from raiden_perf.store.operations import StoredComparison
from raiden_perf.store.runs import all_runs
from raiden_perf.store.verdicts import excluded_runs

_STATE_NUMBERS = {state: number for number, state in enumerate(STATES)}


class History:
    """Holds one series' nights at a time, so memory grows only with what is packed."""

    def __init__(self, connection: sa.Connection) -> None:
        #: The oldest first. Trends name a run by its place here, and a build by its number.
        self.runs = all_runs(connection)
        self.places = {run.id: place for place, run in enumerate(self.runs)}
        self._starts_s = np.array([int(run.started_at.timestamp()) for run in self.runs])
        self.builds: dict[str, int] = defaultdict(lambda: len(self.builds))
        self.excluded = excluded_runs(connection)
        self.pools: dict[str, set[str]] = defaultdict(set)
        #: For each pool, how many results of a run are in a state.
        self._states: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._run_builds: set[tuple[str, str]] = set()

        #: Each series with its newest measurement, and beside it its packed trend.
        self.latest = latest_figures(connection)
        self.trends = [self._read_trend(connection, figure) for figure in self.latest]
        for run_id, pool in pools_of_runs(connection):
            self.pools[pool].add(run_id)
        for row in StoredComparison.read(connection):
            self._states[row.pool][row.run_id, row.outcome] += 1
            self._run_builds.add((row.run_id, row.build))
        self._chip_hours = chip_hours_by_run(connection)

    def state_of(self, run_id: str, state: str) -> str:
        return "excluded" if state == "unjudged" and run_id in self.excluded else state

    def describe_runs(self) -> list[dict[str, Any]]:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        states: dict[str, dict[str, set[str]]] = defaultdict(dict)
        for pool, own in self._states.items():
            for (run_id, state), count in own.items():
                counts[run_id][state] += count
                states[run_id].setdefault(pool, set()).add(state)
        builds: dict[str, list[str]] = defaultdict(list)
        for run_id, build in sorted(self._run_builds):
            builds[run_id] += [build] if build else []
        described = []
        for run in self.runs:
            pools = sorted(pool for pool, ids in self.pools.items() if pool and run.id in ids)
            outcome = self._outcome(run, counts[run.id])
            by_pool = [states[run.id].get(pool, {"missing"}) for pool in pools]
            described.append(
                {
                    **vars(run),
                    "state": outcome,
                    "counts": counts[run.id],
                    "builds": builds[run.id],
                    "pools": pools,
                    "pool_states": _pool_outcomes(outcome, by_pool),
                    "chip_hours": self._chip_hours.get(run.id),
                }
            )
        return described

    def _read_trend(self, connection: sa.Connection, figure: Figure) -> str:
        at, run_ids, builds, values, states, baselines, limits = read_trend(connection, figure)
        if not run_ids:
            return pack_trend(dict.fromkeys(COLUMNS, ()))
        if self.excluded:
            states = list(map(self.state_of, run_ids, states))
        self.pools[figure.pool].update(run_ids)
        self._states[figure.pool].update(zip(run_ids, states, strict=True))
        self._run_builds.update(zip(run_ids, builds, strict=True))
        places = [self.places[run_id] for run_id in run_ids]
        return pack_trend(
            {
                # Into its run, which is much the same every night and so takes little room.
                "minute": (np.array(at) - self._starts_s[places]) // 60,
                "run": places,
                "build": [self.builds[build] for build in builds],
                "state": [_STATE_NUMBERS[state] for state in states],
                "value": values,
                "baseline": baselines,
                "limit": limits,
            }
        )

    def _outcome(self, run: Run, states: Collection[str]) -> str:
        if run.finished_at is None:
            return "unfinished"
        if run.id in self.excluded:
            return "excluded"
        if run.kind == "import":
            return "imported"
        if run.exit_status == ExitStatus.FAILED:
            return "failed"
        if run.kind == "build_check":
            return _first(("slower", "inconclusive", "faster", "same"), states, "inconclusive")
        return "regressed" if run.exit_status == ExitStatus.REGRESSION else _night_outcome(states)


def _night_outcome(states: Collection[str]) -> str:
    ranked = (*BROKEN_STATES, "regressed", "suspect", "unjudged", "no_baseline", "ok", "improved")
    worst = _first(ranked, states, "no_baseline")
    return "failed" if worst in BROKEN_STATES else "ok" if worst == "improved" else worst


def _pool_outcomes(outcome: str, states: Sequence[Collection[str]]) -> list[str]:
    """Each pool's own outcome. Where none of them accounts for the run's, they all share that."""
    own = [_night_outcome(each) for each in states]
    return own if outcome in own else [outcome] * len(own)


def _first(ranked: Sequence[str], states: Collection[str], otherwise: str) -> str:
    return next((state for state in ranked if state in states), otherwise)
