"""The worker as providers start it: real processes, really killed and frozen."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from raiden_perf.bench.worker.stages import plan_stages
from raiden_perf.bench.worker.supervisor import read_job
from raiden_perf.benchmarks.d2d_read import D2dReadCase
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.benchmarks.h2h import H2hCase
from raiden_perf.model.members import Member
from raiden_perf.model.suites import FRAMEWORKS, load_suite
from tests.support import tpu_sync
from tests.support.jobs import ENDLESS, QUICK, TOKEN, Worker, make_job, reserved_port, start_pair
from tests.support.needs import missing
from tests.support.waiting import wait_for

H2H = H2hCase(num_layers=2, num_blocks=4, block_size=4096, sampling=QUICK)
DMA = DmaCase(num_layers=2, shape=(4, 1024), sampling=QUICK)
READ = D2dReadCase(num_layers=2, num_blocks=2, sampling=QUICK)
NEVER_ENDS = READ.model_copy(update={"sampling": ENDLESS})


def results(worker):
    return [result for document in worker.documents.values() for result in document.results]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def test_each_side_writes_a_document_for_each_case_that_it_reports(tmp_path):
    cases = [H2H, DMA, DMA.model_copy(update={"num_layers": 3}), READ]
    with start_pair(tmp_path, cases, preflight=True) as (sender, receiver):
        for worker, role in ((sender, "sender"), (receiver, "receiver")):
            progress = worker.finish()
            assert (progress.state, progress.cases_done, worker.process.returncode) == (
                "done",
                4,
                0,
            )
            checked = {finding.check for finding in progress.findings}
            assert checked == {"versions", "memory", "disk", "load", "link", "numpy"}
            assert [r.slot for r in results(worker)] == [s for c in cases for s in c.slots(role)]
            assert {r.status for r in results(worker) if r.engine != "pinned"} == {"ok"}
    assert (list(sender.documents), list(receiver.documents)) == ([1, 2], [0, 1, 2, 3])
    environment = receiver.documents[3].environment
    assert environment["versions"]["numpy"] == environment["sender"]["versions"]["numpy"]
    assert not any(TOKEN in path.read_text() for path in tmp_path.rglob("*.*"))


def test_the_sides_take_turns_so_that_their_copies_never_overlap(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"""
from raiden_perf.benchmarks.dma import DmaCase
run = DmaCase.run
def watched(case, context):
    print("begin", context.role, file=open({str(tmp_path / "turns")!r}, "a"), flush=True)
    results = run(case, context)
    print("end", context.role, file=open({str(tmp_path / "turns")!r}, "a"), flush=True)
    return results
DmaCase.run = watched
"""
    )
    cases = [DMA, DMA.model_copy(update={"num_layers": 3})]
    with start_pair(tmp_path, cases, env={"PYTHONPATH": str(tmp_path)}) as workers:
        assert [worker.finish().state for worker in workers] == ["done", "done"]
    one_case = ["begin sender", "end sender", "begin receiver", "end receiver"]
    assert (tmp_path / "turns").read_text().splitlines() == 2 * one_case


def test_two_machines_run_their_copies_at_once(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"""
import os, pathlib, time
from raiden_perf.benchmarks.dma import DmaCase
from raiden_perf.coordination import group
group._machine_id = lambda: str(os.getpid())
run, folder = DmaCase.run, pathlib.Path({str(tmp_path)!r})
def only_together(case, context):
    (folder / f"{{context.role}}.began").touch()
    while len(list(folder.glob("*.began"))) < 2:
        time.sleep(0.01)
    return run(case, context)
