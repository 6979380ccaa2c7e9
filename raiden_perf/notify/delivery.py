"""Sending one message to one destination, through Apprise."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

import apprise

from raiden_perf.errors import RunError
from raiden_perf.model.notifications import Destination, EventKind
from raiden_perf.report.text import one_line

TIMEOUT_S = 30

_SEVERITY: dict[EventKind, apprise.NotifyType] = {
    "incident": apprise.NotifyType.FAILURE,
    "recovery": apprise.NotifyType.SUCCESS,
    "failed_night": apprise.NotifyType.FAILURE,
    "stale_pool": apprise.NotifyType.WARNING,
}
# Some chat services page people for these even in plain text.
_MENTION = re.compile(r"(?<=<)@|@(?=(?:everyone|here|channel|all|room)\b)", re.IGNORECASE)
# Shorter parts of a URL are ports, options and such, and would blot out ordinary words.
_SHORTEST_SECRET = 4


class DeliveryError(RunError):
    """A message was not sent. The text holds no part of the destination's URL."""


def check_destination(destination: Destination) -> None:
    """Raise what `send` would before it connects."""
    with _libraries_silenced():
        _sender(_url(destination))


def send(destination: Destination, kind: EventKind, title: str, body: str) -> None:
    """Send plain text, which Apprise escapes for the services that read HTML or Markdown."""
    url = _url(destination)
    with _libraries_silenced():
        result = _sender(url).notify(
            title=_without_mentions(one_line(title)),
            body=_without_mentions(body),
            notify_type=_SEVERITY[kind],
            body_format=apprise.NotifyFormat.TEXT,
            timeout=TIMEOUT_S,
        )
    with result:
        if not result:
            causes = "; ".join(entry.message for entry in result.logs())
            cause = causes or f"the service's outcome was {result.status.name.lower()}"
            raise DeliveryError(one_line(_without_secrets(cause, url), 300))


def _url(destination: Destination) -> str:
    if destination.url is not None:
        return destination.url.get_secret_value().strip()
    if url := os.environ.get(destination.url_env or "", "").strip():
        return url
    raise DeliveryError(f"${destination.url_env} is not set; set it to the destination's URL")


def _sender(url: str) -> apprise.Apprise:
    asset = apprise.AppriseAsset(
        app_id="raiden-perf", app_desc="raiden-perf", image_url_mask="", image_url_logo=""
    )
    # One service only: with several behind one name, a retry would repeat those that succeeded.
    service = apprise.Apprise.instantiate(url, asset=asset)
    if service is None:
        raise DeliveryError(
            "its URL is not one that Apprise knows, such as slack://, mailto:// or json://"
        )
    return apprise.Apprise(service, asset=asset)


def _without_mentions(text: str) -> str:
    return _MENTION.sub("@\u200b", text)


def _without_secrets(text: str, url: str) -> str:
    """Any part of a URL may be a token, and a server's refusal may quote it."""
    parts = set(re.split("[/:@?&=]", url.partition("://")[2]))
    parts |= {unquote(part) for part in parts}
    for part in sorted(parts, key=len, reverse=True):
        if len(part) >= _SHORTEST_SECRET:
            text = text.replace(part, "***")
    return text


@contextlib.contextmanager
def _libraries_silenced() -> Iterator[None]:
    """Keep the URLs that these libraries log out of Airflow's task logs."""
    loggers = [logging.getLogger(name) for name in ("apprise", "urllib3")]
    before = [logger.propagate for logger in loggers]
    for logger in loggers:
        logger.propagate = False
    try:
        yield
    finally:
        for logger, propagate in zip(loggers, before, strict=True):
            logger.propagate = propagate
