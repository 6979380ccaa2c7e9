"""The tools of this field, in the shapes that their sources print."""

import json
import random

import pytest

from raiden_perf.errors import UsageError
from tests.support.importing import figures, records, write

NIXLBENCH = """\
Backend (--backend=[UCX,GDS,POSIX])                         : UCX
OBJ S3 secret key (--obj_secret_key=key)                    : hush
Op type (--op_type=[READ,WRITE])                            : READ
----------------------------------------------------------------------------------
Block Size (B)      Batch Size     B/W (GB/Sec)   Avg Lat. (us)  Avg Prep (us)  P99 Tx (us)
----------------------------------------------------------------------------------
8192                4              2.500000       3.0            0.0            20.0
"""
NCCL = """\
# Collective test starting: all_gather_perf
#  Rank  0 Group  0 Pid 7 on a device  0 [0000:18:00] GPU
#  Rank  1 Group  0 Pid 8 on a device  1 [0000:2a:00] GPU
a:7:7 [0] NCCL INFO Connected all rings
#     size     count   type  redop  root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#      (B) (elements)                        (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
         0         0  float   none    -1     0.20    0.00    0.00      0     0.20    0.00    0.00      0
        64         8  float   none    -1     8.00    0.01    0.00      0     7.00    0.01    0.00    N/A
   4194304    524288  float   none    -1    40.00  104.86   52.00      0    30.00  139.81   69.90      3
# Out of bounds values : 0 OK
"""  # noqa: E501
GBENCH = """\
2025-02-03T04:00:00+01:00
Load Average: 0.5, 0.5, 0.5
name,iterations,real_time,cpu_time,time_unit,bytes_per_second,items_per_second,label,\
error_occurred,error_message,"hits"
"a",9,2,1,ms,,,"x",,,1
"a",9,4,1,ms,,,"y",,,1
"a_mean",2,3,1,ms,,,,,,1
"a_stddev",2,1,0,ms,,,,,,0
"a_cv",2,0.3,0,,,,,,,0
"b",9,5,1,ns,8e+09,,,,,
"b_BigO",,1,1,NlgN,,,,,,
"c",,,,,,,,true,"no device"
"d",,,,,,,,false,"not here"
"""
VLLM = {
    "date": "20250203-040000",
    "model_id": "m",
    "request_rate": "inf",
    "max_concurrency": 8,
    "num_prompts": 10,
    "completed": 10,
    "total_input_tokens": 10_230,
    "request_goodput": None,
    "request_throughput": 4,
    "p99_ttft_ms": 250,
    "std_ttft_ms": 9,
    "median_tpot_ms": 0,
}
HYPERFINE = {
    "results": [
        {"command": "cp", "median": 0.5, "exit_codes": [0], "parameters": {"n": "2"}},
        {"command": "mv", "median": 0.1, "exit_codes": [0, None]},
    ]
}


def chart(tool, value, unit, day=0):
    entry = {"commit": {"id": f"c{day}"}, "date": 1_738_555_200_000 + day * 86_400_000}
    return entry | {"tool": tool, "benches": [{"name": "a", "value": value, "unit": unit}]}


def data_js(**charts):
    return "window.BENCHMARK_DATA = " + json.dumps({"lastUpdate": 1, "entries": charts}, indent=2)


