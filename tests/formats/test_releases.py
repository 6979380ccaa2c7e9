"""What each release stored opens whole. A release's folder is never changed afterwards."""

import gzip
import json
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import SecretStr

from raiden_perf.model.config import load_config
from raiden_perf.model.results import ResultDocument
from raiden_perf.store import open_store
from raiden_perf.store.operations import Record
from tests.support.cli import cli

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def assert_within(old, new):
    """All that was written is still there; a later release may add to it."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_within(value, new[key])
    elif isinstance(old, list):
        for old_item, new_item in zip(old, new, strict=True):
            assert_within(old_item, new_item)
    elif isinstance(new, SecretStr):
        assert new.get_secret_value() == old
    else:
        assert new == old


def read_views(path, columns=None):
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        views = connection.execute("SELECT name FROM sqlite_master WHERE type = 'view'").fetchall()
        found = {}
        for name in columns or [view["name"] for view in views]:
            chosen = ", ".join(columns[name]) if columns else "*"
            found[name] = sorted(
                map(dict, connection.execute(f"SELECT {chosen} FROM {name}")), key=str
            )
        return found


def test_its_database_opens(release, home, tmp_path):
    home.mkdir()
    path = home / "telemetry.db"
    path.write_bytes(gzip.decompress((release / "telemetry.db.gz").read_bytes()))
    before = read_views(path)
    assert all(before.values()), "every view should have rows"

    with open_store() as store, store.read() as connection:
        empty = {each.table.name for each in Record.__subclasses__() if not each.read(connection)}
    assert empty <= {"bisections", "bisection_findings"}
    assert read_views(path, {name: list(rows[0]) for name, rows in before.items()}) == before
    assert cli("alerts", "show", 1).returncode == 0
    assert cli("report", "--out", tmp_path / "report.html").returncode == 0


def test_its_result_document_opens(release):
    path = release / "result.json"
    document = ResultDocument.model_validate_json(path.read_text())
    assert_within(json.loads(path.read_text()), document.model_dump(mode="json"))
    assert cli("import", path).returncode == 0


def test_its_configuration_opens(release):
    path = release / "config.toml"
    assert_within(tomllib.loads(path.read_text()), load_config(path).model_dump())
