"""Builds whose worker is `probe_worker`, and a lease to run them on."""

import hashlib
import json
import os
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from raiden_perf.model.builds import Build
from raiden_perf.model.jobs import Job
from raiden_perf.model.members import Member
from raiden_perf.providers import open_provider
from raiden_perf.providers.agent.installs import SITECUSTOMIZE
from raiden_perf.providers.base import Lease
from tests.support.waiting import wait_for

TOKEN = "3c1f-the-attempts-token"


def probe_files(version):
    return {
        "raiden_perf/__init__.py": f"__version__ = '{version}'\n",
        "raiden_perf/worker-requirements.txt": "numpy\n",
        "raiden_perf/bench/__init__.py": "",
        "raiden_perf/bench/worker.py": Path(__file__).with_name("probe_worker.py").read_text(),
    }


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def probe_folder(folder, version):
    """A folder that, on the path, takes the place of the checkout."""
    return write_files(folder, {**probe_files(version), "sitecustomize.py": SITECUSTOMIZE})


def wheel_build(folder, version="7.0", name="raiden_perf", files=None, tag="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    files = {
        **(files or probe_files(version)),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/RECORD": "",
    }
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return Build(id=f"{name}-{version}", kind="wheel", source=str(path), revision=digest)


def new_lease(owner="ours", hours=1.0):
    expires_at = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=hours)
    return Lease(f"lease-{os.urandom(4).hex()}", owner, expires_at)


class Driver:
    """Calls a pool's provider: a new one each time, since none may keep state."""

    INSTALLED = Build(id="installed", kind="installed")

    def __init__(self, site, folder, **settings):
        self.site = site
        self.folder = folder
        self.lease = new_lease()
        # The probe leads the path of the pool's own worker, so most tests install nothing.
        probe = probe_folder(folder / "probe", "0.0")
        env = {"PYTHONPATH": str(probe), "PROBE_TEXT": "a 'b' \"c\" $(PATH) $$ `e`; ü"}
        self.pool = site.pool(**{"env": env, **settings})

    @property
    def provider(self):
        return open_provider(self.pool)

    def acquire(self, lease=None):
        def ready():
            acquisition = self.provider.acquire(lease or self.lease)
            return acquisition if acquisition.ready else None

        return wait_for(ready, "the hosts")

    def prepare(self, build):
        wait_for(lambda: self.provider.prepare(self.lease, build), "the install")

    def start(self, attempt_id, role="sender", build=INSTALLED, **fields):
        job = Job(attempt_id=attempt_id, role=role, **fields)
        self.provider.start(self.lease, job, build, TOKEN)

    def status(self, attempt_id, role="sender"):
        return self.provider.status(self.lease, attempt_id, Member(role))

    def until(self, test, attempt_id, role="sender"):
        def reached():
            status = self.status(attempt_id, role)
            assert test(status) or status.process != "exited", status
            return status if test(status) else None

        return wait_for(reached, f"the {role} of {attempt_id}")

    def exited(self, attempt_id, role="sender"):
        return self.until(lambda status: status.process == "exited", attempt_id, role)

    def measuring(self, attempt_id, role="sender"):
        """Start a worker, and wait for its first result."""
        self.start(attempt_id, role)
        return self.until(lambda now: now.progress and now.progress.cases_done, attempt_id, role)

    def fetch(self, attempt_id, role="sender"):
        destination = self.folder / "fetched" / attempt_id / role
        self.provider.fetch(self.lease, attempt_id, Member(role), destination)
        return destination

    def report(self, attempt_id, role="sender"):
        return json.loads((self.fetch(attempt_id, role) / "results/00000.json").read_text())

    def run(self, attempt_id, build=INSTALLED):
        """Run a sender to its end, and give its report."""
        self.start(attempt_id, build=build)
        assert self.exited(attempt_id).detail == "exit status 0"
        return self.report(attempt_id)

    def release(self, lease=None):
        wait_for(lambda: self.provider.release(lease or self.lease), "the release")
