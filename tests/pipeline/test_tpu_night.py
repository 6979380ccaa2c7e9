"""A team's first night, as near as can be had without a TPU: Google's VMs, whose Python is not the
pipeline's, and TPU Sync's wheels with their requirements."""

import json
import sys
import tomllib

import pytest

from raiden_perf.pipeline.context import run_dir
from raiden_perf.resources import PACKAGE_DIR, measuring_code_digest
from raiden_perf.store import open_store
from raiden_perf.store.operations import Attempt
from raiden_perf.store.results import read_results
from tests.support import python312, tpu_sync
from tests.support.cli import cli_process
from tests.support.pipeline import QUICK_CASE, QUICK_SAMPLING, Night, configure, query
from tests.support.pools import site

pytestmark = [pytest.mark.full, pytest.mark.timeout(2400)]

#: Of the link between the two hosts.
LINK_SUBNET = "10.77.0.0/24"


def scaled_down(case):
    """The same engines, types, streams and orders, with few and small blocks."""
    pages = {"num_layers": 1, "token_shape": (8, 2, 8), "page_tokens": 8}
    small = {
        "dma": {"shape": [4, 2, 8, *case.get("shape", ())[3:]]},
        "h2h": {"num_layers": 2, "num_blocks": 16, "block_size": 8192},
        "d2d_read": {"num_layers": 2, "num_blocks": 16, "block_size": 8},
        "attention": {"seq_len": [64, 128], "sampling": QUICK_SAMPLING},
        "d2d_load": pages | {"token_mix": "16:3,32:1", "requests": 8, "senders": 1},
        "weight_sync": {"tensors": ["64x128:2", "64x64:1,128x64:1"]},
        # A read must outlast some steps of attention.
        "interference": {"num_layers": 1, "token_shape": (8, 2, 128), "tokens": 8192, "seq_len": 64}
        | {"page_tokens": 128, "sampling": QUICK_SAMPLING | {"min_samples": 10, "max_samples": 10}},
    }[case["benchmark"]]
    if "tp_sender" in case:
        # Its pieces are those of the model.
        return case | {"tokens": 128}
    if layers := case.get("num_layers"):
        count = len(layers) if isinstance(layers, list) else 1
        small["num_layers"] = list(range(1, count + 1)) if count > 1 else min(layers, 4)
    return {key: value for key, value in case.items() if key != "model"} | small


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cloud_tpu", "compute_engine"])
def test_the_tpu_suite_passes_a_night(kind, tmp_path, monkeypatch):
    suite = tomllib.loads((PACKAGE_DIR / "suites" / "tpu.toml").read_text())
    jax = tpu_sync.build_wheel(tmp_path, "jax", subnet=LINK_SUBNET)
    # There is no small torch for Python 3.12, so that framework runs on the pipeline's Python.
    torch = tpu_sync.build_wheel(tmp_path, "torch", subnet=LINK_SUBNET, any_python=True)
    pool = {"frameworks": ["jax", "torch"], "interpreters": {"torch": sys.executable}}
    pool |= {"round_trips": True}
    pool |= {"build": jax, "builds": {"torch": torch}, **python312.pool_settings(tmp_path)}
    with site(kind, tmp_path) as hosts:
        cases = list(map(scaled_down, suite["cases"]))
        configure(tmp_path, monkeypatch, cases, **hosts.settings | pool)
        done = cli_process("nightly")
        assert done.returncode == 0, done.stdout + done.stderr
        assert hosts.cloud.leftovers() == []
    with open_store() as store, store.read() as connection:
        [(run_id,)] = query("SELECT id FROM runs")
        results = [entry.result for entry in read_results(connection, run_id)]
        sides = [s for attempt in Attempt.read(connection) for s in attempt.findings.values()]
    assert {f.level for side in sides for f in side if f.check == "round trip"} == {"ok"}
    # On the CPU, torch has no pinned memory.
    assert {(r.framework, r.engine) for r in results if r.status != "ok"} <= {("torch", "pinned")}
    assert all(result.verified for result in results if result.status == "ok")
    ours = [result for result in results if result.engine == "tpu_sync"]
    assert {(r.benchmark, r.framework, r.subject.name) for r in ours} >= {
        ("h2h", "", "tpu_sync_jax"),
        *((b, f, f"tpu_sync_{f}") for b in ("dma", "d2d_read") for f in ("jax", "torch")),
    }
    for result in (each for each in ours if each.framework == "jax"):
        loaded = result.dependencies
        assert (loaded["python"][:5], loaded["jax"], loaded["libtpu"]) == (
            "3.12.",
            "0.11.0",
            "0.0.44",
        )
    documents = [json.loads(path.read_text()) for path in run_dir(run_id).rglob("results/*.json")]
    devices = [each["environment"]["devices"] for each in documents]
    assert {each["jax"]["count"] for each in devices if "jax" in each} == {8}


def test_a_host_with_another_python_compiles_the_engine_and_gets_the_dependencies(
    tmp_path, monkeypatch
):
    wheel = tpu_sync.build_wheel(tmp_path, "jax", subnet=LINK_SUBNET)
    with site("ssh", tmp_path) as hosts:
        # One host for both sides, to compile once.
        pool = hosts.settings | {"receiver": hosts.settings["sender"], "build": wheel}
        cases = [QUICK_CASE, QUICK_CASE | {"engine": "tpu_sync"}]
        configure(tmp_path, monkeypatch, cases, **pool | python312.pool_settings(tmp_path))
        night = Night()
        assert night.finish().cause == ""
    results = {entry.result.engine: entry.result for entry in night.results()}
    assert results["native"].subject.digest == measuring_code_digest()[:12]
    loaded = results["tpu_sync"].dependencies
    assert (loaded["python"][:5], loaded["tpu-info"], loaded["libtpu"]) == (
        "3.12.",
        "0.7.1",
        "0.0.44",
    )
