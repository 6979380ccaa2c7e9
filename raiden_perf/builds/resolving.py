"""Resolving a build's source to something that no longer changes, and keeping recent builds."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

import raiden_perf
from raiden_perf.builds import buckets, folders, recipes, repositories, web
from raiden_perf.builds.listing import ListedWheel
from raiden_perf.builds.shared_wheels import is_kept, share, wheel_dir
from raiden_perf.builds.sources import Kind, Source
from raiden_perf.builds.wheels import distribution_of, keep_wheel, plain
from raiden_perf.clock import now
from raiden_perf.model.build_policy import BuildPolicy
from raiden_perf.model.builds import Build
from raiden_perf.model.config import load_config
from raiden_perf.model.providers import Pool
from raiden_perf.resources import measuring_code_digest
from raiden_perf.store import Store
from raiden_perf.store.operations import KnownBuild
from raiden_perf.store.shared_files import delete_wheels

#: How each kind of source that holds wheels finds the one that it names.
FIND_WHEEL: dict[Kind, Callable[[Source, BuildPolicy], ListedWheel]] = {
    "path": folders.find,
    "url": web.at_url,
    "bucket": buckets.find,
    "index": web.find,
}


def resolve(source: Source, policy: BuildPolicy | None = None) -> Build:
    """Pin a source down. A wheel is copied, so that it can run again when its source is gone.

    A recipe's commit is built here. That of a `git+` source is built by pip on each host, so
    it is the provider's `prepare` that raises `BuildError` if it does not build.
    """
    policy = policy or load_config().builds
    if source.kind in FIND_WHEEL:
        wheel = FIND_WHEEL[source.kind](source, policy)
        with tempfile.TemporaryDirectory() as scratch:
            kept = keep_wheel(wheel.fetch(Path(scratch)))
        return kept.model_copy(update={"origin": str(wheel.source)})
    if url := repository_at(source, policy):
        sha = repositories.pin(url, source.revision)
        if source.kind == "recipe":
            build = recipes.make_wheel(source.location, sha, policy)
        else:
            name = plain(url.rstrip("/").rpartition("/")[2].removesuffix(".git"))
            build = Build(id=f"{name}-{sha[:12]}", kind="git", source=url, revision=sha)
        origin = str(replace(source, revision=sha))
        return build.model_copy(update={"origin": origin, **dict(repositories.describe(url, sha))})
    assert source.kind in ("environment", "image")
    tail = source.location.partition("/bin/")[0].rpartition("/")[2]
    build_id = f"{plain(tail)}-{_digest(source.location.encode())[:10]}"
    return Build(id=build_id, kind=source.kind, source=source.location)


def repository_at(source: Source, policy: BuildPolicy) -> str:
    """Its URL; empty for a source that has none."""
    if source.kind == "recipe":
        return recipes.repository_of(source.location, policy)
    return source.location if source.kind == "git" else ""


def installed_build(pool: Pool, label: str | None = None) -> Build:
    """What a pool runs when no build is named: what its settings name, or else this package."""
    named = pool.installed_source
    revision = _digest(named.encode()) if named else measuring_code_digest()
    name = plain(named.rpartition("/")[2]) if named else raiden_perf.__version__
    return Build(id=label or f"{name}-{revision[:8]}", kind="installed", revision=revision)


def package_of(build: Build) -> str:
    """What a build is a version of: a wheel's distribution or a repository. Else empty."""
    if build.kind == "wheel":
        return distribution_of(build.source)
    return build.source if build.kind == "git" else ""


def package_at(source: Source, policy: BuildPolicy | None = None) -> str:
    """The same of a source, without fetching it."""
    policy = policy or load_config().builds
    if source.kind == "index":
        return canonicalize_name(source.location.partition("/")[2])
    if source.kind in FIND_WHEEL:
        return distribution_of(FIND_WHEEL[source.kind](source, policy).name)
    if source.kind == "recipe":
        return recipes.package_of(source.location, policy)
    return source.location if source.kind == "git" else ""


def remember(store: Store, build: Build) -> None:
    share(store, build)
    with store.write() as connection:
        KnownBuild(**dict(build), first_used_at=now(), last_used_at=now()).add(connection)
        [known] = KnownBuild.read(connection, id=build.id)
        # A repository that is away tonight does not erase what is known of a commit.
        told = {name: value for name, value in build if value and name not in ("id", "kind")}
        known.update(connection, **told, last_used_at=now())


def known_build(store: Store, build_id: str) -> Build | None:
    with store.read() as connection:
        found = KnownBuild.read(connection, id=build_id)
    return found[0].build if found else None


def runnable_build(store: Store, build_id: str, pool: Pool) -> Build | None:
    """An earlier build, unless it is gone: a wheel that was pruned, or code that was replaced."""
    build = known_build(store, build_id)
    if build and build.kind == "wheel":
        # An earlier release kept it on disk alone, and the next step may be another machine's.
        share(store, build)
        return build if is_kept(store, build) else None
    if build and build.kind == "installed" and build.revision != installed_build(pool).revision:
        return None
    return build


def prune_wheels(store: Store, keep: int, needed: set[str]) -> None:
    """Delete all but the most recently used wheels, and those with the ids given."""
    with store.read() as connection:
        wheels = KnownBuild.read(connection, kind="wheel")
    unwanted = [wheel.revision for wheel in wheels[:-keep] if wheel.id not in needed]
    with store.write() as connection:
        delete_wheels(connection, unwanted)
    for sha256 in unwanted:
        shutil.rmtree(wheel_dir(sha256), ignore_errors=True)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
