"""The manual's provider, as a package of its own, passes the manual's test."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.needs import CHECKOUT
from tests.support.probe import write_files


@pytest.mark.full
def test_the_documented_provider_passes_the_contract(tmp_path):
    page = (CHECKOUT / "docs/workers.md").read_text()
    provider, test = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    entry_point = "[raiden_perf.providers]\nwrapped = wrapped:WrappedPool\n"
    files = {
        "wrapped.py": provider,
        "test_wrapped.py": test,
        "wrapped-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: wrapped\nVersion: 1\n",
        "wrapped-1.dist-info/entry_points.txt": entry_point,
    }
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "tmp"],
        cwd=write_files(tmp_path / "package", files),
        env={**os.environ, "PYTHONPATH": str(CHECKOUT)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout
