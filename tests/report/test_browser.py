"""The dashboard in Chromium."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from raiden_perf.analysis import judge_all, triage
from raiden_perf.model.config import load_config
from raiden_perf.model.limits import Limits
from raiden_perf.model.results import ResultDocument
from raiden_perf.report import contents
from raiden_perf.report.dashboard import write_dashboard
from raiden_perf.report.text import page_link
from raiden_perf.store.measurements import Batch, ingest
from raiden_perf.store.runs import finish_run, start_run
from raiden_perf.store.tables.operations import comparisons
from tests.report.histories import (
    CASES,
    HOSTILE,
    Nights,
    failing,
    measure,
    slow_wire,
    uncleared_build,
)
from tests.report.pages import follow, headline, traces, words
from tests.support.screenshot import settle
from tests.support.telemetry import result, store_night

pytestmark = pytest.mark.full

READ = measure(CASES[4:])[0].series_key("local").name


def show(page, store, *parts):
    page.goto("about:blank")
    page.goto(page_link(write_dashboard(store, load_config()).as_uri(), *parts))
    settle(page)
    return words(page)


def test_the_first_screen_leads_from_a_regression_to_its_evidence_offline(page, sqlite_store):
    slow_wire(sqlite_store)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    text = show(page, sqlite_store)
    assert headline(page) == ("regressed", "4 series regressed, in 1 open incident")
    assert "Hop wire Cause the machine or network, not the build Build b1, unchanged" in text
    assert "h2h 256KiBx8-L4-P1 CPUloopback" in text
    assert "12 of 12 series could show a lasting loss of 10%." in text
    text = follow(page, "Incident 1")
    assert "Last good night night-7 First bad night night-8" in text
    assert "kernel 6.1 6.2" in text
    assert len(traces(page)["Regressed"]["x"]) == 2
    assert [url for url in requests if not url.startswith("file:")] == []


def test_the_first_screen_names_a_build_that_reruns_could_not_clear(page, sqlite_store):
    uncleared_build(sqlite_store)
    assert "could not clear the new build in 1 series" in show(page, sqlite_store)
    assert headline(page) == (
        "not_cleared",
        "No confirmed regression, but the new build is not cleared",
    )


def test_the_first_screen_is_green_only_after_a_complete_judged_night(page, sqlite_store):
    nights = Nights(sqlite_store, 10)
    show(page, sqlite_store)
    assert headline(page) == ("no_baseline", "Nothing is stored yet")
    nights.count = 1
    steps = [
        (nights.add, ("no_baseline", "No baseline yet")),
        (lambda: nights.add_many(7), ("ok", "Last night is fine")),
        (
            lambda: nights.add(wire=0.8),
            ("suspect", "No confirmed regression, but 4 series to watch"),
        ),
        (
            lambda: nights.add(failing(measure(), "the link was cut")),
            ("failed", "Last night failed"),
        ),
    ]
    for add, expected in steps:
        add()
        text = show(page, sqlite_store)
        assert headline(page) == expected
    assert "3 results on local the link was cut" in text
    nights.add(finish=False)
    assert "had not ended when this page was written" in show(page, sqlite_store)
    assert headline(page) == ("unfinished", "Last night's run has not finished")


def test_an_old_file_does_not_say_that_all_is_well(page, sqlite_store):
    Nights(sqlite_store, 8).add_many(8)
    page.clock.set_system_time(datetime.now(UTC) + timedelta(days=3))
    assert "No fresh data from local for 3 days" in show(page, sqlite_store)
    assert headline(page)[0] == "stale"


def test_a_page_that_is_left_open_turns_stale(page, sqlite_store):
    Nights(sqlite_store, 8).add_many(8)
    page.clock.install()
    show(page, sqlite_store)
    assert headline(page)[0] == "ok"
    page.clock.fast_forward(2 * 86_400_000)
    settle(page)
    assert headline(page)[0] == "stale"


def test_a_night_that_covers_less_than_it_should_is_not_green(page, sqlite_store):
    nights = Nights(sqlite_store, 8)
    nights.add_many(8)
    nights.add(measure(CASES[1:2]))
    show(page, sqlite_store)
    assert headline(page) == ("incomplete", "15 series of the night before went unmeasured")
    nights.add(measure((CASES[1], CASES[1].model_copy(update={"parallelism": 4}))))
    show(page, sqlite_store)
    assert headline(page) == ("no_baseline", "1 series fine, 1 with no baseline yet")


def test_a_configured_pool_that_never_ran_is_not_left_out(
    page, sqlite_store, tmp_path, monkeypatch
):
    pool = '[pools.{}]\nprovider = "local"\nframeworks = ["numpy"]\n'
    (tmp_path / "config.toml").write_text(pool.format("local") + pool.format("v6e"))
    monkeypatch.setenv("RAIDEN_PERF_CONFIG", str(tmp_path / "config.toml"))
    Nights(sqlite_store, 8).add_many(8)
    assert "No data from v6e yet" in show(page, sqlite_store)
    assert headline(page) == ("no_data", "No data from v6e yet")


def test_one_pool_failing_shows_after_another_has_passed(page, sqlite_store):
    nights = Nights(sqlite_store, 2)
    nights.add(failing(measure(), "no capacity"), pool="v6e")
    nights.add()
    assert "3 results on v6e no capacity" in show(page, sqlite_store)
    assert headline(page)[0] == "failed"


def test_a_muted_regression_is_not_called_fine(page, sqlite_store):
    nights = slow_wire(sqlite_store)
    triage.mute(sqlite_store, 1, datetime.now(UTC) + timedelta(days=1), "known", incident=True)
    show(page, sqlite_store)
    assert headline(page)[0] == "muted"
    nights.add_many(2, results=measure(CASES[:1]))
    show(page, sqlite_store)
    assert headline(page) == ("muted", "Nothing new, but 4 series still slow under a muted alert")


def test_a_filter_narrows_the_series_and_can_be_linked_to(page, sqlite_store):
    slow_wire(sqlite_store)
    show(page, sqlite_store, "series")
    assert page.locator("tbody tr").count() == 16
    page.select_option("[name=state]", "regressed")
    assert page.locator("tbody tr").count() == 4
    page.fill("[name=q]", "p1 H2H")
    page.reload()
    settle(page)
    names = page.locator("tbody a").all_inner_texts()
    assert sorted(names) == ["h2h 256KiBx8-L4-P1", "h2h 4KiBx512-L4-P1"]
    page.fill("[name=q]", "absent")
    assert "Nothing matches." in words(page)


def test_a_series_page_shows_band_steps_builds_hops_and_samples(page, sqlite_store):
    nights = slow_wire(sqlite_store)
    triage.accept(sqlite_store, Limits(), 1, "a new switch", incident=True)
    nights.add(wire=0.8, build="b2")
    text = show(page, sqlite_store, "series", READ)
    trend = traces(page)
    assert trend["Night's median"]["y"] == pytest.approx([3.6] * 8 + [2.88] * 5, rel=0.02)
    assert trend["Baseline (median)"]["y"][-1] == pytest.approx(2.88, rel=0.02)
    assert "Normal range" in trend
    assert trend["New build"]["x"] == trend["Night's median"]["x"][-1:]
    labels = page.locator(".chart").first.text_content()
    assert all(label in labels for label in ("bandwidth (GB/s)", "▼ −", "= accepted"))
    assert list(traces(page, 1)) == ["End to end", "Sender D2H", "Wire (h2h)", "Receiver H2D"]
    assert len(traces(page, 2)["Sample"]["y"]) == 15
    assert "a new switch" in text


def test_hops_and_scaling_show_last_nights_figures(page, sqlite_store):
    Nights(sqlite_store, 1).add(measure(noise=0))
    assert (
        "Sender D2H 20.0 GB/s Wire (h2h) 4.00 GB/s the ceiling Receiver H2D 16.0 GB/s "
        "End to end 3.60 GB/s 90% of it"
    ) in show(page, sqlite_store, "hops")
    follow(page, "Scaling")
    lines = [line for chart in (0, 1) for line in traces(page, chart).values()]
    assert [(line["x"], line["y"]) for line in lines] == [([1, 2], [4, 8]), ([4096, 2**18], [2, 4])]


def test_a_run_shows_samples_and_environment_or_how_to_get_them(page, sqlite_store, monkeypatch):
    monkeypatch.setattr(contents, "DETAILS_BUDGET_BYTES", 0)
    Nights(sqlite_store, 2).add_many(2)
    assert "raiden-perf report --run night-0" in show(page, sqlite_store, "runs", "night-0")
    show(page, sqlite_store, "runs", "night-1")
    page.get_by_role("button", name="15 samples").first.click()
    settle(page)
    assert len(traces(page)["Sample"]["y"]) == 15
    page.get_by_text("Environment:").click()
    assert "host rig kernel 6.1" in words(page)


def test_a_build_check_shows_its_ratios_and_is_not_a_night(page, sqlite_store):
    with sqlite_store.write() as connection:
        start_run(connection, "check", "build_check")
        batch = Batch("check", "local", "build_check", "new", 1)
        ingest(connection, batch, ResultDocument(results=measure(CASES[4:])))
        ratios = {"ratio": 0.85, "ratio_low": 0.8, "ratio_high": 0.9, "rounds": 6}
        arms = {"run_id": "check", "pool": "local", "build": "new", "against_build": "old"}
        connection.execute(
            comparisons.insert(), {**arms, **ratios, "series_id": 1, "outcome": "slower"}
        )
        finish_run(connection, "check", 1)
    assert "0.850× 0.800× to 0.900× 6 ▼ slower" in show(page, sqlite_store, "runs", "check")
    assert "No night has given this series a value." in follow(page, "d2d_read")
    follow(page, "Last night")
    assert headline(page)[0] == "no_baseline"


def test_hostile_text_stays_text_on_every_page(page, sqlite_store):
    nights = Nights(sqlite_store, 12)
    for night in range(12):
        measured = measure(CASES[1:3], night=night, wire=1 if night < 8 else 0.8)
        names = {"case_name": HOSTILE, "metric": HOSTILE}
        results = [measured[0].model_copy(update=names), *failing(measured[1:], HOSTILE)]
        nights.add(results, build=f"{HOSTILE}{night}", kernel=f"{HOSTILE}{night}")
    markup = '</script><img src=x onerror="window.injected=1">'
    pages = [(), ("incidents", 1), ("series",), ("runs",), ("runs", "night-11")]
    for parts in [*pages, ("series", results[0].series_key("local").name)]:
        assert markup in show(page, sqlite_store, *parts)
        assert page.locator("img").count() == 0
        assert page.evaluate("window.injected") is None
    assert markup in page.locator(".ytitle").first.text_content()
    page.locator(".chart").first.evaluate(
        "(chart) => Plotly.Fx.hover(chart, [{curveNumber: 3, pointNumber: 2}])"
    )
    assert markup in page.locator(".hovertext").text_content()


def test_any_values_come_back_from_the_page_as_they_were_stored(page, sqlite_store):
    generator = random.Random(1)
    values = [
        0.0,
        None,
        *(generator.choice((-1, 1)) * 10 ** generator.uniform(-12, 15) for _ in range(40)),
    ]
    for night, value in enumerate(values):
        status = "failed" if value is None else "ok"
        store_night(sqlite_store, night, [result(value=value, status=status, unit="ops")])
    judge_all(sqlite_store, Limits())
    show(page, sqlite_store, "series", result().series_key("local").name)
    trend = traces(page)
    expected = [value and pytest.approx(value, rel=2e-5, abs=0) for value in values]
    assert trend["Night's median"]["y"] == expected
    assert trend["No value"]["x"] == ["2025-01-02 02:00:00"]


@pytest.mark.parametrize("address", ["#/series/absent", "#/series/%E0%A4", "#/constructor/1"])
def test_a_wrong_link_says_so(page, sqlite_store, address):
    page.goto(write_dashboard(sqlite_store, load_config()).as_uri() + address)
    settle(page)
    assert headline(page)[1] == "This report has no such page"
