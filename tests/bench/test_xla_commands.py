"""The benchmarks on the real torch_xla, started as users start them."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from raiden_perf.benchmarks.attention import AttentionCase
from raiden_perf.benchmarks.d2d_read import D2dReadCase
from raiden_perf.benchmarks.dma import DmaCase
from tests.support.jobs import QUICK, start_pair
from tests.support.needs import CHECKOUT

pytestmark = pytest.mark.xla

GEOMETRY = ("--shape", "8,4,8,128", "--num-layers", "2")


@pytest.fixture
def xla_python():
    if "XLA_PYTHON" not in os.environ:
        pytest.skip("needs torch_xla's environment: run `make test-xla`")
    return os.environ["XLA_PYTHON"]


def assert_measured_on_xla(results, benchmarks):
    assert {result["benchmark"] for result in results} == benchmarks
    for result in results:
        expected = ("unsupported", False) if result["engine"] == "pinned" else ("ok", True)
        assert (result["status"], result["verified"]) == expected, result["reason"]
        assert (result["framework"], result["platform"]) == ("torch", "cpu")
        assert result["hardware"].endswith("-xla")


@pytest.mark.parametrize(
    "words",
    [
        ("dma", "--dtype", "fp8", *GEOMETRY),
        ("d2d-read", "--dtype", "bf16", "--scatter", "--parallelism", "2", *GEOMETRY),
        ("attention", "--num-kv-heads", "8"),
    ],
    ids=lambda words: words[0],
)
def test_a_benchmark_runs_by_hand(xla_python, words, tmp_path):
    # That environment has the checkout, but not the entry points that installing it would give.
    [info] = Path(sysconfig.get_path("purelib")).glob("raiden_perf-*.dist-info")
    (tmp_path / info.name).symlink_to(info)
    options = ("--framework", "torch", "--device", "xla", "--budget-s", "0.1", "--json")
    finished = subprocess.run(
        [xla_python, "-m", "raiden_perf", "bench", *words, *options],
        cwd=CHECKOUT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert finished.returncode == 0, finished.stderr
    document = json.loads(finished.stdout)
    assert_measured_on_xla(document["results"], {words[0].replace("-", "_")})
    assert document["environment"]["versions"]["torch_xla"] == "2.9.0"


def test_workers_use_the_interpreter_that_their_pool_gives_torch(xla_python, tmp_path):
    fields = {"framework": "torch", "shape": (4, 8, 128), "num_layers": 2, "sampling": QUICK}
    cases = (DmaCase(**fields), D2dReadCase(**fields), AttentionCase(sampling=QUICK))
    settings = {"devices": {"torch": "xla"}, "interpreters": {"torch": xla_python}}
    with start_pair(tmp_path, cases, frameworks=("torch",), **settings) as (sender, receiver):
        assert (sender.finish().state, receiver.finish().state) == ("done", "done")
    results = [r.model_dump() for document in receiver.documents.values() for r in document.results]
    assert_measured_on_xla(results, {"dma", "d2d_read", "attention"})
