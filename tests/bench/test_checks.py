import os
import subprocess
import sys

import pytest

from raiden_perf.bench.memory import require_memory, room_in_cgroup
from raiden_perf.bench.worker import checks
from raiden_perf.benchmarks.h2h import H2hCase
from raiden_perf.errors import UsageError


def test_a_live_tpu_holder_is_told_from_a_stale_lock(tmp_path):
    lock = tmp_path / "libtpu_lockfile"
    assert checks.check_tpu_holders(lock).message == "no process holds the TPU"
    waiter = [sys.executable, "-c", "import sys; sys.stdin.read()", "--password=hunter2"]
    with (
        lock.open("w") as file,
        subprocess.Popen(waiter, stdin=subprocess.PIPE, stdout=file) as holder,
    ):
        live = checks.check_tpu_holders(lock)
    assert live.level == "error"
    assert f"held by process {holder.pid} (" in live.message
    assert "hunter2" not in live.message
    stale = checks.check_tpu_holders(lock)
    assert (stale.level, "stale" in stale.message) == ("ok", True)


def test_another_users_stale_lock_must_be_removed(tmp_path, monkeypatch):
    (lock := tmp_path / "libtpu_lockfile").touch()
    # Root may write anything, and tests often run as root.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    finding = checks.check_tpu_holders(lock)
    assert finding.level == "error"
    assert f"sudo rm {lock}" in finding.advice


def test_an_absent_device_is_an_error_with_advice():
    (finding,) = checks.check_opens("jax", "gpu")
    assert (finding.check, finding.level) == ("jax", "error")
    assert "no gpu device" in finding.message
    assert finding.advice


def test_versions_that_differ_between_the_hosts_are_named():
    own = {"versions": {"jax": "0.10", "numpy": "2.4", "torch": "2.13"}}
    finding = checks.check_versions(own, {"versions": {"jax": "0.9", "numpy": "2.4"}}, "sender")
    assert (finding.level, finding.message) == ("warning", "jax is 0.10 here and 0.9 on the sender")
    assert checks.check_versions(own, own, "sender").level == "ok"


@pytest.mark.parametrize(
    ("fraction", "cores", "level"),
    [(0.1, 2, "ok"), (0.5, 2, "warning"), (0.02, 180, "ok"), (0.2, 180, "warning")],
)
def test_a_busy_machine_is_a_warning(fraction, cores, level):
    assert checks.judge_load(fraction, cores).level == level


def test_both_sides_on_one_machine_need_twice_the_memory(monkeypatch):
    monkeypatch.setattr("raiden_perf.bench.memory.available_bytes", lambda: 3 * 2**30)
    require_memory([H2hCase()], both_sides_here=False)
    with pytest.raises(
        UsageError, match=r"4\.0 GiB of memory for both sides, and 3\.0 GiB is free"
    ):
        require_memory([H2hCase()], both_sides_here=True)
    finding = checks.check_memory([H2hCase()], both_sides_here=True)
    assert (finding.level, finding.advice) == ("error", "use fewer layers or blocks")


@pytest.mark.parametrize(("limit", "room"), [("1000", 1000 - 700 + 250), ("max", None)])
def test_a_containers_limit_counts_but_its_cached_files_do_not(tmp_path, limit, room):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "memory.current").write_text("700\n")
    (tmp_path / "memory.stat").write_text("anon 450\nactive_file 50\ninactive_file 200\n")
    assert room_in_cgroup(tmp_path) == room
