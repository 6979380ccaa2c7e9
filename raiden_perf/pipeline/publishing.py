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
from raiden_perf.store.outcomes import recent_nights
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
def noting_loss(
    pool: str | None, kind: type[RunError] = StoreError, run_id: str = ""
) -> Iterator[None]:
    """Remember a night that fails where the database may not be able to say so, until it can."""
    started_at = datetime.now(UTC)
    try:
        yield
    except BrokenPipeError:
        raise
    except (kind, OSError) as error:
        withdraw_dashboard(str(error))
        # The name says all that matters, since a full disk still has room for an empty file.
        name = f"lost-night-{started_at:{_TIME_FORMAT}}@{run_id}@{pool or ''}".replace("/", "_")
        with contextlib.suppress(OSError):
            home_dir().mkdir(parents=True, exist_ok=True)
            (home_dir() / name).write_text(str(error), errors="replace")
        raise


def _record_lost_nights(store: Store) -> None:
    # Newest first: a command notes a loss that its own task may have noted after it began.
    for path in sorted(home_dir().glob("lost-night-*@*@*"), reverse=True):
        stamp, run_id, pool = path.name.removeprefix("lost-night-").split("@", 2)
        started_at = datetime.strptime(stamp, _TIME_FORMAT).replace(tzinfo=UTC)
        with contextlib.suppress(FileNotFoundError):
            cause = path.read_text() or "the disk was full"
            failed_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
            with store.write() as connection:
                # It may have been recorded after all, or by a retry of its task.
                if not any(
                    run.id == run_id if run_id else started_at <= run.started_at <= failed_at
                    for run in recent_nights(connection)
                ):
                    lost_id = f"{run_id or 'nightly-' + stamp.replace('.', '-')}-lost"
                    start_run(connection, lost_id, "nightly", started_at=started_at)
                    save_status(connection, lost_id, Status((Concern("failed", pool, cause),), {}))
            path.unlink()
