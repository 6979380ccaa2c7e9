"""A build: the software that a worker installs and runs."""

from typing import Literal

from raiden_perf.model.base import Model


class Build(Model):
    """A build resolved to something that no longer changes."""

    #: Unique, readable, and safe as a file name.
    id: str
    #: `installed` is what the pool runs when no build is named.
    kind: Literal["installed", "wheel", "git", "environment", "image"]
    #: A wheel's path on the pipeline's machine, a git URL, a Python on the worker, or an image.
    source: str = ""
    #: A wheel's SHA-256 or a git commit.
    revision: str = ""
