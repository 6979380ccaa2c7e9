"""The commits that an alert lies between, and those that a bisection has blamed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.model.builds import Commit
from raiden_perf.model.commit_links import commit_link, range_link
from raiden_perf.model.words import minute
from raiden_perf.store.alerts import AlertRow, IncidentAlert
from raiden_perf.store.commits import FindingRow, builds_named, read_findings

_SHORT_SHA = 12


@dataclass(frozen=True)
class CommitRange:
    """After the good build, up to the bad one."""

    #: `OLD..NEW`, as git takes it; the builds' ids where they have no commits.
    text: str
    #: Empty unless the repository has web pages.
    link: str


@dataclass(frozen=True)
class Culprit:
    build: str
    #: These are empty for a build without a commit.
    commit: str
    subject: str
    author: str
    committed_at: datetime | None
    link: str
    #: All that in one line.
    text: str


@dataclass(frozen=True)
class Blame:
    #: From the last good night to the first bad one; None unless they ran two commits.
    range: CommitRange | None = None
    culprits: tuple[Culprit, ...] = ()
    #: Where a bisection found a loss, but could not name one build.
    narrowed: tuple[CommitRange, ...] = ()

    def facts(self) -> list[tuple[str, str, str]]:
        """A label, a text and a link for each."""
        return [
            *([("Commits", self.range.text, self.range.link)] if self.range else []),
            *(("Narrowed to", each.text, each.link) for each in self.narrowed),
            *(("Culprit", each.text, each.link) for each in self.culprits),
        ]


def blame_alerts(
    connection: sa.Connection, alerts: Sequence[AlertRow | IncidentAlert]
) -> dict[int, Blame]:
    """By the alerts' ids."""
    by_series = defaultdict(list)
    for row in read_findings(connection) if alerts else ():
        by_series[row.series_id].append(row)
    found = {alert.id: _findings_of(alert, by_series[alert.series_id]) for alert in alerts}
    ids = {build for alert in alerts for build in _ends(alert)}
    ids |= {b for own in found.values() for row in own for b in (row.after_build, row.up_to_build)}
    commits = builds_named(connection, ids)

    def blame(alert: AlertRow | IncidentAlert) -> Blame:
        ranges = [(row.after_build, row.up_to_build) for row in found[alert.id] if not row.culprit]
        return Blame(
            _between(commits, *_ends(alert)),
            tuple(_culprit(commits, row.culprit) for row in found[alert.id] if row.culprit),
            tuple(_between(commits, *ends) or CommitRange("..".join(ends), "") for ends in ranges),
        )

    return {alert.id: blame(alert) for alert in alerts}


def merged(blames: Sequence[Blame]) -> Blame:
    """Of an incident: the range of most of its alerts, and all that was found for any."""
    return Blame(
        Counter(blame.range for blame in blames).most_common(1)[0][0],
        tuple(dict.fromkeys(each for blame in blames for each in blame.culprits)),
        tuple(dict.fromkeys(each for blame in blames for each in blame.narrowed)),
    )


def _ends(alert: AlertRow | IncidentAlert) -> tuple[str, str]:
    return alert.last_good_build, alert.first_bad_build


def _findings_of(alert: AlertRow | IncidentAlert, rows: list[FindingRow]) -> list[FindingRow]:
    """Those of the newest bisection that was of this alert, or of its two builds."""
    own = [r for r in rows if r.alert_id == alert.id or (r.good_build, r.bad_build) == _ends(alert)]
    return [row for row in own if row.bisection_id == own[-1].bisection_id]


def _between(commits: Mapping[str, Commit], good: str, bad: str) -> CommitRange | None:
    old, new = (commits.get(build, Commit()) for build in (good, bad))
    shas = (old.commit_sha, new.commit_sha)
    if not all(shas) or len(set(shas)) == 1 or old.repository != new.repository:
        return None
    text = "..".join(sha[:_SHORT_SHA] for sha in shas)
    return CommitRange(text, range_link(new.repository, *shas))


def _culprit(commits: Mapping[str, Commit], build: str) -> Culprit:
    own = commits.get(build, Commit())
    when = minute(own.committed_at) if own.committed_at else ""
    signed = ", ".join(filter(None, (own.author, when)))
    words = (own.commit_sha[:_SHORT_SHA] or build, own.subject, signed and f"({signed})")
    link = commit_link(own.repository, own.commit_sha)
    text = " ".join(filter(None, words))
    return Culprit(build, own.commit_sha, own.subject, own.author, own.committed_at, link, text)
