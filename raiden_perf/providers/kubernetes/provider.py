"""The provider's calls, as steps on the objects that `manifests` describes."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.builds import Build
from raiden_perf.model.jobs import PROGRESS_FILE, Job
from raiden_perf.model.members import Member
from raiden_perf.providers import labels
from raiden_perf.providers.agent.processes import describe_exit
from raiden_perf.providers.base import (
    Acquisition,
    HostLostError,
    Lease,
    NoCapacityError,
    UnreachableError,
    WorkerStatus,
)
from raiden_perf.providers.job_files import job_name, parse_progress, save_files
from raiden_perf.providers.kubernetes import KubernetesPool, manifests
from raiden_perf.providers.kubernetes.api import Kind, Namespace
from raiden_perf.providers.kubernetes.manifests import BUILD, CONTAINER, STOPPED, MemberManifests
from raiden_perf.providers.kubernetes.pod_log import PodLog, read_pod_log
from raiden_perf.providers.kubernetes.pods import PodJob, find_jobs

#: Enough, unless the worker has just written a lot, to hold its latest progress.
STATUS_LOG_LINES = 30
STOP_TIMEOUT_S = 90


class KubernetesProvider:
    def __init__(self, pool: KubernetesPool) -> None:
        self._pool = pool
        self._namespace = Namespace(pool)

    def plan(self, lease: Lease) -> Sequence[str]:
        pool, lines = self._pool, []
        for slot in self._slots(lease):
            selector = slot.scout()["spec"]["template"]["spec"]["nodeSelector"]
            node = ", ".join(f"{key}={value}" for key, value in selector.items()) or "any labels"
            lines += [
                f"create the Jobs {slot.scout_name} and {slot.name} in namespace "
                f"{pool.namespace}, to find and hold a node with {node}",
                f"create a Secret and a Job there for each attempt, with the image {pool.image} "
                f"or the build's, and {pool.chips_per_host} TPU chips",
            ]
        return lines

    def acquire(self, lease: Lease) -> Acquisition:
        slots, jobs = self._slots(lease), self._jobs(lease)
        placed = [
            slot
            for slot in slots
            for name in (slot.name, slot.scout_name)
            if name in jobs and jobs[name].node
        ]
        chips = len(set(placed)) * self._pool.chips_per_host
        return replace(self._advance(lease, jobs), chips=chips)

    def prepare(self, lease: Lease, build: Build) -> bool:
        image = self._image(build)
        if image == self._pool.image:
            return True
        jobs, pulled = self._jobs(lease), []
        for slot in self._slots(lease):
            node = self._placed_holder(slot, jobs).node
            pull = jobs.get(slot.pull_name(image))
            if not pull:
                self._namespace.create("jobs", slot.pull(image, node))
            elif (cause := self._hopeless(pull)) or (
                pull.has_ended and pull.status.get("phase") != "Succeeded"
            ):
                self._namespace.delete("jobs", pull.name)
                raise RunError(f"{node}: cannot run {image}: {cause or pull.ending}")
            pulled.append(bool(pull and pull.has_ended))
        return all(pulled)

    def start(self, lease: Lease, job: Job, build: Build, token: str) -> None:
        slot, image = MemberManifests(self._pool, lease, job.member), self._image(build)
        holder = self._placed_holder(slot, self._jobs(lease))
        folder = job_name(job.attempt_id, job.member)
        self._namespace.create("secrets", slot.secret(job, folder, token, holder.job))
        self._namespace.create("jobs", slot.worker(job.attempt_id, image, build.id, holder.node))

    def status(self, lease: Lease, attempt_id: str, member: Member) -> WorkerStatus:
        slot, jobs = MemberManifests(self._pool, lease, member), self._jobs(lease)
        worker = jobs.get(slot.worker_name(attempt_id))
        was_stopped = bool(worker and worker.was_stopped)
        if worker and worker.disruption and not was_stopped:
            raise HostLostError(f"the {member}'s Job {worker.name} is lost: {worker.disruption}")
        if not (worker and worker.has_ended):
            self._placed_holder(slot, jobs)
        if not worker:
            return WorkerStatus("absent")
        if not (worker.has_started or worker.has_ended):
            return self._starting(worker)
        log = self._log(worker, tailLines=STATUS_LOG_LINES)
        if PROGRESS_FILE not in log.files:
            log = self._log(worker)
        address, progress = worker.status.get("podIP"), parse_progress(log.files.get(PROGRESS_FILE))
        if not worker.has_ended:
            return WorkerStatus("running", address, progress)
        detail = "stopped" if was_stopped else _describe_end(worker, log)
        return WorkerStatus("exited", address, progress, detail)

    def fetch(self, lease: Lease, attempt_id: str, member: Member, destination: Path) -> None:
        worker = self._worker(lease, attempt_id, member)
        if worker and worker.pod and worker.has_started:
            record = {
                "build": worker.pod["metadata"]["annotations"][BUILD],
                "image": worker.container["image"],
                "image_id": worker.container["imageID"],
            }
            files = {**self._log(worker).files, "build.json": json.dumps(record).encode()}
            save_files(files, destination)

    def stop(self, lease: Lease, attempt_id: str, member: Member) -> None:
        worker = self._worker(lease, attempt_id, member)
        if not worker or worker.has_ended:
            return
        overdue = {"spec": {"activeDeadlineSeconds": 1}}
        self._namespace.patch("jobs", worker.name, {"metadata": {"annotations": {STOPPED: "true"}}})
        if worker.pod and worker.has_started:
            # Past its own deadline a pod is killed but, unlike a deleted one, keeps its log.
            self._namespace.patch("pods", worker.pod["metadata"]["name"], overdue)
        else:
            self._namespace.patch("jobs", worker.name, overdue)
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while (worker := self._worker(lease, attempt_id, member)) and not worker.has_ended:
            if time.monotonic() > deadline:
                raise UnreachableError(f"{worker.name} has not stopped in {STOP_TIMEOUT_S} s")
            time.sleep(0.25)

    def release(self, lease: Lease) -> bool:
        gone = True
        kinds: tuple[Kind, ...] = ("jobs", "secrets", "pods")
        for kind in kinds:
            for item in self._namespace.find(kind, _selector(lease)):
                gone = False
                if "deletionTimestamp" not in item["metadata"]:
                    self._namespace.delete(kind, item["metadata"]["name"])
        return gone

    def held(self, owner: str) -> Sequence[Lease]:
        jobs = self._namespace.find("jobs", f"{labels.OWNER}={owner}")
        return labels.latest_generations(
            labels.labelled_lease(job["metadata"]["labels"]) for job in jobs
        )

    def _advance(self, lease: Lease, jobs: dict[str, PodJob]) -> Acquisition:
        slots = self._slots(lease)
        if not all(slot.name in jobs for slot in slots):
            return self._scout(lease, jobs)
        holders = [self._holder(slot, jobs) for slot in slots]
        if waiting := [holder for holder in holders if not holder.has_started]:
            return self._wait_for(waiting[0])
        if scouts := [slot.scout_name for slot in slots if slot.scout_name in jobs]:
            for name in scouts:
                self._namespace.delete("jobs", name)
            return Acquisition(False, "the nodes are found; waiting for their chips to be free")
        nodes = " and ".join(holder.node for holder in holders)
        return Acquisition(True, f"nodes {nodes}")

    def _scout(self, lease: Lease, jobs: dict[str, PodJob]) -> Acquisition:
        """Find all the nodes, and then put the holders on them."""
        slots = self._slots(lease)
        scouts = [jobs[slot.scout_name] for slot in slots if slot.scout_name in jobs]
        if any(scout.is_being_deleted for scout in scouts):
            return Acquisition(False, "giving way to an earlier lease")
        if sum(bool(scout.node) for scout in scouts) < len(slots) and (rival := self._rival(lease)):
            # Two leases that each kept one node could wait for each other for ever.
            for scout in scouts:
                self._namespace.delete("jobs", scout.name)
            return Acquisition(False, f"lease {rival.id} is waiting for such nodes, and is first")
        if len(scouts) < len(slots):
            for slot in slots:
                self._namespace.create("jobs", slot.scout())
            return Acquisition(False, f"asked for {len(slots)} nodes")
        if waiting := [scout for scout in scouts if scout.has_ended or not scout.has_started]:
            return self._wait_for(waiting[0])
        for slot, scout in zip(slots, scouts, strict=True):
            self._namespace.create("jobs", slot.holder(scout.node))
        return Acquisition(False, "the nodes are found")

    def _rival(self, lease: Lease) -> Lease | None:
        """A lease that ranks before this one, and still lacks a node of the same kind."""
        selector = (
            f"{manifests.PURPOSE}=scout,{manifests.NODES}={manifests.nodes_label(self._pool)}"
        )
        rank = (int(lease.expires_at.timestamp()), lease.id)
        for scout in find_jobs(self._namespace, selector).values():
            other = labels.labelled_lease(scout.job["metadata"]["labels"])
            is_waiting = not (scout.node or scout.has_ended or scout.is_being_deleted)
            is_live = is_waiting and scout.age_s < self._pool.capacity_timeout_s
            if other and is_live and (other.expires_at.timestamp(), other.id) < rank:
                return other
        return None

    def _wait_for(self, job: PodJob) -> Acquisition:
        if job.disruption:
            raise HostLostError(f"the Job {job.name} is lost: {job.disruption}")
        if self._hopeless(job) or job.has_ended:
            raise self._cannot_run(job)
        obstacle = job.obstacle(self._namespace)
        if job.age_s > self._pool.capacity_timeout_s:
            raise NoCapacityError(f"no capacity for {job.name} in {job.age_s:.0f} s: {obstacle}")
        return Acquisition(False, f"{job.name}: {obstacle}")

    def _hopeless(self, job: PodJob) -> str:
        return job.hopeless(self._pool.image_pull_timeout_s)

    def _cannot_run(self, job: PodJob) -> RunError:
        cause = self._hopeless(job) or job.ending
        return RunError(f"cannot run {self._pool.python} in {self._pool.image}: {cause}")

    def _starting(self, worker: PodJob) -> WorkerStatus:
        if cause := self._hopeless(worker):
            return WorkerStatus("exited", detail=cause)
        obstacle = worker.obstacle(self._namespace)
        if not worker.node and worker.age_s > self._pool.peer_timeout_s:
            raise HostLostError(f"{worker.name} cannot run on its node: {obstacle}")
        return WorkerStatus("starting", detail=obstacle)

    def _holder(self, slot: MemberManifests, jobs: dict[str, PodJob]) -> PodJob:
        holder = jobs.get(slot.name)
        if not holder or holder.is_being_deleted:
            raise HostLostError(f"the Job {slot.name}, which held a node, is gone")
        # A scout that was seen running for a moment has not proved that the Python is there.
        if holder.could_not_execute:
            raise self._cannot_run(holder)
        if holder.disruption or holder.has_ended:
            cause = holder.disruption or holder.ending
            raise HostLostError(f"the node of {slot.name} is lost: {cause}")
        return holder

    def _placed_holder(self, slot: MemberManifests, jobs: dict[str, PodJob]) -> PodJob:
        """The holder of a lease that has been ready."""
        holder = self._holder(slot, jobs)
        if not holder.node:
            raise HostLostError(
                f"{slot.name} has no node any more: {holder.obstacle(self._namespace)}"
            )
        return holder

    def _slots(self, lease: Lease) -> list[MemberManifests]:
        return [MemberManifests(self._pool, lease, member) for member in lease.members]

    def _jobs(self, lease: Lease) -> dict[str, PodJob]:
        return find_jobs(self._namespace, _selector(lease))

    def _worker(self, lease: Lease, attempt_id: str, member: Member) -> PodJob | None:
        return self._jobs(lease).get(
            MemberManifests(self._pool, lease, member).worker_name(attempt_id)
        )

    def _log(self, worker: PodJob, **query: int) -> PodLog:
        if not (worker.pod and worker.has_started):
            return PodLog()
        return read_pod_log(self._namespace.log(worker.pod["metadata"]["name"], CONTAINER, **query))

    def _image(self, build: Build) -> str:
        if build.kind not in ("installed", "image"):
            raise UsageError(f"build {build.id} is not an image, and a kubernetes pool runs those")
        return build.source if build.kind == "image" else self._pool.image


def _selector(lease: Lease) -> str:
    return f"{labels.OWNER}={lease.owner},{labels.LEASE}={lease.id}"


def _describe_end(worker: PodJob, log: PodLog) -> str:
    """The relay knows how the worker ended; the cluster knows of memory and deadlines."""
    reason = worker.status.get("reason") or (worker.state("terminated") or {}).get("reason")
    if reason == "DeadlineExceeded":
        return "its lease expired"
    if log.returncode is None or reason not in ("Completed", "Error"):
        return worker.ending
    return describe_exit(log.returncode)
