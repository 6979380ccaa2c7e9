"""`import` and `export` against real databases."""

import csv
import io
import json
import random

import pytest

from raiden_perf.analysis import judge_all
from raiden_perf.errors import UsageError
from raiden_perf.model.limits import Limits
from raiden_perf.model.results import ResultDocument
from raiden_perf.store import imports
from raiden_perf.store.measurements import Batch, ingest
from raiden_perf.store.query import run_query
from raiden_perf.store.tables.base import metadata
from tests.support.cli import cli
from tests.support.importing import records, telemetry_line, write
from tests.support.telemetry import result, store_night, time_of

HISTORY = "date,commit,latency_ms\n2025-01-01,a,1\n2025-01-02,b,2\n2025-01-03,c,NaN\n"


@pytest.fixture
def run_import(tmp_path):
    def run(content, *flags, status=0):
        answer = cli("import", write(tmp_path / "results.txt", content), *flags)
        assert answer.returncode == status, answer.stderr
        return answer.stderr if status else answer.stdout

    return run


def rows(store, query):
    return run_query(store, query, 60).rows


def everything(store):
    with store.read() as connection:
        return {name: connection.execute(t.select()).all() for name, t in metadata.tables.items()}


def test_imported_rows_keep_their_time_and_say_that_they_are_not_verified(store, run_import):
    assert "added 3 (1 new series)" in run_import(HISTORY)
    columns = "benchmark, value, status, build, verified, run_kind, measured_at"
    found = rows(store, f"SELECT {columns} FROM v_measurements ORDER BY measured_at")
    assert found[1][:-1] == ("csv", 0.002, "ok", "b", False, "import")
    assert found[1][-1].isoformat() == "2025-01-02T00:00:00+00:00"
    assert found[2][1:3] == (None, "failed")


def test_importing_again_adds_only_what_is_new(store, run_import):
    run_import(HISTORY)
    before = everything(store)
    respelled = HISTORY.replace("_ms", " (us)").replace(",1\n", ",1000\n").replace(",2\n", ",2e3\n")
    assert "added 0" in run_import(respelled.encode("utf-16"))
    assert everything(store) == before
    assert "added 1 (0 new series), 3 already stored" in run_import(HISTORY + "2025-01-04,d,4\n")


def test_a_contradiction_is_refused_unless_it_is_to_replace(store, run_import):
    run_import(HISTORY)
    corrected = HISTORY.replace("b,2", "b,5")
    assert "line 3: latency of 'latency' is stored with another" in run_import(corrected, status=2)
    assert "--replace" in run_import(HISTORY, "--better", "latency=higher", status=2)
    assert "replaced 1" in run_import(corrected, "--replace")
    assert rows(store, "SELECT value FROM v_measurements WHERE build = 'b'") == [(0.005,)]


def test_a_unit_is_replaced_only_together_with_all_its_values(store, run_import, tmp_path):
    files = [write(tmp_path / f"{n}.csv", f"date,x\n2025-01-0{n},{n}\n") for n in (1, 2)]
    cli("import", *files, "--better", "lower")
    partly = cli("import", files[0], "--unit", "ms", "--replace")
    assert (partly.returncode, "would keep 1 of its values" in partly.stderr) == (2, True)
    assert cli("import", *files, "--unit", "ms", "--replace").returncode == 0
    found = rows(store, "SELECT value, unit FROM v_measurements ORDER BY value")
    assert found == [(0.001, "s"), (0.002, "s")]


@pytest.mark.parametrize("flags", [("--unit", "latncy=us"), ("--better", "latncy=higher")])
def test_a_flag_for_a_misspelt_metric_is_refused(sqlite_store, run_import, flags):
    assert "did you mean 'latency'" in run_import(HISTORY, *flags, status=2)
    assert "did you mean 'latency'" in run_import(HISTORY, *flags, "--dry-run", status=2)
    assert rows(sqlite_store, "SELECT * FROM v_measurements") == []


