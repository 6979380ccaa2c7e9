"""Wheels on the web: at a URL, or in a package index."""

import contextlib
import functools
import hashlib
import ipaddress
import logging
import os
import ssl
from collections.abc import Iterator
from fnmatch import fnmatchcase
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import parse_qs, unquote, urljoin, urlsplit

import httpx
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from raiden_perf.builds.listing import ListedWheel
from raiden_perf.builds.sources import Source
from raiden_perf.builds.wheels import distribution_of, is_wheel_name
from raiden_perf.errors import RunError, UsageError, suggest
from raiden_perf.model.build_policy import BuildPolicy, Index

_TIMEOUT_S = 60
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"

Login = tuple[str, str] | None


def at_url(source: Source, _: BuildPolicy) -> ListedWheel:
    url = source.location
    return ListedWheel(_file_name(url), source, functools.partial(_download, url, url, None))


def find(source: Source, policy: BuildPolicy) -> ListedWheel:
    """The wheel of a version, or of the highest. A nightly build's `.dev` version counts."""
    wheels = _list(source.location, policy, with_yanked=bool(source.revision))
    try:
        version = Version(source.revision) if source.revision else max(w.version for w in wheels)
    except InvalidVersion:
        raise UsageError(f"{source}: '{source.revision}' is not a version") from None
    found = [wheel for wheel in wheels if wheel.version == version]
    if not found:
        newest = max(wheel.version for wheel in wheels)
        raise UsageError(f"there is no wheel of {source}; the highest version is {newest}")
    if len(found) > 1:
        raise UsageError(
            f"{source} has several wheels: {', '.join(wheel.name for wheel in found[:4])}; "
            "choose one with the index's `wheel` pattern"
        )
    return found[0]


def beside(wheel: ListedWheel, policy: BuildPolicy) -> list[ListedWheel]:
    return _list(wheel.source.location, policy, with_yanked=False)


def is_on_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.found: list[dict[str, str | None]] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.found.append(dict(attrs))


def _list(location: str, policy: BuildPolicy, *, with_yanked: bool) -> list[ListedWheel]:
    name, _, package = location.partition("/")
    if name not in policy.indexes:
        raise UsageError(f"[builds.indexes] has no '{name}'; {suggest(name, policy.indexes)}")
    index, package = policy.indexes[name], canonicalize_name(package)
    login, page = _login(name, index), f"{index.url.rstrip('/')}/{package}/"
    with _get(page, page, login, accept="text/html") as reply:
        links = _Links(reply.read().decode(errors="replace")).found
    wheels = []
    for link in links:
        url = urljoin(str(reply.url), link.get("href") or "")
        file = _file_name(url)
        is_wanted = fnmatchcase(file, index.wheel) and (with_yanked or "data-yanked" not in link)
        if is_wanted and is_wheel_name(file) and distribution_of(file) == package:
            # The index may keep its files elsewhere, under a signed URL that is a secret too.
            is_own = urlsplit(url)[:2] == urlsplit(index.url)[:2]
            fetch = functools.partial(
                _download, url, f"{file} of {page}", login if is_own else None
            )
            wheels.append(ListedWheel(file, Source("index", location, file.split("-")[1]), fetch))
    if not wheels:
        raise UsageError(f"{page} lists no wheel like {index.wheel}")
    return wheels


def _login(name: str, index: Index) -> Login:
    if not (index.login or index.password_env):
        return None
    if not (index.url.startswith("https:") or is_on_loopback(index.url)):
        raise UsageError(f"builds.indexes.{name}: a login needs an https:// URL")
    if not index.password_env:
        return "oauth2accesstoken", _google_token(name)
    if not (password := os.environ.get(index.password_env, "").strip()):
        raise UsageError(f"the variable that builds.indexes.{name}.password_env names is not set")
    return index.username, password


def _google_token(name: str) -> str:
    try:
        import google.auth
        from google.auth.transport.requests import Request

        from raiden_perf.providers.google_cloud.errors import translated
    except ImportError:
        raise UsageError(f"the index {name} needs raiden-perf's extra `gcs`") from None
    with translated(f"the index {name}", "log in"):
        credentials, _ = google.auth.default(scopes=[_GOOGLE_SCOPE])
        credentials.refresh(Request())  # type: ignore[no-untyped-call]
    return str(credentials.token)


def _download(url: str, shown_as: str, login: Login, folder: Path) -> Path:
    path, digest = folder / _file_name(url), hashlib.sha256()
    with _get(url, shown_as, login) as reply, path.open("wb") as file:
        for chunk in reply.iter_bytes():
            digest.update(chunk)
            file.write(chunk)
    listed = parse_qs(urlsplit(url).fragment).get("sha256")
    if listed and listed[0].lower() != digest.hexdigest():
        raise RunError(f"{shown_as} does not have the SHA-256 that the index lists")
    return path


@contextlib.contextmanager
def _get(url: str, shown_as: str, login: Login, accept: str = "*/*") -> Iterator[httpx.Response]:
    """httpx drops the login when it is redirected to another host."""
    # These log each URL and redirection, which may be a signed one.
    for library in ("httpx", "httpcore"):
        logging.getLogger(library).setLevel(logging.WARNING)
    try:
        with httpx.stream(
            "GET",
            url,
            auth=login,
            headers={"Accept": accept},
            timeout=_TIMEOUT_S,
            follow_redirects=True,
            # The system's certificates, where a company's own authority is.
            verify=ssl.create_default_context(),
        ) as reply:
            if not reply.is_success:
                advice = "; check the login" if reply.status_code in (401, 403) else ""
                cause = f"{reply.status_code} {reply.reason_phrase}{advice}"
                raise RunError(f"cannot download {shown_as}: {cause}")
            yield reply
    except (OSError, httpx.HTTPError, httpx.InvalidURL) as error:
        raise RunError(f"cannot download {shown_as}: {error}") from None


def _file_name(url: str) -> str:
    return Path(unquote(urlsplit(url).path)).name
