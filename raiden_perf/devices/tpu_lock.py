"""Lets one process at a time hold the host's TPU."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from raiden_perf.devices.host import read_setting
from raiden_perf.errors import RunError

# Not under $TMPDIR or the state folder: every user and deployment must meet at one file.
LOCK_FILE = Path("/tmp/raiden-perf-tpu.lock")
# Long enough for the previous framework's process to finish exiting.
_WAIT_S = 30.0
_RETRY_S = 0.1


@contextmanager
def claiming_tpu(wanted: bool) -> Iterator[int | None]:
    """Start a runtime under the lock, which the process keeps unless the start fails."""
    descriptor = hold_tpu(LOCK_FILE) if wanted else None
    try:
        yield descriptor
    except BaseException:
        if descriptor is not None:
            os.close(descriptor)
        raise


def await_leftovers() -> None:
    """The other chips' processes outlive the lock's holder for a moment, and keep it till then."""
    holder = read_setting(LOCK_FILE)
    if holder.isdecimal() and not Path("/proc", holder).exists():
        with suppress(RunError):
            os.close(hold_tpu(LOCK_FILE))


def hold_tpu(path: Path, wait_s: float = _WAIT_S) -> int:
    """Take the lock, and return its descriptor. The kernel frees it however the process ends."""
    descriptor = _open_for_all_users(path)
    deadline = time.monotonic() + wait_s
    while not _try_lock(descriptor):
        if time.monotonic() >= deadline:
            holder = os.pread(descriptor, 32, 0).decode(errors="replace").strip() or "unknown"
            os.close(descriptor)
            raise RunError(
                f"process {holder} holds this host's TPU, and only one process can; "
                "wait for it, and put sender and receiver on different hosts"
            )
        time.sleep(_RETRY_S)
    os.ftruncate(descriptor, 0)
    os.write(descriptor, f"{os.getpid()}\n".encode())
    return descriptor


def _open_for_all_users(path: Path) -> int:
    flags = os.O_RDWR | os.O_NOFOLLOW
    try:
        try:
            descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            # Linux refuses O_CREAT on another user's file in /tmp.
            return os.open(path, flags)
    except OSError as error:
        raise RunError(f"cannot open the TPU's lock {path}: {error.strerror}") from None
    os.fchmod(descriptor, 0o666)
    return descriptor


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