@pytest.mark.parametrize(
    ("more", "flags", "note"),
    [
        ("", ("--unit", "us"), "--unit METRIC=UNIT"),
        ("", ("--better", "higher"), "--better METRIC=WAY"),
        ("2205-01-01,d,1\n", (), "in the future"),
    ],
)
def test_a_flag_that_the_file_overrules_and_a_future_time_are_noted(run_import, more, flags, note):
    assert note in run_import(HISTORY + more, "--dry-run", *flags)
    assert note not in run_import(HISTORY, "--dry-run", "--unit", "ms", "--better", "lower")


def test_nothing_is_stored_of_a_bad_file_or_of_those_beside_it(store, tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "_CHUNK_RECORDS", 1)
    before = everything(store)
    good = write(tmp_path / "good.jsonl", telemetry_line())
    answer = cli("import", good, write(tmp_path / "bad.csv", HISTORY + "soon,d,4\n"))
    assert (answer.returncode, answer.stdout, answer.stderr.count("\n")) == (2, "", 1)
    assert "bad.csv: line 5" in answer.stderr
    assert everything(store) == before


def test_a_dry_run_shows_what_was_understood_and_touches_nothing(run_import, home):
    assert "1.50 ms  lower   2 ok, 1 failed" in run_import(HISTORY, "--dry-run")
    (report,) = json.loads(run_import(HISTORY, "--dry-run", "--json"))
    assert (report["format"], report["series"][0]["median"]) == ("csv", 0.0015)
    assert not home.exists()


@pytest.mark.parametrize("flag", ["better", "timezone", "time", "encoding", "decimal", "key"])
def test_a_bad_flag_is_one_line_that_shows_it(run_import, flag):
    message = run_import(HISTORY, "--dry-run", f"--{flag}", "nonsense", status=2)
    assert ("nonsense" in message, message.count("\n")) == (True, 1)


def test_telemetry_is_a_provisional_baseline_for_the_pools_matching_series(store, run_import):
    lines = [telemetry_line(timestamp=17e8 + day * 86400) for day in range(6)]
    run_import("".join(lines), "--pool", "v6e")
    slow = {"value": 8e9, "engine": "tpu_sync"}
    others = ({"framework": "torch"}, {"engine": "native"}, {"cache_mode": "flush"})
    store_night(store, 0, [result(**slow), *(result(**slow | o) for o in others)], pool="v6e")
    store_night(store, 0, [result(**slow)], pool="other")
    judge_all(store, Limits())
    query = "SELECT series, verdict, baseline FROM v_latest WHERE provisional"
    assert rows(store, query) == [(result(**slow).series_key("v6e").name, "suspect", 2**29 / 0.05)]


@pytest.mark.parametrize(
    ("flags", "hardware"), [((), "tpu-v5e-8"), (("--hardware", "tpu-v6e-4"), "tpu-v6e-4")]
)
def test_a_gating_floor_holds_for_the_matching_series_on_its_hardware(
    store, run_import, flags, hardware
):
    config = {"dtype": "bfloat16", "num_layers": 64, "shape": [16, 128, 8, 2, 128]}
    config |= {"baseline_d2h": 80, "baseline_h2d": 80, "floor_d2h": 72, "floor_h2d": 56}
    said = run_import({"configs": [config]}, "--pool", "v6e", *flags)
    assert ("only on tpu-v5e-8" in said) == (not flags)
    night = [
        result(value=8e9, engine="tpu_sync", metric=f"{hop}_bandwidth", hardware=chips)
        for chips in dict.fromkeys([hardware, "tpu-v5e-8", "tpu-v5e-4", "tpu-v6e-4"])
        for hop in ("d2h", "h2d")
    ]
    store_night(store, 0, night, pool="v6e")
    judge_all(store, Limits())
    assert rows(store, "SELECT series, kind FROM v_alerts") == [
        (night[0].series_key("v6e").name, "floor")
    ]


