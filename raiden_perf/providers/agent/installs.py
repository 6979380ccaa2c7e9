"""Installing builds beside a pool's Python, which is never changed.

Each package goes alone into a folder of its own that leads the worker's path, so that several
builds can take turns on one lease. What it requires and the pool's Python lacks goes into a
"runtime", an environment on top of that Python, which builds with the same requirements share.
"""

from __future__ import annotations

import contextlib
import email
import hashlib
import json
import os
import re
import shutil
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .commands import CommandError, Commands
from .files import AgentError, BuildFaultError, locked

KEPT_INSTALLS = 16
#: Nothing goes that a running job may still use.
KEPT_AT_LEAST_S = 24 * 3600
DONE_MARK = ".installed"
FULL_DISK_BYTES = 64 << 20
OLDEST_PYTHON = (3, 11)
#: These two are as in `resources`, which the agent cannot import.
ENGINE_SOURCE_DIR = "engine_source"
SHIPPED_ENGINE_FILE = "_native.shipped"

DESCRIBE_PYTHON = """
import glob, json, os, site, sys
sites = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
infos = [i for p in sys.path if p for i in glob.glob(os.path.join(glob.escape(p), "*-info"))]
print(json.dumps({"sites": sites, "packages": sorted(infos)}))
"""
LOADS_ENGINE = """
import sys
sys.path.insert(0, sys.argv[1])
try:
    import _native
except ModuleNotFoundError:
    print("it is for another Python or processor")
except ImportError as error:
    print(error)
"""

Package = dict[str, Any]


class Needs(NamedTuple):
    """The requirements of a build, and those of the worker that runs it."""

    declared: list[str]
    workers: list[str]
    may_install: bool


def wheel_path(work_dir: Path, package: Package) -> Path:
    """Where an uploaded wheel is kept."""
    return work_dir / "builds" / f"wheel-{package['revision'][:32]}" / str(package["file"])


def install(work_dir: Path, plan: dict[str, Any], env: dict[str, str]) -> tuple[str, list[Path]]:
    """Carry out a plan; give the Python to run and the folders that lead its path."""
    with locked(work_dir / "builds"):
        installer = Installer(work_dir, Commands(env))
        if plan["setup"]:
            installer.set_up(plan["setup"])
        python = installer.find_python(plan["python"])
        worker = plan["worker"]
        if worker and plan["prefer_own_worker"] and installer.has_worker(python):
            worker = None
        if plan["build"] or worker:
            python, folders = installer.carry_out(plan, python, worker)
        else:
            folders = []
        _forget_old(work_dir / "builds")
    return python, folders


def check_imports(python: str, folders: list[Path], env: dict[str, str]) -> None:
    """Measuring another copy of a package under the build's name would be a silent lie."""
    for folder in folders:
        for own in folder.glob("*/__init__.py"):
            code = f"import importlib.util as u; print(u.find_spec({own.parent.name!r}).origin)"
            if (found := Commands(env).ask(python, code)) != str(own):
                raise AgentError(f"{python} would load {found} instead of the build's {own}")


def packages_in(folders: list[Path]) -> dict[str, str]:
    stems = [info.stem for folder in folders for info in sorted(folder.glob("*.dist-info"))]
    return {stem.partition("-")[0]: stem.partition("-")[2] for stem in stems}


