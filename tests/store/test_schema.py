import importlib
import pkgutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from raiden_perf.errors import UsageError
from raiden_perf.store import Store, StoreError, StoreUnreachableError, open_store, tables
from raiden_perf.store.runs import get_run, start_run
from raiden_perf.store.schema import VERSION_TABLE, revisions, upgrade
from raiden_perf.store.tables.base import metadata


def old_database(url):
    with Store(url) as store:
        upgrade(store, "0001")
        with store.write() as connection:
            start_run(connection, "kept", "nightly")


def test_the_tables_and_the_migrations_agree(store):
    for module in pkgutil.iter_modules(tables.__path__):
        importlib.import_module(f"{tables.__name__}.{module.name}")
    with store.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        # Alembic does not compare primary keys.
        for name, table in metadata.tables.items():
            stored = sa.inspect(connection).get_pk_constraint(name)["constrained_columns"]
            assert stored == [column.name for column in table.primary_key]


@pytest.mark.full
def test_processes_may_create_the_database_at_once(database_url):
    script = (
        "import sys, alembic.command\n"
        "from raiden_perf.store import open_store\n"
        "print(flush=True); input(); open_store(sys.argv[1]).close()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-c", script, database_url]
    processes = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert [process.communicate()[1] for process in processes] == [b""] * 3
    assert [process.returncode for process in processes] == [0] * 3


def test_opening_a_current_database_does_not_load_alembic(sqlite_store):
    script = "import sys, raiden_perf.store as s; s.open_store(); print('alembic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_database_from_a_newer_release_is_refused(store, database_url):
    with store.write() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(StoreError, match=r"newer release.*9999.*upgrade raiden-perf"):
        open_store(database_url)


def test_an_older_sqlite_file_is_backed_up_and_upgraded(home):
    old_database(None)
    with open_store() as store, store.read() as connection:
        assert get_run(connection, "kept")
        assert connection.scalar(sa.text(f"SELECT * FROM {VERSION_TABLE}")) == revisions()[-1]
    (backup,) = home.glob("telemetry.db.0001.*.backup")
    with closing(sqlite3.connect(backup)) as copy:
        assert copy.execute(f"SELECT * FROM {VERSION_TABLE}, runs").fetchone()[:2] == (
            "0001",
            "kept",
        )


@pytest.mark.full
def test_an_older_postgres_database_waits_for_db_upgrade(postgres_url):
    old_database(postgres_url)
    with pytest.raises(StoreError, match="raiden-perf db upgrade"):
        open_store()


def test_a_migration_that_fails_leaves_nothing_behind(database_url, home):
    home.mkdir()
    with Store(database_url) as store:
        with store.write() as connection:
            connection.exec_driver_sql("CREATE TABLE measurements (theirs INTEGER)")
        with pytest.raises(StoreError, match=r"cannot set up .*measurements.* already exists"):
            open_store(database_url)
        with store.read() as connection:
            assert sa.inspect(connection).get_table_names() == ["measurements"]


@pytest.mark.parametrize("url", ["u:hunter2@127.0.0.1:{}/db", "u@127.0.0.1:{}/db?password=hunter2"])
def test_an_unreachable_server_is_one_line_without_the_password(url):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(StoreUnreachableError, match=r"u@127\.0\.0\.1.*refused") as caught:
            open_store("postgresql://" + url.format(unused.getsockname()[1]))
    assert "hunter2" not in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    ["hunter2", "mysql://u:hunter2@h/db", "postgresql://u:a@hunter2@h/db", "sqlite://"],
)
def test_a_bad_url_is_refused_without_showing_it(url):
    with pytest.raises(UsageError, match="RAIDEN_PERF_DB_URL") as caught:
        open_store(url)
    assert "hunter2" not in str(caught.value)


def test_a_file_that_is_no_database_is_named_and_left_alone(home):
    home.mkdir()
    (home / "telemetry.db").write_text("notes " * 100)
    with pytest.raises(StoreError, match=r"telemetry\.db: file is not a database"):
        open_store()
    assert (home / "telemetry.db").read_text() == "notes " * 100
