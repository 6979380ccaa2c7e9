"""Every series' nights, read in one pass that also sums up each run."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import sqlalchemy as sa

from raiden_perf.model.runs import Run
from raiden_perf.report.night import STATES, Figure
from raiden_perf.report.packing import COLUMNS, pack_trend
from raiden_perf.status import WHOLE
from raiden_perf.status.runs import recorded_state
from raiden_perf.store.activity import chip_hours_by_run, pools_of_runs
from raiden_perf.store.figures import latest_figures, read_trend
from raiden_perf.store.operations import StoredComparison
from raiden_perf.store.outcomes import read_outcomes
from raiden_perf.store.runs import all_runs
from raiden_perf.store.shared_files import runs_with_logs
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
        self.with_logs = runs_with_logs(connection)
        self._outcomes: dict[str, dict[str, str]] = defaultdict(dict)
        for outcome in read_outcomes(connection):
            self._outcomes[outcome.run_id][outcome.pool] = outcome.state
            if outcome.pool != WHOLE:
                self.pools[outcome.pool].add(outcome.run_id)

    def state_of(self, run_id: str, state: str) -> str:
        return "excluded" if state == "unjudged" and run_id in self.excluded else state

    def describe_runs(self) -> list[dict[str, Any]]:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for own in self._states.values():
            for (run_id, state), count in own.items():
                counts[run_id][state] += count
        builds: dict[str, list[str]] = defaultdict(list)
        for run_id, build in sorted(self._run_builds):
            builds[run_id] += [build] if build else []
        described = []
        for run in self.runs:
            pools = sorted(pool for pool, ids in self.pools.items() if pool and run.id in ids)
            described.append(
                {
                    **vars(run),
                    "state": self._outcome(run, counts[run.id]),
                    "counts": counts[run.id],
                    "builds": builds[run.id],
                    "pools": pools,
                    "pool_states": [self._outcome(run, (), pool) for pool in pools],
                    "chip_hours": self._chip_hours.get(run.id),
                    "has_logs": run.id in self.with_logs,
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

    def _outcome(self, run: Run, states: Collection[str], pool: str = WHOLE) -> str:
        if run.id in self.excluded:
            return "excluded"
        state = recorded_state(run, self._outcomes[run.id], pool)
        if run.kind == "build_check" and state in ("ok", "passed"):
            return next((s for s in ("inconclusive", "faster", "same") if s in states), state)
        return state
