"""A job's files, as they arrive on the pipeline's machine."""

import re
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from raiden_perf.errors import RunError, UsageError
from raiden_perf.files import write_atomically
from raiden_perf.model.jobs import RESULTS_DIR, Progress
from raiden_perf.model.members import Member


def job_name(attempt_id: str, member: Member) -> str:
    if not re.fullmatch(r"\w[\w.-]*", attempt_id, re.ASCII):
        raise UsageError(f"attempt id {attempt_id!r} may hold only letters, digits and . _ -")
    return f"{attempt_id}.{member}"


def parse_progress(text: str | bytes | None) -> Progress | None:
    """A worker's progress. A newer build's worker may have added fields to it."""
    try:
        return Progress.model_validate_json(text, extra="ignore") if text else None
    except ValidationError:
        return None


def fetched_results(destination: Path) -> list[str]:
    """The files that need no second copy, since a result document never changes."""
    paths = destination.glob(f"**/{RESULTS_DIR}/*.json")
    return [path.relative_to(destination).as_posix() for path in paths]


def save_files(files: Mapping[str, bytes], destination: Path) -> None:
    """Write each file whole or not at all."""
    for name, data in files.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise RunError(f"a worker sent the file {name!r}, which is outside its folder")
        write_atomically(destination / name, data)
