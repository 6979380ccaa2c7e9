import io
from datetime import UTC, datetime, timedelta

import pytest
from rich.console import Console

from raiden_perf.analysis import triage
from raiden_perf.model.suites import load_suite
from raiden_perf.report.terminal import print_run
from raiden_perf.store.runs import finish_run, plan_slots, start_run
from tests.report.histories import (
    CASES,
    HOSTILE,
    Nights,
    failing,
    measure,
    slow_wire,
    uncleared_build,
)
from tests.support.telemetry import store_night


def printed(store, run_id):
    console = Console(file=io.StringIO(), width=80)
    print_run(store, run_id, console)
    return console.file.getvalue()


def prose(store, run_id):
    return " ".join(printed(store, run_id).split())


def test_a_first_night_gives_units_marks_and_the_ceiling_and_says_it_has_no_baseline(store):
    run_id = Nights(store, 1).add(measure(noise=0))
    assert printed(store, run_id) == (
        "Pool local, cpu-x86_64, suite smoke, build b1\n"
        "\n"
        "dma (CPU), D2H/H2D GB/s        jax  verdict\n"
        "fp32-8x32x2x8x128-L4     20.0/16.0  no baseline\n"
        "vs framework's own copy  2.0x/2.0x\n"
        "\n"
        "h2h (CPU, loopback)  bandwidth             verdict\n"
        "256KiBx8-L4-P1       4.00 GB/s  32.0 Gbps  no baseline\n"
        "256KiBx8-L4-P2       8.00 GB/s  64.0 Gbps  no baseline\n"
        "4KiBx512-L4-P1       2.00 GB/s  16.0 Gbps  no baseline\n"
        "\n"
        "d2d_read (CPU, loopback)        bandwidth             of ceiling  verdict\n"
        "fp32-8x32x2x8x128-L4-P1-S2 jax  3.60 GB/s  28.8 Gbps         90%  no baseline\n"
        "\n"
        "Unsupported (4): no pinned memory without an accelerator\n"
        "\n"
        "No baseline yet: 12 results measured and verified; later nights are judged\n"
        "against this one. CPU and loopback figures say nothing of a TPU.\n"
    )


@pytest.mark.parametrize(("suite", "most_lines"), [("smoke", 22), ("cpu", 90)])
def test_a_bundled_suite_fits_80_columns_with_no_name_broken(sqlite_store, suite, most_lines):
    cases = load_suite(suite).cases(("numpy", "jax", "torch"))
    text = printed(sqlite_store, Nights(sqlite_store, 1).add(measure(cases)))
    assert max(map(len, text.splitlines())) <= 80
    assert len(text.splitlines()) <= most_lines
    assert [case.name for case in cases if case.name not in text] == []


def test_a_tpu_night_has_no_caveat(sqlite_store):
    place = {"platform": "tpu", "hardware": "tpu-v6e-4", "link": "network"}
    run_id = Nights(sqlite_store, 1).add([each.model_copy(update=place) for each in measure()])
    assert not {"CPU", "loopback"} & set(prose(sqlite_store, run_id).replace("(", " ").split())


def test_a_read_with_a_hop_unmeasured_has_no_share(sqlite_store):
    run_id = Nights(sqlite_store, 1).add(measure(CASES[1:], noise=0))
    assert "3.60 GB/s 28.8 Gbps - no baseline" in prose(sqlite_store, run_id)


def test_doubtful_figures_are_said_to_be_so(sqlite_store):
    disturbed = {"value": 1e9, "warnings": ("the samples never settled",)}
    results = [each.model_copy(update=disturbed) for each in measure(CASES[1:2])]
    text = prose(sqlite_store, Nights(sqlite_store, 1).add(results + measure(CASES[::4], noise=0)))
    assert "360%" in text
    assert "A read beat its ceiling" in text
    assert "Warnings on 1 result, such as: the samples never settled" in text


def test_one_slow_night_is_named_as_suspect_and_a_steady_one_is_not(sqlite_store):
    nights = Nights(sqlite_store, 9)
    assert "No regression. 12 results measured: 12 ok." in prose(sqlite_store, nights.add_many(8))
    text = prose(sqlite_store, nights.add(wire=0.8))
    assert "SUSPECT: 4 series on local" in text
    assert "GB/s) d2d_read fp32-8x32x2x8x128-L4-P1-S2 jax" in text
    assert "No regression" not in text


def test_a_night_says_how_many_series_could_show_a_tenth_lost(sqlite_store):
    nights = Nights(sqlite_store, 12)
    for night in range(12):
        steady, erratic = measure(CASES[1:3], noise=0)
        run_id = nights.add([steady, erratic.model_copy(update={"value": 8e9 + night % 3 * 1e9})])
    assert "1 of 2 series could show a lasting loss of 10%." in prose(sqlite_store, run_id)


