"""A database that is absent, emptied, locked or silent."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from raiden_perf.store import StoreMissingError, StoreUnreachableError, database, open_store
from raiden_perf.store.runs import get_run, start_run
from tests.support.cli import COMMAND, cli
from tests.support.importing import write


def test_a_database_that_was_never_set_up_can_be_refused(database_url, home):
    for _ in range(2):
        with pytest.raises(StoreMissingError, match=r"no raiden-perf database at .*DB_URL"):
            open_store(database_url, create=False)
    assert not home.exists()
    open_store(database_url).close()
    open_store(database_url, create=False).close()


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize("words", [["check"], ["sql", "SELECT 1"], ["db", "upgrade"]])
def test_an_emptied_file_is_refused_and_keeps_its_log(home, size, words):
    home.mkdir()
    files = {"telemetry.db": b"S"[:size], "telemetry.db-wal": b"the last night"}
    for name, content in files.items():
        write(home / name, content)
    done = cli(*words)
    assert done.returncode == 3
    assert f"telemetry.db has only {size} byte" in done.stderr
    assert {path.name: path.read_bytes() for path in home.iterdir()} == files


@pytest.mark.full
@pytest.mark.parametrize("connections", [1, 2])
def test_a_first_use_that_was_killed_is_not_taken_for_lost_data(home, connections):
    script = (
        "import itertools, os, sys\n"
        "from raiden_perf.store import open_store\n"
        "count = itertools.count(1)\n"
        "def die(event, _):\n"
        f"    if event == 'sqlite3.connect/handle' and next(count) == {connections}:\n"
        "        os.kill(os.getpid(), 9)\n"
        "sys.addaudithook(die); open_store()"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -9
    assert cli("sql", "SELECT * FROM v_runs").returncode == 0


def test_a_deleted_databases_log_does_not_reach_the_next(home):
    with open_store() as store, store.write() as connection:
        start_run(connection, "old", "nightly")
        log = (home / "telemetry.db-wal").read_bytes()
    (home / "telemetry.db").unlink()
    write(home / "telemetry.db-wal", log[: len(log) // 2])
    with open_store() as store, store.read() as connection:
        assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
        assert get_run(connection, "old") is None


@contextmanager
def waiting(*words, **options):
    """A command, and its first line on standard error."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job passes on an ignored SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*COMMAND, *map(str, words)], **pipes, **options) as process:
        try:
            yield process, process.stderr.readline()
        finally:
            process.kill()


@pytest.fixture
def results(tmp_path):
    return write(tmp_path / "results.json", {"name": "a", "value": 1, "unit": "s"})


@pytest.mark.full
@pytest.mark.timeout(120)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_writer_says_what_it_waits_for_and_can_be_stopped(store, results, number):
    with store.write(), waiting("import", results) as (process, line):
        assert f"waiting up to 300 s for the database {store.name}" in line
        process.send_signal(number)
        assert process.wait() in (-number, 128 + number)
        assert "Traceback" not in process.stderr.read()


@pytest.mark.full
@pytest.mark.timeout(120)
def test_a_server_that_does_not_answer_is_named_and_the_wait_can_be_stopped():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://u:hunter2@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=600"
        with waiting("check", env=os.environ | {"RAIDEN_PERF_DB_URL": url}) as (process, line):
            assert line.startswith("waiting for the database postgresql://u@127.0.0.1")
            process.send_signal(signal.SIGINT)
            assert process.wait() == 130


def test_a_wait_for_a_lock_ends_with_its_cause(store, database_url):
    with store.write(), open_store(database_url) as other:
        other.lock_timeout_s = 0.05
        with pytest.raises(StoreUnreachableError, match="holds its lock"), other.write():
            pass


@pytest.mark.parametrize(
    ("held", "is_writer"),
    [("BEGIN EXCLUSIVE", False), ("BEGIN IMMEDIATE", True), ("BEGIN; SELECT * FROM runs", True)],
)
def test_work_goes_on_once_a_lock_is_released(sqlite_store, monkeypatch, held, is_writer):
    # As in a copy that was restored from a dump, where readers and writers block each other.
    sqlite_store.close()
    with closing(sqlite3.connect(sqlite_store.path)) as other:
        other.executescript(f"PRAGMA journal_mode = DELETE; {held}")
        monkeypatch.setattr(database, "QUIET_WAIT_S", 0)
        monkeypatch.setattr(database._log, "warning", lambda *_: other.rollback())
        if is_writer:
            with sqlite_store.write() as connection:
                start_run(connection, "new", "nightly")
        with sqlite_store.read() as connection:
            assert bool(get_run(connection, "new")) == is_writer
        assert not other.in_transaction
