import codecs
import importlib.util
import re
import tomllib

import pytest

from raiden_perf.errors import UsageError
from raiden_perf.model.config import load_config
from raiden_perf.resources import bundled
from tests.support.needs import CHECKOUT

TEXT = """\
[schedule]
nightly = "30 1 * * 1-5"
timezone = "Europe/Zurich"

[pools.lab]
frameworks = ["jax"]
attempts = 3
"""


def load(tmp_path, content):
    path = tmp_path / "config.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
    ],
    ids=["plain", "bom", "utf16", "crlf"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    config = load(tmp_path, saved)
    assert (config.schedule.nightly, config.pools["lab"].attempts) == ("30 1 * * 1-5", 3)
    assert list(config.pools) == ["lab"]
    assert config.folder == tmp_path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[shedule]", "unknown key 'shedule'; did you mean 'schedule'?"),
        ("[pools.a]\nframework = ['jax']", "did you mean 'frameworks'?"),
        ("[pools.a]\nframeworks = ['jax']\nprovider = 'shh'", "did you mean 'ssh'?"),
        ("[pools.a]\nframeworks = ['jax']\nattempts = 0", "pools.a.attempts"),
        ("[pools.'../a']\nframeworks = ['jax']", "a pool's name"),
        ("[schedule]\nnightly = 'at two'", "cron expression"),
        ("[schedule]\ntimezone = 'Mars/Olympus'", "not a time zone"),
        ("folder = '/'", "unknown key 'folder'"),
        ("[pools", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(tmp_path, text)


def test_a_named_file_must_exist(tmp_path, monkeypatch):
    monkeypatch.setenv("RAIDEN_PERF_CONFIG", str(tmp_path / "absent.toml"))
    with pytest.raises(UsageError, match=r"cannot read .*absent\.toml"):
        load_config()


def test_the_default_pool_names_the_frameworks_that_it_leaves_out(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: n != "torch" and find_spec(n))
    config = load_config()
    assert config.pools["local"].frameworks == ("numpy", "jax")
    assert config.frameworks_left_out == ("torch",)


def test_a_worker_requires_what_the_package_does_but_neither_airflow_nor_sql():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    lines = bundled("worker-requirements.txt").read_text().splitlines()
    required = {line for line in lines if not line.startswith("#")}
    assert required < set(project["dependencies"])
    assert not [line for line in required if re.search("airflow|sql|alembic", line)]
