"""Failures' kinds, for a group of more than two members."""

from datetime import timedelta

import pytest

from raiden_perf.clock import now
from raiden_perf.model.builds import Build
from raiden_perf.model.jobs import Progress
from raiden_perf.model.members import PAIR, Member
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.pipeline import watching
from raiden_perf.providers.base import WorkerStatus
from raiden_perf.store.operations import Attempt

THIRD = Member("receiver", 1)
NAMES = dict.fromkeys(("id", "run_id", "pool", "secret_fingerprint"), "x")


def statuses(heartbeat, third):
    alive = WorkerStatus("running", progress=Progress(heartbeat=heartbeat))
    return {**dict.fromkeys(PAIR, alive), THIRD: third}


@pytest.mark.parametrize(
    ("third", "kind"),
    [
        (WorkerStatus("exited"), "crashed"),
        (WorkerStatus("running", progress=Progress()), "frozen"),
        (
            WorkerStatus("exited", progress=Progress(state="failed", error="the sender died")),
            "failed",
        ),
    ],
)
def test_a_failure_has_its_kind_and_its_member(third, kind):
    long_ago = now() - timedelta(minutes=10)
    counts = {"round": 0, "number": 1, "generation": 0}
    build = Build(id="b", kind="installed")
    attempt = Attempt(
        **NAMES, **counts, purpose="measure", build=build, cases=(), created_at=long_ago
    )
    earlier = watching.read_heartbeats(attempt, statuses(1, third))
    aged = {name: each.model_copy(update={"seen_at": long_ago}) for name, each in earlier.items()}
    attempt = attempt.model_copy(update={"heartbeats": aged})
    heartbeats = watching.read_heartbeats(attempt, statuses(2, third))
    attempt = attempt.model_copy(update={"heartbeats": heartbeats})

    failure = watching.find_failure(attempt, statuses(2, third), WorkerSettings())
    assert (failure.kind, failure.message[:14]) == (kind, "the receiver-1")
    assert [each.died for each in heartbeats.values()] == [False, False, kind == "crashed"]
