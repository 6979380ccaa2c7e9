"""The errors of Google's client libraries, as this package's own."""

import contextlib
from collections.abc import Iterator

from google.api_core import exceptions
from google.auth import exceptions as auth_exceptions

from raiden_perf.errors import UsageError
from raiden_perf.providers.base import ServiceUnreachableError

CREDENTIALS_ADVICE = (
    "set GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth application-default login`"
)
_TRANSIENT = (
    exceptions.ServerError,
    exceptions.TooManyRequests,
    exceptions.Aborted,
    exceptions.Cancelled,
    exceptions.RetryError,
    auth_exceptions.TransportError,
    OSError,
)


@contextlib.contextmanager
def translated(service: str, action: str) -> Iterator[None]:
    try:
        yield
    except (*_TRANSIENT, exceptions.GoogleAPICallError) as error:
        # Compute Engine tells a caller to slow down with the status of a refusal.
        is_final = isinstance(error, exceptions.ClientError) and not isinstance(error, _TRANSIENT)
        if is_final and not reasons(error) & {"rateLimitExceeded", "userRateLimitExceeded"}:
            raise UsageError(f"{service}: cannot {action}: {error}") from None
        raise ServiceUnreachableError(f"{service}: cannot {action} just now: {error}") from None
    except auth_exceptions.GoogleAuthError as error:
        raise UsageError(
            f"{service}: no usable credentials ({error}); {CREDENTIALS_ADVICE}"
        ) from None


def reasons(error: Exception) -> set[str]:
    """The codes in a REST API's error, such as `quotaExceeded`."""
    details = getattr(error, "errors", ())
    return {detail.get("reason", "") for detail in details if isinstance(detail, dict)}
