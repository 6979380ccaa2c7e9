"""A job's life: a detached supervisor installs the build, runs the worker and clears up."""

from __future__ import annotations

import base64
import contextlib
import ctypes
import os
import shutil
import signal
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

from .cpus import keep_cpus_awake
from .files import AgentError, BuildFaultError, read_json, write_json
from .installs import check_imports, install, packages_in
from .processes import describe_exit, identify, is_live, kill_family
from .turns import Worker, jobs_in, read_progress

SUPERVISOR_FILE = ".supervisor.json"
WORKER_FILE = ".worker.json"
END_FILE = ".end.json"
#: As in `model.jobs`, which the agent cannot import.
BUILD_DIR_VARIABLE = "RAIDEN_PERF_BUILD_DIR"
PR_SET_CHILD_SUBREAPER = 36
FULL_DISK_BYTES = 1 << 20
FETCHED_LOG_BYTES = 16 << 20


def launch(work_dir: Path, folder: Path, request: dict[str, Any], expires_at: float) -> None:
    """Fork the supervisor. It installs the request's `plans`, then runs its `turns`, if any."""
    folder.mkdir(exist_ok=True)
    for own, turn in jobs_in(folder, request["turns"]):
        write_json(own / "job.json", turn["job"])
    log = os.open(folder / "worker.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    recorded, announce = os.pipe()
    if pid := os.fork():
        # The supervisor goes on only once it is on record, so that `stop` can always find it.
        write_json(folder / SUPERVISOR_FILE, identify(pid))
        os.write(announce, b"1")
        return
    try:
        os.setsid()
        os.close(announce)
        if os.read(recorded, 1):
            _detach(log)
            _supervise(work_dir, folder, request, expires_at)
    finally:
        os._exit(0)


def was_launched(folder: Path) -> bool:
    return (folder / SUPERVISOR_FILE).exists()


def status(folder: Path) -> dict[str, Any]:
    supervisor = read_json(folder / SUPERVISOR_FILE)
    if not supervisor:
        return {"process": "absent"}
    # The progress is read last, so that of an exited worker is its final one.
    if is_live(supervisor):
        started = (folder / WORKER_FILE).exists()
        state = {"process": "running"} if started else {"process": "starting"}
    else:
        stop(folder, "its supervisor was killed, or the host restarted")
        state = {"process": "exited", **(read_json(folder / END_FILE) or {"detail": "ended"})}
    if shutil.disk_usage(folder).free < FULL_DISK_BYTES:
        causes = [state.get("detail"), f"the disk of {folder} is full"]
        state["detail"] = "; ".join(filter(None, causes))
    return {**state, "progress": read_progress(folder)}


def await_end(folder: Path, limit_s: float) -> None:
    supervisor = read_json(folder / SUPERVISOR_FILE)
    deadline = time.monotonic() + limit_s
    while supervisor and is_live(supervisor) and time.monotonic() < deadline:
        time.sleep(0.1)


def stop(folder: Path, reason: str = "stopped") -> None:
    supervisor = read_json(folder / SUPERVISOR_FILE)
    if supervisor and not (folder / END_FILE).exists():
        kill_family(supervisor)
        _record_end(folder, reason)
    elif supervisor and is_live(supervisor):
        kill_family(supervisor)


def read_files(folder: Path, skipped: set[str]) -> dict[str, str]:
    """The job's files in Base64. Of a huge log, only the end."""
    files = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if name in skipped or name.startswith(".") or "/." in name or not path.is_file():
            continue
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            if path.suffix == ".log":
                file.seek(max(0, path.stat().st_size - FETCHED_LOG_BYTES))
            files[name] = base64.b64encode(file.read()).decode()
    return files


def _detach(log: int) -> None:
    """Let go of the caller's connection and locks."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.closerange(3, 1024)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _supervise(work_dir: Path, folder: Path, request: dict[str, Any], expires_at: float) -> None:
    def give_up(number: int, _: object) -> NoReturn:
        expired = number == signal.SIGALRM
        raise AgentError("its lease expired" if expired else f"it was {describe_exit(-number)}")

    succeeded = is_builds_fault = False
    try:
        for number in (signal.SIGALRM, signal.SIGTERM):
            signal.signal(number, give_up)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        signal.alarm(max(1, int(expires_at - time.time())))
        os.chdir(folder)
        returncode = _install_and_run(work_dir, folder, request)
        succeeded, detail = returncode == 0, describe_exit(returncode)
    except Exception as error:
        detail, is_builds_fault = str(error), isinstance(error, BuildFaultError)
        with contextlib.suppress(OSError):
            traceback.print_exc(limit=0 if isinstance(error, AgentError) else None)
    signal.alarm(0)
    kill_family(identify(os.getpid()))
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    _record_end(folder, detail, succeeded=succeeded, is_builds_fault=is_builds_fault)


def _install_and_run(work_dir: Path, folder: Path, request: dict[str, Any]) -> int:
    env = {**os.environ, **request["env"], "PYTHONUNBUFFERED": "1", "PYTHONSAFEPATH": "1"}
    plans = request["plans"]
    installed = [install(work_dir, plan, env) for plan in plans]
    if not request["turns"]:
        return 0
    if request["turns"][0]["job"]["settings"].get("keep_cpus_awake", True):
        env.update(keep_cpus_awake())
    envs = [_environment_of(plan, *installed[number], env) for number, plan in enumerate(plans)]
    workers: dict[int, Worker] = {}
    for own, turn in jobs_in(folder, request["turns"]):
        plan, (python, packages) = plans[turn["plan"]], installed[turn["plan"]]
        record = {"build": plan["id"], "python": python, "packages": packages_in(packages)}
        write_json(own / "build.json", record)
        if worker := workers.pop(turn["plan"], None):
            worker.give(own)
        else:
            worker = Worker(python, envs[turn["plan"]], own, request["token"])
        write_json(folder / WORKER_FILE, identify(worker.pid))
        if (returncode := worker.await_job()) is None:
            workers[turn["plan"]] = worker
        elif returncode:
            return returncode
    return 0


def _environment_of(
    plan: dict[str, Any], python: str, packages: list[Path], pools: dict[str, str]
) -> dict[str, str]:
    """The pool's variables, and those that make a Python load this build."""
    env = dict(pools)
    path = [*map(str, packages), env.get("PYTHONPATH"), plan["checkout"]]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    env.pop(BUILD_DIR_VARIABLE, None)
    if plan["build"]:
        env[BUILD_DIR_VARIABLE] = str(packages[0])
        env["PATH"] = os.pathsep.join([str(packages[0] / "bin"), env.get("PATH", os.defpath)])
    check_imports(python, packages, env)
    return env


def _record_end(folder: Path, detail: str, **flags: bool) -> None:
    # On a full disk the job must still end; `status` then names the disk.
    with contextlib.suppress(OSError):
        write_json(folder / END_FILE, {"detail": detail, **flags})
