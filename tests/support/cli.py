"""Running the command line."""

import contextlib
import io
import subprocess
import sys

from raiden_perf.cli.main import run

COMMAND = [sys.executable, "-m", "raiden_perf"]


def cli(*args):
    """Run a command in this process, which is quick."""
    words = [str(arg) for arg in args]
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run(words)
    return subprocess.CompletedProcess(words, status, out.getvalue(), err.getvalue())


def cli_process(*args, **options):
    """Run a command in a process of its own."""
    words = [*COMMAND, *map(str, args)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)
