"""What an engineer does with the dashboard, in Chromium, on one history of 1,000 series."""

import csv
import shlex
import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from raiden_perf.model.config import Config
from raiden_perf.report.dashboard import render_dashboard
from raiden_perf.report.text import page_link
from raiden_perf.store import open_store
from tests.report import large_history
from tests.report.large_history import ACCEPTED, FAILED_NIGHT, OLD, SLOWER_TIME, WORST, name_of
from tests.report.pages import cells, follow, headline, press, traces, words
from tests.support.cli import cli
from tests.support.screenshot import settle

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    with open_store(f"sqlite:///{folder}/telemetry.db") as store:
        incidents = large_history.fill(store)
        (folder / "report.html").write_text(render_dashboard(store, Config()))
    return SimpleNamespace(folder=folder, url=(folder / "report.html").as_uri(), **incidents)


def visit(page, url, *parts):
    page.goto(page_link(url, *parts))
    settle(page)
    return words(page)


def reopen(page):
    """As whoever is sent the link does."""
    url = page.url
    page.goto("about:blank")
    page.goto(url)
    settle(page)


def saved(page, within):
    with page.expect_download() as download:
        within.get_by_role("button", name="CSV").first.click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def case(number):
    return f"dma bf16-16x128x8x2x128-L{number}"


def test_jax_beside_pytorch_and_engine_beside_engine_on_one_chart(page, large):
    visit(page, large.url, "series", name_of(WORST))
    follow(page, "On one chart")
    last = {name: line["y"][-1] for name, line in traces(page).items()}
    expected = {"native · jax": 12, "native · torch": 18, "nixl · jax": 12, "nixl · torch": 11}
    assert last == pytest.approx(expected, rel=0.01)
    press(page, "Remove")
    page.fill("[name=q]", "dma latency native jax")
    press(page, "Add")
    reopen(page)
    # A time beside rates: each line is its speed, as a share of its own beginning.
    assert [round(line["y"][-1]) for line in traces(page).values()] == [100, 100, 100, 75]


def test_pytorch_finds_torch_and_ticked_series_go_on_one_chart(page, large):
    assert "1,000 series" in visit(page, large.url, "series")
    page.fill("[name=q]", "PyTorch")
    assert "500 series" in words(page)
    for place in (0, 1):
        page.get_by_role("checkbox").nth(place).check()
    follow(page, "Show 2 series on one chart")
    assert list(traces(page)) == ["native", "nixl"]


def test_any_two_builds_or_nights_side_by_side(page, large):
    visit(page, large.url, "compare")
    page.select_option("[name=a]", "build:b27")
    settle(page)
    page.select_option("[name=b]", f"night:night-{FAILED_NIGHT}")
    settle(page)
    reopen(page)
    assert "996 series on both sides, 4 on one" in words(page)
    rows = saved(page, page)
    changes = {row["Series"]: row["Speed of B (%)"] for row in rows}
    assert (rows[0]["Series"], len(rows)) == (name_of(WORST), 1000)
    found = [float(changes[name_of(each)]) for each in (WORST, SLOWER_TIME, ACCEPTED)]
    assert found == pytest.approx([-40, -25, 0], abs=0.5)
    assert changes[name_of(100)] == ""


def test_the_five_that_lost_most_are_one_click_away_accepted_ones_included(page, large):
    visit(page, large.url)
    follow(page, "Losses")
    assert page.locator("tbody .text a").all_inner_texts()[:5] == [
        *map(case, (ACCEPTED, WORST, 4, 5, 6))
    ]
    assert cells(page, "State")[:2] == ["= accepted", "▼ open"]
    press(page, "All time")
    reopen(page)
    assert page.locator("tbody a").first.inner_text() == case(OLD)
    first_bad = cells(page, "First bad night")[1]
    page.fill("[name=from]", first_bad)
    page.fill("[name=to]", first_bad)
    assert page.locator("tbody .text a").all_inner_texts() == [case(ACCEPTED)]


