"""The exit statuses, and the errors that users see as one line."""

import difflib
from collections.abc import Iterable
from enum import IntEnum
from typing import Literal

#: Why work ended early. Code branches on this, and never on the words of a message.
FailureKind = Literal[
    "bad_input",
    "build_failed",
    "check_failed",
    "crashed",
    "failed",
    "frozen",
    "no_capacity",
    "preempted",
    "stopped",
    "timed_out",
    "unreachable",
]


class ExitStatus(IntEnum):
    OK = 0
    REGRESSION = 1
    USAGE = 2
    FAILED = 3


class RaidenPerfError(Exception):
    """An error whose message names its cause and what to do next."""

    exit_status = ExitStatus.FAILED
    kind: FailureKind = "failed"

    def __init__(self, *message: object, kind: FailureKind | None = None) -> None:
        super().__init__(*message)
        self.kind = kind or self.kind


class UsageError(RaidenPerfError):
    """Bad usage or input."""

    exit_status = ExitStatus.USAGE
    kind = "bad_input"


class RunError(RaidenPerfError):
    """The work itself failed or is incomplete."""


class BuildError(RunError):
    """One build cannot be made or installed. The hosts are sound, and may serve other builds."""

    kind = "build_failed"


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or all of them."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(choices)}" if choices else "there are none"
