"""Bisections and builds' commits, as the dashboard shows them."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from raiden_perf.model.commit_links import commit_link, range_link
from raiden_perf.regression.bisection import BisectionStep
from raiden_perf.report.incidents import Incident
from raiden_perf.store.bisections import BisectionFinding, bisection_summaries
from raiden_perf.store.operations import KnownBuild


def describe_bisections(connection: sa.Connection) -> list[dict[str, Any]]:
    """Newest first."""
    findings = BisectionFinding.read(connection)
    return [
        {
            **vars(each),
            "sources": len(each.sources),
            "steps": [_describe_step(BisectionStep.model_validate(step)) for step in each.steps],
            "findings": [dict(row) for row in findings if row.bisection_id == each.id],
        }
        for each in reversed(bisection_summaries(connection))
    ]


def describe_commits(connection: sa.Connection, incidents: Iterable[Incident]) -> dict[str, Any]:
    """The commit of each build that has one, and the link to those across each alert's step."""
    builds = {build.id: build for build in KnownBuild.read(connection) if build.commit_sha}
    pairs = {
        (alert.last_good_build, alert.first_bad_build)
        for incident in incidents
        for alert in incident.alerts
    }
    return {
        "commits": [
            {
                **build.model_dump(include={"id", "commit_sha", "subject", "author"}),
                "link": commit_link(build.repository, build.commit_sha),
            }
            for build in builds.values()
        ],
        "commit_ranges": [
            (old.id, new.id, range_link(new.repository, old.commit_sha, new.commit_sha))
            for good, bad in sorted(pairs)
            if (old := builds.get(good)) and (new := builds.get(bad))
            if old.repository == new.repository and good != bad
        ],
    }


def _describe_step(step: BisectionStep) -> dict[str, Any]:
    """By the series that lost most."""
    compared = step.answer.compared.values()
    worst = min(compared, key=lambda each: each.ratio or 1, default=None)
    return {
        "purpose": step.question.purpose,
        "old_build": step.old_build,
        "new_build": step.new_build,
        "failure": step.answer.failure,
        "state": worst.outcome if worst else "failed",
        "ratio": worst and worst.ratio,
        "ratio_low": worst and worst.low,
        "ratio_high": worst and worst.high,
        "rounds": worst and worst.rounds,
    }
