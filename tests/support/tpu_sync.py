"""Real wheels of a stand-in for TPU Sync, which needs a TPU. Its code is in tpu_sync_stand_in/.

The wheels have TPU Sync's names, layout and requirements, and are namespace packages.
"""

import base64
import hashlib
import json
import shutil
import tempfile
import zipfile
from pathlib import Path

VERSION = "0.0.1.dev20260822000000"
_SOURCE = Path(__file__).with_name("tpu_sync_stand_in")
_COMMON = ("tpu-info==0.7.1", "numpy", "absl-py", "protobuf>=6.33.5", "requests")
#: What TPU Sync's wheels declare, beside Python 3.12.
REQUIREMENTS = {
    "jax": (*_COMMON, "jax==0.11.0", "jaxlib==0.11.0", "libtpu==0.0.44"),
    "torch": (*_COMMON, "torch"),
}


def build_wheel(
    folder,
    framework,
    version=VERSION,
    *,
    bytes_per_s=None,
    any_python=False,
    package="tpu_sync",
    distribution=None,
    host_module=False,
    subnet="127.0.0.0/8",
):
    """Write one framework's wheel into `folder`, and return its path.

    `bytes_per_s` paces the hops that it names: `wire`, `d2h` and `h2d`. `any_python` requires only
    NumPy, in place of TPU Sync's pins. `distribution` is the name before `_jax` or `_torch`, where
    it is not the package's. `host_module` adds `_tpu_raiden_host`, as a source tree has it. It
    listens on the host's address in `subnet`.
    """
    assert set(bytes_per_s or ()) <= {"wire", "d2h", "h2d"}
    settings = {"bytes_per_s": bytes_per_s or {}, "subnet": subnet}
    files = {f"{package}/{name}": text for name, text in _modules(framework, host_module).items()}
    files[f"{package}/stand_in/settings.json"] = json.dumps(settings)

    name = f"{distribution or package}_{framework}"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += [] if any_python else ["Requires-Python: >=3.12"]
    headers += [
        f"Requires-Dist: {r}" for r in (["numpy"] if any_python else REQUIREMENTS[framework])
    ]
    info = f"{name}-{version}.dist-info"
    files[f"{info}/METADATA"] = "\n".join(headers) + "\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = "".join(map(_record, files, files.values())) + f"{info}/RECORD,,\n"

    wheel = Path(folder, f"{name}-{version}-py3-none-any.whl")
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return wheel


def install(folder, package="tpu_sync", version=VERSION, frameworks=("jax", "torch"), **options):
    """Make `folder` a path entry that holds the wheels, in place of any that it held.

    The options are those of `build_wheel`. Without a version it is a source tree.
    """

    def remove(pattern):
        for path in Path(folder).glob(pattern):
            shutil.rmtree(path)

    remove("tpu_sync*")
    remove("tpu_raiden*")
    options = {"any_python": True, "package": package} | options
    with tempfile.TemporaryDirectory() as wheels:
        for framework in frameworks:
            wheel = build_wheel(wheels, framework, version or VERSION, **options)
            shutil.unpack_archive(wheel, folder, "zip")
    if version is None:
        remove("tpu_*.dist-info")
    return folder


def _modules(framework, host_module):
    modules = {f"stand_in/{path.name}": path.read_text() for path in _SOURCE.glob("*.py")}
    private = ", _torch_impl" if framework == "torch" else ""
    modules[f"api/{framework}/kv_cache_manager.py"] = (
        f"from ...stand_in.wrappers import {framework.title()}Manager as KVCacheManager{private}\n"
    )
    if framework == "jax":
        for name in (
            "api/jax/weight_synchronizer",
            "rpc/raiden_controller",
            "rpc/raiden_service_pb2",
        ):
            modules[f"{name}.py"] = f"from {'.' * name.count('/')}.stand_in.weights import *\n"
    for name in [framework, *(["host"] if host_module and framework == "torch" else [])]:
        modules[f"frameworks/{framework}/_tpu_raiden_{name}.py"] = (
            f"from ...stand_in.extensions import {name.title()}Extension as KVCacheManager\n"
        )
    return dict(sorted(modules.items()))


def _record(path, text):
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
    return f"{path},sha256={digest.decode()},{len(text.encode())}\n"
