"""What a program prints: Bencher's format, named values, and the log around them."""

import json
import math
import random
import subprocess
import sys

import pytest

from raiden_perf.errors import UsageError
from raiden_perf.importers.reading import read_records
from raiden_perf.importers.source import Options, Source
from tests.support.cli import cli
from tests.support.importing import figures, records, telemetry_line, write

COPY = {"name": "copy", "value": 12.5, "unit": "GB/s"}
WAIT = {"name": "wait", "value": "250", "unit": "ns/iter", "range": "± 3", "extra": "a\nb"}
BOTH = {("copy", "copy"): 12.5e9, ("wait", "wait"): 2.5e-7}
LOG_LINES = [
    "",
    "starting, with 4 threads",
    "[INFO] 12:00:01 warm-up",
    "[12] done",
    "[2025-01-01 10:00:00] ready",
    "{'loss': 0.5, 'epoch': 1}",
    '{"level": "info", "msg": "connected", "port": 80}',
    'settings: {"size": 64} and {"depth": 2}',
    'Config {\n  "size": 64\n}',
    'Loading "weights": 3 files',
    "\x1b[32mok\x1b[0m",
    " 50%|#####     | 5/10\r100%|##########| 10/10",
    "42",
]


@pytest.fixture
def saved(tmp_path):
    return lambda content: write(tmp_path / "out.txt", content)


def described(path, **options):
    return {
        each.series.key.metric: (each.value, each.series.unit, each.series.better)
        for each in records(path, **options)
    }


def test_benchers_built_in_measures_have_their_units_and_directions(saved):
    measures = {
        "Latency": {"value": 250, "lower_value": 1, "upper_value": 900},
        "throughput": {"value": 5.5},
        "Build Time": {"value": 87},
        "file-size": {"value": 42},
        "instructions": {"value": 7},
    }
    assert described(saved({"benchmarks": measures})) == {
        "latency": (2.5e-7, "s", "lower"),
        "throughput": (5.5, "ops/s", "higher"),
        "build-time": (87, "s", "lower"),
        "file-size": (42, "B", "lower"),
        "instructions": (7, "instructions", "lower"),
    }


@pytest.mark.parametrize("measure", ["bandwidth", "l1-hits", "latency_ms"])
def test_any_other_measure_is_asked_about(saved, measure):
    path = saved({"copy": {"latency": {"value": 1}, measure: {"value": 2}}})
    with pytest.raises(UsageError, match=f"'{measure}' has no unit or direction.*--better"):
        records(path)
    assert described(path, units={measure: "GB/s"})[measure] == (2e9, "B/s", "higher")
    assert described(path, directions={"": "higher"}) == {
        "latency": (1e-9, "s", "lower"),
        measure: (2, "", "higher"),
    }


@pytest.mark.parametrize("between", ["\n", "", " ", ",\n", "\r\n\r\n"])
def test_named_values_are_one_run_in_a_list_or_one_after_another(saved, between):
    listed = records(saved([WAIT, COPY]))
    path = saved(json.dumps(COPY) + between + json.dumps(WAIT))
    assert figures(path) == BOTH
    assert len({each.import_run.run.id for each in listed + records(path)}) == 1
    assert figures(saved(COPY), name="mine") == {("mine", "copy"): 12.5e9}


def test_a_unit_without_a_direction_is_asked_about(saved):
    path = saved([COPY, {"name": "CPU Load", "value": 50, "unit": "Percent"}])
    with pytest.raises(UsageError, match=r"line 7: .*which way is better.*'cpu_load=lower'"):
        records(path)
    assert described(path, directions={"cpu_load": "lower"})["CPU Load"] == (50, "%", "lower")


@pytest.mark.parametrize(
    ("value", "status"), [(None, "missing"), (math.nan, "failed"), (-1, "failed")]
)
def test_what_is_no_measurement_is_a_status(saved, value, status):
    assert figures(saved(COPY | {"value": value})) == {("copy", "copy"): status}
    assert figures(saved({"a": {"latency": {"value": value}}})) == {("a", "latency"): status}


