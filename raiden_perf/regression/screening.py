"""Where an experiment spends its time: a little on every case, and most on the suspicious."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

from raiden_perf.regression.comparison import FEWEST_ROUNDS, SAME_WITHIN_PCT, Comparison
from raiden_perf.regression.scale import loss_of

K = TypeVar("K")

#: An open case gets these whatever the budget, or any slowdown would pass as inconclusive.
OWED_ROUNDS = 6
#: So few cases cost little beside the start of their processes.
_FEW_CASES = 4
_SUSPICIOUS_SHARE = 0.1
_SCREENING_ROUNDS, _SUSPECTS_ROUNDS = 2, 8


def new_goes_first(round_number: int) -> bool:
    """The order of a round's arms. It alternates, so that going second favours neither."""
    return round_number % 2 == 0


def open_series(compared: Mapping[K, Comparison]) -> list[K]:
    """Those that want more rounds, the largest loss first."""
    unsettled = [key for key, found in compared.items() if not found.settled]
    if any(found.outcome == "slower" for found in compared.values()):
        # The verdict stands, so only those go on that may belong in it.
        unsettled = [key for key in unsettled if compared[key].loss > loss_of(SAME_WITHIN_PCT)]
    return sorted(unsettled, key=lambda key: -compared[key].loss)


def next_round_set(rounds_done: Sequence[int], sets_done: int) -> tuple[int, int]:
    """How many of the open cases to run next, and for how many rounds.

    `rounds_done` has each open case, the most suspicious first. The rounds come in pairs, so
    that every case has both orders alike.
    """
    cases = len(rounds_done)
    if cases <= _FEW_CASES:
        # Longer and longer, so that launching stays a small share, and so does overshooting.
        done = min(rounds_done)
        return cases, max(_SUSPECTS_ROUNDS if done else FEWEST_ROUNDS, 2 * (done // 6))
    if sets_done % 2 == 0:
        return cases, _SCREENING_ROUNDS
    return max(2, math.ceil(cases * _SUSPICIOUS_SHARE)), _SUSPECTS_ROUNDS
