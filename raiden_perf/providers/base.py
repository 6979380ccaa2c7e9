"""The seam between the pipeline and whatever provides its hosts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from raiden_perf.errors import RunError
from raiden_perf.model.builds import Build
from raiden_perf.model.jobs import Job, Progress
from raiden_perf.model.members import PAIR, Member


class UnreachableError(RunError):
    """A host or a service did not answer. The call may be repeated."""

    kind = "unreachable"
    #: How long such an outage is worth waiting out, where that is longer than for a silent peer.
    patience_s: float = 0


class ServiceUnreachableError(UnreachableError):
    """A cloud's API or a control plane is away, as during an upgrade. The workers go on."""

    patience_s = 900


class NoCapacityError(RunError):
    """The hosts cannot be had, and waiting longer will not help."""

    kind = "no_capacity"


class HostLostError(RunError):
    """A host is gone, as after pre-emption. Release the lease and acquire its next generation."""

    kind = "preempted"


@dataclass(frozen=True)
class Lease:
    """The right to a host for each member. The names of resources derive from it."""

    #: Lower-case letters, digits and dashes; 24 characters at most.
    id: str
    #: The deployment's id, in the same alphabet: the label that tells our resources from others'.
    owner: str
    expires_at: datetime
    #: Rises each time that the hosts are provisioned anew.
    generation: int = 0
    #: Each has a host. A lease that was found by its labels, to be released, may not know them.
    members: tuple[Member, ...] = field(default=PAIR, compare=False)


@dataclass(frozen=True)
class Acquisition:
    ready: bool
    #: What is being waited for, or what was got.
    detail: str
    #: Accelerator chips on all the hosts. Before they are ready: those being paid for already.
    chips: int = 0


@dataclass(frozen=True)
class WorkerStatus:
    #: `absent` was never started; `exited` has no process left, however it ended.
    process: Literal["absent", "starting", "running", "exited"]
    #: The address at which the peer reaches it, once that is known.
    address: str | None = None
    progress: Progress | None = None
    #: What the provider knows beside that, such as the signal that ended it.
    detail: str = ""


class Provider(Protocol):
    """Keeps nothing in memory: any process may make any call, and may repeat it."""

    def plan(self, lease: Lease) -> Sequence[str]:
        """Say what `acquire` and `start` would create, without contacting anything."""

    def acquire(self, lease: Lease) -> Acquisition:
        """Take one step towards holding the hosts. The caller repeats it until they are ready."""

    def prepare(self, lease: Lease, build: Build) -> bool:
        """Take one step towards having the build on every host; true once it is there.

        `start` installs too, but then one side may give up on a peer that is still compiling.
        """

    def start(self, lease: Lease, job: Job, build: Build, token: str) -> None:
        """Install the build and launch a detached worker, unless this job has one already."""

    def status(self, lease: Lease, attempt_id: str, member: Member) -> WorkerStatus: ...

    def fetch(self, lease: Lease, attempt_id: str, member: Member, destination: Path) -> None:
        """Copy what the job's folder holds so far. A file arrives whole or not at all."""

    def stop(self, lease: Lease, attempt_id: str, member: Member) -> None:
        """End the worker and its children, frozen or not, and keep its files for `fetch`."""

    def release(self, lease: Lease) -> bool:
        """Stop and remove all that any generation of the lease holds; true once it is gone."""

    def held(self, owner: str) -> Sequence[Lease]:
        """The leases for which resources with this owner's label exist."""


@runtime_checkable
class RunsTurns(Protocol):
    """A provider that can run several builds in one job, which makes an experiment quick."""

    def start_turns(self, lease: Lease, turns: Sequence[tuple[Job, Build]], token: str) -> None:
        """As `start`, with a worker for each turn, one after another, until one fails.

        The jobs share their attempt and member. Their files are in `agent.turns.turn_folders`.
        """

    def await_end(self, lease: Lease, attempt_id: str, member: Member, limit_s: float) -> None:
        """Wait on the host until the job has ended, or for so long, using no processor there."""