@pytest.mark.parametrize("seed", range(20))
def test_a_log_around_the_results_changes_nothing(saved, seed):
    chance = random.Random(seed)
    results = chance.choice([[COPY, WAIT], [[COPY, WAIT]], [[COPY], WAIT]])
    results = [*results, {"read": {"latency": {"value": 1000}}}]
    lines = [json.dumps(each, indent=chance.choice([None, 2])) for each in results]
    lines += chance.choices(LOG_LINES, k=chance.choice([3, 200]))
    chance.shuffle(lines)
    assert figures(saved("\n".join(lines))) == BOTH | {("read", "latency"): 1e-6}


def test_what_is_left_out_is_noted(saved):
    text = f"{json.dumps(COPY | {'p99': 3})}\n\nbye\n{LOG_LINES[7]}\n"
    source = Source(saved(text), Options())
    list(read_records(source))
    assert "left out 2 lines of other text, from line 3" in source.notes
    assert any("'p99'" in note for note in source.notes)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rank 1: " + json.dumps(WAIT), "a line of its own"),
        ("#1 " + json.dumps(WAIT), "a line of its own"),
        ("warning: " + json.dumps(WAIT), "a line of its own"),
        ("result: " + telemetry_line(), "a line of its own"),
        (json.dumps({"msg": json.dumps(WAIT)}), "none of the formats"),
        (json.dumps({"msg": "done", "result": WAIT}), "none of the formats"),
        (json.dumps({"Name": "a", "Value": 1}), "none of the formats"),
        (str(WAIT), "not valid JSON"),
        ("{ name: 'wait', value: 1 }", "not valid JSON"),
        (json.dumps(WAIT)[:20], "not valid JSON"),
        (json.dumps(WAIT)[5:], "not valid JSON"),
        (telemetry_line()[5:], "not valid JSON"),
        ("{", "cut short"),
        (json.dumps({"name": "a", "vlaue": 1, "unit": "s"}), "value: Field required"),
        (json.dumps(WAIT | {"value": True}), "not true or false"),
        (json.dumps(WAIT | {"value": "1,5"}), "valid number"),
        (json.dumps(WAIT | {"name": " "}), "has no name"),
        (json.dumps(COPY | {"value": 13}), "another value on line 1"),
        (json.dumps(COPY | {"unit": "s"}), "another value on line 1"),
        ('{"name": "a", "value": 1, "unit": "s", "value": 2}', "'value' 2 times"),
        ('{"a": {"latency": {"value": 1}}, "a": {"latency": {"value": 2}}}', "'a' 2 times"),
        ('{"a": {"latency": {"value": 1}, "Latency": {"value": 2}}}', "another value"),
        ('{"a": {"latency": {"value": 1}, "throughput": 2}}', "a.throughput"),
    ],
    ids=lambda value: value[:30],
)
def test_what_might_be_a_figure_is_never_skipped(saved, line, message):
    with pytest.raises(UsageError, match=f"line 2: .*{message}"):
        records(saved(f"{json.dumps(COPY)}\n{line}"))


def test_json_in_a_tables_cells_does_not_make_it_a_log(saved):
    table = 'date,note,x_s\n2025-01-01,"a\n{""b"": 1}",5\n'
    assert figures(saved(table)) == {("x", "x"): 5}


def test_importing_the_output_again_adds_nothing(saved, sqlite_store):
    path = saved([COPY, WAIT])
    added = [json.loads(cli("import", path, "--json").stdout)[0]["written"]["added"] for _ in "12"]
    assert added == [2, 0]


def test_a_worker_can_load_the_readers():
    program = "import sys, raiden_perf.importers.reading; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"sqlalchemy", "alembic", "airflow", "scipy", "jinja2", "packaging"} & set(loaded)
