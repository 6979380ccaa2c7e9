import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from raiden_perf import _native
from tests.support.cli import COMMAND, cli
from tests.support.jobs import reserved_port

SMALL_DMA = ("dma", "--shape", "4,8,128", "--num_layers=2", "--benchmark_runs=6")
SMALL_H2H = ("h2h", "--num_layers=2", "--num_blocks=4", "--block_size=4096", "--iterations=3")
SMALL_READ = ("d2d-read", "--num_layers=2", "--num_blocks=2", "--benchmark_runs=3")


def bench(*flags):
    return cli("bench", *flags, "--budget_s=0.01")


def results(*flags):
    done = bench(*flags, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["results"]


def planned(*flags):
    done = bench(*flags, "--dry-run", "--json")
    assert done.returncode == 0, done.stderr
    return [case["label"] for case in json.loads(done.stdout)]


@contextmanager
def started(*flags, **env):
    words = [*COMMAND, "bench", *map(str, flags), "--budget_s=0.01", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=os.environ | env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_h2h_runs_both_sides_on_loopback_and_prints_the_result_document():
    flags = "--num_layers 1 --block_size 65536 --num_blocks 16 --parallelism 2 --scatter --json"
    done = bench("h2h", *flags.split())
    document = json.loads(done.stdout)
    assert (done.returncode, done.stderr, document["schema_version"]) == (0, "", 1)
    assert document["environment"]["cpu"]
    (result,) = document["results"]
    expected = {
        "benchmark": "h2h",
        "case_name": "64KiBx16-L1-P2-scatter",
        "metric": "bandwidth",
        "unit": "B/s",
        "status": "ok",
        "verified": True,
        "payload_bytes": 2**20,
        "link": "loopback",
    }
    assert expected.items() <= result.items()
    assert len(result["samples_ns"]) >= 50


def test_a_model_gives_the_geometry_and_the_milliseconds_that_moving_it_takes():
    flags = ("dma", "--model", "qwen2.5-0.5b", "--tokens", "100", "--benchmark_runs=3")
    result = results(*flags)[0]
    assert result["payload_bytes"] == 24 * 128 * 2 * 2 * 64 * 2
    assert result["details"]["cache_ms"] == sorted(result["samples_ns"])[1] / 1e6
    text = bench(*flags).stdout
    assert "native d2h moves 100 tokens of qwen2.5-0.5b in " in text
    assert "pinned is unsupported: NumPy has no pinned memory" in text


def test_the_table_marks_a_cpu_figure_shows_small_rates_and_warns_once_for_the_case():
    flags = "dma --shape 2,2 --num_layers 1 --rotating_buffer_size 2 --benchmark_runs 2"
    text = bench(*flags.split()).stdout
    assert "a CPU figure: the device is host memory" in text
    assert text.count("the calls are not cold") == 1
    rates = [float(line.split()[2]) for line in text.splitlines() if line.startswith("native ")]
    assert len(rates) == 2
    assert min(rates) > 0


def test_metrics_that_the_engine_does_not_have_get_a_warning(monkeypatch):
    monkeypatch.setenv("ENABLE_RAIDEN_METRICS", "")
    done = bench(*SMALL_READ, "--enable_metrics=true", "--dry-run")
    assert (done.returncode, "without --engine tpu_sync" in done.stderr) == (0, True)


def test_telemetry_is_appended_with_tpu_syncs_fields_and_what_it_lacks(tmp_path):
    log = tmp_path / "new" / "log.jsonl"
    for locality in ("a", "b"):
        d2h, *_ = results(*SMALL_DMA, "--telemetry_log_path", log, "--locality", locality)
    first, second = map(json.loads, log.read_text().splitlines())
    assert (first["locality"], second["locality"]) == ("a", "b")
    assert (second["test_name"], second["dtype"]) == ("kv_cache_manager_perf_test", "bf16")
    assert (second["num_layers"], second["shape"]) == (2, [4, 8, 128])
    assert second["d2h_latency_mean_ms"] == pytest.approx(sum(d2h["samples_ns"]) / 6e6)
    assert second["d2h_samples_ns"] == d2h["samples_ns"]
    for record in (second, second["baselines"]["standard"]):
        for direction in ("d2h", "h2d"):
            assert len(record[f"{direction}_samples_ns"]) == 6
            low, high = record[f"{direction}_latency_median_ci95_ms"]
            assert low <= record[f"{direction}_latency_median_ms"] <= high
            assert record[f"{direction}_latency_stddev_ms"] >= 0
    assert second["baselines"]["pinned"]["status"] == "unsupported"
    assert second["timestamp"] >= first["timestamp"] > 1e9


def test_our_own_telemetry_is_not_imported_as_tpu_syncs_on_a_tpu(tmp_path):
    results(*SMALL_DMA, "--scatter", "--telemetry_log_path", tmp_path / "log.jsonl")
    assert cli("import", tmp_path / "log.jsonl").returncode == 0
    query = "select distinct case_name, engine, framework, platform from v_measurements"
    (row,) = json.loads(cli("sql", query, "--json").stdout)
    name = "kv_cache_manager_perf_test/bf16-4x8x128-L2-scatter"
    assert list(row.values()) == [name, "native", "numpy", "cpu"]


def test_a_corrupt_copy_gives_status_3_and_no_line_of_telemetry(tmp_path, monkeypatch):
    fill = _native.fill_pattern
    monkeypatch.setattr(_native, "fill_pattern", lambda cache, seed: fill(cache, seed + 1))
    done = bench(*SMALL_DMA, "--json", "--telemetry_log_path", tmp_path / "log")
    assert (done.returncode, "is corrupt: iteration 0" in done.stderr) == (3, True)
    assert json.loads(done.stdout)["results"][0]["value"] is None
    assert (tmp_path / "log").read_text() == ""


def test_tpu_syncs_own_command_lines_are_understood():
    assert planned(
        *[
            "d2d-read",
            "--role=receiver",
            "--peer=10.0.0.2:50051",
            "--grpc_port=50051",
            "--num_blocks=128",
            "--block_size=8",
            "--num_layers=8",
            "--parallelism=20",
            "--num_slots=3",
            "--enable_metrics=false",
            "--process_index=-1",
            "--num_processes=1",
            "--dtype=bfloat16",
            "--framework=jax",
        ]
    ) == ["d2d_read/bf16-128x32x8x8x128-L8-P20-S3/jax/native/warm"]
    assert planned(
        *[
            "h2h",
            "--role=sender",
            "--control_ip=127.0.0.1",
            "--data_interface=eth1,eth2",
            "--numa_node=-1",
            "--peer_control_ip=fd00::2",
            "--peer_control_port=9999",
            "--block_size=2097152",
            "--iterations=50",
            "--num_blocks=64",
            "--parallelism=4",
            "--scatter=true",
            "--nobusy_poll",
        ]
    ) == ["h2h/2MiBx64-L32-P4-scatter/native/warm"]


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ("dma", "L64/numpy/native/warm"),
        ("dma --l2_flush", "L64/numpy/native/flush"),
        ("dma --rotating_buffer_size 4", "L64-R4/numpy/native/rotate"),
        ("dma --rotating_buffer_size 4 --l2_flush", "L64-R4/numpy/native/both"),
        ("dma --cache_mode both", "L64/numpy/native/both"),
        ("attention", "H32x128-KV32/torch/sdpa/rotate"),
        ("attention --rotating_buffer_size 0 --num_heads 8", "H8x128-KV8/torch/sdpa/warm"),
    ],
)
def test_the_cache_flags_choose_the_mode(flags, ending):
    (label,) = planned(*flags.split())
    assert label.endswith(ending)


