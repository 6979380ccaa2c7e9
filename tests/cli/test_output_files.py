"""No command writes over a database or its own input."""

import shutil

import pytest

from tests.support.cli import cli
from tests.support.importing import write

HISTORY = "series,index,value\na,0,1\na,1,2\n"


def files_under(folder):
    # Merely reading a database changes its -shm file.
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path: path.read_bytes() for path in paths if not path.name.endswith("-shm")}


@pytest.mark.parametrize("command", ["backtest", "report"])
def test_the_database_is_refused_under_any_name(sqlite_store, tmp_path, home, command):
    (tmp_path / "link").symlink_to(sqlite_store.path)
    (tmp_path / "folder").symlink_to(home)
    (tmp_path / "hard").hardlink_to(sqlite_store.path)
    (tmp_path / "hard-log").hardlink_to(f"{sqlite_store.path}-wal")
    shutil.copy(sqlite_store.path, tmp_path / "backup")
    before = files_under(tmp_path)
    own = [f"folder/telemetry.db{suffix}" for suffix in ("", "-wal", "-shm", "-journal")]
    for name in (*own, "link", "hard", "hard-log", "backup", "backup-wal"):
        done = cli(command, "--out", tmp_path / name)
        assert (done.returncode, "the database" in done.stderr) == (2, True), name
    assert files_under(tmp_path) == before


def test_the_place_of_a_database_to_come_is_refused(tmp_path, home):
    home.mkdir()
    history = write(tmp_path / "history.csv", HISTORY)
    assert (
        cli("backtest", history, "--better=lower", "--out", home / "telemetry.db").returncode == 2
    )
    assert not list(home.iterdir())


def test_an_input_is_refused_under_any_name(sqlite_store, tmp_path, monkeypatch):
    history, config = write(tmp_path / "history.csv", HISTORY), write(tmp_path / "c.toml", "#")
    (tmp_path / "hard").hardlink_to(history)
    runs = [
        cli("backtest", history, "--better=lower", "--out", tmp_path / "hard"),
        cli("backtest", "--config", config, "--out", config),
        cli("report", "--config", config, "--out", config),
    ]
    monkeypatch.setenv("RAIDEN_PERF_CONFIG", str(config))
    runs.append(cli("report", "--out", config))
    assert [(done.returncode, "is an input" in done.stderr) for done in runs] == [(2, True)] * 4
    assert (history.read_text(), config.read_text()) == (HISTORY, "#")


def test_an_earlier_output_is_replaced(sqlite_store, home):
    out = write(home / "telemetry.db-alerts.csv", "old")
    assert cli("backtest", "--out", out).returncode == 0
    assert out.read_text() == "series,raised_at,change_at,recovered_at,incident\n"
