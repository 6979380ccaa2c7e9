"""What the status of a Job and its pod means."""

from dataclasses import dataclass
from datetime import UTC, datetime

from raiden_perf.providers.kubernetes.api import Namespace, Object
from raiden_perf.providers.kubernetes.manifests import CONTAINER, STOPPED

#: The kubelet would go on trying for ever.
HOPELESS = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
#: A registry's outage, or a new node whose network is not up, looks like an absent image.
FAILED_PULLS = ("ErrImagePull", "ImagePullBackOff")


@dataclass(frozen=True)
class PodJob:
    """A Job, and its one pod while there is one."""

    job: Object
    pod: Object | None

    @property
    def name(self) -> str:
        return str(self.job["metadata"]["name"])

    @property
    def age_s(self) -> float:
        return _seconds_since(self.job["metadata"]["creationTimestamp"])

    @property
    def is_suspended(self) -> bool:
        """As by Kueue, until it admits the Job or after it has evicted it."""
        return bool(self.job["spec"].get("suspend"))

    @property
    def was_stopped(self) -> bool:
        return STOPPED in self.job["metadata"].get("annotations", {})

    @property
    def is_being_deleted(self) -> bool:
        return "deletionTimestamp" in self.job["metadata"]

    @property
    def node(self) -> str:
        return str(self.pod["spec"].get("nodeName", "")) if self.pod else ""

    @property
    def status(self) -> Object:
        return dict(self.pod["status"]) if self.pod else {}

    @property
    def container(self) -> Object:
        statuses = self.status.get("containerStatuses", [])
        return next((status for status in statuses if status["name"] == CONTAINER), {})

    def state(self, name: str) -> Object | None:
        """The details of the container's state, if it is `waiting`, `running` or `terminated`."""
        details: Object | None = self.container.get("state", {}).get(name)
        return details

    @property
    def has_started(self) -> bool:
        return self.state("running") is not None or self.state("terminated") is not None

    @property
    def has_ended(self) -> bool:
        if self.pod:
            return bool(self.state("terminated")) or self.status["phase"] in ("Succeeded", "Failed")
        # No deadline runs for a suspended Job.
        if self.is_suspended and self.was_stopped:
            return True
        counts = self.job.get("status", {})
        is_failed = any(condition["type"] == "Failed" for condition in counts.get("conditions", []))
        return bool(counts.get("failed") or counts.get("succeeded") or is_failed)

    @property
    def disruption(self) -> str:
        """Why the cluster took the pod away, if it did."""
        if not self.pod:
            return "its pod is gone" if self.has_ended else ""
        if condition := self._condition("DisruptionTarget", "True"):
            return _describe(condition)
        return "its pod was deleted" if "deletionTimestamp" in self.pod["metadata"] else ""

    def hopeless(self, pull_timeout_s: float) -> str:
        """Why the container will never start, if it will not."""
        waiting = self.state("waiting") or {}
        reason = waiting.get("reason")
        # From when the node took the pod, which may be long after the Job began to wait for one.
        is_late = (
            reason in FAILED_PULLS and _seconds_since(self.status["startTime"]) > pull_timeout_s
        )
        return _describe(waiting) if is_late or reason in HOPELESS else ""

    @property
    def could_not_execute(self) -> bool:
        """Whether the container ended because its command is absent, or is no program."""
        ended = self.state("terminated") or {}
        return ended.get("exitCode") in (126, 127) or ended.get("reason") == "StartError"

    @property
    def ending(self) -> str:
        """The cluster's account of how the pod ended."""
        ended = self.state("terminated")
        if self.status.get("reason") or not ended:
            return _describe(self.status) or self.disruption
        return f"{_describe(ended)}, exit status {ended['exitCode']}"

    def obstacle(self, namespace: Namespace) -> str:
        """What a pod that has not started is waiting for."""
        if self.pod:
            cause = self._condition("PodScheduled", "False") or self.state("waiting")
            return _describe(cause or {}) or "its pod is starting"
        if self.is_suspended:
            return "it is suspended until its queue admits it"
        # A quota or an admission rule that refuses the pod shows only here.
        mine = f"involvedObject.uid={self.job['metadata']['uid']},reason=FailedCreate"
        events = namespace.find("events", fields=mine)
        return _describe(events[-1]) if events else "it has no pod yet"

    def _condition(self, kind: str, value: str) -> Object | None:
        conditions = self.status.get("conditions", [])
        return next((c for c in conditions if (c["type"], c["status"]) == (kind, value)), None)


def find_jobs(namespace: Namespace, selector: str) -> dict[str, PodJob]:
    # Jobs first: a Job that counts a pod as ended is then never seen before that pod.
    jobs = namespace.find("jobs", selector)
    pods = {
        owner["uid"]: pod
        for pod in namespace.find("pods", selector)
        for owner in pod["metadata"].get("ownerReferences", [])
    }
    return {job["metadata"]["name"]: PodJob(job, pods.get(job["metadata"]["uid"])) for job in jobs}


def _seconds_since(timestamp: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()


def _describe(status: Object) -> str:
    return ": ".join(filter(None, (status.get("reason"), status.get("message"))))
