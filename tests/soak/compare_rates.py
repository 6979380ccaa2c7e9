"""How often a build check finds a 15 % slowdown, and how often it finds one that is not there.

    python -m tests.soak.compare_rates FOLDER

First, a night's reruns must blame the slower build. Both builds are real wheels.
The checks take the DAG's steps without Airflow, to save time.
"""

import os
import sys
from collections import Counter
from pathlib import Path

import pytest

import tests.conftest  # noqa: F401 (keeps the frameworks away from the cloud's metadata server)
from raiden_perf.model.requests import BuildCheckRequest
from raiden_perf.pipeline import steps
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.store import open_store
from tests.support.pipeline import Night, configure, query
from tests.support.wheels import good_and_slow_wheels

SLOWER_CHECKS, SAME_CHECKS = 10, 20
# About 20 and 10 rounds of each build. The default allows all 40, which would take three hours.
SLOWER_BUDGET_S, SAME_BUDGET_S = 200, 90
GOOD_NIGHTS = 6
CASE = {
    "benchmark": "dma",
    "dtype": "fp32",
    "shape": [32, 32, 2, 8, 128],
    "num_layers": 4,
    "baselines": False,
    "sampling": {"budget_s": 0.6, "min_samples": 9, "max_samples": 500, "warmups": 2},
}


class PacedNight(Night):
    """Asks the hosts as seldom as the DAG does, since asking disturbs what they measure."""

    def take(self, *names):
        for name in names:
            with open_store() as store:
                steps.finish(name, PoolRun.load(store, self.run_id, self.pool))
        return self


def check(new, old, budget_s):
    run = PacedNight(BuildCheckRequest, build=str(new), against=str(old), budget_s=budget_s)
    outcome = run.finish()
    rows = query(
        "SELECT metric, outcome, ratio, rounds FROM v_comparisons "
        f"WHERE run_id = '{run.run_id}' ORDER BY metric"
    )
    cells = [f"{row.metric[:3]} {row.outcome} {row.ratio:.2f} ({row.rounds})" for row in rows]
    print(outcome.status.name, *cells, sep="; ", flush=True)
    return outcome.status.name


def confirm(new, old):
    """What the reruns of a night with the new build blame, after a history of the old one."""
    for build in [old] * GOOD_NIGHTS + [new]:
        PacedNight(build=str(build)).finish()
    blamed = {tuple(row) for row in query("SELECT hop, cause FROM v_alerts")}
    print(f"confirm: {sorted(blamed)}", flush=True)
    return blamed == {("h2d", "build")}


def main(folder):
    good, slow = good_and_slow_wheels(folder / "builds", 0.85)
    os.environ["RAIDEN_PERF_HOME"] = str(folder / "home")
    with pytest.MonkeyPatch.context() as patch:
        allowed = {"builds": {"allow": ["builds"]}}
        configure(folder, patch, [CASE], extra=allowed, confirm_budget_s=300)
        is_confirmed = confirm(slow, good)
        slower = Counter(check(slow, good, SLOWER_BUDGET_S) for _ in range(SLOWER_CHECKS))
        same = Counter(check(good, good, SAME_BUDGET_S) for _ in range(SAME_CHECKS))
    print(f"15 % slower: found {slower['REGRESSION']} of {SLOWER_CHECKS} times")
    print(f"against itself: called slower {same['REGRESSION']} of {SAME_CHECKS} times")
    is_found = slower["REGRESSION"] >= 0.9 * SLOWER_CHECKS
    return is_confirmed and is_found and same["OK"] >= 0.95 * SAME_CHECKS


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).absolute()) else 1)
