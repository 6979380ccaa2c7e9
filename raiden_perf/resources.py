"""Where the package's own files and the user's state are."""

import functools
import hashlib
import os
from pathlib import Path

PACKAGE_DIR = Path(__file__).parent
#: In a wheel, the folder that holds what a checkout has at its root to compile the engine from.
ENGINE_SOURCE_DIR = "engine_source"
#: A host that compiled the engine for itself keeps the pipeline's module under this name.
SHIPPED_ENGINE_FILE = "_native.shipped"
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
    # Two compilations of one source may differ, and each night's hosts may be new.
    files += list(PACKAGE_DIR.glob(SHIPPED_ENGINE_FILE)) or PACKAGE_DIR.glob("_native*.so")
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()
