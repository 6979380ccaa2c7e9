"""This package as a wheel, for hosts that lack it."""

import base64
import hashlib
import io
import shutil
import time
import zipfile
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

from raiden_perf import __version__
from raiden_perf.files import write_atomically
from raiden_perf.resources import ENGINE_SOURCE_DIR, PACKAGE_DIR, home_dir

KEPT_S = 24 * 3600


def pack_own_wheel() -> Path:
    """Pack the files that are running now. The same files always give the same bytes."""
    # Any host may install it, since one that cannot load the engine compiles its own.
    tag = "py3-none-any"
    info = f"raiden_perf-{__version__}.dist-info"
    files = _package_files()
    files[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: raiden-perf\nVersion: {__version__}\n".encode()
    )
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    files[f"{info}/entry_points.txt"] = _entry_points()
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,\n"]).encode()

    folder = home_dir() / "workers" / "wheels" / _digest(files[f"{info}/RECORD"])[:16]
    path = folder / f"raiden_perf-{__version__}-{tag}.whl"
    if not path.exists():
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        write_atomically(path, packed.getvalue())
        for old in folder.parent.iterdir():
            if time.time() - old.stat().st_mtime > KEPT_S:
                shutil.rmtree(old, ignore_errors=True)
    return path


def _package_files() -> dict[str, bytes]:
    paths = {
        path.relative_to(PACKAGE_DIR).as_posix(): path
        for path in PACKAGE_DIR.rglob("*")
        if path.is_file() and path.parent.name != "__pycache__"
    }
    # An editable install keeps the compiled engine outside the checkout.
    engine = find_spec("raiden_perf._native")
    if engine and engine.origin and engine.origin.endswith(tuple(EXTENSION_SUFFIXES)):
        paths[Path(engine.origin).name] = Path(engine.origin)
    paths |= {f"{ENGINE_SOURCE_DIR}/{name}": path for name, path in _engine_sources().items()}
    return {f"raiden_perf/{name}": paths[name].read_bytes() for name in sorted(paths)}


def _engine_sources() -> dict[str, Path]:
    """A project that pip can build."""
    root = PACKAGE_DIR / ENGINE_SOURCE_DIR
    root = root if root.is_dir() else PACKAGE_DIR.parent
    patterns = ("CMakeLists.txt", "native/CMakeLists.txt", "native/*/*.cc", "native/*/*.h")
    paths = (path for each in patterns for path in root.glob(each) if path.parent.name != "tests")
    named = {path.relative_to(root).as_posix(): path for path in paths}
    return named | {"pyproject.toml": root / "native" / "engine.pyproject.toml"}


def _entry_points() -> bytes:
    """The worker finds its benchmarks and engines through them."""
    return (metadata.distribution("raiden-perf").read_text("entry_points.txt") or "").encode()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
