"""Bringing the workers' files home, and their results into the store."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from raiden_perf.clock import now
from raiden_perf.errors import RaidenPerfError
from raiden_perf.model.jobs import RESULTS_DIR
from raiden_perf.model.results import ResultDocument
from raiden_perf.model.runs import MeasurementKind, Trial
from raiden_perf.pipeline.context import PoolRun, run_dir
from raiden_perf.pipeline.logs import store_logs
from raiden_perf.pipeline.slices import merge_slices
from raiden_perf.providers.agent.turns import turn_folders
from raiden_perf.providers.base import HostLostError
from raiden_perf.store.measurements import Batch, ingest
from raiden_perf.store.operations import Attempt, Purpose

_KINDS: dict[Purpose, MeasurementKind] = {
    "confirm": "confirm",
    "compare": "build_check",
    "bisect": "bisect",
    "profile": "profile",
}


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
        folder = attempt_dir(attempt) / str(member)
        try:
            if stop:
                work.provider.stop(*where)
            work.provider.fetch(*where, folder)
        except HostLostError:
            continue
        except RaidenPerfError as error:
            errors.append(error)
        else:
            store_logs(work, folder)
    _ingest_files(work, attempt, is_over=stop and not errors)
    if errors:
        raise errors[0]
    return work.change(attempt, collected_at=now())


def _ingest_files(work: PoolRun, attempt: Attempt, *, is_over: bool) -> None:
    members = (attempt_dir(attempt) / str(member) for member in work.settings.members)
    folders = zip(*(turn_folders(own, len(attempt.turns)) for own in members), strict=True)
    documents = [list(_read_documents(work, own)) for own in folders]
    if attempt.purpose == "measure" and len(documents) > 1:
        documents = [list(merge_slices(attempt, documents, is_over=is_over))]
    with work.store.write() as connection:
        for turn, own in zip(attempt.turns, documents, strict=False):
            batch = batch_of(work, attempt.purpose, turn.build.id, turn.round, turn.trial)
            for document in own:
                ingest(connection, batch, document)


def _read_documents(work: PoolRun, folders: Iterable[Path]) -> Iterator[ResultDocument]:
    for folder in folders:
        for path in sorted((folder / RESULTS_DIR).glob("[0-9]*.json")):
            try:
                yield ResultDocument.model_validate_json(path.read_bytes())
            except ValidationError as error:
                # Its slots stay empty, which fails the run; the other cases are kept.
                work.log_progress(f"cannot read {path}: {error.errors()[0]['msg']}")
