"""Running the command line."""

import contextlib
import io
import os
import resource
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
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(words, text=True, check=False, **pipes | options)


def cli_capped(*args, memory_mib=1024, **options):
    """Run a command in a process whose heap cannot grow past a size."""
    limit = (memory_mib << 20,) * 2
    return cli_process(
        *args,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, limit),
        # Each thread of NumPy's takes a share of the limit.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        **options,
    )
