"""A stage is the part of a job that one child process does, with one framework and
one library loaded.

The parent imports only this, so it stays light and never holds a device.
"""

import gc
import itertools
import logging
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import psutil

from raiden_perf.errors import RunError
from raiden_perf.model.base import Model
from raiden_perf.model.jobs import Finding, Job
from raiden_perf.model.members import SENDER
from raiden_perf.model.pools import Framework
from raiden_perf.processes import Fork, die_with_parent, python_command

#: Beside `peer_timeout_s`, for the peer to start its next process.
START_GRACE_S = 20
#: The receiver is started after the sender, perhaps on a host that must first pull an image.
_FIRST_CONTACT_S = 900


class Stage(Model):
    job: Job
    #: `probe` only opens the device, alone; `preflight` checks the host before it measures.
    kind: Literal["probe", "preflight", "measure"] = "measure"
    framework: Framework = "numpy"
    #: Which of the job's cases.
    indexes: tuple[int, ...] = ()
    #: How long the other side may take to connect, or to answer.
    meeting_timeout_s: float = 0
    #: Where to find the other side; None listens for it.
    peer_address: str | None = None
    #: The job's folder; None writes no results and no log.
    folder: Path | None = None
    #: What earlier stages found.
    findings: tuple[Finding, ...] = ()


class Event(Model):
    """What a child tells its parent."""

    finding: Finding | None = None
    started: str = ""
    finished: str = ""
    error: str = ""


def plan_stages(job: Job, folder: Path) -> list[Stage]:
    """All members get the same stages, since they have the same cases."""
    groups = [
        (framework, tuple(index for index, _ in cases))
        for (framework, _), cases in itertools.groupby(
            enumerate(job.cases), key=lambda numbered: numbered[1].process
        )
    ]
    stages = []
    if job.preflight:
        stages = [Stage(job=job, kind="probe", framework=name) for name in probed_frameworks(job)]
        if not groups or groups[0][0] != "numpy":
            groups.insert(0, ("numpy", ()))
    for number, (framework, indexes) in enumerate(groups):
        timeout_s = job.settings.peer_timeout_s + START_GRACE_S
        if number == 0 and job.member == SENDER:
            timeout_s = max(timeout_s, _FIRST_CONTACT_S)
        stage = Stage(
            job=job,
            kind="preflight" if job.preflight and number == 0 else "measure",
            framework=framework,
            indexes=indexes,
            meeting_timeout_s=timeout_s,
            peer_address=None if job.member == SENDER else job.sender_address,
            folder=folder,
        )
        stages.append(stage)
    return stages


def probed_frameworks(job: Job) -> list[Framework]:
    """Those whose device a preflight opens up front.

    A framework on the CPU that has cases is only looked for, which saves loading it twice.
    """
    settings = job.settings
    return [
        framework
        for framework in job.frameworks
        if settings.devices.get(framework, "cpu") != "cpu"
        or framework in settings.interpreters
        or (framework != "numpy" and all(case.framework != framework for case in job.cases))
    ]


class Child:
    """A stage's process. It does not outlive this one, nor the `with` block."""

    def __init__(self, stage: Stage, token: str, *, may_fork: bool = False) -> None:
        own_python = stage.job.settings.interpreters.get(stage.framework)
        self._python = python = own_python or sys.executable
        self._name = f"the {stage.job.member}'s {stage.framework} process"
        self._events, write_end = os.pipe()
        lifeline, self._lifeline = os.pipe()
        pipes = (write_end, lifeline)
        self._process: subprocess.Popen[bytes] | Fork
        try:
            if may_fork and not own_python:
                self._process = Fork(lambda: self._run_forked(stage, token, *pipes))
            else:
                self._process = subprocess.Popen(
                    python_command(python, "raiden_perf.bench.worker.child", *pipes),
                    stdin=subprocess.PIPE,
                    # Frameworks print, and standard output may be someone's JSON.
                    stdout=2,
                    pass_fds=pipes,
                )
        except OSError as error:
            self._close_pipes()
            raise RunError(
                f"cannot start {python} for {stage.framework}: {error.strerror}; "
                "correct the pool's interpreters"
            ) from None
        finally:
            for descriptor in pipes:
                os.close(descriptor)
        self._input = f"{token}\n{stage.model_dump_json()}\n".encode()

    def events(self, tick_s: float) -> Iterator[Event]:
        """Run the stage, with an empty event after each silent `tick_s`. Raises if it fails."""
        self._send_input()
        pending, error = b"", ""
        with selectors.DefaultSelector() as selector:
            selector.register(self._events, selectors.EVENT_READ)
            while True:
                if not selector.select(tick_s):
                    # Something that the child started may keep the pipe open after it.
                    if self._process.poll() is not None:
                        break
                    yield Event()
                    continue
                if not (data := os.read(self._events, 2**16)):
                    break
                *lines, pending = (pending + data).split(b"\n")
                for event in map(Event.model_validate_json, lines):
                    error = event.error or error
                    yield event
        if self._process.wait() != 0:
            raise RunError(error or self._death())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.kill()
        self._close_pipes()

    def kill(self) -> None:
        # A command that it runs has a session of its own.
        with suppress(psutil.Error):
            started = psutil.Process(self._process.pid) if self._process.poll() is None else None
            for descendant in started.children(recursive=True) if started else ():
                with suppress(psutil.Error):
                    descendant.kill()
        self._process.kill()
        self._process.wait()

    def _close_pipes(self) -> None:
        os.close(self._events)
        os.close(self._lifeline)

    def _run_forked(self, stage: Stage, token: str, events: int, lifeline: int) -> None:
        """Leave the supervisor's state behind, as a new Python would."""
        self._close_pipes()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in (signal.SIGALRM, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(2, 1)
        logging.getLogger().setLevel(logging.WARNING)
        die_with_parent(lifeline)
        gc.disable()
        from raiden_perf.bench.worker.child import run_and_exit

        run_and_exit(stage, token, events)

    def _send_input(self) -> None:
        if isinstance(self._process, Fork):
            return
        assert self._process.stdin is not None
        # If it has died, `events` says so.
        with suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(self._input)

    def _death(self) -> str:
        status = self._process.returncode or 0
        if status > 0:
            return (
                f"{self._name} ended with status {status}; see its log, and check that "
                f"{self._python} has raiden-perf's worker-requirements.txt"
            )
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        return f"{self._name} was killed by {signal.Signals(-status).name}{hint}; see its log"
