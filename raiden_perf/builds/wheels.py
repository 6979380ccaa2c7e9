"""The copies of wheels in the state folder, which outlive their sources."""

import hashlib
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

from packaging.metadata import parse_email
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from raiden_perf.builds.shared_wheels import wheel_dir
from raiden_perf.errors import UsageError
from raiden_perf.model.builds import Build, Commit
from raiden_perf.model.commit_links import web_address
from raiden_perf.resources import home_dir

_REPOSITORY_LABELS = ("source", "source code", "repository", "github")


def keep_wheel(path: Path) -> Build:
    try:
        name, version, _, _ = parse_wheel_filename(path.name)
    except InvalidWheelFilename:
        raise UsageError(f"{path} is not named like a wheel: NAME-VERSION-TAGS.whl") from None
    with tempfile.TemporaryDirectory(prefix=".", dir=_made(home_dir() / "builds")) as scratch:
        # The copy is what is hashed, since a build server may be replacing the original.
        try:
            copy = Path(shutil.copy(path, scratch))
        except OSError as error:
            raise UsageError(f"cannot copy {path}: {error.strerror}") from None
        if not zipfile.is_zipfile(copy):
            raise UsageError(f"{path.name} is not a whole wheel; is it still being written?")
        with copy.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        kept = copy.replace(_made(wheel_dir(sha256)) / path.name)
    build_id = f"{plain(f'{name}-{version}')}-{sha256[:10]}"
    commit = dict(_commit_in(kept, version))
    return Build(id=build_id, kind="wheel", source=str(kept), revision=sha256, **commit)


def _commit_in(wheel: Path, version: Version) -> Commit:
    """setuptools-scm, and many tools like it, end a version with `+g` and the commit."""
    if not (
        found := re.search(r"(?:^|\.)g(?:it\.?)?([0-9a-f]{7,40})(?:\.|$)", version.local or "")
    ):
        return Commit()
    with zipfile.ZipFile(wheel) as archive:
        names = [n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)]
        fields, _ = parse_email(archive.read(names[0]) if names else b"")
    urls = fields.get("project_urls", {}).items()
    repositories = [url for label, url in urls if label.lower() in _REPOSITORY_LABELS]
    return Commit(repository=next(iter(filter(web_address, repositories)), ""), commit_sha=found[1])


def distribution_of(wheel: str) -> str:
    return canonicalize_name(Path(wheel).name.partition("-")[0])


def is_wheel_name(name: str) -> bool:
    try:
        parse_wheel_filename(name)
    except InvalidWheelFilename:
        return False
    return "/" not in name and name.isprintable()


def plain(text: str) -> str:
    """For a part of a build's id."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", text).strip("-.")[:48] or "build"


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder
