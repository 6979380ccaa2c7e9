"""Release 0.1.0's wheel as a build, and its pipeline with today's worker."""

import os
import subprocess
import sys
import zipfile

import pytest

from raiden_perf.errors import ExitStatus
from raiden_perf.model.requests import BuildCheckRequest
from raiden_perf.providers.install_plan import SITECUSTOMIZE_FILE
from raiden_perf.providers.own_wheel import pack_own_wheel
from tests.support.pipeline import OTHER_QUICK_CASE, QUICK_CASE, Night, configure, query
from tests.support.wheels import build_wheel, copy_release

pytestmark = [pytest.mark.full, pytest.mark.slow, pytest.mark.timeout(1200)]

DMA = {"benchmark": "dma", "dtype": "fp32", "shape": [2, 32, 2, 8, 128], "num_layers": 1}
CASES = [QUICK_CASE, OTHER_QUICK_CASE, DMA]
OLD_NIGHT = """
import sys, raiden_perf
from tests.support.pipeline import Night
assert raiden_perf.__file__.startswith(sys.argv[2]), raiden_perf.__file__
outcome = Night(build=sys.argv[1]).finish()
sys.exit(outcome.cause or 0)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Its source, and its wheel."""
    folder = tmp_path_factory.mktemp("release")
    source = copy_release(folder / "source")
    return source, build_wheel(source, folder / "wheel")


def test_its_wheel_is_compared_with_on_the_same_series(
    release, tmp_path, monkeypatch, sqlite_store
):
    _, wheel = release
    monkeypatch.setattr("raiden_perf.pipeline.experiments.rounds.MAX_ROUNDS", 2)
    configure(tmp_path, monkeypatch, CASES, extra={"builds": {"allow": [wheel.parent]}})
    check = Night(BuildCheckRequest, build="installed", against=str(wheel))
    outcome = check.finish()
    assert (outcome.status, outcome.cause) == (ExitStatus.OK, "")
    assert query("SELECT rounds FROM v_comparisons") == [(2,)] * 6
    assert len(query("SELECT id FROM series")) == 6
    recorded = "SELECT DISTINCT arm, subject_name FROM v_measurements ORDER BY arm"
    assert query(recorded) == [("baseline", None), ("candidate", "raiden-perf")]


def test_its_pipeline_runs_todays_wheel(release, tmp_path, monkeypatch):
    source, old_wheel = release
    wheel, site = pack_own_wheel(), tmp_path / "site"
    configure(tmp_path, monkeypatch, CASES, extra={"builds": {"allow": [wheel.parent]}})
    with zipfile.ZipFile(old_wheel) as archive:
        archive.extractall(site)
    (site / "sitecustomize.py").write_text(SITECUSTOMIZE_FILE.read_text())
    done = subprocess.run(
        [sys.executable, "-c", OLD_NIGHT, wheel, site],
        env=os.environ | {"PYTHONPATH": str(site)},
        cwd=source,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    statuses = query("SELECT DISTINCT status FROM v_measurements WHERE engine = 'native'")
    assert statuses == [("ok",)]
