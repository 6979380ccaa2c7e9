"""Code or machine: an alert's cause, from its reruns and from what its nights loaded."""

from collections.abc import Sequence

import sqlalchemy as sa

from raiden_perf.model.runs import Cause
from raiden_perf.model.software import changes_between
from raiden_perf.regression.cause import cause_of
from raiden_perf.store.alerts import AlertRow
from raiden_perf.store.results import read_software
from raiden_perf.store.verdict_rows import JudgedNight

#: A first bad night may be put this many nights late.
_LATE_NIGHTS = 3


def find_cause(
    connection: sa.Connection,
    alert: AlertRow,
    good: Sequence[JudgedNight],
    bad: Sequence[JudgedNight],
) -> tuple[Cause, str]:
    """The cause, and the changes that go with it. `good` is newest first, `bad` oldest first."""
    for night in bad:
        if night.proved_slower and night.cause:
            return night.cause, night.software_changes or ""
    if alert.last_good_id is None:
        return "unknown", ""
    earlier = [night.id for night in good[:_LATE_NIGHTS]]
    around = [*earlier, *(night.id for night in bad)]
    references = [night.against_id for night in bad if night.against_id]
    software = read_software(
        connection, {alert.last_good_id, alert.first_bad_id, *around, *references}
    )
    before = software[alert.last_good_id]
    for night in bad:
        if night.cause in ("build", "dependency", "environment"):
            # A rerun that was held against a night after the upgrade cannot speak of the upgrade.
            missed = changes_between(before, software[night.against_id or alert.last_good_id])
            if not str(missed):
                return night.cause, night.software_changes or ""
    if changes := changes_between(before, software[alert.first_bad_id]):
        return cause_of(changes), str(changes)
    for key in around:
        pair = (software[key], before) if key in earlier else (before, software[key])
        if nearby := changes_between(*pair):
            return "unknown", str(nearby)
    return "environment" if before.is_known else "unknown", ""
