"""What is new tonight, and what the team already knows."""

import contextlib
import io
import re

import pytest

from raiden_perf.analysis import judge_all
from raiden_perf.model.limits import Limits
from raiden_perf.pipeline import closing
from tests.support.pipeline import query
from tests.support.sites import Site, first_screen

pytestmark = pytest.mark.full


@pytest.fixture
def make_site(sqlite_store, tmp_path, monkeypatch):
    def make(**settings):
        extra = {"limits": {"min_nights": 3}}
        site = Site(
            sqlite_store, tmp_path, monkeypatch, extra=extra, confirm_budget_s=0, **settings
        )
        for _ in range(4):
            site.night(reported=False)
        return site

    return make


def night(site, first, second):
    """The state and exit status of a night whose two cases give these fields."""
    site.measure = lambda _, __, slot: first if "x4-" in slot.case_name else second
    run_id = site.night()
    [run] = query(f"SELECT state, exit_status FROM v_runs WHERE run_id = '{run_id}'")
    page = first_screen()
    assert (page["state"], page["passes"]) == (run.state, not run.exit_status)
    return tuple(run)


def printed(site):
    with contextlib.redirect_stdout(io.StringIO()) as terminal:
        closing.print_results(f"night-{site.runs}")
    return " ".join(terminal.getvalue().split())


def test_a_pool_can_fail_only_the_night_on_which_an_incident_opens_or_worsens(make_site):
    site, slow = make_site(fail_on="new"), {"value": 1e8}
    assert night(site, slow, {}) == ("regressed", 1)
    assert night(site, slow, {}) == ("known", 0)
    assert "Nothing new, but 1 series still regressed" in printed(site)
    assert "No regression" not in printed(site)
    assert night(site, slow, slow) == ("regressed", 1)
    assert night(site, slow, slow) == ("known", 0)


def test_an_alert_of_a_night_that_failed_is_still_news(make_site):
    site, slow = make_site(fail_on="new"), {"value": 1e8}
    assert night(site, slow, {"status": "failed"}) == ("failed", 3)
    assert night(site, slow, {}) == ("regressed", 1)


def test_by_default_every_night_fails_and_news_leads_a_larger_known_loss(make_site):
    site, slow = make_site(), {"value": 1e8}
    assert [night(site, slow, {}) for _ in range(4)] == [("regressed", 1)] * 4
    night(site, slow, {"value": 3e8})
    listed = re.findall(r"incident (\d) on .*?; (NEW tonight|already known)", printed(site))
    assert listed == [("2", "NEW tonight"), ("1", "already known")]
    assert first_screen()["concerns"][0]["new_incident_ids"] == [2]


def test_an_alert_that_is_raised_on_a_past_night_is_news(make_site):
    site, slow = make_site(fail_on="new"), {"value": 1e8}
    assert night(site, slow, slow) == ("regressed", 1)
    assert night(site, slow, slow) == ("known", 0)
    # Watching withdraws the second alert; the next night raises it again, with its old date.
    judge_all(site.store, Limits(min_nights=3, series=[{"pattern": "*x8-*", "alerts": False}]))
    assert night(site, slow, slow) == ("regressed", 1)
    assert night(site, slow, slow) == ("known", 0)


def test_a_pool_whose_series_are_all_watched_is_not_fine(sqlite_store, tmp_path, monkeypatch):
    site = Site(sqlite_store, tmp_path, monkeypatch, extra={"limits": {"alerts": False}})
    assert night(site, {}, {}) == ("watched", 0)
    assert "2 series only watched" in printed(site)
    assert "No regression" not in printed(site)
