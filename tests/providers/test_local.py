"""The agent's behaviour beyond the contract, on the host where it is quickest to try."""

import ast
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.jobs import AWAKE_VARIABLE
from raiden_perf.model.members import PAIR, Member
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.providers import open_provider
from raiden_perf.providers.agent import cpus
from raiden_perf.providers.agent.cpus import WAKE_LIMIT_DEVICE
from raiden_perf.providers.host import AGENT_MODULES
from raiden_perf.providers.job_files import save_files
from raiden_perf.resources import PACKAGE_DIR
from tests.support.needs import missing
from tests.support.probe import new_lease
from tests.support.waiting import wait_for


def test_of_many_runs_at_once_exactly_one_gets_the_machine(local):
    local.release()
    leases = [new_lease() for _ in range(6)]
    with ThreadPoolExecutor(len(leases)) as threads:
        answers = list(threads.map(open_provider(local.pool).acquire, leases))
    (winner,) = (lease for lease, answer in zip(leases, answers, strict=True) if answer.ready)
    assert all(winner.id in answer.detail for answer in answers if not answer.ready)


def test_an_expired_lease_gives_way_but_keeps_its_results(local):
    local.measuring("stay")
    local.lease = replace(local.lease, expires_at=datetime(2020, 1, 1, tzinfo=UTC))
    local.acquire()
    assert local.provider.acquire(new_lease()).ready
    assert local.site.processes() == []
    assert local.status("stay").detail == "its lease expired"
    assert local.report("stay")["version"] == "0.0"
    with pytest.raises(RunError, match="has expired"):
        local.start("stay-2")


def test_a_worker_does_not_outlive_its_killed_supervisor(local):
    local.measuring("stay")
    local.site.worker("stay", "sender").parent().kill()
    assert "supervisor was killed" in local.exited("stay").detail
    assert local.site.processes() == []


def test_children_end_with_a_worker_that_finishes(local):
    local.run("orphan")
    assert local.site.processes() == []


def test_the_pipelines_secrets_do_not_reach_a_worker(local, monkeypatch):
    for name in ("RAIDEN_PERF_PROBE", "AIRFLOW__PROBE", "PROBE_KEPT"):
        monkeypatch.setenv(name, "x")
    assert local.run("ok")["variables"].keys() == {"PROBE_KEPT", "PROBE_TEXT"}


@pytest.mark.parametrize("is_wanted", [True, False])
def test_the_cpus_are_kept_awake_during_a_job_if_wanted_and_allowed(local, is_wanted):
    local.start("stay", settings=WorkerSettings(keep_cpus_awake=is_wanted))
    local.until(lambda status: status.progress, "stay")
    worker = local.site.worker("stay", "sender")
    held = [path.readlink() for path in Path(f"/proc/{worker.ppid()}/fd").iterdir()]
    is_kept = is_wanted and os.access(WAKE_LIMIT_DEVICE, os.W_OK)
    assert (Path(WAKE_LIMIT_DEVICE) in held) == (AWAKE_VARIABLE in worker.environ()) == is_kept
    if is_kept:
        with Path(WAKE_LIMIT_DEVICE).open("rb", buffering=0) as limit:
            assert limit.read(4) == bytes(4)


def test_a_host_that_cannot_keep_its_cpus_awake_says_so(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(cpus, "WAKE_LIMIT_DEVICE", str(tmp_path / "absent"))
    assert cpus.keep_cpus_awake() == {}
    assert "idle CPUs may sleep" in capsys.readouterr().out


def test_a_record_that_a_power_cut_emptied_does_not_block_the_host(local):
    (local.site.work_dirs[0] / "leases" / local.lease.id / "lease.json").write_text("")
    assert local.provider.acquire(new_lease()).ready


@pytest.mark.parametrize("name", AGENT_MODULES)
def test_the_agent_has_only_the_syntax_of_an_old_python(name):
    source = (PACKAGE_DIR / "providers/agent" / f"{name}.py").read_text()
    assert "from __future__ import annotations" in source
    ast.parse(source, feature_version=(3, 9))


def test_names_cannot_leave_their_folder(local, tmp_path):
    with pytest.raises(UsageError, match="attempt id"):
        local.start("../up")
    for name in ("../up", str(tmp_path / "up")):
        with pytest.raises(RunError, match="outside its folder"):
            save_files({name: b""}, tmp_path / "fetched")
    assert not (tmp_path / "up").exists()


@pytest.mark.full
def test_a_full_disk_is_named_and_the_lease_still_ends(local):
    local.release()
    work_dir = local.site.work_dirs[0]
    if os.geteuid() != 0:
        missing("root, to mount a small disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "small", work_dir], check=True)
    try:
        local.acquire()
        local.measuring("stay")
        with pytest.raises(OSError, match="No space"):
            (work_dir / "filler").write_bytes(bytes(4 << 20))
        with pytest.raises(RunError, match=r"this machine: .*No space left"):
            local.start("stay", "receiver")
        local.site.worker("stay", "sender").kill()
        assert local.exited("stay").detail.endswith("is full")
        assert local.report("stay")["version"] == "0.0"
        local.release()
        assert local.site.leftovers() == []
    finally:
        subprocess.run(["umount", "--lazy", work_dir], check=True)


def test_a_lease_may_have_any_number_of_members(local):
    members = (*PAIR, Member("sender", 1), Member("receiver", 1))
    local.lease = replace(local.lease, members=members)
    local.acquire()
    assert len(local.provider.plan(local.lease)) == 4
    for member in members:
        local.start("ok", member.role, rank=member.rank)
    for member in members:
        where = (local.lease, "ok", member)
        wait_for(lambda where=where: local.provider.status(*where).process == "exited")
        local.provider.fetch(*where, local.folder / str(member))
        job = json.loads((local.folder / f"{member}/results/00000.json").read_text())["job"]
        assert (job["role"], job["rank"], len(job["members"])) == (*member, 4)


def test_waiting_on_the_host_ends_with_the_limit_or_with_the_job(local):
    sender = Member("sender")
    local.measuring("stay")
    local.provider.await_end(local.lease, "stay", sender, 0.01)
    assert local.status("stay").process == "running"
    local.start("fail")
    local.provider.await_end(local.lease, "fail", sender, 3600)
    assert local.status("fail").process == "exited"