DmaCase.run = only_together
"""
    )
    env = {"PYTHONPATH": str(tmp_path)}
    with start_pair(tmp_path, [DMA, H2H], env=env, timeout_s=120) as workers:
        assert [worker.finish().error for worker in workers] == ["", ""]
    for role, worker in zip(("sender", "receiver"), workers, strict=True):
        measured = {(r.role, r.status) for r in worker.documents[0].results if r.engine == "native"}
        assert measured == {(role, "ok")}
    assert workers[1].documents[1].results[0].status == "ok"


@pytest.mark.parametrize(
    ("victim", "number"),
    [
        (0, signal.SIGKILL),
        pytest.param(1, signal.SIGKILL, marks=pytest.mark.full),
        pytest.param(0, signal.SIGSTOP, marks=pytest.mark.full),
        pytest.param(1, signal.SIGSTOP, marks=pytest.mark.full),
    ],
)
def test_a_dead_or_frozen_peer_ends_the_job_and_its_case_has_no_result(tmp_path, victim, number):
    with start_pair(tmp_path, [H2H, NEVER_ENDS, DMA], peer_timeout_s=5) as workers:
        for worker in workers:
            worker.wait_until_running(NEVER_ENDS)
        workers[victim].send(number)
        progress = workers[1 - victim].finish()
        assert (progress.state, workers[1 - victim].process.returncode) == ("failed", 3)
        assert f"lost the {('sender', 'receiver')[victim]} at 127.0.0.1" in progress.error
        assert NEVER_ENDS.label in progress.error
        assert (list(workers[0].documents), list(workers[1].documents)) == ([], [0])


def test_no_child_outlives_a_killed_supervisor_even_frozen_behind_a_script(tmp_path):
    wrapper = script(tmp_path / "python", f'{sys.executable} "$@"; exit $?')
    with start_pair(tmp_path, [NEVER_ENDS], interpreters={"numpy": wrapper}) as (sender, receiver):
        receiver.wait_until_running(NEVER_ENDS)
        shell, child = sender.children
        assert not any(TOKEN in str([*p.cmdline(), p.environ()]) for p in (shell, child))
        child.suspend()
        sender.process.kill()
        wait_for(lambda: has_ended(child) and has_ended(shell), "the children to end")
        assert receiver.finish().state == "failed"


@pytest.mark.full
def test_a_killed_child_and_a_stopped_supervisor_are_named(tmp_path):
    with reserved_port() as port, Worker(tmp_path / "a", make_job("sender", [H2H], port)) as worker:
        beats = wait_for(lambda: worker.progress.heartbeat)
        wait_for(lambda: worker.progress.heartbeat > beats, "a heartbeat while it waits")
        wait_for(lambda: worker.children)[0].kill()
        assert "the sender's numpy process was killed by SIGKILL" in worker.finish().error
    with reserved_port() as port, Worker(tmp_path / "b", make_job("sender", [H2H], port)) as worker:
        (child,) = wait_for(lambda: worker.children)
        worker.process.terminate()
        assert (worker.finish().error, has_ended(child)) == ("stopped by SIGTERM", True)


def test_a_worker_keeps_its_own_deadline(tmp_path):
    with (
        reserved_port() as port,
        Worker(tmp_path, make_job("sender", [H2H], port, timeout_s=0.2)) as worker,
    ):
        progress = worker.finish()
    assert (progress.state, "ran past its 0.2 s" in progress.error) == ("failed", True)


@pytest.mark.full
def test_an_error_in_one_sides_preflight_stops_both_before_they_measure(tmp_path):
    with reserved_port() as port:
        gpu = make_job(
            "sender", [H2H], port, preflight=True, frameworks=["jax"], devices={"jax": "gpu"}
        )
        with (
            Worker(tmp_path / "sender", gpu) as sender,
            Worker(
                tmp_path / "receiver", make_job("receiver", [H2H], port, preflight=True)
            ) as receiver,
        ):
            for worker in (sender, receiver):
                assert worker.finish().error.startswith("on the sender: jax finds no gpu device")
                assert not worker.documents
    assert [f.check for f in sender.progress.findings if f.level == "error"] == ["jax"]


@pytest.mark.full
def test_a_doctors_job_finds_a_data_port_that_is_taken(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        start_pair(tmp_path, [], preflight=True, data_port=taken.getsockname()[1]) as workers,
    ):
        for worker in workers:
            (error,) = [f for f in worker.finish().findings if f.level == "error"]
            assert (error.check, "data_port" in error.advice) == ("link", True)


@pytest.mark.full
def test_yesterdays_receiver_is_refused_and_todays_is_served(tmp_path):
    with reserved_port() as port, Worker(tmp_path / "s", make_job("sender", [H2H], port)) as sender:
        job = make_job("receiver", [H2H], port)
        with Worker(tmp_path / "old", job, token="yesterday") as stranger:
            assert "refused this side's token" in stranger.finish().error
        with Worker(tmp_path / "new", job) as receiver:
            assert (sender.finish().state, receiver.finish().state) == ("done", "done")


@pytest.mark.full
def test_a_full_disk_is_the_named_cause(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        missing("the right to mount a small disk")
    try:
        with start_pair(disk, [NEVER_ENDS]) as (sender, receiver):
            receiver.wait_until_running(NEVER_ENDS)
            with (disk / "filler").open("wb", buffering=0) as filler:

                def fill():
                    with contextlib.suppress(OSError):
                        filler.write(bytes(2**18))
                    return None not in (sender.process.poll(), receiver.process.poll())

                wait_for(fill, "the workers to end")
            accounts = [sender.finish(), receiver.finish()]
        assert [progress.state for progress in accounts] == ["failed", "failed"]
        assert any(f"disk of {socket.gethostname()} is full" in p.error for p in accounts)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.full
def test_every_framework_and_engine_runs_in_a_process_of_its_own(tmp_path):
    on_tpu_sync = [
        case.model_copy(update={"framework": name, "engine": "tpu_sync", "scatter": True})
        for name in ("jax", "torch")
        for case in (DMA, READ)
    ]
    wrapper = script(tmp_path / "python", f'OMP_NUM_THREADS=1 exec {sys.executable} "$@"')
    with start_pair(
        tmp_path,
        [H2H, *on_tpu_sync],
        env={"PYTHONPATH": str(tpu_sync.install(tmp_path / "site"))},
        interpreters={"torch": wrapper},
    ) as (sender, receiver):
        assert (sender.finish().error, receiver.finish().error) == ("", "")
    assert [(r.status, r.reason) for r in results(receiver)] == 7 * [("ok", "")]
    by_jax, by_torch = (receiver.documents[index].environment for index in (2, 4))
    assert (list(by_jax["devices"]), list(by_torch["devices"])) == (["jax"], ["torch"])
    assert by_torch["variables"]["OMP_NUM_THREADS"] == "1"
    assert by_torch["versions"]["tpu_sync_torch"] == tpu_sync.VERSION


def test_an_interpreter_that_cannot_run_is_named(tmp_path):
    job = make_job("sender", [], 0, preflight=True, interpreters={"numpy": "/absent/python"})
    with Worker(tmp_path, job) as worker:
        assert "cannot start /absent/python for numpy" in worker.finish().error


def test_a_job_from_a_newer_pipeline_is_understood(tmp_path):
    job = make_job("sender", [H2H, DMA], 0)
    newer = job.model_dump(mode="json") | {"priority": 1}
    newer["settings"]["new_setting"] = newer["cases"][1]["sampling"]["new_rule"] = 0
    (tmp_path / "job.json").write_text(json.dumps(newer))
    assert read_job(tmp_path / "job.json") == job


def test_a_job_without_a_token_is_refused(tmp_path):
    with Worker(tmp_path, make_job("sender", [H2H], 0), token="") as worker:
        assert "must be the attempt's token" in worker.finish().error
        assert worker.process.returncode == 2


def test_a_preflight_opens_accelerators_first_and_loads_a_cpu_framework_once():
    cases = load_suite("smoke").cases(["jax", "torch"])
    job = make_job(
        "sender", cases, 0, preflight=True, frameworks=FRAMEWORKS, devices={"jax": "tpu"}
    )
    stages = plan_stages(job, Path())
    assert [(stage.kind, stage.framework) for stage in stages] == [
        ("probe", "jax"),
        ("preflight", "numpy"),
        ("measure", "jax"),
        ("measure", "torch"),
    ]
    assert [index for stage in stages for index in stage.indexes] == list(range(len(cases)))


def test_the_supervisor_loads_nothing_heavy():
    code = "import sys, raiden_perf.bench.worker.supervisor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "grpc", "raiden_perf._native"} & set(loaded)


@pytest.mark.full
def test_any_number_of_members_meet_keep_in_step_and_notice_a_loss(tmp_path):
    members = (Member("sender"), Member("sender", 1), Member("receiver"), Member("receiver", 1))
    with reserved_port() as port, contextlib.ExitStack() as stack:
        workers = []
        for member in members:
            job = make_job(member.role, [H2H, NEVER_ENDS], port, preflight=True)
            job = job.model_copy(update={"rank": member.rank, "members": members})
            workers.append(stack.enter_context(Worker(tmp_path / str(member), job)))
        for worker in workers:
            worker.wait_until_running(NEVER_ENDS)
        assert [[r.status for r in results(w)] for w in workers] == [[], [], ["ok"], []]
        workers[2].send(signal.SIGKILL)
        for worker in (workers[0], workers[1], workers[3]):
            assert "lost the receiver at 127.0.0.1" in worker.finish().error


def test_corruption_is_on_disk_before_whatever_caused_it_kills_the_process(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        """
import os
from raiden_perf.engines.native import NativeDma
NativeDma.d2h = lambda self, buffer_set: None
NativeDma.close = lambda self: os.abort()
"""
    )
    with start_pair(tmp_path, [DMA], env={"PYTHONPATH": str(tmp_path)}) as (sender, _):
        assert "SIGABRT" in sender.finish().error
    [path] = (sender.folder / "results").glob("[0-9]*.json")
    [result] = json.loads(path.read_text())["results"]
    assert (result["status"], result["metric"]) == ("corrupt", "d2h_bandwidth")
