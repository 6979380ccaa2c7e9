import subprocess
import sys

import pytest

from raiden_perf.cli.main import COMMANDS
from tests.support.cli import cli


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    done = cli(command, "--help")
    assert done.returncode == 0
    assert done.stdout.startswith(f"Usage: raiden-perf {command}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nighty"], "did you mean 'nightly'?"),
        (["nightly", "--suit", "smoke"], "--suite"),
        (["nightly", "--suite", "smok"], "did you mean 'smoke'?"),
        (["nightly", "--suite", "absent.toml"], "cannot read absent.toml"),
        (["nightly", "--pool", "locl"], "did you mean 'local'?"),
        (["nightly", "--suite", "smoke", "--filter", "nothing"], "matches 'nothing'"),
        (["nightly", "--suite", "smoke", "--build", "/srv/x-1-py3-none-any.whl"], "allow-list"),
        (["compare", "--suite", "smoke", "--build", "installed"], "no good night yet"),
        (["compare", "--build", "installed", "--budget_s", "0"], "budget_s"),
        (["compare"], "--build"),
        (["up", "--port", "0"], "--port"),
    ],
)
def test_bad_usage_is_one_line_and_starts_nothing(sqlite_store, home, words, message):
    done = cli(*words)
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert message in line
    assert not (home / "drivers").exists()


def test_a_case_too_large_for_the_memory_is_refused(tmp_path):
    suite = tmp_path / "huge.toml"
    suite.write_text('[[cases]]\nbenchmark = "h2h"\nnum_layers = 60000\n')
    done = cli("nightly", "--suite", suite)
    assert done.returncode == 2
    assert "is free" in done.stderr


def test_a_dry_run_shows_the_plan_and_creates_nothing(tmp_path, home):
    config = tmp_path / "config.toml"
    config.write_text(
        '[pools.v6e]\nprovider = "cloud_tpu"\nproject = "p"\nzones = ["us-east5-b"]\n'
        'accelerator_type = "v6e-4"\nruntime_version = "r"\nframeworks = ["jax"]\n'
    )
    done = cli("nightly", "--dry_run", "--suite", "smoke", "--config", config)
    assert done.returncode == 0
    assert all(text in done.stdout for text in ("v6e-4", "us-east5-b", "d2d_read"))
    assert not home.exists()


def test_bench_loads_nothing_that_a_workers_lean_install_lacks():
    code = "import sys, raiden_perf.cli.bench; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"croniter", "sqlalchemy", "jinja2", "scipy", "airflow"}.isdisjoint(loaded)
