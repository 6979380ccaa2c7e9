"""A build: the software that a worker installs and runs."""

from collections.abc import Container
from datetime import datetime
from typing import Literal

from raiden_perf.model.base import Model

#: Stands for a pool's `build` among the keys of its `builds`.
DEFAULT_KEY = ""


class Commit(Model):
    """What a build was made from. A field is empty where the build's source does not say."""

    repository: str = ""
    commit_sha: str = ""
    subject: str = ""
    author: str = ""
    committed_at: datetime | None = None


class Build(Commit):
    """A build resolved to something that no longer changes."""

    #: Unique, readable, and safe as a file name.
    id: str
    #: `installed` is what the pool runs when no build is named.
    kind: Literal["installed", "wheel", "git", "environment", "image"]
    #: A wheel's path on the pipeline's machine, a git URL, a Python on the worker, or an image.
    source: str = ""
    #: A wheel's SHA-256 or a git commit.
    revision: str = ""
    #: The source that names this build and no other, as users write it: an end of a range.
    origin: str = ""

    @property
    def is_package(self) -> bool:
        """Whether it is installed beside the pool's Python, where a case may or may not load it."""
        return self.kind in ("wheel", "git")


#: Stands for a build whose source could not be resolved.
UNRESOLVED = Build(id="", kind="installed")


class BuildChoice(Model):
    """The build of some of a pool's cases, and in a build check the one to hold it against."""

    #: As `build_key` gives them.
    keys: tuple[str, ...] = (DEFAULT_KEY,)
    build: Build
    against: Build | None = None
    #: Why it cannot be had or run. Its cases are then missing, and the pool's other builds go on.
    failure: str = ""


def build_key(engine: str, framework: str | None, keys: Container[str]) -> str:
    """The key of a pool's `builds` that a case goes by."""
    return next((name for name in (engine, framework) if name and name in keys), DEFAULT_KEY)
