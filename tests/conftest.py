import gc
import os

import pytest

pytest_plugins = ["tests.support.databases"]

# With the frameworks and Airflow loaded, a full collection takes half a second.
gc.set_threshold(50_000)

# TPU and Google libraries look for the cloud's metadata server unless they are told not to.
os.environ.update(
    JAX_PLATFORMS="cpu", PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true"
)
for name in list(os.environ):
    if name.startswith(("RAIDEN_PERF_", "AIRFLOW")):
        del os.environ[name]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test's own state folder."""
    monkeypatch.setenv("RAIDEN_PERF_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def pytest_terminal_summary(terminalreporter):
    """Other people's data is not in the repository, so say which checks went without it."""
    skipped = terminalreporter.stats.get("skipped", [])
    if lacking := [each.nodeid for each in skipped if "../shared" in str(each.longrepr)]:
        terminalreporter.section(f"NOT CHECKED, for want of outside data: {len(lacking)}", red=True)
        for name in sorted({name.partition("[")[0] for name in lacking}):
            terminalreporter.line(name)
