"""Starting another Python on this very package, as a child that does not outlive its parent."""

import fcntl
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from raiden_perf.resources import PACKAGE_DIR

# Another Python runs this very package if it can load its compiled part, so that the build under
# test is the one measured. Adding our folder to its path would bring our frameworks too.
_BOOTSTRAP = """\
import importlib.machinery, importlib.metadata, sys
module, tag, folder, info = sys.argv[-4:]
del sys.argv[-4:]
class ParentsPackage:
    def find_spec(name, path=None, target=None):
        if name.partition(".")[0] == "raiden_perf":
            return importlib.machinery.PathFinder.find_spec(name, path or [folder])
    def find_distributions(context):
        return [importlib.metadata.Distribution.at(info)] * (context.name in (None, "raiden-perf"))
if tag == sys.implementation.cache_tag:
    sys.meta_path.insert(0, ParentsPackage)
importlib.import_module(module).main()
"""


def python_command(python: str, module: str, *arguments: object) -> list[str]:
    """The command that calls `main` of one of our modules."""
    package = [sys.implementation.cache_tag, PACKAGE_DIR.parent, _own_metadata()]
    words = [Path(python).expanduser(), "-P", "-c", _BOOTSTRAP, *arguments, module, *package]
    return list(map(str, words))


class Fork:
    """A copy of this process that calls a function, and is watched as a `Popen` is.

    It spares the child our imports. Only a process with one thread and no device may make one.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        self.returncode: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            try:
                function()
            except Exception:
                traceback.print_exc()
            finally:
                # It must never return into its parent's code.
                os._exit(1)

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def _reap(self, options: int) -> int | None:
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, options)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode


def die_with_parent(lifeline: int) -> None:
    """Have the kernel kill this process when the parent's end of a silent pipe closes.

    Unlike a watching thread it works while we are frozen, and unlike PR_SET_PDEATHSIG it works
    through an interpreter that is a script around the real one.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(lifeline, 1)
        raise SystemExit("the parent has ended already")


def _own_metadata() -> Path:
    """The folder that lists this package's entry points."""
    site = Path(str(metadata.distribution("raiden-perf").locate_file("")))
    return next(site.glob("raiden_perf-*.dist-info"))
