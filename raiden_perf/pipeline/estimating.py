"""How long a pool's hosts will be held, and the chip-hours that this costs."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from raiden_perf.errors import UsageError
from raiden_perf.model.cases import Case
from raiden_perf.model.providers import Pool
from raiden_perf.model.words import counted
from raiden_perf.store import Store
from raiden_perf.store.lease_history import past_leases
from raiden_perf.store.operations import Assignment

#: The newest nights that are looked at, and how many like this one are used.
_NIGHTS_SEARCHED, _NIGHTS_USED = 30, 5
#: A night of much more or much less work says little, since a lease has fixed costs.
_MOST_SCALING = 2

# Rough figures, for a pool without a history.
_PREFLIGHT_S, _PROCESS_S, _CASE_S = 10, 5, 0.5
#: Booting, installing and deleting hosts that are created for the lease.
_CREATED_HOSTS_S = 600
#: Payload a second, with the filling and the checks.
_CPU_BYTES_PER_S, _ACCELERATOR_BYTES_PER_S = 3e9, 10e9


@dataclass(frozen=True)
class Estimate:
    #: From the first host's start to the release. The wait for capacity costs nothing.
    seconds: float
    chips: int
    #: What it comes from, in words.
    basis: str

    @property
    def chip_hours(self) -> float:
        return self.chips * self.seconds / 3600

    def __str__(self) -> str:
        cost = f" and {self.chip_hours:.3g} chip-hours on {counted(self.chips, 'chip')}"
        return f"about {duration(self.seconds)}{cost if self.chips else ''}, {self.basis}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def estimate_night(store: Store | None, name: str, pool: Pool, cases: Sequence[Case]) -> Estimate:
    """Without reruns, which most nights do not need."""
    by_suite_s = _suite_seconds(pool, cases)
    if store and (nights_s := _like_nights_s(store, name, pool, by_suite_s)):
        basis = f"from the pool's history ({counted(len(nights_s), 'night')})"
        return Estimate(statistics.median(nights_s), pool.chips, basis)
    return Estimate(
        by_suite_s, pool.chips, "roughly, from the suite: the pool has had no such night"
    )


def estimate_build_check(pool: Pool, budget_s: float) -> Estimate:
    return Estimate(_suite_seconds(pool, ()) + budget_s, pool.chips, "from the check's budget")


def require_within_cap(name: str, pool: Pool, estimate: Estimate) -> None:
    if pool.max_chip_hours is not None and estimate.chip_hours > pool.max_chip_hours:
        raise UsageError(
            f"the pool {name} may use {pool.max_chip_hours:g} chip-hours, and this run would take "
            f"{estimate}; nothing was leased: raise max_chip_hours, or measure less"
        )


def _like_nights_s(store: Store, name: str, pool: Pool, by_suite_s: float) -> list[float]:
    """What recent nights would have taken with tonight's cases."""
    found: list[float] = []
    with store.read() as connection:
        for lease in past_leases(connection, name, pool.provider, _NIGHTS_SEARCHED):
            try:
                [then] = Assignment.read(connection, run_id=lease.run_id, pool=name)
            except ValidationError:
                # Its cases are of a plug-in that is gone.
                continue
            scale = by_suite_s / _suite_seconds(then.settings, then.cases)
            if 1 / _MOST_SCALING <= scale <= _MOST_SCALING:
                found.append(scale * lease.seconds)
            if len(found) == _NIGHTS_USED:
                break
    return found


def _suite_seconds(pool: Pool, cases: Sequence[Case]) -> float:
    fixed_s = _PREFLIGHT_S + _CREATED_HOSTS_S * pool.is_billed
    processes_s = _PROCESS_S * len({case.process for case in cases})
    return fixed_s + processes_s + sum(_case_seconds(pool, case) for case in cases)


def _case_seconds(pool: Pool, case: Case) -> float:
    sampling = case.sampling
    calls = (sampling.warmups + sampling.min_samples) * len(case.slots()) / len(case.roles)
    bytes_per_s = _ACCELERATOR_BYTES_PER_S if pool.has_accelerator else _CPU_BYTES_PER_S
    # The fewest samples outrank the budget.
    turn_s = _CASE_S + max(sampling.budget_s, calls * case.payload_bytes / bytes_per_s)
    return turn_s * (len(case.roles) if pool.is_this_machine else 1)
