"""Installing builds beside a pool's Python, which is never changed.

Each package goes alone into a folder of its own that leads the worker's path, so that it sees
the pool's frameworks and several builds can take turns on one lease.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .files import AgentError, BuildFaultError, locked

KEPT_INSTALLS = 16
#: Nothing goes that a running job may still use.
KEPT_AT_LEAST_S = 24 * 3600
DONE_MARK = ".installed"
FULL_DISK_BYTES = 64 << 20

#: Runs pip, or the copy that Python carries for environments that were made without one.
RUN_PIP = """
import glob, importlib.util, runpy, sys
if not importlib.util.find_spec("pip"):
    bundle = importlib.util.find_spec("ensurepip")
    found = glob.glob(bundle.submodule_search_locations[0] + "/_bundled/pip*") if bundle else []
    sys.path[:0] = found or sys.exit("ERROR: " + sys.executable + " has no pip; install it")
runpy.run_module("pip", run_name="__main__")
"""

LIST_SITES = "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep=':')"


class CommandError(AgentError):
    """A command ended with an error."""


def wheel_path(work_dir: Path, package: dict[str, Any]) -> Path:
    """Where an uploaded wheel is kept."""
    return work_dir / "builds" / f"wheel-{package['revision'][:32]}" / str(package["file"])


def install(work_dir: Path, plan: dict[str, Any], env: dict[str, str]) -> tuple[str, list[Path]]:
    """Carry out a plan; give the Python to run and the folders that lead its path."""
    with locked(work_dir / "builds"):
        installer = Installer(work_dir, env)
        if plan["setup"]:
            installer.set_up(plan["setup"])
        python = installer.find_python(plan["python"])
        folders = [installer.package(python, plan["build"])] if plan["build"] else []
        if plan["worker"] and not (plan["prefer_own_worker"] and installer.has_worker(python)):
            if not any((folder / "raiden_perf").is_dir() for folder in folders):
                folders.append(installer.worker(python, plan["worker"]))
            python = installer.runtime(python, folders[-1] / "raiden_perf/worker-requirements.txt")
        _forget_old(work_dir / "builds")
    return python, folders


def check_imports(python: str, folders: list[Path], env: dict[str, str]) -> None:
    """Measuring another copy of a package under the build's name would be a silent lie."""
    for folder in folders:
        for own in folder.glob("*/__init__.py"):
            code = f"import importlib.util as u; print(u.find_spec({own.parent.name!r}).origin)"
            if (found := _ask(python, code, env)) != str(own):
                raise AgentError(f"{python} would load {found} instead of the build's {own}")


def packages_in(folders: list[Path]) -> dict[str, str]:
    stems = [info.stem for folder in folders for info in sorted(folder.glob("*.dist-info"))]
    return {stem.partition("-")[0]: stem.partition("-")[2] for stem in stems}


