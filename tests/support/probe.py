"""Wheels whose worker is the contract's probe."""

import hashlib
import zipfile

from raiden_perf.model.builds import Build
from raiden_perf.testing.provider_driver import (
    TOKEN,
    Driver,
    new_lease,
    probe_files,
    probe_folder,
    write_files,
)

__all__ = [
    "TOKEN",
    "Driver",
    "new_lease",
    "probe_files",
    "probe_folder",
    "wheel_build",
    "write_files",
]


def wheel_build(
    folder,
    version="7.0",
    name="raiden_perf",
    files=None,
    tag="py3-none-any",
    requires=(),
    python="",
):
    info = f"{name}-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += [f"Requires-Dist: {each}" for each in requires]
    headers += [f"Requires-Python: {python}"] if python else []
    files = {
        **(files or probe_files(version)),
        f"{info}/METADATA": "\n".join(headers) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/RECORD": "",
    }
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return Build(id=f"{name}-{version}", kind="wheel", source=str(path), revision=digest)
