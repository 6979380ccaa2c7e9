"""What members tell each other, in the order in which they do."""

from typing import Literal

from pydantic import ConfigDict, JsonValue

from raiden_perf.coordination.nics import NicOffer
from raiden_perf.model.base import Model
from raiden_perf.model.counters import Counters
from raiden_perf.model.jobs import Finding
from raiden_perf.model.members import Member
from raiden_perf.model.profiles import Profile
from raiden_perf.model.results import Result


class Hello(Model):
    member: Member
    #: Each case without its sampling, which only the side that holds the clock needs.
    cases: tuple[dict[str, JsonValue], ...]
    nics: NicOffer
    #: The same for processes that share memory, even in two containers.
    machine_id: str
    environment: dict[str, JsonValue]


class Findings(Model):
    member: Member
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


class Handshake(Model):
    """What an engine tells its other side."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes


class Endpoints(Model):
    """Where a side listens for the preflight's data."""

    addresses: tuple[str, ...]


class Request(Model):
    """The side that holds the clock asks the other for its part of an iteration."""

    action: Literal["prepare", "arm", "check"]
    number: int
    buffer_set: int
    seed: int


class Reply(Model):
    #: What a check found to be wrong.
    damage: str = ""


class Sampled(Model):
    """The side that holds the clock has made its last call."""

    warmups: int


class Observed(Model):
    """What the other side saw of the calls after the warm-ups."""

    counters: Counters
    profiles: tuple[Profile, ...] = ()


class CaseReport(Model):
    """How a case ended on one side. Both send one, so both know the verdict."""

    results: tuple[Result, ...] = ()
    error: str = ""
    #: The versions of all that this side loaded, the subject among them.
    loaded: dict[str, str] = {}
