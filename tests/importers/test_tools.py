"""The JSON formats, in the shapes that their tools' versions and failures give."""

import json
import math
import os
from datetime import UTC, datetime

import pytest

from raiden_perf.errors import UsageError
from raiden_perf.model.results import ResultDocument
from tests.support.importing import figures, records, telemetry_line, write
from tests.support.telemetry import result, time_of


@pytest.fixture
def saved(tmp_path):
    return lambda content, name="results.txt": write(tmp_path / name, content)


def gbench(*rows, date="2025-01-31T02:00:00+01:00"):
    timed = [{"cpu_time": 1, "time_unit": "ms", **row} for row in rows]
    return {"context": {"date": date}, "benchmarks": timed}


def real_times(path):
    return {case: value for (case, metric), value in figures(path).items() if metric == "real_time"}


def test_google_benchmark_gives_the_median_of_repetitions_or_its_own_aggregate(saved):
    def aggregate(name, kind, time):
        marks = {"run_type": "aggregate", "run_name": name, "aggregate_name": kind}
        return {"name": f"{name}_{kind}", "real_time": time, **marks}

    path = saved(
        gbench(
            *({"name": "runs", "real_time": time} for time in (9, 1, 2)),
            aggregate("runs", "mean", 4),
            *(aggregate("only", kind, time) for kind, time in (("mean", 7), ("median", 5))),
            aggregate("only", "cv", 0.1),
            aggregate("fit", "BigO", 1),
            {"name": "old_mean", "real_time": 3},
            {"name": "old_stddev", "real_time": 1},
            {"name": "BM_compute_mean", "real_time": 8},
        )
    )
    assert real_times(path) == {"runs": 2e-3, "only": 5e-3, "old": 3e-3, "BM_compute_mean": 8e-3}
    assert records(path)[0].import_run.measured_at == datetime(2025, 1, 31, 1, tzinfo=UTC)


def test_google_benchmarks_errors_skips_and_nans_are_statuses(saved):
    file = gbench(
        {"name": "flaky", "real_time": 1},
        {"name": "flaky", "real_time": 0, "error_occurred": True, "error_message": "no GPU"},
        {"name": "skipped", "real_time": 0, "skipped": True},
        {"name": "nan", "real_time": math.nan},
    )
    expected = {"flaky": "failed", "skipped": "unsupported", "nan": "failed"}
    assert real_times(saved(file)) == expected
    assert real_times(saved(json.dumps(file, indent=1).replace("NaN", "-nan"))) == expected


def test_a_counter_is_imported_when_its_unit_is_given(saved):
    path = saved(gbench({"name": "a", "real_time": 1, "Rate": 2.0, "copy": 3, "other": 1.0}))
    found = figures(path, units={"rate": "GiB/s", "copy": "s"})
    assert found["a", "copy"] == 3
    assert (found["a", "Rate"], ("a", "other") in found) == (2 * 2**30, False)


@pytest.mark.parametrize("date", ["2018/05/03-07:17:42", "05/03/18 07:17:42", "3.5.2018 7:17:42"])
def test_old_google_benchmark_dates_are_read(saved, date):
    (first, _) = records(saved(gbench({"name": "a", "real_time": 1}, date=date)))
    assert first.import_run.measured_at == datetime(2018, 5, 3, 7, 17, 42, tzinfo=UTC)


def test_pytest_benchmark_keeps_tests_of_one_name_apart(saved):
    tests = [
        {"name": "test_a", "fullname": f"{module}.py::test_a", "stats": {"median": median}}
        for module, median in (("x", 1.5), ("y", 2.5))
    ]
    file = {"commit_info": {"id": "abc"}, "datetime": "2025-01-01T02:00:00", "benchmarks": tests}
    assert figures(saved(file)) == {("x.py::test_a", "time"): 1.5, ("y.py::test_a", "time"): 2.5}
    import_run = records(saved(file))[0].import_run
    assert (import_run.build, import_run.measured_at) == ("abc", time_of(0))


def iperf3(end, start=None, **rest):
    common = {"timestamp": {"timesecs": 1700000000}, "test_start": {"protocol": "TCP"}}
    sums = {key: {"bits_per_second": rate} for key, rate in end.items()}
    return {"start": common | (start or {}), "intervals": [], "end": sums, **rest}


