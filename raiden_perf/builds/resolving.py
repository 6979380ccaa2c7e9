"""Resolving a build's source to something that no longer changes, and keeping recent builds."""

import hashlib
import http.client
import os
import re
import shutil
import subprocess
import tempfile
import urllib.request
import zipfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

import raiden_perf
from raiden_perf.builds.shared_wheels import is_kept, share, wheel_dir
from raiden_perf.builds.sources import Source
from raiden_perf.clock import now
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.builds import Build
from raiden_perf.model.providers import Pool
from raiden_perf.resources import home_dir, measuring_code_digest
from raiden_perf.store import Store
from raiden_perf.store.operations import KnownBuild
from raiden_perf.store.shared_files import delete_wheels

_NETWORK_TIMEOUT_S = 60
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def resolve(source: Source) -> Build:
    """Pin a source down. A wheel is copied, so that it can run again when its source is gone."""
    if source.kind == "path":
        return _keep_wheel(_wheel_at(Path(source.location)))
    if source.kind == "url":
        return _download_wheel(source.location)
    if source.kind == "git":
        commit = _commit(source)
        name = _plain(source.location.rstrip("/").rpartition("/")[2].removesuffix(".git"))
        return Build(
            id=f"{name}-{commit[:12]}", kind="git", source=source.location, revision=commit
        )
    assert source.kind in ("environment", "image")
    tail = source.location.partition("/bin/")[0].rpartition("/")[2]
    build_id = f"{_plain(tail)}-{_digest(source.location.encode())[:10]}"
    return Build(id=build_id, kind=source.kind, source=source.location)


def installed_build(pool: Pool, label: str | None = None) -> Build:
    """What a pool runs when no build is named: what its settings name, or else this package."""
    named = pool.installed_source
    revision = _digest(named.encode()) if named else measuring_code_digest()
    name = _plain(named.rpartition("/")[2]) if named else raiden_perf.__version__
    return Build(id=label or f"{name}-{revision[:8]}", kind="installed", revision=revision)


def package_of(build: Build) -> str:
    """What a build is a version of: a wheel's distribution or a repository. Else empty."""
    if build.kind == "wheel":
        return _distribution(build.source)
    return build.source if build.kind == "git" else ""


def package_at(source: Source) -> str:
    """The same of a source, without fetching it."""
    if source.kind == "path":
        return _distribution(str(_wheel_at(Path(source.location))))
    if source.kind == "url":
        return _distribution(unquote(source.location))
    return source.location if source.kind == "git" else ""


def remember(store: Store, build: Build) -> None:
    share(store, build)
    with store.write() as connection:
        KnownBuild(**dict(build), first_used_at=now(), last_used_at=now()).add(connection)
        [known] = KnownBuild.read(connection, id=build.id)
        known.update(connection, source=build.source, revision=build.revision, last_used_at=now())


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


def _distribution(wheel: str) -> str:
    return canonicalize_name(Path(wheel).name.partition("-")[0])


def _wheel_at(path: Path) -> Path:
    if path.is_dir():
        wheels = [wheel for wheel in path.glob("*.whl") if wheel.is_file()]
        if not wheels:
            raise UsageError(f"there is no wheel in the folder {path}")
        return max(wheels, key=lambda wheel: (wheel.stat().st_mtime_ns, wheel.name))
    if not path.exists():
        raise UsageError(f"there is no wheel or folder {path}")
    return path


def _keep_wheel(path: Path) -> Build:
    try:
        name, version, _, _ = parse_wheel_filename(path.name)
    except InvalidWheelFilename:
        raise UsageError(f"{path} is not named like a wheel: NAME-VERSION-TAGS.whl") from None
    with tempfile.TemporaryDirectory(prefix=".", dir=_made(home_dir() / "builds")) as scratch:
        # The copy is what is hashed, since a build server may be replacing the original.
        try:
            copy = Path(shutil.copy(path, scratch))
        except OSError as error:
            raise UsageError(f"cannot copy {path}: {error.strerror}") from None
        if not zipfile.is_zipfile(copy):
            raise UsageError(f"{path.name} is not a whole wheel; is it still being written?")
        with copy.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        kept = copy.replace(_made(wheel_dir(sha256)) / path.name)
    build_id = f"{_plain(f'{name}-{version}')}-{sha256[:10]}"
    return Build(id=build_id, kind="wheel", source=str(kept), revision=sha256)


def _download_wheel(url: str) -> Build:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / Path(unquote(urlsplit(url).path)).name
        try:
            with (
                urllib.request.urlopen(url, timeout=_NETWORK_TIMEOUT_S) as reply,
                path.open("wb") as file,
            ):
                shutil.copyfileobj(reply, file)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise RunError(f"cannot download {url}: {error}") from None
        return _keep_wheel(path)


def _commit(source: Source) -> str:
    revision = source.revision or "HEAD"
    if _COMMIT.fullmatch(revision):
        return revision
    try:
        listing = subprocess.run(
            ["git", "ls-remote", "--", source.location, revision, f"{revision}^{{}}"],
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_NETWORK_TIMEOUT_S,
            check=True,
        ).stdout
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip().partition("\n")[0]
        raise RunError(f"cannot read the repository {source.location}: {cause}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"cannot run git for {source.location}: {error}") from None
    commits = {line.split()[1]: line.split()[0] for line in listing.splitlines()}
    # An annotated tag has an id of its own; its commit is listed with `^{}`.
    for ref in (f"refs/heads/{revision}", f"refs/tags/{revision}", revision):
        if commit := commits.get(f"{ref}^{{}}") or commits.get(ref):
            return commit
    raise UsageError(
        f"{source.location} has no branch or tag '{revision}'; give a commit in its full length"
    )


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", text).strip("-.")[:48] or "build"
