"""Calling a provider in a test, on hosts that the test has set up on this machine."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import psutil

from raiden_perf.model.base import parse
from raiden_perf.model.builds import Build
from raiden_perf.model.jobs import Job
from raiden_perf.model.members import Member, Role
from raiden_perf.model.providers import Pool
from raiden_perf.providers import open_provider
from raiden_perf.providers.base import Acquisition, Lease, Provider, WorkerStatus
from raiden_perf.providers.install_plan import SITECUSTOMIZE_FILE

T = TypeVar("T")
TOKEN = "3c1f-the-attempts-token"


@dataclass
class Site:
    """A test's hosts. They share this machine's files, and their processes can be seen from it."""

    #: A `[pools.NAME]` table, but for its frameworks.
    settings: dict[str, Any]
    #: The folder on each host under which its jobs run.
    work_dirs: list[Path] = field(default_factory=list)
    #: A build of a kind that these hosts cannot run.
    unsupported_build: Build = field(default=Build(id="b1", kind="image", source="x"), kw_only=True)

    def pool(self, **settings: object) -> Pool:
        return parse(Pool, {"frameworks": ["numpy"], **self.settings, **settings}, "the test pool")

    def processes(self) -> list[psutil.Process]:
        """What leases have running on the hosts."""
        return live_processes(
            psutil.pids(), lambda p: any(map(Path(p.cwd()).is_relative_to, self.work_dirs))
        )

    def leftovers(self) -> list[str]:
        """All that leases still hold. A provider that creates resources adds them here."""
        found = [f"process {process.pid}" for process in self.processes()]
        return found + [str(path) for folder in self.work_dirs for path in folder.glob("leases/*")]

    def worker(self, attempt_id: str, role: Role) -> psutil.Process:
        """A job's worker, once it has started."""

        def is_it(process: psutil.Process) -> bool:
            words = process.cmdline()
            is_worker = "raiden_perf.bench.worker" in words
            return is_worker and words[-1].endswith(f"{attempt_id}.{role}")

        def find() -> psutil.Process | None:
            found = live_processes([process.pid for process in self.processes()], is_it)
            return min(found, key=lambda process: len(process.parents()), default=None)

        return wait_for(find, f"the {role} of {attempt_id}")


class Driver:
    """Calls a pool's provider: a new one each time, since none may keep state."""

    INSTALLED = Build(id="installed", kind="installed")

    def __init__(self, site: Site, folder: Path, **settings: object) -> None:
        self.site = site
        self.folder = folder
        self.lease = new_lease()
        # The probe leads the path of the pool's own worker, so most tests install nothing.
        probe = probe_folder(folder / "probe", "0.0")
        env = {"PYTHONPATH": str(probe), "PROBE_TEXT": "a 'b' \"c\" $(PATH) $$ `e`; ü"}
        self.pool = site.pool(**{"env": env, **settings})

    @property
    def provider(self) -> Provider:
        return open_provider(self.pool)

    def acquire(self, lease: Lease | None = None) -> Acquisition:
        def ready() -> Acquisition | None:
            acquisition = self.provider.acquire(lease or self.lease)
            return acquisition if acquisition.ready else None

        return wait_for(ready, "the hosts")

    def prepare(self, build: Build) -> None:
        wait_for(lambda: self.provider.prepare(self.lease, build), "the install")

    def start(
        self, attempt_id: str, role: Role = "sender", build: Build = INSTALLED, **fields: Any
    ) -> None:
        job = Job(attempt_id=attempt_id, role=role, members=self.lease.members, **fields)
        self.provider.start(self.lease, job, build, TOKEN)

    def status(self, attempt_id: str, role: Role = "sender") -> WorkerStatus:
        return self.provider.status(self.lease, attempt_id, Member(role))

    def until(
        self, test: Callable[[WorkerStatus], object], attempt_id: str, role: Role = "sender"
    ) -> WorkerStatus:
        def reached() -> WorkerStatus | None:
            status = self.status(attempt_id, role)
            assert test(status) or status.process != "exited", status
            return status if test(status) else None

        return wait_for(reached, f"the {role} of {attempt_id}")

    def exited(self, attempt_id: str, role: Role = "sender") -> WorkerStatus:
        return self.until(lambda status: status.process == "exited", attempt_id, role)

    def measuring(self, attempt_id: str, role: Role = "sender") -> WorkerStatus:
        """Start a worker, and wait for its first result."""
        self.start(attempt_id, role)
        return self.until(lambda now: now.progress and now.progress.cases_done, attempt_id, role)

    def stop(self, attempt_id: str, role: Role = "sender") -> None:
        self.provider.stop(self.lease, attempt_id, Member(role))

    def fetch(self, attempt_id: str, role: Role = "sender") -> Path:
        destination = self.folder / "fetched" / attempt_id / role
        self.provider.fetch(self.lease, attempt_id, Member(role), destination)
        return destination

    def report(self, attempt_id: str, role: Role = "sender") -> Any:
        return json.loads((self.fetch(attempt_id, role) / "results/00000.json").read_text())

    def run(self, attempt_id: str, build: Build = INSTALLED) -> Any:
        """Run a sender to its end, and give its report."""
        self.start(attempt_id, build=build)
        status = self.exited(attempt_id)
        assert status.detail == "exit status 0", status
        return self.report(attempt_id)

    def release(self, lease: Lease | None = None) -> None:
        wait_for(lambda: self.provider.release(lease or self.lease), "the release")


def new_lease(owner: str = "ours", hours: float = 1.0) -> Lease:
    expires_at = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=hours)
    return Lease(f"lease-{os.urandom(4).hex()}", owner, expires_at)


def probe_files(version: str) -> dict[str, str]:
    """A build of this package whose worker is `probe_worker`."""
    return {
        "raiden_perf/__init__.py": f"__version__ = '{version}'\n",
        "raiden_perf/worker-requirements.txt": "numpy\n",
        "raiden_perf/bench/__init__.py": "",
        "raiden_perf/bench/worker.py": Path(__file__).with_name("probe_worker.py").read_text(),
    }


def probe_folder(folder: Path, version: str) -> Path:
    """A folder that, on the path, takes the place of the installed package."""
    hook = {"sitecustomize.py": SITECUSTOMIZE_FILE.read_text("utf-8")}
    return write_files(folder, probe_files(version) | hook)


def write_files(folder: Path, files: Mapping[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def live_processes(
    pids: Iterable[int], test: Callable[[psutil.Process], bool]
) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE and test(process):
                found.append(process)
    return found


def wait_for(probe: Callable[[], T | None], what: str = "it", timeout_s: float = 120) -> T:
    """The probe's first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.01
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.25)
    return value
