"""The exit statuses, and the errors that users see as one line."""

from enum import IntEnum


class ExitStatus(IntEnum):
    OK = 0
    REGRESSION = 1
    USAGE = 2
    FAILED = 3


class RaidenPerfError(Exception):
    """An error whose message names its cause and what to do next."""

    exit_status = ExitStatus.FAILED


class UsageError(RaidenPerfError):
    """Bad usage or input."""

    exit_status = ExitStatus.USAGE


class RunError(RaidenPerfError):
    """The work itself failed or is incomplete."""