def test_an_h2h_floor_holds_only_once_its_hosts_are_named(store, run_import):
    file = {"configs": {"1048576B_x64_P1": {"baseline_gbs": 20, "floor_gbs": 18}}}
    case = {"benchmark": "h2h", "case_name": "1MiBx64-L32-P1", "metric": "bandwidth"}
    night = [result(**case, framework="", hardware=f"cpu-epyc-{cpus}") for cpus in (224, 8)]
    assert "for no series" in run_import(file, "--pool", "v6e")
    assert "such as tpu-v6e-4" in run_import(file, "--pool", "v6e", "--hardware", "v6e-4", status=2)
    run_import(file, "--pool", "v6e", "--hardware", "cpu-epyc-224")
    store_night(store, 0, night, pool="v6e")
    judge_all(store, Limits())
    assert rows(store, "SELECT series FROM v_alerts") == [(night[0].series_key("v6e").name,)]


@pytest.fixture
def filled(store, run_import):
    """A store with a night, a rerun, a failure, a hostile name and imports."""
    full = result(samples_ns=(3, 1), hop_busy_ns={"wire": 5}, details={"a": [1]}, payload_bytes=8)
    odd = result(case_name='=1+1, "x"\u00a0', status="failed", reason="@a\nb\u2028c")
    run_id = store_night(store, 0, [full, odd], environment={"kernel": "6.1"})
    with store.write() as connection:
        rerun = ResultDocument(results=(result(measured_at=time_of(1)),))
        ingest(connection, Batch(run_id, "local", "confirm", "b0", 2), rerun)
    run_import(HISTORY)
    run_import({"configs": {"1024B_x1_P1": {"baseline_gbs": 2, "floor_gbs": 1}}})
    return store


def test_a_jsonl_export_imports_back_whole(filled, tmp_path, monkeypatch):
    def snapshot():
        view = cli("sql", "--json", "SELECT * FROM v_measurements ORDER BY measured_at, series")
        return view.stdout, sorted(cli("export", "--format", "jsonl").stdout.splitlines())

    before, path = snapshot(), tmp_path / "all.jsonl.gz"
    assert "Wrote 7 measurements" in cli("export", "--out", path).stderr
    assert "added 0" in cli("import", path).stdout
    monkeypatch.setenv("RAIDEN_PERF_DB_URL", f"sqlite:///{tmp_path}/other.db")
    assert "added 7" in cli("import", path).stdout
    assert snapshot() == before
    assert all(part in "".join(before[1]) for part in ('"6.1"', "[3, 1]", '"floor": 1000000000'))


def test_a_csv_export_has_the_views_columns_and_no_formula(filled):
    exported = list(csv.DictReader(io.StringIO(cli("export", "--pool", "local").stdout)))
    assert list(exported[0]) == run_query(filled, "SELECT * FROM v_measurements", 60).columns
    assert [row["value"] for row in exported] == ["10000000000.0", "", "10000000000.0"]
    assert (exported[1]["case_name"][:5], exported[1]["reason"][:4]) == ("'=1+1", "'@a\n")
    assert len(cli("export", "--pool", "local", "--since", "2025-01-02").stdout.splitlines()) == 2


def test_an_exported_csv_says_that_it_does_not_import_back_whole(filled, run_import):
    assert "only JSONL restores" in run_import(cli("export").stdout, "--dry-run")


def test_an_export_of_a_misspelt_pool_is_refused(sqlite_store):
    store_night(sqlite_store, 0, [result()])
    answer = cli("export", "--pool", "locl")
    assert (answer.returncode, answer.stdout) == (2, "")
    assert "did you mean 'local'" in answer.stderr


def test_an_export_never_overwrites_the_database(sqlite_store, tmp_path):
    for path in (sqlite_store.path, tmp_path / "absent" / "out.csv"):
        assert cli("export", "--out", path).returncode == 2
    assert rows(sqlite_store, "SELECT * FROM v_runs") == []


def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path):
    document = ResultDocument(results=(result(measured_at=time_of(0)),)).model_dump_json()
    pieces = [*',;\t\n"#{}[]-0e.:/ \0é', "null", "NaN", "1e999", "9" * 30, "\\ud800", '""', "true"]
    generator, refused = random.Random(1), 0
    for clean in (HISTORY, telemetry_line(), document) * 150:
        start = generator.randrange(len(clean))
        end = start + generator.choice((0, 1, 3, 8))
        try:
            records(
                write(tmp_path / "file", clean[:start] + generator.choice(pieces) + clean[end:])
            )
        except UsageError:
            refused += 1
    assert 100 < refused < 450
