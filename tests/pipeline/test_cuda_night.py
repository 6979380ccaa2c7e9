"""A CUDA pool's default night, where TPU Sync is neither installed nor of any use."""

import shutil
import tomllib

import pytest

from raiden_perf.model.config import load_config
from raiden_perf.model.requests import NightlyRequest
from raiden_perf.pipeline.planning import suite_of
from raiden_perf.resources import PACKAGE_DIR
from tests.pipeline.test_tpu_night import scaled_down
from tests.support.needs import CHECKOUT
from tests.support.pipeline import Night, configure, running_first

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
ON_OPENING_CUDA = """
from raiden_perf import devices

check = devices.check_device

def check_device(framework, name):
    if name == "cuda":
        import cuda_stand_in
    check(framework, name)

devices.check_device = check_device
"""


def with_fewer_values(table):
    axes = [key for key in table.keys() - {"engine", "shape"} if isinstance(table[key], list)]
    return table | {key: table[key][-1] if key == "dtype" else table[key][0] for key in axes}


@pytest.mark.full
def test_a_cuda_pools_default_night_passes(sqlite_store, tmp_path, monkeypatch):
    env = running_first(tmp_path, ON_OPENING_CUDA)
    shutil.copy(CHECKOUT / "tests/support/cuda_stand_in.py", env["PYTHONPATH"])
    suite = tomllib.loads((PACKAGE_DIR / "suites" / "tpu.toml").read_text())
    # The first table of each benchmark has each of its engines.
    tables = {table["benchmark"]: table for table in reversed(suite["cases"])}
    cases = [with_fewer_values(scaled_down(table)) for table in tables.values()]
    pool = {"frameworks": ["torch"], "devices": {"torch": "cuda"}, "env": env | ONE_THREAD}
    configure(tmp_path, monkeypatch, cases, **pool)
    config = load_config()
    unnamed = config.pools["test"].model_copy(update={"suite": None})
    assert suite_of(config, unnamed, NightlyRequest()) == "tpu"

    night = Night()
    assert night.finish().cause == ""
    results = [entry.result for entry in night.results()]
    assert {(r.engine, r.status) for r in results} == {
        ("tpu_sync", "unsupported"),
        *((engine, "ok") for engine in ("native", "pinned", "standard", "sdpa")),
    }
    assert {r.hardware for r in results if r.framework and r.status == "ok"} == {"gpu-nvidia-l4-1"}
