"""What the tpu_sync engine does about TPU Sync's names and quirks."""

import socket
import sys

import pytest

from raiden_perf.bench.environment import describe_environment
from raiden_perf.benchmarks.d2d_read import D2dReadCase
from raiden_perf.benchmarks.dma import DmaCase, open_dma
from raiden_perf.engines import load_engine, tpu_sync
from raiden_perf.engines.manager import Endpoint
from raiden_perf.errors import RunError
from raiden_perf.model.cases import Sampling
from tests.support.benchmarks import open_read, run_here
from tests.support.devices import device_named
from tests.support.tpu_sync import VERSION

FIELDS = {"engine": "tpu_sync", "shape": (4, 2, 8, 16), "num_layers": 2}
BRIEF = Sampling(budget_s=1e-6, min_samples=3, warmups=1)


def measure_dma(framework="torch", **fields):
    case = DmaCase(framework=framework, sampling=BRIEF, baselines=False, **FIELDS, **fields)
    return run_here(case, device_named(framework), "sender")


def receiver(timeout_s):
    case = D2dReadCase(framework="torch", **FIELDS)
    cache = device_named("torch").allocate(case.shape, case.dtype, case.num_layers, sets=2)
    return cache, open_read(case, cache, "receiver", timeout_s)


def test_when_it_is_absent_the_run_fails_and_says_how_to_get_it():
    load_engine("native").require(device_named("torch"))
    with pytest.raises(
        RunError, match=r"jax or torch wheel from https://github\.com/google/tpu-sync"
    ):
        measure_dma()


def test_a_wheel_for_the_other_framework_is_named_as_the_cause(install_tpu_sync, tmp_path):
    install_tpu_sync()
    (tmp_path / "site/tpu_sync/api/torch/kv_cache_manager.py").unlink()
    with pytest.raises(RunError, match="tpu_sync cannot start for torch: No module named"):
        measure_dma()


@pytest.mark.parametrize("framework", ["jax", "torch"])
@pytest.mark.parametrize("package", ["tpu_sync", "tpu_raiden"])
def test_it_runs_under_either_name_and_its_version_is_recorded(
    install_tpu_sync, package, framework
):
    install_tpu_sync(package=package)
    results = measure_dma(framework, scatter=True, cache_mode="rotate", rotating_buffer_size=2)
    assert [(r.engine, r.status, r.verified) for r in results] == [("tpu_sync", "ok", True)] * 2
    assert (results[0].details["package"], results[0].details["version"]) == (package, VERSION)
    assert results[0].details["poll_resolution_ns"] > 0
    assert describe_environment()["versions"][f"tpu_sync_{framework}"] == VERSION


def test_a_source_tree_runs_without_a_version(install_tpu_sync):
    install_tpu_sync(version=None)
    assert [(r.status, r.details["version"]) for r in measure_dma()] == [("ok", None)] * 2


@pytest.fixture
def stand_in(install_tpu_sync, monkeypatch):
    install_tpu_sync()
    monkeypatch.setattr(tpu_sync, "_GRACE_S", 0)
    __import__("tpu_sync.stand_in")
    return sys.modules["tpu_sync.stand_in"]


def test_a_copy_that_never_ends_is_not_awaited_for_ever(stand_in, monkeypatch):
    monkeypatch.setattr(stand_in.Future, "_run", lambda self, work: None)
    case = DmaCase(framework="torch", **FIELDS)
    with (
        open_dma("tpu_sync", case, device_named("torch"), 1, timeout_s=0.02) as dma,
        pytest.raises(RunError, match=r"did not finish d2h in 0\.02 s"),
    ):
        dma.d2h(0)


def test_a_failed_copy_is_not_taken_for_a_finished_one(stand_in, monkeypatch):
    monkeypatch.setattr(
        stand_in.TorchManager, "h2d", lambda self, **runs: stand_in.Future(lambda: 1 / 0)
    )
    with pytest.raises(RunError, match="h2d failed: division by zero"):
        measure_dma()


def test_a_manager_that_ignores_the_block_lists_is_corrupt(stand_in, monkeypatch):
    copy = stand_in.TorchManager._copy
    monkeypatch.setattr(
        stand_in.TorchManager, "_copy", lambda self, a, b, *_: copy(self, a, b, [0], [0], [4])
    )
    assert [result.status for result in measure_dma(scatter=True)] == ["corrupt"] * 2


def test_a_silent_sender_fails_the_read(stand_in):
    cache, transfer = receiver(timeout_s=0.02)
    blocks = cache.block_set(0).ids
    with transfer, socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        transfer.start_read("read", 1, [Endpoint(address, (0,))], blocks, blocks)
        with pytest.raises(RunError, match=f"the read read with {address}"):
            transfer.wait("read")


def test_an_oversized_read_which_raises_nothing_still_fails(stand_in):
    cache, transfer = receiver(timeout_s=60)
    blocks = cache.block_set(0).ids.repeat(2)
    with transfer:
        transfer.start_read("read", 1, transfer.endpoints, blocks, blocks)
        with pytest.raises(RunError, match="failed the read"):
            transfer.wait("read")


@pytest.mark.xla
def test_on_torch_xla_it_is_unsupported_and_the_frameworks_copies_are_still_measured():
    case = DmaCase(framework="torch", sampling=BRIEF, **FIELDS)
    results = {
        result.engine: result for result in run_here(case, device_named("torch-xla"), "sender")
    }
    assert (results["tpu_sync"].status, results["standard"].status) == ("unsupported", "ok")
    assert "use the device tpu" in results["tpu_sync"].reason