DATA_JS = data_js(
    go=[chart("go", 2, "us"), chart("go", 3, "ms", day=1)],
    jmh=[chart("jmh", 4, "ops/s")],
    own=[chart("customBiggerIsBetter", 5, "%")],
)
RATES = {"d2h_gbps_all": [8, 16, 80], "h2d_gbps_all": [8, 0]}
RECORD = {"configs": [{"dtype": "int32", "num_layers": 2, "shape": [4, 8], **RATES}]}
GATHER = "all_gather-2ranks-float-"
EXPECTED = {
    "nixlbench": (
        NIXLBENCH,
        {
            ("UCX-READ/8192Bx4", "bandwidth"): 2.5e9,
            ("UCX-READ/8192Bx4", "latency"): 3e-6,
            ("UCX-READ/8192Bx4", "p99_transfer"): 20e-6,
        },
    ),
    "nccl_tests": (
        NCCL,
        {
            (f"{GATHER}64B", "out_of_place_time"): 8e-6,
            (f"{GATHER}64B", "in_place_time"): 7e-6,
            (f"{GATHER}4194304B", "out_of_place_time"): 40e-6,
            (f"{GATHER}4194304B", "out_of_place_busbw"): 52e9,
            (f"{GATHER}4194304B", "in_place_time"): "corrupt",
            (f"{GATHER}4194304B", "in_place_busbw"): "corrupt",
        },
    ),
    "google_benchmark": (
        GBENCH,
        {
            ("a", "real_time"): 3e-3,
            ("a", "cpu_time"): 1e-3,
            ("b", "real_time"): 5e-9,
            ("b", "cpu_time"): 1e-9,
            ("b", "bytes_per_second"): 8e9,
            ("c", "real_time"): "failed",
            ("c", "cpu_time"): "failed",
            ("d", "real_time"): "unsupported",
            ("d", "cpu_time"): "unsupported",
        },
    ),
    "vllm_serving": (
        json.dumps(VLLM),
        {("m-C8-N10-in1024", "request_throughput"): 4, ("m-C8-N10-in1024", "p99_ttft"): 0.25},
    ),
    "hyperfine": (json.dumps(HYPERFINE), {("cp/n=2", "time"): 0.5, ("mv", "time"): "failed"}),
    "github_action_benchmark": (DATA_JS, {("a", "go"): 3e-3, ("a", "jmh"): 4, ("a", "own"): 5}),
    "tpu_sync_record": (
        json.dumps(RECORD),
        {("int32-4x8-L2", "d2h_bandwidth"): 2e9, ("int32-4x8-L2", "h2d_bandwidth"): "failed"},
    ),
}


@pytest.fixture
def saved(tmp_path):
    return lambda content: write(tmp_path / "results.txt", content)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_imports_with_no_flag_however_it_was_saved(saved, name):
    text, expected = EXPECTED[name]
    for content in (text, text.replace("\n", "\r\n").encode("utf-16")):
        assert figures(saved(content)) == expected
    assert {each.series.key.benchmark for each in records(saved(text))} == {name}


def test_google_benchmarks_csv_keeps_its_units_after_a_spreadsheet(saved):
    resaved = GBENCH.replace(",", ";").replace("time_unit", "Time Unit") + " \n"
    assert figures(saved(resaved)) == figures(saved(GBENCH))


def test_times_builds_and_directions_come_from_the_file(saved):
    found = [
        (f"{each.import_run.measured_at:%d %H}", each.import_run.build, each.series.better)
        for text in (DATA_JS, GBENCH, json.dumps(VLLM))
        for each in records(saved(text))[: 4 if text is DATA_JS else 1]
    ]
    assert found == [
        *(("03 04", "c0", "lower"), ("04 04", "c1", "lower")),
        *(("03 04", "c0", "higher"), ("03 04", "c0", "higher")),
        *(("03 03", "", "lower"), ("03 04", "", "higher")),
    ]


@pytest.mark.parametrize(
    ("content", "status"),
    [(VLLM | {"completed": 9}, "failed"), (NCCL.replace(": 0 OK", ": 2 FAILED"), "corrupt")],
    ids=["vllm", "nccl"],
)
def test_a_run_that_went_wrong_has_no_values(saved, content, status):
    assert set(figures(saved(content)).values()) == {status}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NIXLBENCH[:-8], "line 7: the row has 5 cells"),
        (NCCL.replace("    30.00", "\na NCCL WARN"), "line 9: the row is cut short"),
        (GBENCH + GBENCH, "line 15: a second run"),
        (GBENCH.replace("5,1,ns", "5,1,"), "line 9: .*no time_unit"),
        (data_js(x=[chart("go", 1, "ns"), chart("go", 1, "B/op", 1)]), "'B/op'.* but in 's'"),
        ("Results of today\nall went well (us)\n", "unknown; the known ones are .*nixlbench"),
        ("Latency (us)\n---\n4096 8.2\n", "unknown; the known ones are .*nixlbench"),
        ('{"answer": 42}', "unknown; the known ones are .*hyperfine"),
    ],
    ids=lambda value: value[-25:],
)
def test_what_cannot_be_read_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(UsageError, match=message):
        records(saved(content))


def test_a_damaged_file_is_read_or_refused_but_never_crashes(saved):
    pieces = [*', \n"#{}[]-0e.:\0é²', "null", "nan", "1e999", "9" * 400, '""', "true", ""]
    generator, refused = random.Random(1), 0
    for clean, _ in [*EXPECTED.values()] * 100:
        start = generator.randrange(len(clean))
        end = start + generator.choice((0, 1, 3, 8))
        try:
            records(saved(clean[:start] + generator.choice(pieces) + clean[end:]))
        except UsageError:
            refused += 1
    assert 100 < refused < 600
