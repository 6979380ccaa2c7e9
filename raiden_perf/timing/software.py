"""What a case really loaded: its subject, its dependencies, and whether any of it is the build."""

import functools
import hashlib
import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import raiden_perf
from raiden_perf.model.cases import BaseCase
from raiden_perf.model.jobs import BUILD_DIR_VARIABLE
from raiden_perf.model.results import Result, Subject
from raiden_perf.resources import PACKAGE_DIR, measuring_code_digest

HARNESS = "raiden-perf"
#: The packages that can change any figure, each with the name under which it is imported.
PACKAGES = {
    "numpy": "numpy",
    "ml_dtypes": "ml_dtypes",
    "grpcio": "grpc",
    "jax": "jax",
    "jaxlib": "jaxlib",
    "libtpu": "libtpu",
    "torch": "torch",
    "torch_xla": "torch_xla",
    "torch_tpu": "torch_tpu",
}
_DIGEST_CHARACTERS = 12


def with_software(case: BaseCase, results: Iterable[Result]) -> tuple[Result, ...]:
    """The results, with what this process has loaded. What a benchmark has set itself stays."""
    described, uses_build = [], _has_loaded_build()
    for result in results:
        subject = result.subject or loaded_subject(case.subject_modules(result.engine))
        found = {"subject": subject, "dependencies": dependencies(subject) | result.dependencies}
        # A case that failed may have failed on loading the build.
        if result.uses_build is None and result.status != "failed":
            described.append(result.model_copy(update={**found, "uses_build": uses_build}))
        else:
            described.append(result.model_copy(update=found))
    return tuple(described)


def loaded_versions(case: BaseCase) -> dict[str, str]:
    """The subject and its dependencies in one table, to hold against another member's."""
    subject = loaded_subject(case.subject_modules(case.engine))
    return dependencies(subject) | ({subject.name: _exact(subject)} if subject else {})


def loaded_subject(modules: Sequence[str]) -> Subject | None:
    """The package behind the first of these top-level modules that has been imported."""
    for name in modules:
        if name == raiden_perf.__name__:
            return _harness()
        if files := _loaded_files(name):
            return _package(name, files)
    return None


def dependencies(subject: Subject | None) -> dict[str, str]:
    versions = {"python": platform.python_version(), HARNESS: _exact(_harness())}
    loaded = [name for name, module in PACKAGES.items() if module in sys.modules]
    for name in (*loaded, *(_requirements(subject.name) if subject else ())):
        if version := installed_version(name):
            versions[name] = version
    if subject:
        versions.pop(subject.name, None)
    return versions


@functools.cache
def installed_version(name: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=name)), None)


def record_digest(info: Path) -> str:
    """Of the files that an installed wheel lists, without those that its installer added."""
    own = (line for line in _record(info) if not re.match(r"\.\./|.*(\.dist-info/|\.pyc,)", line))
    return _digest(line.encode() for line in sorted(own))


def _record(info: Path) -> list[str]:
    return (metadata.Distribution.at(info).read_text("RECORD") or "").splitlines()


def _harness() -> Subject:
    digest = measuring_code_digest()[:_DIGEST_CHARACTERS]
    version = raiden_perf.__version__
    return Subject(name=HARNESS, version=version, origin=str(PACKAGE_DIR), digest=digest)


def _exact(subject: Subject) -> str:
    return f"{subject.version} ({subject.digest})".strip()


def _loaded_files(top_level: str | None = None) -> tuple[str, ...]:
    # Not `getattr`, which makes a lazy module load.
    files = (
        getattr(module, "__dict__", {}).get("__file__")
        for name, module in list(sys.modules.items())
        if top_level in (None, name.partition(".")[0])
    )
    return tuple(sorted(file for file in files if isinstance(file, str) and file.startswith("/")))


def _has_loaded_build() -> bool:
    folder = os.environ.get(BUILD_DIR_VARIABLE)
    return bool(folder) and any(
        file.startswith(f"{folder}/") and not file.endswith("/sitecustomize.py")
        for file in _loaded_files()
    )


@functools.cache
def _package(module: str, files: tuple[str, ...]) -> Subject:
    """Found from a loaded file, since a name may be installed in several places on the path."""
    file = Path(files[0])
    origin = next((folder for folder in file.parents if folder.name == module), file)
    # The likely names come first, which spares reading every package's list of files.
    infos = sorted(origin.parent.glob("*.dist-info"), key=lambda info: module not in info.name)
    for info in infos:
        if any(line.startswith(f"{file.relative_to(origin.parent)},") for line in _record(info)):
            found, digest = metadata.Distribution.at(info), record_digest(info)
            return Subject(
                name=found.name, version=found.version, origin=str(origin), digest=digest
            )
    # A source tree, or an editable install.
    digest = _digest(Path(each).read_bytes() for each in files if Path(each).is_file())
    version = installed_version(module) or ""
    return Subject(name=module, version=version, origin=str(origin), digest=digest)


@functools.cache
def _requirements(name: str) -> list[str]:
    if name == HARNESS:
        # Most of them serve the pipeline.
        return []
    found = next(iter(metadata.distributions(name=name)), None)
    lines = [line for line in (found.requires if found else None) or () if "extra" not in line]
    return [re.split(r"[^\w.-]", line, maxsplit=1)[0] for line in lines]


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:_DIGEST_CHARACTERS]
