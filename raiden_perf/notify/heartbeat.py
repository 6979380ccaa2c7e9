"""Telling an outside monitor that all is well. It raises the alarm when it hears nothing."""

import httpx

from raiden_perf.model.notifications import SecretUrl
from raiden_perf.notify.delivery import DeliveryError, libraries_silenced, url_of

_TIMEOUT_S = 10


def check_heartbeat(heartbeat: SecretUrl) -> None:
    """Raise what `send_heartbeat` would before it connects."""
    if not url_of(heartbeat).startswith(("http://", "https://")):
        raise DeliveryError("its URL must begin with https:// or http://")


def send_heartbeat(heartbeat: SecretUrl) -> None:
    check_heartbeat(heartbeat)
    # The library's own messages quote the URL.
    try:
        with (
            libraries_silenced(),
            httpx.stream("GET", url_of(heartbeat), timeout=_TIMEOUT_S) as reply,
        ):
            if not reply.is_success:
                raise DeliveryError(f"the monitor answered with status {reply.status_code}")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DeliveryError(f"the monitor cannot be reached ({type(error).__name__})") from None