def test_a_suites_cases_are_chosen_by_flags_and_filters():
    flags = ("dma", "--suite", "tpu", "--framework", "jax", "--engine", "tpu_sync")
    assert len(planned(*flags)) == 14
    assert planned(*flags, "--dtype", "float32", "--filter", "x1024x") == [
        "dma/fp32-8x128x1024x128-L1/jax/tpu_sync/warm"
    ]
    table = bench("h2h", "--suite", "tpu", "--dry-run").stdout
    assert "10 cases; a side needs up to 4 GiB" in table


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("h2h --num_block 3", "--num-blocks"),
        ("h2h --num_blocks 0", "num_blocks"),
        ("h2h --block_size 1099511627776", "GiB of memory for both sides"),
        ("h2h --num_blocks 1 --data_interface lo0", "did you mean 'lo'"),
        ("h2h --num_blocks 1 --congestion_control nonesuch", "nonesuch"),
        ("h2h --num_blocks 1 --numa_node 999", "no NUMA node 999"),
        ("h2h --timeout_s 0", "timeout_s"),
        ("h2h --peer 127.0.0.1", "need --role"),
        ("h2h --role sendr", "'sender' or 'receiver'"),
        ("h2h --role sender --peer a:b", "is not an address"),
        ("h2h --role sender --tls_key k", "TLS needs"),
        ("h2h --dtype fp8", "--dtype needs --model"),
        ("dma --shape 16", "two or more sizes"),
        ("dma --shape 16,-1", "two or more sizes"),
        ("dma --shape 100000,100000,128", "GiB is free"),
        ("dma --framework tensorflow", "not 'tensorflow'"),
        ("dma --shape 2,2 --device tpu", "numpy has no device 'tpu'"),
        ("dma --shape 2,2 --framework torch --device tpu", "needs torch_tpu"),
        ("dma --cache_mode cold", "not 'cold'"),
        ("dma --cache_mode warm --rotating_buffer_size 2", "contradicts"),
        ("dma --rotating_buffer_size -1", "rotating_buffer_size"),
        ("dma --telemetry_log_path /", "cannot append to /"),
        ("dma --suite smoke --num_layers 2", "a suite sets --num-layers"),
        ("dma --suite smoke --filter fp64", "matches 'fp64'"),
        ("dma --suite tpu --engine tpu_sync", "add --framework jax or torch"),
        ("dma --filter fp8", "--suite"),
        ("attention --suite smoke", "no case of attention"),
        ("attention --num_kv_heads 5", "multiple of"),
        ("d2d-read --role receiver", "needs --peer"),
        ("d2d-read --upstream_coordination", "needs --role sender"),
        ("d2d-read --num_processes 2", "each side is one process"),
        ("d2d-read --framework jax --device tpu", "use --role on two hosts"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(flags, cause):
    done = bench(*flags.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert cause in done.stderr


def test_an_absent_engine_fails_and_says_how_to_get_it():
    done = bench(*SMALL_DMA, "--framework=jax", "--engine=tpu_sync")
    assert (done.returncode, "github.com/google/tpu-sync" in done.stderr) == (3, True)


def test_a_side_whose_peer_never_comes_gives_up():
    with reserved_port() as port:
        listens = ("--role=sender", "--control_ip=127.0.0.1", f"--grpc_port={port}")
        for flags, cause in (
            (listens, "the receiver did not connect"),
            (("--role=receiver", f"--peer=127.0.0.1:{port}"), "cannot reach the sender"),
        ):
            done = bench(*SMALL_READ, *flags, "--timeout_s=0.05")
            assert (done.returncode, cause in done.stderr) == (3, True)


@pytest.mark.parametrize(
    ("benchmark", "first", "second"),
    [
        (SMALL_READ, ["--role=receiver", "--peer=127.0.0.1"], ["--role=sender"]),
        pytest.param(SMALL_H2H, ["--role=receiver"], ["--role=sender"], marks=pytest.mark.full),
    ],
    ids=["d2d-read", "h2h"],
)
def test_two_sides_by_hand_print_the_same_result(benchmark, first, second, monkeypatch):
    monkeypatch.setenv("RAIDEN_PERF_TOKEN", "ours")
    with reserved_port() as port:
        shared = (*benchmark, f"--grpc_port={port}", "--control_ip=127.0.0.1", "--data_ip=lo")
        with started(*shared, *first) as other:
            other.stderr.readline()
            (own,) = results(*shared, *second)
            output, errors = other.communicate()
    assert (other.returncode, errors) == (0, "")
    assert json.loads(output)["results"] == [own]