RECEIVED, SENT = ("tcp-P1", "received_bandwidth"), ("tcp-P1", "sent_bandwidth")


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (iperf3({"sum_sent": 16, "sum_received": 8}), {RECEIVED: 1, SENT: 2}),
        (iperf3({"sum_sent": 16, "sum_received": 0}), {RECEIVED: "failed", SENT: 2}),
        (iperf3({"sum_sent": 0, "sum_received": 8}, {"accepted_connection": {}}), {RECEIVED: 1}),
        (iperf3({"sum_sent": 16, "sum_received": 8}, error="interrupt"), {RECEIVED: "failed"}),
        (iperf3({}), {RECEIVED: "failed"}),
        (iperf3({"sum": 8}, title="udp"), {("udp", "sent_bandwidth"): 1}),
    ],
)
def test_iperf3_gives_bytes_and_never_a_rate_that_was_not_measured(saved, file, expected):
    assert figures(saved(file)) == expected


def test_an_iperf3_log_may_hold_many_tests_whole_or_as_events(saved):
    tests = [iperf3({"sum_received": 8 * n}, {"timestamp": {"timesecs": 17e8 + n}}) for n in (1, 2)]
    whole = "warning: a message\n" + "\n".join(json.dumps(test, indent=1) for test in tests)
    events = [{"event": key, "data": test[key]} for test in tests for key in ("start", "end")]
    for text in (whole, "\n".join(map(json.dumps, events))):
        assert [each.value for each in records(saved(text))] == [1, 2]


def test_a_streamed_test_that_cannot_connect_does_not_spoil_the_one_before(saved):
    good = iperf3({"sum_received": 8})
    events = [("start", good["start"]), ("end", good["end"]), ("error", "refused"), ("end", {})]
    path = saved("\n".join(json.dumps({"event": event, "data": data}) for event, data in events))
    assert figures(path) == {RECEIVED: 1, ("never-started", "received_bandwidth"): "failed"}


def test_iperf3s_own_messages_and_nans_do_not_spoil_its_json(saved):
    file = iperf3({"sum_received": 8}, intervals=[{"lost_percent": math.nan}])
    text = json.dumps(file, indent="\t", separators=(",", ":\t")).replace("NaN", "-nan")
    assert figures(saved(f"{text}\niperf3: error - Broken pipe\n")) == {RECEIVED: 1}


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ({}, {"jitter": 0.002, "reverse_jitter": 0}),
        ({"accepted_connection": {}}, {"jitter": 0.002}),
    ],
)
def test_a_server_has_no_jitter_for_what_it_sent(saved, start, expected):
    file = iperf3({"sum": 8, "sum_bidir_reverse": 8}, start)
    file["end"]["sum"] |= {"jitter_ms": 2, "sender": False}
    file["end"]["sum_bidir_reverse"] |= {"jitter_ms": 0, "sender": True}
    found = {metric: value for (_, metric), value in figures(saved(file)).items()}
    assert {metric: found[metric] for metric in found if "jitter" in metric} == expected


def test_nvbandwidth_gives_each_cell_of_a_tests_last_matrix(saved):
    matrices = [["N/A", "1"], ["2", "N/A"], ["N/A", "10"], ["20", "N/A"]]
    passed = {"status": "Passed", "bandwidth_description": "GPU(row) Total bandwidth (GB/s)"}
    tests = [
        {"name": "d2d", "bandwidth_matrix": matrices, "sum": 30, **passed},
        {"name": "bad", "bandwidth_matrix": [["5"]], "error": "mismatch", **passed},
        {"name": "cut", "status": "Running"},
    ]
    assert figures(saved({"nvbandwidth": {"testcases": tests}})) == {
        ("d2d", "bandwidth"): 15e9,
        ("d2d", "bandwidth_0_1"): 10e9,
        ("d2d", "bandwidth_1_0"): 20e9,
        ("bad", "bandwidth"): "failed",
        ("cut", "bandwidth"): "failed",
    }


