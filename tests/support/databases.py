"""Real databases for tests: SQLite, and a PostgreSQL server that the tests start themselves."""

import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support.needs import missing

USER, PASSWORD = "raiden", "s3cret-for-tests"
BACKENDS = ["sqlite", pytest.param("postgres", marks=pytest.mark.full)]


@dataclass
class PostgresServer:
    port: int
    _numbers: itertools.count = field(default_factory=itertools.count)

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self, template="template1"):
        """The URL of a new database."""
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)


def postgres_programs():
    """The folder of the server's programs, which Debian keeps off the path; or None."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    found = shutil.which("pg_ctl") or (debian and debian[-1])
    return Path(found).parent if found else None


@contextmanager
def running_postgres():
    """A server on loopback with its own port and folder, both gone afterwards."""
    programs = postgres_programs()
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
    account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
    as_user = {"user": account.pw_uid, "group": account.pw_gid} if account else {}
    with tempfile.TemporaryDirectory(prefix="raiden-postgres-", dir="/tmp") as folder:

        def run(program, *words):
            command = [programs / program, "-D", f"{folder}/data", *words]
            subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL, **as_user)

        if account:
            os.chown(folder, account.pw_uid, account.pw_gid)
        Path(folder, "password").write_text(PASSWORD)
        run("initdb", "-U", USER, "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-sync")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        # A zone other than UTC shows any code that relies on the server's.
        options = f"-h 127.0.0.1 -p {port} -k {folder} -F -c timezone=Asia/Tokyo"
        run("pg_ctl", "-l", "log", "-o", options, "--wait", "start")
        try:
            yield PostgresServer(port)
        finally:
            run("pg_ctl", "-m", "immediate", "--wait", "stop")


@pytest.fixture(scope="session")
def postgres_server():
    if not postgres_programs():
        missing("PostgreSQL's server")
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server, monkeypatch):
    """An empty PostgreSQL database, which commands use too."""
    url = postgres_server.create_database()
    monkeypatch.setenv("RAIDEN_PERF_DB_URL", url)
    return url


@pytest.fixture(params=BACKENDS)
def database_url(request, home):
    """An empty database of each kind, which commands use too."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{home}/telemetry.db"


@pytest.fixture(scope="session")
def _migrated_file(tmp_path_factory):
    from raiden_perf.store import open_store

    path = tmp_path_factory.mktemp("template") / "telemetry.db"
    open_store(f"sqlite:///{path}").close()
    return path


@pytest.fixture
def sqlite_store(home, _migrated_file):
    """The state folder's database: a copy of a new one, which is quicker than migrating."""
    from raiden_perf.store import open_store

    home.mkdir(exist_ok=True)
    if not (home / "telemetry.db").exists():
        shutil.copy(_migrated_file, home)
    with open_store(f"sqlite:///{home}/telemetry.db") as opened:
        yield opened


@pytest.fixture
def store(request, database_url):
    """An open store on each kind of database."""
    from raiden_perf.store import open_store

    if database_url.startswith("sqlite"):
        yield request.getfixturevalue("sqlite_store")
    else:
        with open_store(database_url) as opened:
            yield opened