class Installer:
    def __init__(self, work_dir: Path, commands: Commands) -> None:
        self.work_dir = work_dir
        self.commands = commands

    def set_up(self, script: str) -> None:
        run = self.commands.run
        self._once("setup", script, lambda _: run("the pool's setup", "sh", "-ec", script))

    def find_python(self, name: str) -> str:
        found = shutil.which(Path(name).expanduser(), path=self.commands.env.get("PATH"))
        if not found:
            raise AgentError(f"there is no Python at {name}")
        return str(found)

    def has_worker(self, python: str) -> bool:
        probe = "import importlib.util as u; print(bool(u.find_spec('raiden_perf')))"
        return self.commands.ask(python, probe) == "True"

    def carry_out(
        self, plan: dict[str, Any], python: str, worker: Package | None
    ) -> tuple[str, list[Path]]:
        """Install the plan's build, the worker unless the build is one, and what they require."""
        version = self.commands.ask(python, "import sys; print('%d.%d' % sys.version_info[:2])")
        if tuple(map(int, version.split("."))) < OLDEST_PYTHON:
            raise AgentError(f"{python} is Python {version}; name a `python` of 3.11 or later")
        build, folders = plan["build"], []
        wheel = self._wheel(python, build) if build else None
        declared, its_workers = self._requirements(wheel) if wheel else ([], None)
        needs = Needs(
            [] if plan["dependencies"] == "ignore" else declared,
            plan["worker_requirements"] if its_workers is None else its_workers,
            may_install=plan["dependencies"] == "install",
        )
        runtime = self._runtime(python, needs, wheel) if worker or needs.declared else python
        if wheel:
            with self._blaming_the_build():
                folders.append(self._package(runtime, build, wheel))
        if worker and not any((folder / "raiden_perf").is_dir() for folder in folders):
            folders.append(self._package(python, worker, self._wheel(python, worker)))
            # The folder leads the path of the frameworks' own interpreters too.
            for each in (python, *map(self.find_python, plan["interpreters"])):
                self._fit_engine(each, folders[-1] / "raiden_perf")
        return runtime, folders

    def _wheel(self, python: str, package: Package) -> Path:
        if package["kind"] == "wheel":
            os.utime(wheel_path(self.work_dir, package).parent)
            return wheel_path(self.work_dir, package)

        def fill(folder: Path) -> None:
            source = self._check_out(package, folder / "source")
            with self._blaming_the_build():
                self.commands.pip(python, "wheel", "--no-deps", "--wheel-dir", folder, source)
            shutil.rmtree(source)

        built = self._once(f"wheel-{package['id']}", package["revision"] + _identity(python), fill)
        return next(built.glob("*.whl"))

    def _requirements(self, wheel: Path) -> tuple[list[str], list[str] | None]:
        """Those that it declares. Of a build of this package, only those of its worker."""
        try:
            with zipfile.ZipFile(wheel) as archive:
                names = archive.namelist()
                if (own := "raiden_perf/worker-requirements.txt") in names:
                    return [], requirement_lines(archive.read(own).decode())
                infos = [name for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
                headers = email.message_from_string(archive.read(infos[0]).decode())
        except (zipfile.BadZipFile, IndexError, UnicodeError):
            raise BuildFaultError(f"{wheel.name} has no METADATA that can be read") from None
        return [" ".join(line.split()) for line in headers.get_all("Requires-Dist", [])], None

    def _runtime(self, python: str, needs: Needs, wheel: Path | None) -> str:
        """An environment on top of the pool's, with only those requirements that it lacks."""
        described = json.loads(self.commands.ask(python, DESCRIBE_PYTHON))

        def fill(folder: Path) -> None:
            if wheel and needs.declared:
                # If the wheel is for another Python, its requirements fail too, and say less.
                with self._blaming_the_build():
                    offline = ("--no-deps", "--no-index", "--dest", folder / "fits")
                    self.commands.pip(python, "download", *offline, wheel)
                shutil.rmtree(folder / "fits")
            self.commands.run("venv", python, "-m", "venv", "--without-pip", folder)
            lines = "".join(f"import site; site.addsitedir({s!r})\n" for s in described["sites"])
            (next(folder.glob("lib/*/site-packages")) / "pool.pth").write_text(lines)
            self._meet(needs, str(folder / "bin/python"))

        # With the pool's own packages, since a change to them may leave a requirement unmet.
        key = json.dumps([needs, described, _identity(python)])
        return str(self._once("runtime", key, fill) / "bin/python")

    def _meet(self, needs: Needs, python: str) -> None:
        install = (python, "install", "--prefer-binary", "--")
        advice = "install it in the pool's `python`, or"
        if needs.declared and needs.may_install:
            # Resolved at once, so that the build's cannot break the worker.
            problem = f"a dependency cannot be had: {{}}; {advice} give the hosts an index with it"
            with self._blaming_the_build(problem):
                self.commands.pip(*install, *needs.declared, *needs.workers)
            return
        if needs.workers:
            self.commands.pip(*install, *needs.workers)
        if needs.declared:
            # Without its settings pip has nowhere to install from, so it only checks.
            bare = Commands({**self.commands.env, "PIP_CONFIG_FILE": os.devnull})
            problem = f'a dependency is unmet: {{}}; {advice} set build_dependencies = "install"'
            with self._blaming_the_build(problem):
                bare.pip(python, "install", "--isolated", "--no-index", "--", *needs.declared)

    def _package(self, python: str, package: Package, wheel: Path) -> Path:
        """The package's own programs will run with this Python."""

        def fill(folder: Path) -> None:
            site = folder / "site"
            self.commands.pip(python, "install", "--no-deps", "--no-index", "--target", site, wheel)
            (site / "sitecustomize.py").write_text(package["sitecustomize"], "utf-8")

        key = package["revision"] + package["sitecustomize"] + _identity(python)
        return self._once(package["id"], key, fill) / "site"

    def _fit_engine(self, python: str, package: Path) -> None:
        """Compile the worker's engine, if it came for another Python, processor or C library."""
        source = package / ENGINE_SOURCE_DIR
        if not (trouble := self.commands.ask(python, LOADS_ENGINE, package)):
            return

        def fill(folder: Path) -> None:
            self.commands.pip(python, "install", "--no-deps", "--target", folder, source)

        files = sorted(path for path in source.rglob("*") if path.is_file())
        key = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
        try:
            built = self._once("engine", key + _identity(python), fill)
        except CommandError as error:
            raise AgentError(
                f"the pipeline's engine does not load in {python} ({trouble}), and cannot be "
                f"compiled for it: {error}; install g++ and Python's headers in the pool's "
                "`setup`, or raiden-perf itself, with `install_worker = false`"
            ) from None
        if not (package / SHIPPED_ENGINE_FILE).exists():
            shutil.copy(next(package.glob("_native*.so")), package / SHIPPED_ENGINE_FILE)
        for module in built.glob("raiden_perf/_native*.so"):
            Path(shutil.copy(module, package / ".partial")).replace(package / module.name)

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

    def _check_out(self, package: Package, folder: Path) -> Path:
        run, git = self.commands.run, ("git", "-C", folder)
        run("git clone", "git", "clone", "--quiet", "-n", "--", package["source"], folder)
        try:
            run("git", *git, "cat-file", "-e", package["revision"])
        except CommandError:
            # A clone leaves out what no branch reaches, such as a pull request.
            run("git fetch", *git, "fetch", "--quiet", "origin", package["revision"])
        run("git checkout", *git, "checkout", "--quiet", "--detach", package["revision"])
        run("git submodule", *git, "submodule", "update", "--init", "--recursive")
        return folder

    @contextlib.contextmanager
    def _blaming_the_build(self, message: str = "{}") -> Iterator[None]:
        """For a command that failed. A full disk, or the end of the lease, is the host's fault."""
        try:
            yield
        except CommandError as error:
            is_full = shutil.disk_usage(self.work_dir).free < FULL_DISK_BYTES
            if is_full or "No space left" in str(error):
                raise
            raise BuildFaultError(message.format(error)) from None


def requirement_lines(text: str) -> list[str]:
    return [line for raw in text.splitlines() if (line := raw.partition("#")[0].strip())]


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