def test_a_later_copy_of_an_undated_file_is_the_same_run(saved):
    file = {"nvbandwidth": {"testcases": [{"name": "a", "status": "Waived"}]}}
    original, copy = saved(file), saved(json.dumps(file), "copy")
    os.utime(original, (0, time_of(0).timestamp()))
    first, second = records(original)[0].import_run, records(copy)[0].import_run
    assert (first.run.id, first.measured_at) == (second.run.id, time_of(0))
    assert records(copy, time=time_of(5))[0].import_run.measured_at == time_of(5)


def test_telemetry_gives_bandwidth_from_its_geometry(saved):
    other = {"test_name": "torch_x", "dtype": "torch.float32", "h2d_latency_median_ms": 0}
    found = records(saved(telemetry_line() + "\n" + telemetry_line(**other)))
    assert [(each.series.key.framework, each.value or each.status) for each in found] == [
        ("jax", 2**29 / 0.05),
        ("jax", 2**29 / 0.1),
        ("torch", 2**30 / 0.05),
        ("torch", "failed"),
    ]
    assert found[0].import_run.measured_at.timestamp() == 1700000000.5


def test_gating_baselines_are_in_gigabits_for_dma_and_gigabytes_for_h2h(saved):
    def floors(file, name="baselines.json"):
        found = records(saved(file, name))
        return [
            (r.series.key.case_name, r.series.key.framework, r.value, r.series.floor) for r in found
        ]

    dma = {"dtype": "float32", "num_layers": 1, "shape": [8, 128], "floor_d2h": 72}
    dma = {"configs": [dma | {"baseline_d2h": 80, "baseline_h2d": 0}]}
    assert floors(dma) == [
        ("fp32-8x128-L1", "jax", 10e9, 9e9),
        ("fp32-8x128-L1", "jax", None, None),
    ]
    assert floors(dma | {"enforce": False}, "torch.json")[0][1:] == ("torch", 10e9, None)
    h2h = {"configs": {"1048576B_x64_P8": {"baseline_gbs": 20, "floor_gbs": 18}}}
    assert floors(h2h) == [("1MiBx64-L32-P8", "", 20e9, 18e9)]


def test_our_own_document_keeps_its_series_and_samples_but_is_not_verified(saved):
    original = result(samples_ns=(3, 1), measured_at=time_of(0))
    (record,) = records(saved(ResultDocument(results=(original,)).model_dump_json()), pool="v6e")
    assert record.series.key == original.series_key("v6e")
    assert (record.value, record.details["samples_ns"], record.verified) == (10e9, [3, 1], False)


def test_a_document_with_only_the_documented_fields_is_completed(saved):
    least = {"benchmark": "dma", "metric": "m", "unit": "GB/s", "status": "ok", "new_field": 1}
    results = [
        least | {"case_name": "a", "value": 2},
        least | {"case_name": "b", "value": math.nan},
    ]
    path = saved({"schema_version": 1, "environment": {"load": math.inf}, "results": results})
    assert figures(path) == {("a", "m"): 2e9, ("b", "m"): "failed"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            gbench({"name": "a"}, {"name": "b", "real_time": "slow"}),
            "line 15: benchmarks.1.real_time",
        ),
        (json.dumps(gbench({"name": "a"}), indent=2)[:-12], "line 9: not valid JSON"),
        (telemetry_line() * 2 + telemetry_line(dtype="int3"), "line 3: dtype"),
        (telemetry_line() + telemetry_line(timestamp=5), "line 2: '5.0' is not a date"),
        (telemetry_line(shape=[1, 2**40, 2**40]), "line 1: "),
        ({"configs": {"1B_x0_P1": {"baseline_gbs": 1}}}, "line 2: configs.0.num_blocks"),
        ({"schema_version": 2, "results": []}, "newer release"),
        ({"nvbandwidth": {"error": "no driver"}}, "line 3: .*no driver"),
        ({"name": "package"}, "none of the formats"),
        (gbench(), "holds no results"),
        (gbench({"name": "x" * 3000}), "too long a name"),
        ('{"a":' + "[" * 70 + "]" * 70 + "}", "nested more than 64"),
        ("[" * 100_000, "nested more than 64"),
        ('{"a":' + "1" * 5000 + "}", "too many digits"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_line(saved, content, message):
    with pytest.raises(UsageError, match=f"results.txt: .*{message}"):
        records(saved(content))
