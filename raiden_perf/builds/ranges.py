"""The builds that lie between a good one and a bad one."""

import re
from collections.abc import Callable
from dataclasses import replace

from packaging.utils import BuildTag, parse_wheel_filename
from packaging.version import Version

from raiden_perf.builds import buckets, folders, repositories, web
from raiden_perf.builds.listing import ListedWheel
from raiden_perf.builds.resolving import FIND_WHEEL, repository_at
from raiden_perf.builds.sources import Kind, Source, parse_source
from raiden_perf.builds.wheels import distribution_of, is_wheel_name
from raiden_perf.errors import UsageError
from raiden_perf.model.build_policy import BuildPolicy
from raiden_perf.model.config import LoadedConfig, load_config

MAX_BUILDS = 5000

_WHEELS_BESIDE: dict[Kind, Callable[[ListedWheel, BuildPolicy], list[ListedWheel]]] = {
    "path": folders.beside,
    "bucket": buckets.beside,
    "index": web.beside,
}


def builds_between(good: str, bad: str, config: LoadedConfig | None = None) -> list[str]:
    """The pinned sources from one to the other, both included, oldest first. Nothing is built.

    The allow-list is for the caller to apply. A stored build's source is its `origin`. A commit
    that does not build raises `BuildError`, when it is resolved or when a provider prepares it.
    """
    config = config or load_config()
    first, last = (parse_source(text, config.folder) for text in (good, bad))
    if first.kind == last.kind and first.kind in ("git", "recipe"):
        sources = _commits(first, last, config.builds)
    elif first.kind == last.kind and first.kind in _WHEELS_BESIDE:
        sources = _wheels(first, last, config.builds)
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


def _commits(good: Source, bad: Source, policy: BuildPolicy) -> list[Source]:
    if len({each.location.rstrip("/").removesuffix(".git") for each in (good, bad)}) > 1:
        kinds = "recipes" if bad.kind == "recipe" else "repositories"
        raise UsageError(f"{good} and {bad} are of different {kinds}; a range lies in one")
    url = repository_at(bad, policy)
    first, last = (repositories.pin(url, each.revision) for each in (good, bad))
    commits = [first] if first == last else repositories.commits_between(url, first, last)
    return [replace(bad, revision=commit) for commit in commits]


def _wheels(good: Source, bad: Source, policy: BuildPolicy) -> list[Source]:
    first, last = (FIND_WHEEL[each.kind](each, policy) for each in (good, bad))
    if first.source == last.source:
        return [first.source]
    for wheel in (first, last):
        if not is_wheel_name(wheel.name):
            raise UsageError(f"{wheel.source} is not named like a wheel: NAME-VERSION-TAGS.whl")
    package = distribution_of(last.name)
    if distribution_of(first.name) != package:
        raise UsageError(f"{first.name} and {last.name} are of different packages")
    if len({wheel.source.location.rpartition("/")[0] for wheel in (first, last)}) > 1:
        raise UsageError(f"{first.source} and {last.source} are not in one folder")
    if _order(first) > _order(last):
        raise UsageError(f"the good wheel, {first.name}, is newer than the bad one, {last.name}")
    between = [
        wheel
        for wheel in _WHEELS_BESIDE[bad.kind](last, policy)
        if is_wheel_name(wheel.name)
        and distribution_of(wheel.name) == package
        and _order(first) < _order(wheel) < _order(last)
    ]
    # Of one version's wheels for several Pythons or processors, the one most like the ends stays.
    tags = _tag_words(first) | _tag_words(last)
    between.sort(key=lambda wheel: (_order(wheel), -len(_tag_words(wheel) - tags), wheel.name))
    one_each = {_order(wheel): wheel.source for wheel in between}
    return [first.source, *one_each.values(), last.source]


def _order(wheel: ListedWheel) -> tuple[Version, BuildTag]:
    """Its version, then its build number."""
    return parse_wheel_filename(wheel.name)[1:3]


def _tag_words(wheel: ListedWheel) -> set[str]:
    """Without the version of glibc, which changes between a package's releases."""
    tags = parse_wheel_filename(wheel.name)[3]
    platforms = {re.sub(r"(?<=linux)[\d_]+", "", tag.platform) for tag in tags}
    return platforms | {word for tag in tags for word in (tag.interpreter, tag.abi)}
