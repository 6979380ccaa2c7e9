import pytest

from tests.support.pools import site
from tests.support.probe import Driver

pytest.register_assert_rewrite("raiden_perf.testing.providers")


@pytest.fixture
def local(tmp_path):
    """A driver that holds this machine."""
    with site("local", tmp_path) as here:
        driver = Driver(here, tmp_path)
        driver.acquire()
        yield driver
