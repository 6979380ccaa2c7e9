import json
import os
import time

import numpy as np
import pytest

from raiden_perf.benchmarks.weight_sync import WeightSyncCase
from raiden_perf.engines.native_weights import NativeWeights
from tests.support import tpu_sync
from tests.support.cli import cli, cli_process
from tests.support.groups import run_group
from tests.support.jobs import QUICK

TENSORS = "8x64:2,32x12"
HOP_METRICS = ("d2h_bandwidth", "wire_bandwidth", "h2d_bandwidth")


def sync(**fields):
    [results] = run_group(WeightSyncCase(**{"tensors": TENSORS, "sampling": QUICK, **fields}))
    return results


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_each_hop_has_a_series_and_together_they_fit_in_the_whole(framework):
    results = sync(framework=framework, parallelism=2)
    assert list(results) == ["bandwidth", *HOP_METRICS]
    assert {(e.status, e.verified, e.payload_bytes) for e in results.values()} == {
        ("ok", True, 2816)
    }
    hops_ns = np.sum([results[name].samples_ns for name in HOP_METRICS], axis=0)
    assert (hops_ns < results["bandwidth"].samples_ns).all()


def test_the_receiver_ends_with_shards_of_columns(monkeypatch):
    seen, fill, verify = {}, NativeWeights.fill, NativeWeights.verify

    def keep(name, real):
        def call(self, seed):
            outcome = real(self, seed)
            seen[name] = self._groups[1].cache.layers[0].view(np.uint16).copy()
            return outcome

        return call

    monkeypatch.setattr(NativeWeights, "fill", keep("sent", fill))
    monkeypatch.setattr(NativeWeights, "verify", keep("received", verify))
    sync()
    columns = np.split(seen["sent"].reshape(32, 12), 4, axis=1)
    assert (seen["received"].reshape(4, 32, 3) == columns).all()


@pytest.mark.parametrize("step", ["d2h", "send", "h2d"])
def test_a_hop_that_is_left_out_is_corrupt(step, monkeypatch):
    real, calls = getattr(NativeWeights, step), []

    def only_once(self, *args):
        calls.append(None if calls else real(self, *args))

    monkeypatch.setattr(NativeWeights, step, only_once)
    for result in sync().values():
        assert (result.status, "iteration 1: the tensors of 8x64" in result.reason) == (
            "corrupt",
            True,
        )


def test_a_slow_hop_shows_in_its_own_series(monkeypatch):
    h2d = NativeWeights.h2d
    monkeypatch.setattr(NativeWeights, "h2d", lambda self: (time.sleep(0.1), h2d(self)))
    d2h_ns, wire_ns, h2d_ns = (min(sync_.samples_ns) for sync_ in map(sync().get, HOP_METRICS))
    assert h2d_ns > 1e8 > max(d2h_ns, wire_ns)


@pytest.mark.full
@pytest.mark.parametrize(("shards", "status"), [(2, "ok"), (4, "unsupported")])
def test_tpu_syncs_synchronizer_reshards_over_two_devices(shards, status, tmp_path):
    env = os.environ | {
        "PYTHONPATH": str(tpu_sync.install(tmp_path)),
        "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
    }
    flags = ("--engine=tpu_sync", "--framework=jax", "--iterations=3", "--budget-s=0.01", "--json")
    done = cli_process(
        "bench", "weight-sync", "--tensors", TENSORS, "--shards", shards, *flags, env=env
    )
    results = json.loads(done.stdout)["results"]
    assert [each["status"] for each in results] == 4 * [status], results[0]["reason"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tensors 8x6", "8x6 cannot be cut into 4 equal shards"),
        ("--tensors 8x8x8", "such as '2048x8192:2,512x512'"),
        ("--engine gloo", "the gloo engine cannot run weight_sync"),
        ("--cache-mode rotate", "weights do not rotate"),
        ("--tensors 400000x400000:9", "GiB of memory"),
    ],
)
def test_bad_input_is_refused_with_its_cause(flags, cause):
    done = cli("bench", "weight-sync", *flags.split())
    assert (done.returncode, cause in " ".join(done.stderr.split())) == (2, True), done.stderr
