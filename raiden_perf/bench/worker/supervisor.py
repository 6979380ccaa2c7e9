"""The worker: `python -m raiden_perf.bench.worker JOB_DIR`, with the token on standard input.

It only supervises. Children do the work, one after another, so that the heartbeat and the
deadline hold whatever a framework does, and only one process at a time has the device.
"""

import errno
import functools
import gc
import json
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from pydantic import ValidationError

from raiden_perf.bench.worker.stages import Child, Event, plan_stages
from raiden_perf.errors import ExitStatus, RaidenPerfError, RunError, UsageError
from raiden_perf.files import write_atomically
from raiden_perf.model.base import parse
from raiden_perf.model.jobs import JOB_FILE, NEXT_JOB_VARIABLE, PROGRESS_FILE, Job, Progress
from raiden_perf.model.members import SENDER

LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"
_HEARTBEAT_S = 1.0
_STOP_SIGNALS = (signal.SIGALRM, signal.SIGTERM, signal.SIGINT)

log = logging.getLogger("raiden_perf.bench.worker")


class _Stopped(BaseException):
    """Raised by a signal, at any line. It is no Exception, since `logging` swallows those."""


class ProgressFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / PROGRESS_FILE
        self.now = Progress()

    def update(self, **changes: Any) -> None:
        self.now = self.now.model_copy(update={**changes, "heartbeat": self.now.heartbeat + 1})
        try:
            write_atomically(self._path, self.now.model_dump_json())
        except OSError as error:
            raise RunError(describe_write_error(self._path, error)) from None

    def fail(self, cause: str) -> None:
        try:
            self.update(state="failed", error=cause)
        except RunError:
            # A full disk has no room for a new file, but the old one's block can be reused.
            brief = self.now.model_copy(update={"findings": (), "error": cause[:1000]})
            with suppress(OSError), self._path.open("r+", encoding="utf-8") as file:
                file.write(brief.model_dump_json())
                file.truncate()


def describe_write_error(path: Path, error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        host = socket.gethostname()
        return f"the disk of {host} is full, so {path} cannot be written; free some space"
    return f"cannot write {path}: {error.strerror}"


def main(arguments: list[str]) -> ExitStatus:
    logging.basicConfig(format=LOG_FORMAT, level=logging.INFO)
    # The log is on the disk too, and its failure must not hide the cause.
    logging.raiseExceptions = False
    if len(arguments) != 1 or not Path(arguments[0]).is_dir():
        log.error("usage: python -m raiden_perf.bench.worker JOB_DIR, with the token on stdin")
        return ExitStatus.USAGE
    descriptor = os.environ.pop(NEXT_JOB_VARIABLE, None)
    agent = socket.socket(fileno=int(descriptor)) if descriptor else None
    read_token = functools.cache(lambda: sys.stdin.readline().strip())
    status = _run_job(Path(arguments[0]).absolute(), read_token)
    while status == ExitStatus.OK and agent and (folder := _next_job(agent)):
        # A child has run, so this import works.
        from raiden_perf.bench.worker.child import preload

        preload()
        status = _run_job(folder, read_token)
    return status


def _next_job(agent: socket.socket) -> Path | None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    with agent.makefile("rb") as lines:
        agent.sendall(b"\n")
        line = lines.readline()
    return Path(json.loads(line)) if line else None


def _run_job(folder: Path, read_token: Callable[[], str]) -> ExitStatus:
    progress = ProgressFile(folder)
    try:
        try:
            _supervise(folder, progress, read_token)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
        progress.update(state="done", current_case="")
    except (RaidenPerfError, _Stopped) as error:
        during = f" (during {progress.now.current_case})" if progress.now.current_case else ""
        progress.fail(f"{error}{during}")
        log.error("%s%s", error, during)
        return ExitStatus.USAGE if isinstance(error, UsageError) else ExitStatus.FAILED
    log.info("done: %d cases", progress.now.cases_done)
    return ExitStatus.OK


def _supervise(folder: Path, progress: ProgressFile, read_token: Callable[[], str]) -> None:
    job = read_job(folder / JOB_FILE)
    gc.freeze()
    gc.enable()
    _stop_on_signals(job.settings.timeout_s)
    progress.update()
    if not (token := read_token()):
        raise UsageError("the first line of standard input must be the attempt's token")
    log.info("the %s of attempt %s, with %d cases", job.member, job.attempt_id, len(job.cases))
    for stage in plan_stages(job, folder):
        informed = stage.model_copy(update={"findings": progress.now.findings})
        with Child(informed, token, may_fork=True) as child:
            for event in child.events(_HEARTBEAT_S):
                _record(event, progress)
    if job.later_cases and job.settings.wants_round_trips:
        # It loads the benchmarks, which other jobs' supervisors can often do without.
        from raiden_perf.bench.worker.round_trips import run_round_trips

        for event in run_round_trips(job, token, _HEARTBEAT_S):
            _record(event, progress)


def read_job(path: Path) -> Job:
    try:
        job: Job = parse(Job, _without_newer_fields(json.loads(path.read_bytes())), str(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    if job.member != SENDER and job.sender_address is None:
        raise UsageError(f"{path}: the {job.member}'s job needs sender_address")
    return job


def _without_newer_fields(data: Any) -> Any:
    """An old build is rerun by a newer pipeline. What it ignores in a case shows in its name."""
    try:
        Job.model_validate(data)
    except ValidationError as error:
        for *parents, key in (e["loc"] for e in error.errors() if e["type"] == "extra_forbidden"):
            table = data
            for part in parents:
                # The rest are the tags of unions.
                table = table[part] if isinstance(part, int) or part in table else table
            log.warning("this build does not know the job's %s = %s", key, table.pop(key))
    return data


def _stop_on_signals(timeout_s: float) -> None:
    def stop(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGALRM:
            raise _Stopped(f"the job ran past its {timeout_s:g} s; raise the pool's timeout_s")
        raise _Stopped(f"stopped by {signal.Signals(number).name}")

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    signal.setitimer(signal.ITIMER_REAL, timeout_s)


def _record(event: Event, progress: ProgressFile) -> None:
    if finding := event.finding:
        log.info("%s: %s: %s", finding.check, finding.level, finding.message)
        progress.update(findings=(*progress.now.findings, finding))
    elif event.started:
        log.info("%s", event.started)
        progress.update(current_case=event.started)
    elif event.finished:
        progress.update(current_case="", cases_done=progress.now.cases_done + 1)
    else:
        progress.update()
