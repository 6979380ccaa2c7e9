"""A wheel in a folder, a bucket or an index, before it is fetched."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from raiden_perf.builds.sources import Source


@dataclass(frozen=True)
class ListedWheel:
    #: Its file's name.
    name: str
    #: What names this wheel and no other.
    source: Source
    #: Writes the wheel into a scratch folder, unless it is on this machine, and gives its path.
    fetch: Callable[[Path], Path]

    @functools.cached_property
    def version(self) -> Version:
        return parse_wheel_filename(self.name)[1]
