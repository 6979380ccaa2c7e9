import sys

import pytest

from tests.support import tpu_sync


@pytest.fixture
def install_tpu_sync(tmp_path, monkeypatch):
    """Puts the stand-in on the path for one test."""

    def install(**options):
        monkeypatch.syspath_prepend(tpu_sync.install(tmp_path / "site", **options))

    yield install
    for name in list(sys.modules):
        if name.partition(".")[0] in ("tpu_sync", "tpu_raiden"):
            del sys.modules[name]
