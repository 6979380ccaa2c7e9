"""What the pipeline and a worker tell each other, as files in the job's folder.

A worker is `python -m raiden_perf.bench.worker JOB_DIR`, with the attempt's token as the
first line of its standard input. The two may be of different builds, so a field is only ever
added, with a default, and each ignores the fields that it does not know.
"""

from typing import Literal

from raiden_perf.model.base import Model
from raiden_perf.model.cases import Case
from raiden_perf.model.members import PAIR, Member, Role
from raiden_perf.model.pools import Framework, WorkerSettings
from raiden_perf.model.results import FROM_ANY_BUILD

JOB_FILE = "job.json"
PROGRESS_FILE = "progress.json"
LOG_FILE = "worker.log"
#: One result document for each finished case, named `<the case's index, 5 digits>.json`.
RESULTS_DIR = "results"
#: Names the folder in which the job's build is installed, if it is a wheel or a commit.
BUILD_DIR_VARIABLE = "RAIDEN_PERF_BUILD_DIR"
#: Names a file that a Python creates when it imports a module of that build.
BUILD_USE_VARIABLE = "RAIDEN_PERF_BUILD_USE_FILE"
#: Names the descriptor of a socket. After a job that went well, the worker sends a newline there
#: and reads the folder of its next job. A worker that does not know of it just ends.
NEXT_JOB_VARIABLE = "RAIDEN_PERF_NEXT_JOB_FD"
#: Set while the host's CPUs are kept from sleeping.
AWAKE_VARIABLE = "RAIDEN_PERF_CPUS_AWAKE"


class Job(Model):
    """One member's work in one attempt. All members get the same cases."""

    schema_version: Literal[1] = 1
    attempt_id: str
    role: Role
    rank: int = 0
    members: tuple[Member, ...] = PAIR
    #: Check the host and the link first, and measure only if no finding is an error.
    preflight: bool = False
    #: Run profilers beside the timed calls, which slows them.
    profile: bool = False
    cases: tuple[Case, ...] = ()
    #: The cases of the jobs that will follow a preflight, which checks that they fit in memory.
    later_cases: tuple[Case, ...] = ()
    frameworks: tuple[Framework, ...] = ("numpy",)
    settings: WorkerSettings = WorkerSettings()
    #: This side's own address, which it listens on. The provider sets it.
    address: str = "127.0.0.1"
    #: The sender's control port. The provider sets it, the same on both sides.
    control_port: int = 50051
    #: Where the other members find the first sender.
    sender_address: str | None = None

    @property
    def member(self) -> Member:
        return Member(self.role, self.rank)


class Finding(Model):
    """The outcome of one of `doctor`'s checks."""

    model_config = FROM_ANY_BUILD

    check: str
    level: Literal["ok", "warning", "error"]
    message: str
    #: What to do about it.
    advice: str = ""


class Progress(Model):
    """The worker's own account, rewritten at each case and at least every two seconds."""

    model_config = FROM_ANY_BUILD

    state: Literal["running", "done", "failed"] = "running"
    #: Rises while the worker is alive; a count, so that the hosts' clocks do not matter.
    heartbeat: int = 0
    #: In a job of several turns, which one the rest is of, from 0. The agent sets it.
    turn: int = 0
    cases_done: int = 0
    current_case: str = ""
    error: str = ""
    findings: tuple[Finding, ...] = ()
