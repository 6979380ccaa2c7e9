"""Real files from other tools give the figures that their collection's README states."""

import json
import statistics

import pytest

from tests.support.cli import cli
from tests.support.importing import figures, records
from tests.support.needs import shared

NUMA = "NUMA_Memcpy_GPUToPinned/{}/0/0/manual_time"
EXPECTED = {
    "gbench_d2h_repetitions.json": {
        (NUMA.format(8), "real_time"): 15257.35e-9,
        (NUMA.format(33), "bytes_per_second"): 70221949130,
    },
    "gbench_error_row.json": {
        ("CUDA_Memcpy_PinnedToGPU/log2(N):29/manual_time", "real_time"): 12906299.3e-9,
        ("UM_Prefetch_GPUToGPU/8/0/1/min_time:0.100/manual_time", "real_time"): "failed",
    },
    "gbench_mixed_units_bigo.json": {
        ("BM_SameTimes", "real_time"): 10e-9,
        ("BM_NotBadTimeUnit", "real_time"): 0.4,
    },
    "gbench_non_finite.json": {("BM_ratio", "real_time"): 0.251494e-9},
    "pytest_benchmark_multi.json": {
        ("test_fib_1", "time"): 1.4376e-07,
        ("test_sleep_2", "time"): 2.005125,
    },
    "iperf3_v3_0.json": {("tcp-P1", "received_bandwidth"): 934268000 / 8},
    "nvbandwidth_v0_5.json": {
        ("host_to_device_memcpy_ce", "bandwidth"): 12.3964e9,
        ("host_device_latency_sm", "latency"): 649.879e-9,
        ("all_to_one_read_ce", "bandwidth"): "unsupported",
    },
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_tools_file_gives_its_figures(name):
    found = figures(shared(f"imports/{name}"))
    for key, wanted in EXPECTED[name].items():
        assert found[key] == (wanted if isinstance(wanted, str) else pytest.approx(wanted, 1e-6, 0))
    assert not [case for case, _ in found if case.endswith(("_mean", "_stddev", "_BigO", "_RMS"))]


def test_the_histories_give_their_rows():
    def read(name):
        return records(shared(f"imports/history_{name}.csv"), directions={"": "higher"})

    values = [each.value for each in read("outliers_nan")]
    assert (len(values), values.count(None)) == (37, 1)
    assert statistics.median(filter(None, values)) == pytest.approx(48.990285)
    by_build = {(r.import_run.build, r.series.key.metric): r.value for r in read("semicolons")}
    assert (by_build["aaa0", "metric1"], by_build["aaa6", "metric2"]) == (154023, 9.23)


def test_check_judges_an_imported_history(sqlite_store):
    cli("import", shared("imports/history_steps.csv"), "--better", "higher")
    cli("check")
    alerts = json.loads(cli("sql", "--json", "SELECT * FROM v_alerts ORDER BY first_bad_at").stdout)
    assert alerts[0]["first_bad_at"].startswith("2000-01-16")
