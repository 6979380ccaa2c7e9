"""CSV as people save it."""

import gzip
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from raiden_perf.errors import UsageError
from raiden_perf.importers import reading, text
from raiden_perf.importers.units import known_unit, split_unit
from tests.support.importing import figures, records, write

CLEAN = "date,commit,rate (MB/s),latency_ms\n2025-01-02,é1,1234.5,2\n2025-01-31,é2,NaN,0.25\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [
    ("rate", "B/s", "higher", "2025-01-02", "é1", 1234.5e6),
    ("latency", "s", "lower", "2025-01-02", "é1", 0.002),
    ("rate", "B/s", "higher", "2025-01-31", "é2", None),
    ("latency", "s", "lower", "2025-01-31", "é2", 0.00025),
]


@pytest.fixture
def saved(tmp_path):
    return lambda content: write(tmp_path / "history.csv", content)


def dated(first, second):
    return CLEAN.replace("2025-01-02", first).replace("2025-01-31", second)


SAVED_AS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted": "".join('"' + line.replace(",", '";"') + '"\n' for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Nightly, 2025\nExported,2025-02-01,,\n\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "comments": '# a "quote, open\n' + CLEAN.replace("\n2025", "\n#2024-01-01,x,1,1\n2025"),
    "commented header": "# " + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,\n \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "letter case": CLEAN.replace(
        "date,commit,rate (MB/s),latency_ms", "DATE,Commit,Rate [MB/S],Latency MS"
    ),
    "row of units": CLEAN.replace(" (MB/s),latency_ms", ",latency\n,,MB/s,(ms)"),
    "row of no units": CLEAN.replace("_ms\n", "_ms\n,,-,-\n"),
    "units in cells": CLEAN.replace("_ms", "").replace(",2\n", ",2 ms\n").replace("0.25", "250us"),
    "totals": CLEAN + "Total,,1234.5,2.25\n",
    "joined files": CLEAN.replace("\n2025-01-31", "\n" + CLEAN.splitlines()[0] + "\n2025-01-31"),
    "day first": dated("02/01/2025", "31/01/2025"),
    "month first": dated("1/2/25", "1/31/25"),
    "dots": dated("02.01.2025", "31.01.2025"),
    "month names": dated("2 Jan 2025", '"January 31, 2025"'),
    "compact": dated("20250102", "20250131000000"),
    "epochs": dated("1735776000", "1738281600000"),
    "serial days": dated("45659", "45688"),
    "zones": dated("2025-01-02T09:00:00+09:00", "Thu Jan 30 2025 16:00:00 GMT-0800"),
    "another heading": CLEAN.replace("date", "Datum"),
}


@pytest.mark.parametrize("variant", SAVED_AS)
def test_every_way_of_saving_gives_the_same_rows(saved, variant):
    found = [
        (
            *(r.series.key.metric, r.series.unit, r.series.better),
            r.import_run.measured_at.isoformat().removesuffix("T00:00:00+00:00"),
            *(r.import_run.build, r.value),
        )
        for r in records(saved(SAVED_AS[variant]))
    ]
    assert found == ROWS


