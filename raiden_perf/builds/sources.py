"""How a build is named, and which sources a run may use."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from raiden_perf.errors import UsageError

Kind = Literal["path", "url", "bucket", "index", "git", "recipe", "environment", "image", "name"]

_PREFIXES: dict[Kind, str] = {
    "index": "index:",
    "git": "git+",
    "recipe": "recipe:",
    "environment": "env:",
    "image": "image:",
}
_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,99}", re.ASCII)
_REVISION = re.compile(r"\w[\w./+-]*", re.ASCII)
_IMAGE = re.compile(r"[a-z0-9][\w./:@-]*", re.ASCII)
_RECIPE = re.compile(rf"([\w-]+)(?:@({_REVISION.pattern}))?", re.ASCII)
_IN_INDEX = re.compile(r"([\w-]+/\w[\w.-]*)(?:@(\w[\w.+!-]*))?", re.ASCII)
BUILD_FORMS = (
    "a wheel or a folder of wheels (also at gs://), git+URL@REVISION, recipe:NAME@REVISION, "
    "index:NAME/PACKAGE@VERSION, env:PYTHON, image:NAME, or an id"
)


@dataclass(frozen=True)
class Source:
    """Where a build comes from, in a normal form that has no way out of an allowed place."""

    kind: Kind
    location: str
    #: A git branch, tag or commit, or a version in an index.
    revision: str = ""

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{_PREFIXES.get(self.kind, '')}{self.location}{revision}"


def parse_source(text: str, folder: Path) -> Source:
    """Read a build as users write it. A relative path starts from `folder`."""
    text = text.strip()
    if not text.isprintable():
        raise UsageError(f"a build's name cannot hold control characters: {text!r}")
    for kind, prefix in _PREFIXES.items():
        if text.startswith(prefix):
            return _READERS[kind](text.removeprefix(prefix))
    if text.startswith("gs://"):
        return _bucket_source(text)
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
        elif source.kind == "bucket" and pattern.startswith("gs://"):
            globs = [pattern.rstrip("/"), f"{pattern.rstrip('/')}/*"]
        if any(name == glob or fnmatchcase(name, glob) for name in names for glob in globs):
            return True
    return False


def pattern_for(source: Source) -> str:
    """A pattern to suggest for allowing a source."""
    if source.kind in ("path", "bucket") and source.location.endswith(".whl"):
        return source.location.rpartition("/")[0] or "/"
    return str(Source(source.kind, source.location))


def _bucket_source(url: str) -> Source:
    _checked_url_path(url, ("gs",))
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]+", urlsplit(url).netloc):
        raise UsageError(f"{url} does not name a bucket; write gs://BUCKET/FOLDER")
    return Source("bucket", url.rstrip("/"))


def _index_source(text: str) -> Source:
    if not (found := _IN_INDEX.fullmatch(text)):
        raise UsageError("write index:NAME/PACKAGE or index:NAME/PACKAGE@VERSION")
    return Source("index", found[1], found[2] or "")


def _recipe_source(text: str) -> Source:
    if not (found := _RECIPE.fullmatch(text)) or ".." in text:
        raise UsageError(
            "write recipe:NAME or recipe:NAME@REVISION; its command is in the configuration"
        )
    return Source("recipe", found[1], found[2] or "")


def _image_source(image: str) -> Source:
    if not _IMAGE.fullmatch(image) or ".." in image:
        raise UsageError(f"image:{image} does not name a container image")
    return Source("image", image)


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


_READERS: dict[Kind, Callable[[str], Source]] = {
    "index": _index_source,
    "git": _git_source,
    "recipe": _recipe_source,
    "environment": _environment_source,
    "image": _image_source,
}
