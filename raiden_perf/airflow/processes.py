"""Starting and ending the Airflow processes of `nightly`, `compare` and `up`."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from raiden_perf.errors import RunError
from raiden_perf.model.config import CONFIG_VARIABLE
from raiden_perf.pipeline import drivers
from raiden_perf.resources import dags_folder, home_dir

_GRACE_S = 10


@contextlib.contextmanager
def home_variables(airflow_home: Path) -> Iterator[dict[str, str]]:
    """The variables that put Airflow's files into a folder, whatever its path holds."""
    if not set(str(airflow_home)) & set("%$?"):
        yield {"AIRFLOW_HOME": str(airflow_home)}
        return
    # Airflow reads these as syntax in its settings and URLs, so it is given a link instead.
    airflow_home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="raiden-perf-") as folder:
        link = Path(folder) / "airflow"
        link.symlink_to(airflow_home)
        # airflow.cfg names the link of the day on which it was written.
        yield {
            "AIRFLOW_HOME": str(link),
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(link / "plugins"),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{link}/airflow.db",
            "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(link / "logs"),
            "AIRFLOW__LOGGING__DAG_PROCESSOR_CHILD_PROCESS_LOG_DIRECTORY": str(
                link / "logs" / "dag_processor"
            ),
        }


@contextlib.contextmanager
def airflow_environment(
    airflow_home: Path, driver: drivers.Driver, config_file: Path | None
) -> Iterator[dict[str, str]]:
    """Our settings give way to the user's own AIRFLOW__ variables."""
    with home_variables(airflow_home) as home:
        defaults = home | {
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
        }
        fixed = {
            "AIRFLOW_HOME": home["AIRFLOW_HOME"],
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags_folder()),
            "RAIDEN_PERF_HOME": str(home_dir()),
            drivers.FOLDER_VARIABLE: str(driver.folder),
            **({CONFIG_VARIABLE: str(config_file)} if config_file else {}),
        }
        yield defaults | os.environ | fixed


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


class _SecondInterrupt(BaseException):
    """Passes the handlers that carry on after the first interrupt, or after an error."""


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Let SIGTERM and a closed terminal act as Ctrl-C does, so that the hosts are released.

    Only another Ctrl-C ends that clean-up, since the other two often arrive twice.
    """
    is_cleaning_up = False

    def interrupt(number: int, _: object) -> None:
        nonlocal is_cleaning_up
        if not is_cleaning_up:
            is_cleaning_up = True
            raise KeyboardInterrupt
        if number == signal.SIGINT:
            raise _SecondInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.getsignal(number) for number in numbers}
    for number, handler in before.items():
        # `nohup` asks for SIGHUP to be ignored.
        if number != signal.SIGHUP or handler != signal.SIG_IGN:
            signal.signal(number, interrupt)
    try:
        yield
    except _SecondInterrupt:
        raise RunError(
            "the clean-up was interrupted, so workers may still be running and hosts still held; "
            "`raiden-perf watchdog` finishes it"
        ) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
