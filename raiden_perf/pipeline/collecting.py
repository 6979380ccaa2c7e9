"""Bringing the workers' files home, and their results into the store."""

from pathlib import Path

from pydantic import ValidationError

from raiden_perf.clock import now
from raiden_perf.errors import RaidenPerfError
from raiden_perf.model.jobs import LOG_FILE, RESULTS_DIR
from raiden_perf.model.members import Member
from raiden_perf.model.results import ResultDocument
from raiden_perf.model.runs import MeasurementKind, Trial
from raiden_perf.pipeline.context import PoolRun, run_dir
from raiden_perf.providers.base import HostLostError
from raiden_perf.store.measurements import Batch, ingest
from raiden_perf.store.operations import Attempt, Purpose

_KINDS: dict[Purpose, MeasurementKind] = {"confirm": "confirm", "compare": "build_check"}
_MAX_LOG_LINE_CHARACTERS = 300


def batch_of(
    work: PoolRun, purpose: Purpose, build_id: str, round: int = 0, trial: Trial | None = None
) -> Batch:
    """A night is round 0 of its measurements, however many requests its builds take."""
    kind = _KINDS.get(purpose, "nightly")
    return Batch(work.run_id, work.pool, kind, build_id, 0 if kind == "nightly" else round, trial)


def attempt_dir(attempt: Attempt) -> Path:
    """It has a folder for each member."""
    name = f"{attempt.purpose}-{attempt.round}-try{attempt.number}"
    return run_dir(attempt.run_id) / attempt.pool / name


def collect(work: PoolRun, attempt: Attempt, *, stop: bool) -> Attempt:
    """Fetch and store all that can be had. Trouble with one host does not cost the others'."""
    record = work.lease()
    errors = []
    for member in work.settings.members if record.state != "released" else ():
        where = (work.as_lease(record, attempt.generation), attempt.id, member)
        try:
            if stop:
                work.provider.stop(*where)
            work.provider.fetch(*where, attempt_dir(attempt) / str(member))
        except HostLostError:
            continue
        except RaidenPerfError as error:
            errors.append(error)
    _ingest_files(work, attempt)
    if errors:
        raise errors[0]
    return work.change(attempt, collected_at=now())


def last_log_line(attempt: Attempt, member: Member) -> str:
    path = attempt_dir(attempt) / str(member) / LOG_FILE
    lines = path.read_text(errors="replace").strip().splitlines() if path.exists() else []
    return lines[-1].strip()[:_MAX_LOG_LINE_CHARACTERS] if lines else ""


def _ingest_files(work: PoolRun, attempt: Attempt) -> None:
    documents = []
    for member in work.settings.members:
        for path in sorted((attempt_dir(attempt) / str(member) / RESULTS_DIR).glob("[0-9]*.json")):
            try:
                documents.append(ResultDocument.model_validate_json(path.read_bytes()))
            except ValidationError as error:
                # Its slots stay empty, which fails the run; the other cases are kept.
                work.log_progress(f"cannot read {path}: {error.errors()[0]['msg']}")
    batch = batch_of(work, attempt.purpose, attempt.build.id, attempt.round, attempt.trial)
    with work.store.write() as connection:
        for document in documents:
            ingest(connection, batch, document)
