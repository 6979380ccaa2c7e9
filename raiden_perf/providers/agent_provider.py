"""What the providers whose hosts run the agent have in common."""

import base64
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from raiden_perf.errors import BuildError, RaidenPerfError, RunError, UsageError
from raiden_perf.model.builds import Build
from raiden_perf.model.jobs import Job
from raiden_perf.model.members import Member
from raiden_perf.model.words import minute
from raiden_perf.providers.agent.tpu_logs import TPU_LOG_DIR
from raiden_perf.providers.base import Acquisition, HostLostError, Lease, WorkerStatus
from raiden_perf.providers.host import Host
from raiden_perf.providers.job_files import fetched_results, job_name, parse_progress, save_files

#: How long `prepare` waits for each host, which spares a quick install the caller's next poll.
PREPARE_WAIT_S = 5


class AgentProvider(ABC):
    """The calls about jobs. A subclass says which hosts a lease has."""

    def __init__(self, env: dict[str, str], control_port: int) -> None:
        self._env = {"TPU_LOG_DIR": TPU_LOG_DIR, **env}
        #: 0 lets the host choose, which suits only a pair on one host.
        self._control_port = control_port

    @abstractmethod
    def _host(self, lease: Lease, member: Member) -> Host: ...

    @abstractmethod
    def _install_plan(self, build: Build) -> dict[str, Any]: ...

    def prepare(self, lease: Lease, build: Build) -> bool:
        plan = self._install_plan(build)
        if not (plan["setup"] or plan["build"] or plan["worker"]):
            return True
        name = "install-" + hashlib.sha256(json.dumps(plan).encode()).hexdigest()[:16]
        hosts = distinct(self._host(lease, member) for member in lease.members)
        for host in hosts:
            self._launch(host, lease, name=name, plans=[plan], turns=[])
        states = [host.call("status", lease, name=name, wait_s=PREPARE_WAIT_S) for host in hosts]
        for host, state in zip(hosts, states, strict=True):
            if state["process"] == "exited" and not state.get("succeeded"):
                for each in hosts:
                    each.call("discard", lease, name=name)
                error = BuildError if state.get("is_builds_fault") else RunError
                raise error(f"{host.name}: cannot install build {build.id}: {state['detail']}")
        return all(state["process"] == "exited" for state in states)

    def start(self, lease: Lease, job: Job, build: Build, token: str) -> None:
        self.start_turns(lease, [(job, build)], token)

    def start_turns(self, lease: Lease, turns: Sequence[tuple[Job, Build]], token: str) -> None:
        first, _ = turns[0]
        host = self._host(lease, first.member)
        builds = list(dict.fromkeys(build for _, build in turns))
        placed = {"address": host.address, "control_port": self._control_port}
        self._launch(
            host,
            lease,
            name=job_name(first.attempt_id, first.member),
            plans=[self._install_plan(build) for build in builds],
            turns=[
                {"plan": builds.index(build), "job": job.model_dump(mode="json") | placed}
                for job, build in turns
            ],
            token=token,
        )

    def status(self, lease: Lease, attempt_id: str, member: Member) -> WorkerStatus:
        host = self._host(lease, member)
        state = host.call("status", lease, name=job_name(attempt_id, member))
        return WorkerStatus(
            process=state["process"],
            address=None if state["process"] == "absent" else host.address,
            progress=parse_progress(state.get("progress")),
            detail=state.get("detail", ""),
        )

    def await_end(self, lease: Lease, attempt_id: str, member: Member, limit_s: float) -> None:
        name = job_name(attempt_id, member)
        self._host(lease, member).call("await_end", lease, name=name, limit_s=limit_s)

    def fetch(self, lease: Lease, attempt_id: str, member: Member, destination: Path) -> None:
        name, skipped = job_name(attempt_id, member), fetched_results(destination)
        files = self._host(lease, member).call("fetch", lease, name=name, skipped=skipped)["files"]
        save_files({path: base64.b64decode(data) for path, data in files.items()}, destination)

    def stop(self, lease: Lease, attempt_id: str, member: Member) -> None:
        self._host(lease, member).call("stop", lease, name=job_name(attempt_id, member))

    def _launch(self, host: Host, lease: Lease, **request: Any) -> None:
        reply = host.call("launch", lease, env=self._env, **request)
        if wanted := reply.get("wanted"):
            for package in wanted:
                host.call("upload", lease, upload=Path(package["source"]), package=package)
            reply = host.call("launch", lease, env=self._env, **request)
        if reply:
            raise HostLostError(f"{host.name} is not held under lease {lease.id}")


class StandingProvider(AgentProvider):
    """Hosts that outlive a lease, and are shared by taking turns."""

    def __init__(
        self, hosts: dict[Member, Host], env: dict[str, str], control_port: int, chips_each: int
    ) -> None:
        super().__init__(env, control_port)
        self._hosts = hosts
        self._chips_each = chips_each

    def plan(self, lease: Lease) -> Sequence[str]:
        hosts = {member: self._host(lease, member) for member in lease.members}
        return [
            f"hold {host.name} and run the {member} there, on {host.address}, in {host.work_dir}"
            for member, host in hosts.items()
        ]

    def acquire(self, lease: Lease) -> Acquisition:
        hosts = distinct(self._host(lease, member) for member in lease.members)
        for index, host in enumerate(hosts):
            if holder := host.call("hold", lease)["holder"]:
                # Waiting with one host in hand could block a run that has the other.
                for taken in hosts[:index]:
                    taken.call("release", lease)
                other = _lease(holder)
                until = minute(other.expires_at)
                return Acquisition(False, f"{host.name} is held by lease {other.id} until {until}")
        names = " and ".join(host.name for host in hosts)
        return Acquisition(True, names, self._chips_each * len(hosts))

    def release(self, lease: Lease) -> bool:
        failures = []
        for host in distinct(self._hosts.values()):
            try:
                host.call("release", lease)
            except RaidenPerfError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return True

    def held(self, owner: str) -> Sequence[Lease]:
        replies = [host.call("held", None) for host in distinct(self._hosts.values())]
        leases = {record["id"]: _lease(record) for reply in replies for record in reply["leases"]}
        return [lease for lease in leases.values() if lease.owner == owner]

    def _host(self, lease: Lease, member: Member) -> Host:
        if member not in self._hosts:
            raise UsageError(f"the pool has no host for the {member}")
        return self._hosts[member]


def distinct(hosts: Iterable[Host]) -> list[Host]:
    """Each host once, in an order that all runs agree on."""
    by_name = {host.name: host for host in hosts}
    return [by_name[name] for name in sorted(by_name)]


def _lease(record: dict[str, Any]) -> Lease:
    expires_at = datetime.fromtimestamp(record["expires_at"], UTC)
    return Lease(record["id"], record["owner"], expires_at, record["generation"])
