"""How a build is named, and which sources a run may use."""

import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from raiden_perf.errors import UsageError

Kind = Literal["path", "url", "git", "environment", "image", "name"]

_PREFIXES: dict[Kind, str] = {"git": "git+", "environment": "env:", "image": "image:"}
_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,99}", re.ASCII)
_REVISION = re.compile(r"\w[\w./+-]*", re.ASCII)
_IMAGE = re.compile(r"[a-z0-9][\w./:@-]*", re.ASCII)
BUILD_FORMS = "a wheel or a folder of wheels, git+URL@REVISION, env:PYTHON, image:NAME, or an id"


@dataclass(frozen=True)
class Source:
    """Where a build comes from, in a normal form that has no way out of an allowed place."""

    kind: Kind
    location: str
    #: A git branch, tag or commit.
    revision: str = ""

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{_PREFIXES.get(self.kind, '')}{self.location}{revision}"


def parse_source(text: str, folder: Path) -> Source:
    """Read a build as users write it. A relative path starts from `folder`."""
    text = text.strip()
    if not text.isprintable():
        raise UsageError(f"a build's name cannot hold control characters: {text!r}")
    if text.startswith("git+"):
        return _git_source(text.removeprefix("git+"))
    if text.startswith("env:"):
        return _environment_source(text.removeprefix("env:"))
    if text.startswith("image:"):
        image = text.removeprefix("image:")
        if not _IMAGE.fullmatch(image) or ".." in image:
            raise UsageError(f"{text} does not name a container image")
        return Source("image", image)
    if "://" in text:
        if not _checked_url_path(text, ("https", "http")).endswith(".whl"):
            raise UsageError(f"{text} is not a wheel; a git URL starts with git+")
        return Source("url", text)
    if "/" in text or text.endswith(".whl") or (text and (folder / text).is_dir()):
        return Source("path", os.path.realpath(folder / os.path.expanduser(text)))  # noqa: PTH111
    if not _NAME.fullmatch(text):
        raise UsageError(f"'{text}' is not a build; give {BUILD_FORMS}")
    return Source("name", text)


def is_allowed(source: Source, patterns: list[str], folder: Path) -> bool:
    """A pattern allows what it matches: a folder all inside it, a git URL all its revisions."""
    names = {str(source), str(Source(source.kind, source.location))}
    for pattern in patterns:
        globs = [pattern]
        if source.kind == "path":
            local = os.path.realpath(folder / os.path.expanduser(pattern))  # noqa: PTH111
            globs = [local, f"{local.rstrip('/')}/*"]
        if any(name == glob or fnmatchcase(name, glob) for name in names for glob in globs):
            return True
    return False


def pattern_for(source: Source) -> str:
    """A pattern to suggest for allowing a source."""
    if source.kind == "path" and source.location.endswith(".whl"):
        return str(Path(source.location).parent)
    return str(Source(source.kind, source.location))


def _environment_source(python: str) -> Source:
    if not python.startswith("/"):
        raise UsageError(f"env:{python}: give the absolute path of a Python on the workers")
    return Source("environment", os.path.normpath(python))


def _git_source(text: str) -> Source:
    path = _checked_url_path(text, ("https", "http", "ssh", "git", "file"))
    # An `@` before the path belongs to the user's name, as in ssh://git@host/repository.
    revision = path.partition("@")[2]
    if "@" in path and not _REVISION.fullmatch(revision):
        raise UsageError(f"git+{text}: '{revision}' is not a branch, a tag or a commit")
    return Source("git", text.removesuffix(f"@{revision}"), revision)


def _checked_url_path(url: str, schemes: tuple[str, ...]) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise UsageError("the build's URL is malformed") from None
    # A build's source is stored and shown, so these messages do not repeat it.
    if parts.password or (parts.username and parts.scheme != "ssh"):
        raise UsageError("a build's URL cannot hold credentials; use a git credential helper")
    if parts.query or parts.fragment:
        raise UsageError("a build's URL cannot have a query or a fragment")
    if parts.scheme not in schemes:
        raise UsageError(f"{url}: the URL must start with one of {', '.join(schemes)} and ://")
    if ".." in re.split(r"[/\\@]", unquote(parts.path)) or parts.netloc.startswith("-"):
        raise UsageError(f"{url}: the URL is not in its plain form")
    return parts.path
