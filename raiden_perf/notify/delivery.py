"""Sending one message to one destination, through Apprise."""

import contextlib
import logging
import os
import queue
import re
import threading
import time
from collections.abc import Iterator
from urllib.parse import unquote

import apprise

from raiden_perf.errors import RunError
from raiden_perf.model.notifications import Destination, EventKind, SecretUrl
from raiden_perf.notify.messages import shortened
from raiden_perf.report.text import one_line

TIMEOUT_S = 30

_SEVERITY: dict[EventKind, apprise.NotifyType] = {
    "incident": apprise.NotifyType.FAILURE,
    "culprit": apprise.NotifyType.WARNING,
    "recovery": apprise.NotifyType.SUCCESS,
    "failed_night": apprise.NotifyType.FAILURE,
    "warning": apprise.NotifyType.WARNING,
    "stale_pool": apprise.NotifyType.WARNING,
    "leaked_host": apprise.NotifyType.FAILURE,
    "pipeline_failure": apprise.NotifyType.FAILURE,
}
#: In characters. PagerDuty takes 1,024, and a text message 160.
_SHORTER_BODIES = (900, 140)
# What begins a mention or a link in chat services. They read these even in plain text, a webhook
# may pass them on, and Apprise 1 supplies the opening bracket where there is a closing one.
_MARKUP = re.compile(
    r"""@(?=(?:everyone|here|channel|all|room)\b)
    | <(?=[!@\#]|[a-z]+:)
    | (?:(?<=<)[!@\#]|[!@]|:(?=//))(?=[^|>\s]*[ \t]*[|>])
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Shorter parts of a URL are ports, options and such, and would blot out ordinary words.
_SHORTEST_SECRET = 4


class DeliveryError(RunError):
    """A message was not sent. The text holds no part of the destination's URL."""


def check_destination(destination: Destination) -> None:
    """Raise what `send` would before it connects."""
    with libraries_silenced():
        _sender(url_of(destination))


def send(destination: Destination, kind: EventKind, title: str, body: str) -> None:
    """Send plain text, which Apprise escapes for the services that read HTML or Markdown.

    Apprise does not say why a service refused, so a shorter body is tried whatever the reason.
    """
    url, deadline_s = url_of(destination), time.monotonic() + TIMEOUT_S
    title, body = _without_markup(one_line(title)), _without_markup(body)
    bodies = [body, *(shortened(body, limit) for limit in _SHORTER_BODIES if len(body) > limit)]
    capture = apprise.LogCapture(level=logging.WARNING, fmt="%(message)s")  # type: ignore[no-untyped-call]
    with libraries_silenced(), capture as warnings:
        sender = _sender(url)
        if any(_is_sent(sender, kind, title, text, deadline_s) for text in bodies):
            return
        causes = "; ".join(dict.fromkeys(warnings.getvalue().splitlines()))
    raise DeliveryError(one_line(_without_secrets(causes or "the service refused it", url), 300))


def url_of(source: SecretUrl) -> str:
    if source.url is not None:
        return source.url.get_secret_value().strip()
    if url := os.environ.get(source.url_env or "", "").strip():
        return url
    raise DeliveryError(f"${source.url_env} is not set; set it to the URL")


def _is_sent(
    sender: apprise.Apprise, kind: EventKind, title: str, body: str, deadline_s: float
) -> bool:
    """In a thread, since Apprise limits each read from a service but not their sum."""
    answers: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def notify() -> None:
        text = apprise.NotifyFormat.TEXT
        answers.put(bool(sender.notify(body, title, _SEVERITY[kind], body_format=text)))

    threading.Thread(target=notify, daemon=True).start()
    try:
        return answers.get(timeout=max(deadline_s - time.monotonic(), 0))
    except queue.Empty:
        raise DeliveryError(f"the service gave no answer within {TIMEOUT_S} s") from None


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


def _without_markup(text: str) -> str:
    """A space of no width breaks it up, and leaves it readable."""
    return _MARKUP.sub("\\g<0>\u200b", text)


def _without_secrets(text: str, url: str) -> str:
    """Any part of a URL may be a token, and a server's refusal may quote it."""
    parts = set(re.split("[/:@?&=]", url.partition("://")[2]))
    parts |= {unquote(part) for part in parts}
    for part in sorted(parts, key=len, reverse=True):
        if len(part) >= _SHORTEST_SECRET:
            text = text.replace(part, "***")
    return text


@contextlib.contextmanager
def libraries_silenced() -> Iterator[None]:
    """Keep the URLs that these libraries log out of Airflow's task logs."""
    loggers = [logging.getLogger(name) for name in ("apprise", "urllib3", "httpx", "httpcore")]
    before = [logger.propagate for logger in loggers]
    for logger in loggers:
        logger.propagate = False
    try:
        yield
    finally:
        for logger, propagate in zip(loggers, before, strict=True):
            logger.propagate = propagate
