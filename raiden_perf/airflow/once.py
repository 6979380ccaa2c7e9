"""Running one of the DAGs once, from a command."""

import contextlib
import os
import shutil
from pathlib import Path

from raiden_perf.airflow.processes import airflow_environment, interruptible, running
from raiden_perf.errors import RunError
from raiden_perf.model.config import LoadedConfig
from raiden_perf.model.requests import Selection
from raiden_perf.operations.cleanup import Cleanup, clean_up_after
from raiden_perf.pipeline import drivers
from raiden_perf.pipeline.context import run_dir
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.pipeline.pruning import prune_builds
from raiden_perf.resources import home_dir
from raiden_perf.store import Store

AIRFLOW_LOG = "airflow.log"
#: Whoever pressed Ctrl-C will not wait minutes for a locked database.
_INTERRUPTED_LOCK_TIMEOUT_S = 10


def run_once(
    store: Store, config: LoadedConfig, config_file: Path | None, request: Selection
) -> str:
    """Return the run's id. However it ends, the run is closed and its hosts are given back."""
    # What earlier runs have left would keep this one waiting, and there may be no watchdog.
    Cleanup(store, config_file).reclaim_and_warn()
    with interruptible(), drivers.new_driver() as driver:
        cause = "Airflow stopped before the run had ended"
        try:
            with airflow_environment(driver.folder / "airflow", driver, config_file) as variables:
                _run_dag(driver, variables, request)
        except KeyboardInterrupt:
            cause = "it was interrupted"
            store.lock_timeout_s = _INTERRUPTED_LOCK_TIMEOUT_S
            driver.note_cause(cause)
            log_progress("", "interrupted: stopping the workers and releasing the hosts")
        run_ids = driver.run_ids()
        log_file = (run_dir(run_ids[0]) if run_ids else home_dir() / "logs") / AIRFLOW_LOG
        # A log that cannot be kept must not keep the hosts.
        with contextlib.suppress(OSError):
            log_file.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(driver.folder / AIRFLOW_LOG, log_file)
        clean_up_after(store, config_file, driver, cause)
    if not run_ids:
        raise RunError(f"the run did not begin: {cause}; see {log_file}")
    # Another run's unreadable row must not cost this one its outcome.
    pruning = Cleanup(store, config_file)
    with pruning.trying_to("remove old builds"):
        prune_builds(store, config)
    pruning.warn()
    return run_ids[0]


def _run_dag(driver: drivers.Driver, variables: dict[str, str], request: Selection) -> None:
    # Airflow gets a database that lasts for this run: in a shared one, a scheduler would take
    # the run's tasks for its own. All that matters afterwards is in our store.
    airflow_home = variables["AIRFLOW_HOME"]
    environment = variables | {
        "AIRFLOW_CONFIG": f"{airflow_home}/airflow.cfg",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{airflow_home}/airflow.db",
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
    }
    params_file = driver.folder / "params.json"
    params_file.write_text(request.model_dump_json(exclude_none=True))
    log_progress("", f"starting Airflow for {request.dag_id}")
    reading, writing = os.pipe()
    command = ["raiden_perf.airflow.dag_test", request.dag_id, str(params_file), str(writing)]
    descriptors = (writing, driver.lock_descriptor)
    with (
        running(command, environment, driver.folder / AIRFLOW_LOG, descriptors) as process,
        os.fdopen(reading) as lines,
    ):
        os.close(writing)
        try:
            for line in lines:
                log_progress("", line.rstrip("\n"))
            process.wait()
        except KeyboardInterrupt:
            # On SIGTERM Airflow would fail one task and go on to the next.
            process.kill()
            raise
