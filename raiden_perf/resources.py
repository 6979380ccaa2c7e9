"""Where the package's own files and the user's state are."""

import functools
import hashlib
import os
from pathlib import Path

PACKAGE_DIR = Path(__file__).parent
_MEASURING = ("bench", "benchmarks", "coordination", "devices", "engines", "stats", "timing")


def bundled(name: str) -> Path:
    """A file or folder that a wheel has inside the package, and a checkout may have beside it."""
    inside = PACKAGE_DIR / name
    return inside if inside.exists() else PACKAGE_DIR.parent / name


def dags_folder() -> Path:
    """The folder of the DAG files, to add to an Airflow installation."""
    return bundled("dags")


def home_dir() -> Path:
    """The folder of the database, Airflow's home, result documents and logs. It may not exist."""
    if home := os.environ.get("RAIDEN_PERF_HOME"):
        return Path(home).expanduser().absolute()
    data_dir = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(data_dir) / "raiden-perf"


@functools.cache
def measuring_code_digest() -> str:
    """Of the code that measures, so that a change to the dashboard is not a new build."""
    files = [path for name in _MEASURING for path in (PACKAGE_DIR / name).rglob("*.py")]
    files += PACKAGE_DIR.glob("_native*.so")
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()