def test_a_column_sorts_all_rows_by_their_values_and_csv_has_them_all(page, large):
    visit(page, large.url, "series")
    press(page, "Latest")
    press(page, "Latest")
    reopen(page)
    assert cells(page, "Latest")[0].endswith(" ms")
    rows = saved(page, page)
    values = [float(row["Latest"]) for row in rows]
    assert (len(values), values) == (1000, sorted(values))
    assert (rows[-1]["Unit"], values[-1]) == ("B/s", pytest.approx(20e9, rel=0.01))
    assert name_of(249) in [row["Series"] for row in rows]
    follow(page, "Runs")
    press(page, "7 days")
    page.select_option("[name=kind]", "nightly")
    press(page, "Started")
    press(page, "Started")
    assert [row["Run"] for row in saved(page, page)] == [f"night-{n}" for n in range(32, 36)]


def test_a_chart_saves_its_lines_and_no_formula(page, large):
    visit(page, large.url, "series", name_of(249))
    follow(page, "On one chart")
    page.fill("[name=q]", "L3/ native jax")
    press(page, "Add")
    rows = saved(page, page.locator(".figure"))
    assert (len(rows), rows[0]["Line"]) == (5 * 36, '\'=odd, "name" · native · jax')
    assert float(rows[-1]["GB/s, higher is better"]) == pytest.approx(12, rel=0.01)


def test_a_failed_workers_log_opens_at_its_end(page, large):
    text = visit(page, large.url, "runs", f"night-{FAILED_NIGHT}")
    assert "<b>RESOURCE_EXHAUSTED</b>: out of HBM" in text
    assert "measure-0-try1 · receiver · worker.log The first 30.3 KiB are left out." in text
    hidden = "(log) => [log.scrollTop > 0, log.scrollHeight - log.scrollTop - log.clientHeight < 2]"
    assert page.locator("pre").evaluate(hidden) == [True, True]


def test_each_series_of_an_incident_has_its_own_night_build_and_level(page, large):
    text = visit(page, large.url, "incidents", large.open)
    assert "Build b28 → b29, for 22 of 23 series" in text
    rows = saved(
        page, page.locator(".card", has=page.get_by_role("heading", name="Series", exact=True))
    )
    own = {row["Series"]: row for row in rows}
    worst, other = own[name_of(WORST)], own[name_of(4)]
    assert (worst["Build"], other["Build"]) == ("b27 → b28", "b28 → b29")
    assert worst["First bad night"] < other["First bad night"]
    assert float(other["Now"]) == pytest.approx(14.4e9, rel=0.01)


@pytest.mark.slow
def test_the_files_commands_work_as_shown_and_all_pages_then_agree(page, large, home):
    def run(name, *parts):
        visit(page, url, *parts)
        page.fill("[name=reason]", "it's the new switch")
        shown = page.locator(f"dt:text-is({name!r}) + dd").inner_text()
        assert cli(*shlex.split(shown)[1:]).returncode == 0
        page.reload()
        settle(page)

    def counts():
        visit(page, url)
        return headline(page)[1], page.locator(".banner .badge").all_inner_texts()

    shutil.copytree(large.folder, home)
    url = (home / "report.html").as_uri()
    assert "by second: nobody is on it" in visit(page, url, "incidents", large.open)
    run("Mute", "series", name_of(WORST))
    assert counts()[0].startswith("22 series regressed")
    assert counts()[1] == ["▼ 22 regressed", "▽ 1 muted", "✓ 977 ok"]
    assert "Incident" in words(page)
    began = f"{datetime.now(UTC):%Y-%m-%d %H:%M}"
    run("Accept", "incidents", large.open)
    assert headline(page)[0] == "accepted"
    accepted_at = words(page).partition("Accepted ")[2][:16]
    assert began <= accepted_at <= f"{datetime.now(UTC):%Y-%m-%d %H:%M}"
    assert "it's the new switch" in words(page)
    visit(page, url, "incidents")
    assert cells(page, "State") == ["= accepted"] * 3
    assert counts()[1] == ["✓ 1,000 ok"]


def test_a_link_keeps_the_charts_window_and_zoom(page, large):
    visit(page, large.url, "series", name_of(WORST))
    press(page, "30 nights")
    area = page.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(area["x"] + area["width"] * 0.5, area["y"] + 100)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] * 0.8, area["y"] + 100, steps=3)
    page.mouse.up()
    page.wait_for_url("**zoom=*")

    def window():
        ends = page.locator(".chart").first.evaluate("(chart) => chart.layout.xaxis.range")
        return [end[:16] for end in ends], len(traces(page)["Night's median"]["x"])

    before = window()
    reopen(page)
    assert window() == before
    assert before[1] == 30


def test_back_keeps_the_place(page, large):
    visit(page, large.url, "series")
    page.select_option("[name=engine]", "nixl")
    press(page, "Show more")
    target = page.locator("tbody a").nth(80)
    target.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    target.click()
    settle(page)
    assert page.evaluate("scrollY") == 0
    page.go_back()
    settle(page)
    assert (page.evaluate("scrollY"), page.locator("tbody tr").count()) == (top, 100)
    assert top > 1000


def test_change_and_state_are_in_sight_on_a_phone(page, large):
    page.set_viewport_size({"width": 375, "height": 700})
    for parts in [(), ("series",), ("incidents", large.open), ("losses",), ("runs", "night-35")]:
        visit(page, large.url, *parts)
        ends = page.locator("td.number, td.state").evaluate_all(
            "(cells) => cells.map((cell) => cell.getBoundingClientRect().right)"
        )
        assert 0 < max(ends) <= 375, parts
        assert page.evaluate("document.documentElement.scrollWidth") == 375, parts


def test_a_series_page_charts_its_counters(page, large):
    visit(page, large.url, "series", name_of(WORST))
    page.locator("summary", has_text="Counters").first.click()
    chart = page.locator("details .chart")
    chart.scroll_into_view_if_needed()
    settle(page)
    assert "CPU time sender 0.167 s/GB 0.100 s/GB" in words(page)
    drawn = chart.evaluate("(chart) => chart.data[0].y")
    assert drawn == pytest.approx([0.1] * 28 + [0.1667] * 8)


def test_an_incident_leads_to_its_commits_its_bisection_and_the_build_check(page, large):
    visit(page, large.url, "incidents", large.open)
    between = page.get_by_role("link", name="b27 → b28").get_attribute("href")
    assert between == f"https://git.example/kv/compare/{'0' * 40}...{'2' * 40}"
    page.locator("[href^='#/experiments/']").click()
    settle(page)
    assert headline(page) == ("culprit", "Bisection: culprit found · c1")
    assert "Commit 111111111111 Copy <twice>" in words(page)
    assert cells(page, "Outcome") == ["▼ slower", "✕ failed", "▼ slower"]
    assert "it does not compile" in words(page)
    follow(page, "Experiments")
    assert "20.0 GB/s 12.0 GB/s 0.600× 0.580× to 0.620× 8 ▼ slower in d2h" in follow(page, "UTC")


def test_a_benchmarks_page_has_a_cases_metrics_together_and_latency_by_load(page, large):
    visit(page, large.url, "benchmarks")
    follow(page, "d2d_load")
    page.fill("[name=q]", "native jax")
    settle(page)
    last = saved(page, page)[-1]
    found = [float(last[name]) for name in ("bandwidth", "p50 latency", "p99 latency")]
    assert (last["case_name"], found) == ("C16", pytest.approx([20e9, 0.016, 0.08], rel=0.01))
    [tail] = traces(page, 2).values()
    assert (tail["x"], tail["y"]) == ([1, 4, 16], pytest.approx([5, 20, 80], rel=0.01))
