"""What the two sides tell each other, in the order in which they do."""

from typing import Literal

from pydantic import JsonValue

from raiden_perf.coordination.nics import NicOffer
from raiden_perf.model.base import Model
from raiden_perf.model.jobs import Finding
from raiden_perf.model.members import Role
from raiden_perf.model.results import Result


class Hello(Model):
    role: Role
    #: Each case without its sampling, which only the side that holds the clock needs.
    cases: tuple[dict[str, JsonValue], ...]
    nics: NicOffer
    #: The same for processes that share memory, even in two containers.
    machine_id: str
    environment: dict[str, JsonValue]


class Findings(Model):
    findings: tuple[Finding, ...]


class Barrier(Model):
    """This side is idle, so the other may measure."""


class Proposal(Model):
    """One side's machine, before anything is allocated for a case."""

    sets: int
    platform: str
    hardware: str


class Allocated(Model):
    """Shards decide the order of a block's bytes, so both sides need as many."""

    shards: int


class Endpoints(Model):
    """Where a side listens for data, and the shards that each address serves."""

    endpoints: tuple[tuple[str, tuple[int, ...]], ...]


class Request(Model):
    """The side that holds the clock asks the other for its part of a round."""

    action: Literal["prepare", "arm", "check"]
    number: int
    buffer_set: int
    seed: int


class Reply(Model):
    #: What a check found to be wrong.
    damage: str = ""


class CaseReport(Model):
    """How a case ended on one side. Both send one, so both know the verdict."""

    results: tuple[Result, ...] = ()
    error: str = ""
