"""torch_tpu gives a process one chip, and `dma` measures all of a host's."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from raiden_perf.devices import tpu_slice
from raiden_perf.devices.all_chips import spread_over_chips
from raiden_perf.devices.numpy_device import NumpyDevice
from raiden_perf.errors import UsageError
from tests.support import tpu_sync
from tests.support.cli import cli_process
from tests.support.waiting import wait_for

V5E, TPU7X, NIC = "0x0063", "0x0076", "0x0042"
OWN_LOCK = """
import os, pathlib
from raiden_perf.devices import base, tpu_lock
base._ASSUMED_CACHE_BYTES = 2**16
tpu_lock.LOCK_FILE = pathlib.Path(__file__).with_name("tpu.lock")
pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").touch()
"""
ON_THE_LAST_CHIP = """
if os.environ.get("RANK") == "1":
    from raiden_perf.engines.tpu_sync.dma import TpuSyncDma
"""


@pytest.fixture
def host_with(tmp_path, monkeypatch):
    def make(kind, count, given=None):
        for name in ("pci", "vfio"):
            (tmp_path / name).mkdir()
            monkeypatch.setattr(tpu_slice, f"{name.upper()}_FOLDER", tmp_path / name)
        for number, device in enumerate([kind] * count + [NIC]):
            folder = tmp_path / "pci" / f"0000:00:0{number}.0"
            folder.mkdir()
            (folder / "vendor").write_text("0x1ae0\n")
            (folder / "device").write_text(f"{device}\n")
            (folder / "iommu_group").symlink_to(f"../../kernel/iommu_groups/{number}")
            if given is None or number < given:
                (tmp_path / "vfio" / str(number)).touch()

    return make


@pytest.mark.parametrize(
    ("kind", "given", "topology"), [(V5E, 8, "2,2,2"), (V5E, 4, "2,2,1"), (TPU7X, 8, "2,2,1,2")]
)
def test_each_chip_that_can_be_opened_gets_a_process(host_with, kind, given, topology):
    host_with(kind, 8, given)
    ranks = tpu_slice.slice_variables()
    own = ("RANK", "LOCAL_RANK", "PJRT_LOCAL_PROCESS_RANK")
    assert [{each.pop(name) for name in own} for each in ranks] == [{str(n)} for n in range(given)]
    shared = ranks[0]
    assert ranks == [shared] * given
    assert (shared["TORCH_TPU_TOPOLOGY"], shared["WORLD_SIZE"]) == (topology, str(given))
    assert len(set(shared["TORCH_TPU_SLICEBUILDER_ADDRESSES"].split(","))) == given


def test_the_number_of_chips_can_be_chosen_but_not_guessed(host_with, monkeypatch):
    host_with(V5E, 3)
    with pytest.raises(UsageError, match="no topology is known for 3"):
        tpu_slice.slice_variables()
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "all")
    with pytest.raises(UsageError, match="LOCAL_WORLD_SIZE must be a number"):
        tpu_slice.slice_variables()
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    assert tpu_slice.slice_variables() == [{}]


def test_a_shape_that_cannot_be_split_stays_on_one_chip():
    device = NumpyDevice()
    device.chip_processes = SimpleNamespace(count=4, first=SimpleNamespace(device=device))
    assert [spread_over_chips(device, (4, 3, n)).count for n in (8, 5)] == [4, 1]


@pytest.fixture
def dma_on_two_chips(tmp_path):
    site = Path(tpu_sync.install(tmp_path / "site", frameworks=["torch"]))
    shutil.copy(Path(tpu_sync.__file__).with_name("torch_tpu_stand_in.py"), site / "torch_tpu.py")
    slice_of_two = {"LOCAL_WORLD_SIZE": "2", "TORCH_TPU_TOPOLOGY": "1,2,1"}

    def run(*flags, fault=""):
        (site / "sitecustomize.py").write_text(OWN_LOCK + ON_THE_LAST_CHIP + f"    {fault}")
        words = "bench dma --framework torch --device tpu --engine tpu_sync --num_layers 2 --json"
        done = cli_process(
            *words.split(),
            *("--budget_s=0.01", *(flags or ["--shape=4,3,8,16"])),
            env=os.environ | slice_of_two | {"PYTHONPATH": str(site)},
            timeout=200,
        )
        pids = [int(path.stem) for path in site.glob("*.pid")]
        assert len(pids) == 2, done.stderr
        wait_for(lambda: not any(map(is_running, pids)), "the chips' processes to end")
        return done

    return run


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def by_engine(done):
    results = json.loads(done.stdout)["results"]
    return {(each["engine"], each["metric"][:3]): each for each in results}


@pytest.mark.full
def test_dma_is_of_all_chips_and_waits_for_the_slowest(dma_on_two_chips):
    slow = "import time; real = TpuSyncDma.h2d; "
    slow += "TpuSyncDma.h2d = lambda *given: (time.sleep(0.05), real(*given))"
    done = dma_on_two_chips("--shape=4,3,8,16", "--cache-mode=flush", fault=slow)
    assert done.returncode == 0, done.stderr
    results = by_engine(done)
    assert len(results) == 6
    for each in results.values():
        assert (each["status"], each["verified"], each["hardware"]) == ("ok", True, "tpu-v6e-2")
        assert each["payload_bytes"] == 2 * 4 * 3 * 8 * 16 * 2
        assert (each["details"]["shards"], each["details"]["shard_axis"]) == (2, 2)
    assert min(results["tpu_sync", "h2d"]["samples_ns"]) > 50e6


@pytest.mark.full
def test_a_chip_that_copies_nothing_is_named(dma_on_two_chips):
    done = dma_on_two_chips(fault="TpuSyncDma.d2h = lambda *_: None")
    results = by_engine(done)
    assert (done.returncode, results["tpu_sync", "d2h"]["status"]) == (3, "corrupt")
    assert "on chip 1" in results["tpu_sync", "d2h"]["reason"]
    assert results["standard", "d2h"]["status"] == "ok"


@pytest.mark.full
@pytest.mark.parametrize(
    "fault", ["os._exit(1)", "TpuSyncDma.d2h = lambda *_: os._exit(1)"], ids=["at once", "later"]
)
def test_a_chips_process_that_dies_fails_the_run_at_once(dma_on_two_chips, fault):
    done = dma_on_two_chips(fault=fault)
    assert done.returncode == 3
    assert "the process of chip 1 died" in done.stdout + done.stderr
