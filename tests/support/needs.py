"""What a test does when something that it needs is not there."""

import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def missing(what):
    """Skip, except under CI, which installs everything and must not pass by skipping."""
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks {what}")
    pytest.skip(f"needs {what}")


def need_profilers():
    if os.geteuid() != 0 or not shutil.which("perf"):
        missing("perf, and root to run it")


def shared(relative):
    """A path in the folder of other people's data beside the checkout; skips without it."""
    path = CHECKOUT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}")
    return path
