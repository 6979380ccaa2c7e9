"""Airflow's scheduler and UI on this machine, for as long as `up` runs."""

import contextlib
import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path

from raiden_perf.airflow.processes import airflow_environment, end, interruptible, running
from raiden_perf.errors import RunError, UsageError
from raiden_perf.operations.cleanup import Cleanup, clean_up_after
from raiden_perf.pipeline import drivers
from raiden_perf.pipeline.progress import log_progress
from raiden_perf.pipeline.tokens import keep_secret
from raiden_perf.resources import home_dir
from raiden_perf.store import Store

HOST = "127.0.0.1"
USER = "admin"
_START_TIMEOUT_S = 300
#: The log servers would listen on every interface, and the logs are on this machine anyway.
_COMPONENTS = {
    "api-server": (),
    "dag-processor": (),
    "scheduler": ("--skip-serve-logs",),
    "triggerer": ("--skip-serve-logs",),
}

Components = Mapping[str, subprocess.Popen[bytes]]


def airflow_home() -> Path:
    return home_dir() / "airflow"


def password_file() -> Path:
    return airflow_home() / "admin-password"


def serve(
    store: Store,
    config_file: Path | None,
    port: int,
    on_ready: Callable[[], None],
) -> None:
    """Return after Ctrl-C, with every process ended and every lease released."""
    _check_port(port)
    Cleanup(store, config_file).reclaim_and_warn()
    with (
        interruptible(),
        drivers.new_driver() as driver,
        airflow_environment(airflow_home(), driver, config_file) as variables,
    ):
        environment = _settings(Path(variables["AIRFLOW_HOME"]), port) | variables
        try:
            _run_components(environment, driver, port, on_ready)
        except KeyboardInterrupt:
            pass
        finally:
            clean_up_after(store, config_file, driver, "`raiden-perf up` was stopped")


def _run_components(
    environment: dict[str, str], driver: drivers.Driver, port: int, on_ready: Callable[[], None]
) -> None:
    def start(name: str, *words: str) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
        command = ["airflow", name, *words]
        return running(command, environment, _log_file(name), (driver.lock_descriptor,))

    log_progress("", "preparing Airflow's database")
    with start("db", "migrate") as migration:
        if migration.wait():
            raise RunError(f"Airflow could not prepare its database; see {_log_file('db')}")
    log_progress("", f"starting Airflow's {', '.join(_COMPONENTS)}")
    with contextlib.ExitStack() as stack:
        components = {
            name: stack.enter_context(start(name, *words)) for name, words in _COMPONENTS.items()
        }
        try:
            _await_health(components, port)
            on_ready()
            while True:
                _check_alive(components)
                time.sleep(1)
        finally:
            log_progress("", "stopping Airflow")
            end(list(components.values()))


def _settings(home: Path, port: int) -> dict[str, str]:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Airflow would print a password of its own making into its log.
    passwords = home / "passwords.json"
    passwords.touch(mode=0o600)
    passwords.write_text(json.dumps({USER: keep_secret(password_file())}))
    url = f"http://{HOST}:{port}"
    return {
        "AIRFLOW__API__HOST": HOST,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__API__SECRET_KEY": keep_secret(home / "api-secret"),
        "AIRFLOW__API_AUTH__JWT_SECRET": keep_secret(home / "jwt-secret"),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        # Only a `local` pool holds a slot for long, so a few are enough.
        "AIRFLOW__CORE__PARALLELISM": "4",
        # The local pool measures on this machine, so Airflow should be quiet on it.
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "300",
    }


def _check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise UsageError(f"cannot listen on port {port}: {cause}; give another --port") from None


def _await_health(components: Components, port: int) -> None:
    deadline_s = time.monotonic() + _START_TIMEOUT_S
    while not _is_healthy(port):
        _check_alive(components)
        if time.monotonic() > deadline_s:
            logs = _log_file("scheduler").parent
            raise RunError(f"Airflow is not healthy after {_START_TIMEOUT_S} s; see {logs}")
        time.sleep(1)


def _is_healthy(port: int) -> bool:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with without_proxy.open(f"http://{HOST}:{port}/api/v2/monitor/health", timeout=5) as reply:
            health = json.load(reply)
    except (OSError, ValueError):
        return False
    parts = ("metadatabase", "scheduler", "triggerer", "dag_processor")
    return all(health[part]["status"] == "healthy" for part in parts)


def _check_alive(components: Components) -> None:
    for name, process in components.items():
        if process.poll() is not None:
            raise RunError(f"Airflow's {name} has ended; see {_log_file(name)}")


def _log_file(name: str) -> Path:
    return home_dir() / "logs" / f"{name}.log"