def test_a_regression_names_its_hop_cause_and_build_until_it_is_muted(sqlite_store):
    nights = slow_wire(sqlite_store)
    text = prose(sqlite_store, "night-11")
    assert "hop wire; cause environment" in text
    assert "build b1 (unchanged); see `raiden-perf alerts show" in text
    assert "REGRESSION: 4 open alerts. 12 results measured: 8 ok, 4 regressed." in text
    triage.mute(sqlite_store, 1, datetime.now(UTC) + timedelta(days=9), "known", incident=True)
    text = prose(sqlite_store, nights.add(wire=0.8))
    assert "MUTED: incident 1 on local" in text
    assert "No open alert." in text
    text = prose(sqlite_store, nights.add_many(2, results=measure(CASES[:1])))
    assert "No open alert. 8 results measured: 8 ok." in text


def test_a_good_night_under_an_open_alert_is_told_from_a_bad_one(sqlite_store):
    nights = slow_wire(sqlite_store)
    assert "recovery" not in prose(sqlite_store, "night-11")
    text = prose(sqlite_store, nights.add())
    assert text.count("not yet confirmed as a recovery") == 4
    assert "REGRESSION: 4 open alerts." in text


def test_a_new_build_that_the_reruns_could_not_clear_is_not_called_fine(sqlite_store):
    text = prose(sqlite_store, uncleared_build(sqlite_store))
    assert "NOT CLEARED: the new build on local, in 1 series" in text
    assert "in 4 rounds the new build is 23.0% slower" in text
    assert (
        "No open alert, but the new build is not cleared. 1 result measured: 1 too noisy." in text
    )


def test_a_night_with_series_gone_or_without_a_baseline_is_not_cleared(sqlite_store):
    nights = Nights(sqlite_store, 10)
    nights.add_many(8, results=measure(CASES[1:3]))
    text = prose(sqlite_store, nights.add(measure(CASES[1:2])))
    assert "No open alert, but 1 series of the night before not measured." in text
    text = prose(sqlite_store, nights.add(measure(CASES[1:4:2])))
    assert "No open alert. 2 results measured: 1 ok, 1 with no baseline yet." in text


def test_problems_are_grouped_by_cause_with_corruption_first(sqlite_store):
    results = failing(measure(), "the sender was killed")
    results = failing(results, "layer 2, block 5, byte 9 differs", "d2d_read", "corrupt")
    text = prose(sqlite_store, Nights(sqlite_store, 1).add(results))
    corrupt = text.index("CORRUPT: 1 result on local: layer 2, block 5, byte 9 differs d2d_read")
    assert corrupt < text.index("FAILED: 3 results on local: the sender was killed h2h")
    assert "The night FAILED" in text


def test_a_night_that_stored_nothing_says_why(sqlite_store):
    with sqlite_store.write() as connection:
        start_run(connection, "empty", "nightly")
        plan_slots(connection, "empty", "v6e", CASES[1].slots())
        finish_run(connection, "empty", 3, "v6e: no capacity")
    text = prose(sqlite_store, "empty")
    assert "MISSING: 1 result on v6e" in text
    assert text.endswith("The night FAILED (v6e: no capacity). Nothing was measured.")


def test_a_night_that_was_never_judged_does_not_read_as_fine(sqlite_store):
    text = prose(sqlite_store, store_night(sqlite_store, 0, measure()))
    assert "12 not judged" in text
    assert "No regression" not in text


def test_series_that_vanish_or_start_anew_are_named(store):
    nights = Nights(store, 3)
    nights.add(measure(CASES[1:2]))
    nights.add(measure(CASES[2:3]), pool="other")
    moved = [each.model_copy(update={"hardware": "cpu-arm"}) for each in measure(CASES[1:2])]
    text = prose(store, nights.add(moved))
    name = "h2h/256KiBx8-L4-P1/bandwidth/native/-/pair/warm/local/{}/loopback/v1"
    assert (
        f"VANISHED: 1 series of the night before, not tonight {name.format('cpu-x86_64')}" in text
    )
    assert f"STARTED ANEW: 1 series that the night before lacked {name.format('cpu-arm')}" in text


def test_names_and_reasons_cannot_style_or_move_the_terminal(sqlite_store):
    named = [each.model_copy(update={"case_name": HOSTILE}) for each in measure(CASES[4:])]
    results = failing(measure(CASES[1:2]), HOSTILE) + named
    text = printed(sqlite_store, Nights(sqlite_store, 1).add(results, build=HOSTILE))
    assert text.count("[red]x[/red]") == 3
    assert not {"\x1b", "\r"} & set(text)
