"""Knowing at once that the command behind a run has died.

`nightly`, `compare` and `up` each hold a lock in a folder of their own, and their runs leave
their ids in it. The system drops the lock however the holders end, so a run in an unlocked
folder is abandoned, and its hosts need not wait for the lease to expire.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from raiden_perf.errors import RunError
from raiden_perf.files import locked
from raiden_perf.resources import home_dir

FOLDER_VARIABLE = "RAIDEN_PERF_DRIVER_DIR"


@dataclass(frozen=True)
class Driver:
    folder: Path
    #: Hand it to the processes that do the work: the driver lives as long as any of them.
    lock_descriptor: int

    def run_ids(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.run"))

    def note_cause(self, cause: str) -> None:
        """Say why its runs ended, in case someone else must close them."""
        # A full disk must not keep the hosts.
        with contextlib.suppress(OSError):
            (self.folder / "cause").write_text(cause)

    def cause(self) -> str:
        path = self.folder / "cause"
        return (path.read_text() if path.exists() else "") or "the command that drove it was killed"

    def remove(self) -> None:
        """Call once its runs are closed."""
        shutil.rmtree(self.folder, ignore_errors=True)


@contextlib.contextmanager
def new_driver() -> Iterator[Driver]:
    parent = home_dir() / "drivers"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        # Hidden until it is locked, or a watchdog might take it for dead.
        hidden = Path(tempfile.mkdtemp(prefix=".", dir=parent))
    except OSError as error:
        raise RunError(f"cannot write to {parent}: {error.strerror}") from None
    with locked(hidden, wait=False) as descriptor:
        yield Driver(hidden.rename(hidden.with_name(hidden.name[1:])), descriptor)


def register_run(run_id: str) -> None:
    """Tie a run to the command that drives this process, if one does."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        (Path(folder) / f"{run_id}.run").touch()


def dead_drivers() -> Iterator[Driver]:
    """Each is locked while the caller deals with it."""
    for folder in sorted((home_dir() / "drivers").glob("[!.]*")):
        with contextlib.ExitStack() as stack:
            try:
                descriptor = stack.enter_context(locked(folder, wait=False))
            except (BlockingIOError, FileNotFoundError):
                continue
            yield Driver(folder, descriptor)
