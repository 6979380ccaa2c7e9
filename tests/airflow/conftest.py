import pytest


@pytest.fixture(autouse=True)
def home(request, tmp_path, monkeypatch):
    """The state folder, which a test may name."""
    folder = tmp_path / getattr(request, "param", "home")
    monkeypatch.setenv("RAIDEN_PERF_HOME", str(folder))
    return folder