@pytest.mark.parametrize(
    ("content", "message", "options", "value"),
    [
        (
            "date,x\n2025-01-01,5",
            "line 2: 'x' has no unit.*--unit.*--better",
            {"units": {"x": "ms"}},
            0.005,
        ),
        ("date,x (%)\n2025-01-01,5", "--better", {"directions": {"": "lower"}}, 5),
        ("date,x_gb/s\n2025-01-01,8", "bits or bytes.*--unit", {"units": {"": "Gbit/s"}}, 1e9),
        ("date,x_s\n01/02/2025,5", "line 2: .*--date-order", {"date_order": "day-first"}, 5),
        ("date;x_s\n2025-01-01;1.234", "line 2: .*--decimal", {"decimal": "comma"}, 1234),
        ("date\tx_s\n13.1.2025\t1.234", "line 2: .*--decimal", {"decimal": "comma"}, 1234),
        ("date,size,x_s\n2025-01-01,64,5", "--key 'size'", {"key_columns": ("size",)}, 5),
        ("date;x_s\n2025-01-01;1,234", "line 2: .*--decimal", {"decimal": "comma"}, 1.234),
        ("date,x_s\n2025-01-01 10:00 CST,5", "CST.*--timezone", {"zone": ZoneInfo("UTC")}, 5),
        (
            "date,x (µs)\n2025-01-01,5".encode("cp1252"),
            "line 1: .*--encoding",
            {"encoding": "cp1252"},
            5e-6,
        ),
        ("time,n_s\n45000,1", "dates or durations.*--unit", {"units": {"time": "s"}}, 45000),
        (
            "date,host,x_s\n2025-01-01,a,1\n2025-01-01,b,2",
            "line 3: .*--key 'host'",
            {"key_columns": ("host",)},
            1,
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(saved, content, message, options, value):
    with pytest.raises(UsageError, match=message):
        records(saved(content))
    assert records(saved(content), **options)[0].value == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "2025-02-01,c,about 5,1\n", "line 4: 'about 5' in 'rate .*no number"),
        (CLEAN + "2025-02-01,c,5", "line 4: the row has 3 cells"),
        (CLEAN + "2025-02-01,c,5,1,5\n", "line 4: the row has 5 cells"),
        (CLEAN + "2025-13-01,c,5,1\n", "line 4: '2025-13-01' is not a date"),
        (CLEAN + "March 2025,c,5,1\n", "line 4: 'March 2025' is not a date"),
        (CLEAN + ",c,5,1\n", "line 4: '' is not a date"),
        (CLEAN + '2025-02-01,"c,5,1\n', "line 4: not valid CSV"),
        (SEMICOLONS + "2025-02-01;c;5.5;1\n", "line 4: '5.5' is not a number with a decimal comma"),
        (dated("31/01/2025", "01/31/2025"), "line 3: .* is not a date"),
        ("name,value,unit\na,1,ms\na,1,GB/s\n", "line 3: .*'metric' column"),
        ("date,x_s,X_s\n2025-01-01,1,2\n", "two columns are named"),
        ("2025-01-01,1\n2025-01-02,2\n", "neither JSON nor a table"),
        ("date,value\n", "neither JSON nor a table"),
        (" \n", "it is empty"),
        (gzip.compress(CLEAN.encode())[:-12], "gzip data is damaged"),
        (CLEAN.encode("utf-16")[:-1], "cut short"),
        (b"PK\x03\x04", "spreadsheet"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_table_is_refused_with_its_line(saved, content, message):
    with pytest.raises(UsageError, match=message):
        records(saved(content))


def test_the_limit_of_size_holds_after_decompression(saved, monkeypatch):
    for module in (reading, text):
        monkeypatch.setattr(module, "MAX_TEXT_CHARS", 2**20)
    with pytest.raises(UsageError, match="more than 1 MiB"):
        records(saved(gzip.compress(CLEAN.encode() + b"\n" * 2**20)))


def test_a_long_table_has_a_series_for_each_case_and_statuses_for_its_gaps(saved):
    path = saved(
        "name,threads,metric,value,unit,status,stddev\n"
        "a,1,time,2,us,ok,9\na,2,time,0,us,FAILED,9\nb,1,time,,us,,9\nc,1,time,inf,us,ok,9\n"
        "d,1,rate,3,ops/sec,passed,9\ne,1,rate,0,ops/sec,skipped,9\n"
    )
    assert figures(path) == {
        ("a/threads=1", "time"): 2e-6,
        ("a/threads=2", "time"): "failed",
        ("b/threads=1", "time"): "missing",
        ("c/threads=1", "time"): "failed",
        ("d/threads=1", "rate"): 3,
        ("e/threads=1", "rate"): "unsupported",
    }


def test_a_row_without_a_number_needs_no_unit(saved):
    found = records(saved("name,value,unit\na,1,ms\na,NaN,\n"))
    assert [(each.series.unit, each.status) for each in found] == [("s", "ok"), ("s", "failed")]


def test_a_history_may_begin_with_a_row_that_has_neither_number_nor_unit(saved):
    found = records(saved("date,value,unit\n2025-01-01,,\n2025-01-02,1,ms\n"))
    days = {each.import_run.measured_at.day: (each.series.unit, each.status) for each in found}
    assert days == {1: ("s", "missing"), 2: ("s", "ok")}


@pytest.mark.parametrize(
    ("heading", "good", "bad"),
    [
        ("Result", "PASS", "FAIL"),
        ("passed", "TRUE", "FALSE"),
        ("success", "yes", "no"),
        ("error", "", "out of memory"),
        ("error", "None", "timeout"),
        ("error", "±2%", "crashed"),
    ],
)
def test_the_number_of_a_run_that_failed_is_no_value(saved, heading, good, bad):
    found = records(saved(f"date,{heading},x_s\n2025-01-01,{good},2\n2025-01-02,{bad},0\n"))
    assert [(r.status, r.value, r.reason) for r in found] == [("ok", 2, ""), ("failed", None, bad)]


def test_a_time_or_a_rate_is_never_negative_but_a_plain_number_may_be(saved):
    path = saved("date,x_s,y_gbps,score\n2025-01-01,-1,-1,-1\n")
    assert list(figures(path, directions={"": "higher"}).values()) == ["failed", "failed", -1]


def test_spreads_and_counts_are_metrics_only_on_request(saved):
    path = saved("date,x_s,x_stddev (GB/s),iterations\n2025-01-01,1,2,10\n2025-01-01,1,3,20\n")
    assert figures(path) == {("x", "x"): 1}
    assert figures(path, directions={"iterations": "higher"})["iterations", "iterations"] == 20


def test_a_year_of_two_digits_may_be_in_the_last_century(saved):
    found = records(saved("date,x_s\n12/31/99,1\n1/1/00,1\n"))
    assert [each.import_run.measured_at.year for each in found] == [1999, 2000]


def test_fewer_faults_a_second_are_better():
    assert [known_unit(unit).better for unit in ("errors/s", "ops/s")] == ["lower", "higher"]


def test_rows_without_times_are_ordered_by_their_index(saved):
    found = records(saved("index,x_s\n10,3\n9,2\n1,1\n"))
    assert [(each.import_run.measured_at.day, each.value) for each in found] == [
        (3, 3),
        (2, 2),
        (1, 1),
    ]


def test_a_date_and_a_clock_time_make_one_moment_in_the_given_zone(saved):
    (only,) = records(
        saved("date,time,x_s\n2025-07-01,3:30 PM,1\n"), zone=ZoneInfo("Europe/Berlin")
    )
    assert only.import_run.measured_at == datetime(2025, 7, 1, 13, 30, tzinfo=UTC)


def test_rows_of_one_moment_are_all_kept(saved):
    found = records(saved("date,x_s\n2025-01-01,1\n2025-01-01,2\n"))
    assert [(each.round, each.value) for each in found] == [(0, 1), (1, 2)]


@pytest.mark.parametrize(
    ("heading", "name", "base", "one"),
    [
        ("rate (GB/s)", "rate", "B/s", 1e9),
        ("rate (Gb/s)", "rate", "B/s", 1e9 / 8),
        ("rate_gbps", "rate", "B/s", 1e9 / 8),
        ("RATE_GBPS", "RATE", "B/s", 1e9 / 8),
        ("rate_GBps", "rate", "B/s", 1e9),
        ("rate_GB_s", "rate", "B/s", 1e9),
        ("rate [gib/s]", "rate", "B/s", 2**30),
        ("rate in Mbits/sec", "rate", "B/s", 1e6 / 8),
        ("bytes_per_second", "bytes_per_second", "B/s", 1),
        ("decode tokens per sec", "decode", "tokens/s", 1),
        ("put (Mops/s)", "put", "ops/s", 1e6),
        ("gemm_tflops", "gemm", "flops", 1e12),
        ("ns/op", "ns/op", "s", 1e-9),
        ("p99 (µs)", "p99", "s", 1e-6),
        ("wall seconds", "wall", "s", 1),
        ("memory_mib", "memory", "B", 2**20),
    ],
)
def test_a_heading_gives_its_unit(heading, name, base, one):
    found_name, written = split_unit(heading)
    unit = known_unit(written)
    assert (found_name, unit.base, unit.to_base(1), unit.is_ambiguous) == (name, base, one, False)


@pytest.mark.parametrize("heading", ["latency_min", "run_b", "status", "rate (peak)"])
def test_other_endings_are_not_units(heading):
    assert split_unit(heading) == (heading, "")
