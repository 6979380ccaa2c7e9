"""Kept wheels in the database, so that any machine of a deployment can hand one to a host."""

import hashlib
import logging
from pathlib import Path

from raiden_perf.errors import RunError
from raiden_perf.files import replacing
from raiden_perf.model.builds import Build
from raiden_perf.model.units import format_bytes
from raiden_perf.resources import home_dir
from raiden_perf.store import Store
from raiden_perf.store.shared_files import has_wheel, read_wheel, save_wheel, serves_other_machines

#: Storing a wheel keeps other writers waiting.
MAX_SHARED_BYTES = 2**30
_PART_BYTES = 4 * 2**20

_log = logging.getLogger("raiden_perf.progress.builds")


def wheel_dir(sha256: str) -> Path:
    """Where this machine keeps its copy."""
    return home_dir() / "builds" / sha256[:16]


def share(store: Store, build: Build) -> None:
    """Put this machine's copy of a wheel into the database, if others may need it."""
    path = _local_copy(build) if build.kind == "wheel" else None
    if path is None or not serves_other_machines(store):
        return
    if path.stat().st_size > MAX_SHARED_BYTES:
        _log.warning(
            "warning: %s is over %s, so only machines with this state folder can use it",
            path.name,
            format_bytes(MAX_SHARED_BYTES),
        )
        return
    with path.open("rb") as file, store.write() as connection:
        save_wheel(connection, build.revision, iter(lambda: file.read(_PART_BYTES), b""))


def is_kept(store: Store, build: Build) -> bool:
    """Whether `on_this_machine` can give a wheel."""
    with store.read() as connection:
        return has_wheel(connection, build.revision) or _local_copy(build) is not None


def on_this_machine(store: Store, build: Build) -> Build:
    """The build as a provider needs it: a wheel's source is a file here."""
    if build.kind != "wheel":
        return build
    path = _local_copy(build) or _restore(store, build)
    return build.model_copy(update={"source": str(path)})


def _own_path(build: Build) -> Path:
    return wheel_dir(build.revision) / Path(build.source).name


def _local_copy(build: Build) -> Path | None:
    return next((path for path in (_own_path(build), Path(build.source)) if path.is_file()), None)


def _restore(store: Store, build: Build) -> Path:
    path, digest = _own_path(build), hashlib.sha256()
    with store.read() as connection:
        if not has_wheel(connection, build.revision):
            raise RunError(
                f"the wheel of the build {build.id} is neither in the database nor in "
                f"{path.parent}; name the wheel again, or if it is over "
                f"{format_bytes(MAX_SHARED_BYTES)}, put $RAIDEN_PERF_HOME on a shared disk"
            )
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial, partial.open("wb") as file:
                for part in read_wheel(connection, build.revision):
                    digest.update(part)
                    file.write(part)
                if digest.hexdigest() != build.revision:
                    raise RunError(f"the wheel of the build {build.id} is damaged in {store.name}")
        except OSError as error:
            raise RunError(f"cannot write {path}: {error.strerror}") from None
    return path
