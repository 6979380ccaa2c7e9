"""Starting and ending the Airflow processes of `nightly`, `compare` and `up`."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from raiden_perf.model.config import CONFIG_VARIABLE
from raiden_perf.pipeline import drivers
from raiden_perf.resources import dags_folder, home_dir

_GRACE_S = 10


def airflow_environment(
    airflow_home: Path, driver: drivers.Driver, config_file: Path | None
) -> dict[str, str]:
    """Our settings give way to the user's own AIRFLOW__ variables."""
    defaults = {
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
    }
    fixed = {
        "AIRFLOW_HOME": str(airflow_home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(dags_folder()),
        "RAIDEN_PERF_HOME": str(home_dir()),
        drivers.FOLDER_VARIABLE: str(driver.folder),
        **({CONFIG_VARIABLE: str(config_file)} if config_file else {}),
    }
    return defaults | os.environ | fixed


@contextlib.contextmanager
def running(
    module_and_arguments: Sequence[str],
    environment: Mapping[str, str],
    log_file: Path,
    descriptors: Sequence[int],
) -> Iterator[subprocess.Popen[bytes]]:
    """A Python module in a session of its own, which ends with the block, children and all."""
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with log_file.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", *module_and_arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            pass_fds=descriptors,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        end([process])


def end(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    """Ask, then insist. Airflow's components leave their own children running."""
    family: list[psutil.Process] = []
    for process in processes:
        if process.poll() is None:
            parent = psutil.Process(process.pid)
            family += [parent, *parent.children(recursive=True)]
            process.terminate()
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Let SIGTERM and a closed terminal act as Ctrl-C does, so that the hosts are released."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.getsignal(number) for number in numbers}
    for number, handler in before.items():
        # `nohup` asks for SIGHUP to be ignored.
        if number != signal.SIGHUP or handler != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
