"""Files that once gave a wrong figure, or two measurements as one, with no word of it."""

import json

import pytest

from raiden_perf.errors import UsageError
from raiden_perf.importers.units import known_unit, split_unit
from tests.importers.test_tools import gbench, iperf3, real_times
from tests.support.cli import cli
from tests.support.importing import figures, write
from tests.support.pipeline import query


@pytest.fixture
def saved(tmp_path):
    return lambda content: write(tmp_path / "results.txt", content)


@pytest.mark.parametrize(
    ("meaning", "headings"),
    [
        ("higher", "output_tok_s tok_s decode_tokens_sec requests_s images_s rate_GB_s it_s"),
        ("lower", "first_token_s time_per_output_token_s per_tok_s step_s wall_time_s process_s"),
        ("either", "blocks_s token_s throughput_s tokens_per_gpu_s wait_tokens_s"),
    ],
)
def test_a_last_s_is_a_rate_or_a_time_or_a_question(meaning, headings):
    for heading in headings.split():
        unit = known_unit(split_unit(heading)[1])
        assert ("either" if unit.is_ambiguous else unit.better) == meaning, heading


def test_the_answer_to_that_question_keeps_the_series_name(saved):
    path = saved("date,blocks_s\n2025-01-01,5\n")
    with pytest.raises(UsageError, match="seconds or a count a second; pass --unit 'blocks=s'"):
        figures(path)
    assert figures(path, units={"blocks": "s"}) == {("blocks", "blocks"): 5}


@pytest.mark.parametrize(
    ("unit", "is_noted"), [("gbps", True), ("MBPS", True), ("Gbps", False), ("GBps", False)]
)
def test_bits_that_may_be_meant_as_bytes_are_noted(saved, unit, is_noted):
    shown = cli("import", saved(f"date,rate_{unit}\n2025-01-01,8\n"), "--dry-run").stdout
    assert ("is read as bits" in shown) == is_noted


@pytest.mark.parametrize("seconds", [0, -3])
def test_a_time_of_zero_or_less_is_no_value_in_any_format(saved, seconds):
    test = {"name": "a", "stats": {"median": seconds}}
    for content in (
        f"date,ttft_ms\n2025-01-01,{seconds}\n",
        gbench({"name": "a", "real_time": seconds, "cpu_time": seconds}),
        {"machine_info": {}, "benchmarks": [test]},
        {"name": "a", "value": seconds, "unit": "ms"},
    ):
        assert set(figures(saved(content)).values()) == {"failed"}


def test_an_old_iperf3s_repeated_sums_are_its_two_directions(saved):
    file = iperf3({"sum_received": 80, "AGAIN": 16}, {"version": "iperf 3.9"})
    assert figures(saved(json.dumps(file).replace("AGAIN", "sum_received"))) == {
        ("tcp-P1-bidir", "received_bandwidth"): 10,
        ("tcp-P1-bidir", "reverse_received_bandwidth"): 2,
    }


def test_google_benchmarks_namesakes_are_apart_but_repetitions_with_other_labels_are_not(saved):
    def rows(*fields):
        return saved(gbench(*({"name": "a", "real_time": 1000} | own for own in fields)))

    first, second = {"family_index": 0}, {"family_index": 1, "real_time": 9000}
    assert real_times(rows(first, second)) == {"a#1": 1, "a#2": 9}
    assert real_times(rows(first | {"label": "x"}, second | {"label": "y"})) == {"a/x": 1, "a/y": 9}
    assert real_times(rows(first | {"label": "x"}, first | {"label": "y"})) == {"a": 1}


def pytest_file(day, module):
    test = {"name": "test_copy", "fullname": f"{module}.py::test_copy", "stats": {"median": day}}
    return {"machine_info": {}, "datetime": f"2025-01-0{day}", "benchmarks": [test]}


def iperf3_file(day, length):
    start = {"timestamp": {"timesecs": 17e8 + day}, "test_start": {"blksize": length}}
    return iperf3({"sum_received": 8 * day}, start)


@pytest.mark.parametrize(
    ("file", "kinds", "names"),
    [
        (pytest_file, ("d2h", "wire"), ("test_copy", "wire.py::test_copy")),
        (iperf3_file, (2**20, 512), ("tcp-P1", "tcp-P1-l512")),
    ],
)
def test_a_namesake_in_a_later_import_gets_a_series_of_its_own(store, saved, file, kinds, names):
    for day, kind in enumerate((*kinds, *kinds[::-1]), start=1):
        assert cli("import", saved(file(day, kind))).returncode == 0
        if day == 1:
            # As release 0.1.0 left it. The next file of that test claims the name.
            with store.write() as connection:
                connection.exec_driver_sql("UPDATE series SET parameters = '{}'")
            assert "added 0" in cli("import", saved(file(day, kind))).stdout
    rows = query("SELECT case_name FROM v_measurements ORDER BY value")
    assert [name for (name,) in rows] == [*names, *names[::-1]]


def test_a_second_table_without_times_is_not_advised_to_replace_the_first(sqlite_store, saved):
    assert cli("import", saved("name,x_ms\na,1\n")).returncode == 0
    refusal = cli("import", saved("name,x_ms\na,2\n")).stderr
    assert ("pass --time with" in refusal, "--replace" in refusal) == (True, False)


def test_a_flag_names_the_column_of_times(saved):
    path = saved("stamp,x_ms\n1735700000,1\n")
    shown = json.loads(cli("import", path, "--time-column", "Stamp", "--dry-run", "--json").stdout)
    assert [each["first_at"][:10] for each in shown[0]["series"]] == ["2025-01-01"]
    assert "did you mean 'stamp'" in cli("import", path, "--time-column", "stmp").stderr
