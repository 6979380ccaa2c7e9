"""The builds that lie between a good one and a bad one."""

import re
from dataclasses import replace
from pathlib import Path

from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from raiden_perf.builds import repositories
from raiden_perf.builds.sources import Source, parse_source
from raiden_perf.errors import UsageError
from raiden_perf.model.config import LoadedConfig, load_config

MAX_BUILDS = 5000


def builds_between(good: str, bad: str, config: LoadedConfig | None = None) -> list[str]:
    """The pinned sources from one to the other, both included, oldest first. Nothing is built.

    The allow-list is for the caller to apply. A commit that does not build raises `BuildError`,
    when it is resolved or when a provider prepares it.
    """
    config = config or load_config()
    first, last = (parse_source(text, config.folder) for text in (good, bad))
    if first.kind == last.kind == "git":
        sources = _commits(first, last)
    elif first.kind == last.kind == "path":
        sources = _wheels(Path(first.location), Path(last.location))
    else:
        raise UsageError(
            f"there is no range from {first} to {last}; "
            "give two commits of one repository, or two wheels of one folder"
        )
    if len(sources) < 2:
        raise UsageError(f"the good build and the bad one are the same, {sources[0]}")
    if len(sources) > MAX_BUILDS:
        raise UsageError(
            f"the range has {len(sources)} builds, and the limit is {MAX_BUILDS}; "
            "name a more recent good build"
        )
    return list(map(str, sources))


def _commits(good: Source, bad: Source) -> list[Source]:
    if len({each.location.rstrip("/").removesuffix(".git") for each in (good, bad)}) > 1:
        raise UsageError(f"{good} and {bad} are of different repositories; a range lies in one")
    url = bad.location
    first, last = (repositories.pin(url, each.revision) for each in (good, bad))
    commits = [first] if first == last else repositories.commits_between(url, first, last)
    return [replace(bad, revision=commit) for commit in commits]


def _wheels(first: Path, last: Path) -> list[Source]:
    for wheel in (first, last):
        if not wheel.is_file():
            raise UsageError(f"there is no wheel {wheel}")
        if not _package(wheel):
            raise UsageError(f"{wheel} is not named like a wheel: NAME-VERSION-TAGS.whl")
    if _package(first) != _package(last):
        raise UsageError(f"{first.name} and {last.name} are of different packages")
    if first.parent != last.parent:
        raise UsageError(f"{first} and {last} are not in one folder")
    if _order(first) > _order(last):
        raise UsageError(f"the good wheel, {first.name}, is newer than the bad one, {last.name}")
    between = [
        wheel
        for wheel in last.parent.glob("*.whl")
        if _package(wheel) == _package(last) and _order(first) < _order(wheel) < _order(last)
    ]
    # Of one version's wheels for several Pythons or processors, the one most like the ends stays.
    tags = _tag_words(first) | _tag_words(last)
    between.sort(key=lambda wheel: (_order(wheel), -len(_tag_words(wheel) - tags), wheel.name))
    one_each = {_order(wheel): wheel for wheel in between}
    return [Source("path", str(w)) for w in dict.fromkeys((first, *one_each.values(), last))]


def _package(wheel: Path) -> str:
    try:
        return parse_wheel_filename(wheel.name)[0]
    except InvalidWheelFilename:
        return ""


def _order(wheel: Path) -> tuple[Version, BuildTag]:
    """Its version, then its build number."""
    return parse_wheel_filename(wheel.name)[1:3]


def _tag_words(wheel: Path) -> set[str]:
    """Without the version of glibc, which changes between a package's releases."""
    tags = parse_wheel_filename(wheel.name)[3]
    platforms = {re.sub(r"(?<=linux)[\d_]+", "", tag.platform) for tag in tags}
    return platforms | {word for tag in tags for word in (tag.interpreter, tag.abi)}
