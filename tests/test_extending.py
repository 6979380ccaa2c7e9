"""The package that docs/extending.md writes out, installed and run."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from raiden_perf import plugins
from raiden_perf.engines import Engine
from raiden_perf.errors import UsageError
from raiden_perf.model.results import Result
from tests.support.cli import cli_process
from tests.support.needs import CHECKOUT
from tests.support.pipeline import query
from tests.support.telemetry import store_night

PAGE = (CHECKOUT / "docs" / "extending.md").read_text()


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    for name, text in re.findall(r"```\w+\n# ([\w.]+)\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(text)
    install = ["pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target"]
    subprocess.run([sys.executable, "-m", *install, folder / "site", folder], check=True)
    return folder


@pytest.fixture
def installed(package, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(package / "site"))
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    monkeypatch.chdir(package)
    return package


@pytest.mark.full
def test_its_engine_passes_the_contract(installed):
    command = [sys.executable, "-m", "pytest", "-q", "--import-mode=append", "test_plain_tcp.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "7 passed" in done.stdout) == (0, True), done.stdout


@pytest.mark.full
def test_its_commands_run_and_a_night_judges_both(installed, sqlite_store, tmp_path, monkeypatch):
    *by_hand, night = (shlex.split(line)[1:] for line in re.findall("^raiden-perf .*", PAGE, re.M))
    for words in by_hand:
        done = cli_process(*words)
        assert (done.returncode, ", verified" in done.stdout) == (0, True), done.stderr

    results = []
    for benchmark, *flags in (("h2h", "--engine=plain_tcp"), ("block-hash",)):
        done = cli_process(
            "bench", benchmark, *flags, "--suite=suite.toml", "--budget-s=.01", "--json"
        )
        results += map(Result.model_validate, json.loads(done.stdout)["results"])
    for number in range(10):
        gain = {"higher": 1000 + number, "lower": 1 / (1000 + number)}
        faster = [r.model_copy(update={"value": r.value * gain[r.better]}) for r in results]
        store_night(sqlite_store, number, faster)

    (tmp_path / "config.toml").write_text(
        'pools.local = { frameworks = ["numpy"], confirm_budget_s = 0 }'
    )
    monkeypatch.setenv("RAIDEN_PERF_CONFIG", str(tmp_path / "config.toml"))
    done = cli_process(*night)
    assert done.returncode == 1, done.stdout + done.stderr
    assert set(map(tuple, query("SELECT benchmark, engine, verdict FROM v_latest"))) == {
        ("h2h", "plain_tcp", "regressed"),
        ("h2h", "native", "no_baseline"),
        ("block_hash", "", "regressed"),
    }
    assert {(r.subject.name, r.subject.version) for r in results} == {("our-kv-tools", "1.0")}
    assert "block_bytes=4096" in done.stdout


@pytest.mark.parametrize(
    ("entry", "name", "cause"),
    [
        ("ours = absent_module:Engine", "ours", "does not load: .*absent_module"),
        ("ours = json:JSONDecoder", "ours", "is not a subclass of Engine"),
        ("native = json:JSONDecoder", "native", "is both json:JSONDecoder and raiden_perf"),
        ("ours = json:JSONDecoder", "our", "there is no engine 'our'; did you mean 'ours'"),
    ],
)
def test_a_plugin_that_cannot_serve_is_named(entry, name, cause, tmp_path, monkeypatch, request):
    info = tmp_path / "other-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: other\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[raiden_perf.engines]\n{entry}\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins._entry_points.cache_clear()
    request.addfinalizer(plugins._entry_points.cache_clear)
    with pytest.raises(UsageError, match=cause):
        plugins.load("engine", name, Engine)


def test_the_scheduler_loads_every_declaration_without_a_framework_or_the_engine():
    code = """
import sys
from raiden_perf import plugins
for kind in ("benchmark", "engine", "provider"):
    for name in plugins.names(kind):
        plugins.load(kind, name, object)
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, env=os.environ)
    heavy = {"jax", "torch", "raiden_perf._native", "grpc", "paramiko", "mooncake", "kubernetes"}
    assert not heavy & set(loaded.split())