class Installer:
    def __init__(self, work_dir: Path, env: dict[str, str]) -> None:
        self.work_dir = work_dir
        self.env = {**env, "GIT_TERMINAL_PROMPT": "0"}

    def set_up(self, script: str) -> None:
        self._once("setup", script, lambda _: self._run("the pool's setup", "sh", "-ec", script))

    def find_python(self, name: str) -> str:
        found = shutil.which(Path(name).expanduser(), path=self.env.get("PATH"))
        if not found:
            raise AgentError(f"there is no Python at {name}")
        return str(found)

    def has_worker(self, python: str) -> bool:
        probe = "import importlib.util as u; print(bool(u.find_spec('raiden_perf')))"
        return _ask(python, probe, self.env) == "True"

    def package(self, python: str, package: dict[str, Any]) -> Path:
        def fill(folder: Path) -> None:
            if package["kind"] == "git":
                source = self._check_out(package, folder / "source")
            else:
                source = wheel_path(self.work_dir, package)
            offline = ["--no-index"] if package["kind"] == "wheel" else []
            with _blaming_the_build(folder):
                self._pip(python, "--no-deps", *offline, "--target", folder / "site", source)
            (folder / "site" / "sitecustomize.py").write_text(package["sitecustomize"], "utf-8")
            shutil.rmtree(folder / "source", ignore_errors=True)

        if package["kind"] == "wheel":
            os.utime(wheel_path(self.work_dir, package).parent)
        key = package["revision"] + package["sitecustomize"] + _identity(python)
        return self._once(package["id"], key, fill) / "site"

    def worker(self, python: str, package: dict[str, Any]) -> Path:
        try:
            return self.package(python, package)
        except AgentError as error:
            raise AgentError(
                f"{error} (the pipeline's own worker needs the pipeline's Python version and "
                "processor: name such a `python`, or one that has raiden-perf and set "
                "`install_worker = false`)"
            ) from None

    def runtime(self, python: str, requirements: Path) -> str:
        """An environment on top of the pool's, with only those requirements that it lacks."""

        def fill(folder: Path) -> None:
            self._run("venv", python, "-m", "venv", "--without-pip", folder)
            sites = _ask(python, LIST_SITES, self.env).split(":")
            lines = "".join(f"import site; site.addsitedir({site!r})\n" for site in sites)
            (next(folder.glob("lib/*/site-packages")) / "pool.pth").write_text(lines)
            self._pip(str(folder / "bin/python"), "--requirement", requirements)

        key = requirements.read_text() + _identity(python)
        return str(self._once("runtime", key, fill) / "bin/python")

    def _once(self, name: str, key: str, fill: Callable[[Path], None]) -> Path:
        digest = hashlib.sha256(key.encode()).hexdigest()[:12]
        folder = self.work_dir / "builds" / f"{name}.{digest}"
        if not (folder / DONE_MARK).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / DONE_MARK).touch()
        os.utime(folder)
        return folder

    def _check_out(self, package: dict[str, Any], folder: Path) -> Path:
        git = ("git", "-C", folder)
        self._run("git clone", "git", "clone", "--quiet", "-n", "--", package["source"], folder)
        try:
            self._run("git", *git, "cat-file", "-e", package["revision"])
        except AgentError:
            # A clone leaves out what no branch reaches, such as a pull request.
            self._run("git fetch", *git, "fetch", "--quiet", "origin", package["revision"])
        self._run("git checkout", *git, "checkout", "--quiet", "--detach", package["revision"])
        self._run("git submodule", *git, "submodule", "update", "--init", "--recursive")
        return folder

    def _pip(self, python: str, *words: str | Path) -> None:
        quietly = ("--disable-pip-version-check", "--no-input", "--progress-bar=off")
        self._run("pip install", python, "-c", RUN_PIP, "install", *quietly, *words)

    def _run(self, what: str, *words: str | Path) -> None:
        print(_run(what, words, self.env), end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _blaming_the_build(folder: Path) -> Iterator[None]:
    """For a command that failed. A full disk, or the end of the lease, is the host's fault."""
    try:
        yield
    except CommandError as error:
        if "No space left" in str(error) or shutil.disk_usage(folder).free < FULL_DISK_BYTES:
            raise
        raise BuildFaultError(str(error)) from None


def _ask(python: str, code: str, env: dict[str, str]) -> str:
    """The last line that the code prints, since a site's start-up hooks may print too."""
    return _run(python, (python, "-c", code), env).strip().rpartition("\n")[2]


def _run(what: str, words: Sequence[str | Path], env: dict[str, str]) -> str:
    """Give a command's output. Its errors go to the job's log."""
    done = subprocess.run(
        words, env=env, capture_output=True, text=True, errors="replace", check=False
    )
    print(done.stdout if done.returncode else "", done.stderr, sep="", end="", file=sys.stderr)
    if done.returncode:
        lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
        errors = [line for line in lines if re.search(r"\b(error|fatal):", line, re.IGNORECASE)]
        cause = " ".join(line.strip() for line in errors[:3] or lines[-2:])
        raise CommandError(f"{what} failed: {cause[:500] or f'exit status {done.returncode}'}")
    return done.stdout


def _identity(python: str) -> str:
    """Changes when the interpreter is replaced, which can break what was compiled for it."""
    return f"{python} {Path(python).resolve()} {Path(python).stat().st_mtime_ns}"


def _forget_old(builds: Path) -> None:
    folders = [folder for folder in builds.iterdir() if not folder.name.startswith("setup.")]
    folders.sort(key=lambda folder: folder.stat().st_mtime, reverse=True)
    for folder in folders[KEPT_INSTALLS:]:
        if time.time() - folder.stat().st_mtime > KEPT_AT_LEAST_S:
            (folder / DONE_MARK).unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
