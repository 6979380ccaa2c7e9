"""An alert's range of commits and its culprit, in every outlet."""

import json
from datetime import UTC, datetime, timedelta
from typing import get_args

import pytest

from raiden_perf.builds.resolving import remember
from raiden_perf.model.builds import Build
from raiden_perf.model.commit_links import commit_link, range_link
from raiden_perf.model.notifications import EventKind
from raiden_perf.notify import delivery
from raiden_perf.notify.events import notify
from raiden_perf.report.incidents import read_incidents
from raiden_perf.store.alerts import read_alerts
from raiden_perf.store.bisections import Bisection, BisectionFinding
from tests.pipeline.test_notify import configured
from tests.pipeline.webhook import titles, webhook
from tests.report.histories import CASES, Nights, measure
from tests.report.test_browser import show
from tests.support.cli import cli

PAGES = "https://git.example/team/engine"
SHAS = {"good": "a" * 40, "guilty": "b" * 40, "bad": "c" * 40}
RANGE, RANGE_LINK = "aaaaaaaaaaaa..cccccccccccc", f"{PAGES}/compare/{'a' * 40}...{'c' * 40}"
SUBJECT = "Use <img src=x onerror=alert(1)> one stream"
CULPRIT = f"bbbbbbbbbbbb {SUBJECT} (Zoë, 2026-03-04 05:06 UTC)"
CULPRIT_LINK = f"{PAGES}/commit/{'b' * 40}"
MOMENT = datetime(2026, 3, 4, 5, 6, tzinfo=UTC)


def regress(store):
    about = {"subject": SUBJECT, "author": "Zoë", "committed_at": MOMENT}
    for name, sha in SHAS.items():
        commit = {"repository": "ssh://git@git.example:22/team/engine.git", "commit_sha": sha}
        remember(store, Build(id=name, kind="git", **commit, **about))
    nights = Nights(store, 12)
    for build, wire in [("good", 1)] * 8 + [("bad", 0.8)] * 4:
        nights.add(measure(CASES[1:2], wire=wire, noise=0), build=build)


def bisect(store, number, culprit, ends=("good", "bad"), alert_id=None):
    with store.write() as connection:
        [alert] = read_alerts(connection)
        Bisection(
            id=f"b{number}",
            run_id="night-0",
            pool="local",
            alert_id=alert_id,
            good_build=ends[0],
            bad_build=ends[1],
            sources=(),
            cases=(),
            created_at=MOMENT + timedelta(days=number),
        ).add(connection)
        BisectionFinding(
            bisection_id=f"b{number}",
            number=0,
            series_id=alert.series_id,
            culprit=culprit,
            after_build="good",
            up_to_build="guilty",
            reason="",
            ratio=0.8,
            ratio_low=0.7,
            ratio_high=0.9,
            rounds=8,
        ).add(connection)


def facts(store):
    with store.read() as connection:
        [incident] = read_incidents(connection)
    return [(label, text) for label, text, _ in incident.blame.facts()]


def test_only_the_newest_bisection_of_the_alert_or_of_its_builds_counts(store):
    regress(store)
    bisect(store, 0, "guilty", ends=("older", "good"))
    assert facts(store) == [("Commits", RANGE)]
    bisect(store, 1, None)
    assert facts(store)[1:] == [("Narrowed to", "aaaaaaaaaaaa..bbbbbbbbbbbb")]
    bisect(store, 2, "guilty", ends=("good", "guilty"), alert_id=1)
    assert facts(store)[1:] == [("Culprit", CULPRIT)]


def test_messages_and_alerts_show_give_the_range_and_then_the_culprit(sqlite_store):
    regress(sqlite_store)
    with webhook() as hook:
        assert notify(sqlite_store, configured(chat=hook.url)) == []
        bisect(sqlite_store, 0, "guilty")
        for _ in range(2):
            assert notify(sqlite_store, configured(chat=hook.url)) == []
    assert [title.split()[0] for title in titles(hook)] == ["Regression", "Culprit"]
    first, second = (message["message"].splitlines() for message in hook.messages)
    assert {f"Commits: {RANGE}", RANGE_LINK} <= set(first)
    assert {f"Culprit: {CULPRIT}", CULPRIT_LINK} <= set(second)
    shown = cli("alerts", "show", 1).stdout
    assert all(text in shown for text in (RANGE, RANGE_LINK, CULPRIT, CULPRIT_LINK))
    [culprit] = json.loads(cli("alerts", "show", 1, "--json").stdout)["blame"]["culprits"]
    assert (culprit["build"], culprit["commit"]) == ("guilty", SHAS["guilty"])


def test_every_kind_of_event_can_be_sent():
    assert set(delivery._SEVERITY) == set(get_args(EventKind))


@pytest.mark.full
def test_the_dashboard_links_to_the_range_and_the_culprit(page, sqlite_store):
    regress(sqlite_store)
    bisect(sqlite_store, 0, "guilty")
    for parts in ((), ("incidents", 1)):
        show(page, sqlite_store, *parts)
        for text, link in ((RANGE, RANGE_LINK), (CULPRIT, CULPRIT_LINK)):
            assert page.locator(f'a[href="{link}"]').first.inner_text() == text


@pytest.mark.parametrize(
    ("repository", "commit", "between"),
    [
        ("https://github.com/a/b.git", "commit/2222222", "compare/1111111...2222222"),
        ("https://gitlab.example:8443/a/b", "-/commit/2222222", "-/compare/1111111...2222222"),
        ("https://x.googlesource.com/b", "+/2222222", "+log/1111111..2222222"),
    ],
)
def test_a_link_has_its_hosts_form(repository, commit, between):
    pages = repository.removesuffix(".git")
    assert commit_link(repository, "2222222") == f"{pages}/{commit}"
    assert range_link(repository, "1111111", "2222222") == f"{pages}/{between}"


@pytest.mark.parametrize("repository", ["file:///srv/a", "javascript://a/b", 'https://a/b"c', ""])
def test_what_is_no_web_address_gets_no_link(repository):
    assert commit_link(repository, "2222222") == ""
