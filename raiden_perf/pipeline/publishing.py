"""Bringing the stored copies of the deployment's status up to date: `v_status` and the dashboard.

Whatever can change that status calls `publish`.
"""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from raiden_perf.errors import RaidenPerfError, RunError, UsageError
from raiden_perf.model.config import LoadedConfig, load_config
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.report.dashboard import default_path, withdraw_dashboard, write_dashboard
from raiden_perf.resources import home_dir
from raiden_perf.status import Concern, Status, deployment_status, record_deployment_status
from raiden_perf.status.runs import save_status
from raiden_perf.store import Store, StoreError
from raiden_perf.store.outcomes import read_parts, recent_nights
from raiden_perf.store.runs import start_run

_TIME_FORMAT = "%Y%m%d-%H%M%S.%f"


def publish(store: Store, config: LoadedConfig, *, dashboard: bool | None = None) -> Status:
    """An existing dashboard is rewritten if the status has changed, unless `dashboard` decides."""
    _record_lost_nights(store)
    with store.write() as connection:
        status = deployment_status(connection, config)
        has_changed = record_deployment_status(connection, status)
    if (has_changed if dashboard is None else dashboard) and default_path().exists():
        try:
            write_dashboard(store, config)
        except RaidenPerfError as error:
            log_progress("", f"warning: {error}")
    return status


def config_or_defaults(path: Path | None = None) -> LoadedConfig:
    """A mistake in the configuration must not leave yesterday's status standing."""
    try:
        return load_config(path)
    except UsageError:
        return LoadedConfig()


@contextlib.contextmanager
def noting_loss(pool: str | None, kind: type[RunError] = StoreError) -> Iterator[None]:
    """Remember a night that fails where the database may not be able to say so, until it can."""
    started_at = datetime.now(UTC)
    try:
        yield
    except BrokenPipeError:
        raise
    except (kind, OSError) as error:
        _note_lost_night(started_at, pool, str(error))
        raise


def _note_lost_night(started_at: datetime, pool: str | None, cause: str) -> None:
    withdraw_dashboard(cause)
    # The name says all that matters, since a full disk still has room for an empty file.
    with contextlib.suppress(OSError):
        name = f"lost-night-{started_at.astimezone(UTC):{_TIME_FORMAT}}@{pool or ''}"
        home_dir().mkdir(parents=True, exist_ok=True)
        (home_dir() / name.replace("/", "_")).write_text(cause, errors="replace")


def _record_lost_nights(store: Store) -> None:
    for path in sorted(home_dir().glob("lost-night-*@*")):
        stamp, _, pool = path.name.removeprefix("lost-night-").partition("@")
        started_at = datetime.strptime(stamp, _TIME_FORMAT).replace(tzinfo=UTC)
        cause = "the disk was full"
        with contextlib.suppress(OSError):
            cause = path.read_text() or cause
        with store.write() as connection:
            later = [run for run in recent_nights(connection) if run.started_at >= started_at]
            parts = [part for own in read_parts(connection, later).values() for part in own]
            # It may have been recorded after all, or tried again.
            if not (any(pool == part.pool for part in parts) if pool else later):
                run_id = f"nightly-{stamp.replace('.', '-')}-lost"
                start_run(connection, run_id, "nightly", started_at=started_at)
                status = Status((Concern("failed", pool, cause, run_id),), {})
                save_status(connection, run_id, status)
        path.unlink(missing_ok=True)
