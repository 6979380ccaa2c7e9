"""What the agent must install for a build."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from raiden_perf.errors import UsageError
from raiden_perf.model.builds import Build
from raiden_perf.model.providers import PoolSettings
from raiden_perf.providers.agent.installs import requirement_lines
from raiden_perf.providers.own_wheel import pack_own_wheel
from raiden_perf.resources import PACKAGE_DIR

SITECUSTOMIZE_FILE = Path(__file__).with_name("build_sitecustomize.py")
_WORKER_REQUIREMENTS_FILE = PACKAGE_DIR / "worker-requirements.txt"

#: What becomes of those that a build declares and the pool's Python lacks.
Dependencies = Literal["install", "check", "ignore"]


class InstallingPool(PoolSettings):
    """What the pools share whose hosts install wheels and commits."""

    build_dependencies: Dependencies = "install"


def plan_install(
    build: Build,
    python: str,
    *,
    install_worker: bool,
    setup: str = "",
    checkout: str = "",
    dependencies: Dependencies = "install",
    interpreters: Iterable[str] = (),
) -> dict[str, Any]:
    """The plan that `agent.installs.install` carries out.

    `checkout` is a folder on the host that holds this package, for the end of the worker's path.
    """
    if build.kind == "image":
        raise UsageError(f"build {build.id} is an image, which only a kubernetes pool can run")
    # An environment may be one of this package, or one of TPU Sync that lacks the worker.
    is_environment = build.kind == "environment"
    return {
        "id": build.id,
        "setup": setup,
        "python": build.source if is_environment else python,
        "build": _package(build) if build.is_package else None,
        "worker": _package(_own_build()) if install_worker or is_environment else None,
        "worker_requirements": requirement_lines(_WORKER_REQUIREMENTS_FILE.read_text("utf-8")),
        "dependencies": dependencies,
        "interpreters": list(interpreters),
        "prefer_own_worker": is_environment,
        "checkout": "" if is_environment else checkout,
    }


def _own_build() -> Build:
    wheel = pack_own_wheel()
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    return Build(id="worker", kind="wheel", source=str(wheel), revision=digest)


def _package(build: Build) -> dict[str, str]:
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", build.revision):
        raise UsageError(f"build {build.id} is not pinned to a commit or a SHA-256")
    return {
        "id": re.sub(r"[^\w.+-]", "_", build.id),
        "kind": build.kind,
        "source": build.source.removeprefix("git+"),
        "revision": build.revision,
        "file": Path(build.source).name,
        "sitecustomize": SITECUSTOMIZE_FILE.read_text("utf-8"),
    }
