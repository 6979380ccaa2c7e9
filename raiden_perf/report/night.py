"""One night as it is reported: its figures, its problems, and how its series differ."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from raiden_perf.errors import UsageError
from raiden_perf.model.limits import SENSITIVE_PCT
from raiden_perf.model.runs import Run
from raiden_perf.model.words import counted
from raiden_perf.store.activity import pools_still_leased
from raiden_perf.store.figures import Figure as Figure
from raiden_perf.store.figures import night_figures, night_warnings, series_of_night_before
from raiden_perf.store.runs import get_run, problems, verifies

#: What a measurement can be, the most urgent first.
STATES = (
    *("corrupt", "failed", "missing", "unverified", "regressed", "suspect", "unjudged"),
    *("noisy", "no_baseline", "improved", "ok", "watched", "excluded", "unsupported"),
)
#: The mark of a benchmark that cannot check the work that it times.
NOT_VERIFIED = "not verified"


@dataclass(frozen=True)
class ProblemGroup:
    """The results of a pool that are wanting for the same reason."""

    pool: str
    status: str
    reason: str
    count: int
    cases: list[str]

    @property
    def label(self) -> str:
        return "no longer supported" if self.status == "unsupported" else self.status


@dataclass(frozen=True)
class Night:
    run: Run
    figures: list[Figure]
    problems: list[ProblemGroup]
    #: The pools whose hosts are still held.
    open_leases: list[str]
    #: Series' names, against the night before on the same pool.
    vanished: list[str]
    started: list[str]
    #: The warnings of each result that has any.
    warnings: list[list[str]]


def marks(figure: Figure) -> list[str]:
    """What keeps a figure from being taken for a TPU's, or for one that we checked."""
    found = {
        "CPU": figure.platform == "cpu",
        "GPU": figure.platform == "gpu",
        "loopback": figure.link == "loopback",
        "imported, not verified": figure.kind == "import" and not figure.verified,
        NOT_VERIFIED: figure.kind != "import" and not verifies(figure.benchmark),
    }
    return [mark for mark, holds in found.items() if holds]


def worst_state(figures: Iterable[Figure]) -> str:
    return str(min((figure.state for figure in figures), key=STATES.index))


def sensitivity(figures: Iterable[Figure]) -> str:
    """How much a night without alerts is worth. Empty while no series has a baseline."""
    smallest = [figure.detectable_pct for figure in figures if figure.value is not None]
    known = [loss_pct for loss_pct in smallest if loss_pct is not None]
    able = sum(loss_pct <= SENSITIVE_PCT for loss_pct in known)
    amount = f"{able} of {counted(len(smallest), 'series')}"
    return f"{amount} could show a lasting loss of {SENSITIVE_PCT:.0f}%." if known else ""


def read_night(connection: sa.Connection, run_id: str, pools: set[str] | None = None) -> Night:
    """A nightly run, or the part of it that ran on these pools."""
    run = get_run(connection, run_id)
    if run is None:
        raise UsageError(f"there is no run '{run_id}'")

    def is_wanted(pool: str) -> bool:
        return pools is None or pool in pools

    figures = [figure for figure in night_figures(connection, run_id) if is_wanted(figure.pool)]
    vanished, started = [], []
    for pool in sorted({figure.pool for figure in figures}):
        now = {figure.name for figure in figures if figure.pool == pool}
        before = series_of_night_before(connection, run, pool) or now
        vanished += sorted(before - now)
        started += sorted(now - before)
    open_leases = sorted(filter(is_wanted, pools_still_leased(connection, run_id)))
    groups = [group for group in problem_groups(connection, run_id) if is_wanted(group.pool)]
    warnings = night_warnings(connection, run_id)
    return Night(run, figures, groups, open_leases, vanished, started, warnings)


def problem_groups(connection: sa.Connection, run_id: str) -> list[ProblemGroup]:
    """Corruption first, since it is never a matter of luck."""
    cases = defaultdict(list)
    for problem in problems(connection, run_id):
        slot = problem.slot
        name = " ".join(filter(None, (slot.benchmark, slot.case_name, slot.framework)))
        cases[problem.pool, problem.status, problem.reason].append(name)
    groups = [
        ProblemGroup(*key, count=len(names), cases=list(dict.fromkeys(names)))
        for key, names in cases.items()
    ]
    return sorted(groups, key=lambda group: STATES.index(group.status))
