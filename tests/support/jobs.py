"""Real workers, started by hand."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from typing import Any

import psutil

from raiden_perf.model.cases import Sampling
from raiden_perf.model.jobs import JOB_FILE, LOG_FILE, PROGRESS_FILE, RESULTS_DIR, Job, Progress
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.model.results import ResultDocument
from tests.support.cli import COMMAND
from tests.support.waiting import wait_for

TOKEN = "the-token-of-this-attempt"
QUICK = Sampling(min_samples=3, max_samples=3, warmups=1, budget_s=0.001)
ENDLESS = Sampling(min_samples=10**9, max_samples=10**9, budget_s=0.001)


@contextlib.contextmanager
def reserved_port():
    """A port that the product can listen on, and that the system gives to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class Worker:
    def __init__(self, folder, job, *, token=TOKEN, prefix=(), env=None, log=None):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / JOB_FILE).write_text(job.model_dump_json())
        self.log = log or folder / LOG_FILE
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "raiden_perf.bench.worker", folder],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=os.environ | (env or {}),
                start_new_session=True,
            )
        with self.process.stdin as stdin:
            stdin.write(f"{token}\n".encode())

    @property
    def progress(self):
        path = self.folder / PROGRESS_FILE
        return Progress.model_validate_json(path.read_text()) if path.exists() else Progress()

    @property
    def documents(self):
        """By the index of their case."""
        paths = sorted((self.folder / RESULTS_DIR).glob("*.json"))
        return {
            int(path.stem): ResultDocument.model_validate_json(path.read_text()) for path in paths
        }

    @property
    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def wait_until_running(self, case):
        def has_begun():
            assert self.process.poll() is None, self.log.read_text()
            return self.progress.current_case == case.label

        wait_for(has_begun, case.label)

    def finish(self):
        """Wait for its end, and return its last account."""
        self.process.wait(timeout=300)
        return self.progress

    def send(self, number):
        """Signal the supervisor and its child."""
        os.killpg(self.process.pid, number)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        if self.process.poll() is None:
            self.send(signal.SIGKILL)
        self.process.wait()


def make_job(role, cases, port, *, preflight=False, frameworks=("numpy",), **settings):
    return Job(
        attempt_id="test",
        role=role,
        preflight=preflight,
        cases=cases,
        frameworks=frameworks,
        settings=WorkerSettings(**settings),
        control_port=port,
        sender_address="127.0.0.1",
    )


@contextlib.contextmanager
def start_pair(folder, cases, *, env=None, **job):
    """A sender and a receiver on loopback."""
    with (
        reserved_port() as port,
        Worker(folder / "sender", make_job("sender", cases, port, **job), env=env) as sender,
        Worker(folder / "receiver", make_job("receiver", cases, port, **job), env=env) as receiver,
    ):
        yield sender, receiver


def bench_by_hand(network, shared, first, second) -> list[tuple[int, dict[str, Any]]]:
    """Run `raiden-perf bench` on two namespaces, and return each one's exit status and result."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    flags = ("bench", *shared, "--budget_s=0.01", "--json")
    sides = [
        subprocess.Popen(host.command(*COMMAND, *flags, *own), **pipes)
        for host, own in zip(network.hosts, (first, second), strict=True)
    ]
    outputs = [side.communicate() for side in sides]
    assert all(output for output, _ in outputs), outputs
    return [
        (side.returncode, json.loads(output)["results"][0])
        for side, (output, _) in zip(sides, outputs, strict=True)
    ]
