"""Noticing a result that has left its series, as when a build loses a NIC or a chip.

It then has no history to be held against, however slow it is, so a person has to accept the move.
"""

from collections import defaultdict
from dataclasses import dataclass

import sqlalchemy as sa

from raiden_perf.model.runs import Run
from raiden_perf.model.series import Slot
from raiden_perf.store.outcomes import Placement, placements
from raiden_perf.store.runs import slot_of
from raiden_perf.store.triage import read_decisions


@dataclass(frozen=True)
class SeriesChange:
    slot: Slot
    #: The name of the series that it is in now.
    series: str
    expected: str
    found: str


def changed_series(connection: sa.Connection, run: Run, pool: str) -> list[SeriesChange]:
    """Those of a night's results that are on another link or hardware than was accepted."""
    nights: dict[Slot, list[Placement]] = defaultdict(list)
    for placement in placements(connection, run, pool):
        nights[slot_of(placement)].append(placement)
    if not nights:
        return []
    decisions = {d.run_id: d.action for d in read_decisions(connection, undone_at=None)}
    changes = []
    for slot, own in nights.items():
        expected: set[str] = set()
        for night in own:
            action = decisions.get(night.run_id)
            if not expected or action == "accept_series" or night.predates_outcomes:
                # Where nothing was measured there is no history to leave.
                expected = {night.place} if night.status == "ok" else set()
            elif action == "add_series":
                expected.add(night.place)
        last = own[-1]
        if last.run_id == run.id and expected and last.place not in expected:
            changes.append(SeriesChange(slot, last.name, " or ".join(sorted(expected)), last.place))
    return changes
