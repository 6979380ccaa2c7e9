"""Our own providers, held to the contract that a plug-in's author runs."""

import contextlib

import pytest

from raiden_perf.testing.providers import ProviderContract
from tests.support import pools


@pytest.fixture(scope="module", params=pools.KINDS)
def hosts(request, tmp_path_factory):
    """Hosts are slow to set up, so tests share them. Local ones belong to a state folder."""
    if request.param == "local":
        yield None
    else:
        with pools.site(request.param, tmp_path_factory.mktemp(request.param)) as shared:
            yield shared


class TestContract(ProviderContract):
    @pytest.fixture
    def site(self, hosts, tmp_path):
        with contextlib.nullcontext(hosts) if hosts else pools.site("local", tmp_path) as here:
            yield here

    @pytest.mark.full
    def test_a_worker_ends_with_its_lease_though_nobody_stops_it(self, driver):
        super().test_a_worker_ends_with_its_lease_though_nobody_stops_it(driver)
