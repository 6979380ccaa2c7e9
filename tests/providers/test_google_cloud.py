"""What both providers of Google Cloud's VMs do about zones, outages and bills."""

from dataclasses import replace

import pytest

from raiden_perf.model.members import PAIR, SENDER, Member
from raiden_perf.providers import labels
from raiden_perf.providers.base import UnreachableError
from tests.support import cloud_tpu, compute_engine
from tests.support.pools import Site, site
from tests.support.probe import Driver, new_lease
from tests.support.sshd import Unbooted
from tests.support.waiting import wait_for

SERVICES = {
    "cloud_tpu": (cloud_tpu.cloud_tpu_service, cloud_tpu.SETTINGS),
    "compute_engine": (
        compute_engine.compute_engine_service,
        {**compute_engine.SETTINGS, "capacity": "flex_start"},
    ),
}


@pytest.fixture(params=["cloud_tpu", pytest.param("compute_engine", marks=pytest.mark.full)])
def driver(request, tmp_path):
    """Its VMs run, but let nobody in."""
    service, settings = SERVICES[request.param]
    with service([Unbooted() for _ in range(4)]) as cloud:
        cloud.patience = 100
        yield Driver(Site({**settings, "endpoint": cloud.endpoint}, cloud=cloud), tmp_path)


def booting(driver, lease=None):
    def acquisition():
        now = driver.provider.acquire(lease or driver.lease)
        return now if "to boot" in now.detail else None

    return wait_for(acquisition, "the VMs")


def test_the_first_vm_is_paid_for_while_the_second_is_awaited(driver):
    capacity, zone = driver.site.cloud.capacity, driver.pool.zones[0]
    capacity[zone] = 1
    assert driver.provider.acquire(driver.lease).chips == 0
    assert wait_for(lambda: driver.provider.acquire(driver.lease).chips) == 4
    capacity[zone] = 2
    assert booting(driver).chips == 8


def test_a_lease_may_have_any_number_of_members(driver):
    driver.site.cloud.capacity[driver.pool.zones[0]] = 3
    driver.lease = replace(driver.lease, members=(*PAIR, Member("receiver", 1)))
    assert booting(driver).chips == 12
    assert driver.provider.held("ours") == [driver.lease]
    driver.release(driver.provider.held("ours")[0])
    assert driver.site.leftovers() == []


@pytest.mark.parametrize("away", [0, 1])
def test_an_outage_in_an_unused_zone_stops_nothing(driver, away):
    cloud, zones = driver.site.cloud, driver.pool.zones
    cloud.unreachable_zones.add(zones[away])
    assert booting(driver).detail.startswith(zones[1 - away])
    with pytest.raises(UnreachableError, match="no host key"):
        driver.status("any")
    assert driver.provider.release(driver.lease)
    cloud.unreachable_zones.clear()
    wait_for(lambda: not driver.provider.held("ours"), "the deletion")
    assert driver.site.leftovers() == []


def test_an_outage_in_the_zone_in_use_is_neither_a_loss_nor_a_release(driver):
    booting(driver)
    driver.site.cloud.unreachable_zones.add(driver.pool.zones[0])
    provider = driver.provider
    for call, *arguments in (
        (provider.status, driver.lease, "any", SENDER),
        (provider.release, driver.lease),
        (provider.held, "ours"),
    ):
        with pytest.raises(UnreachableError, match=driver.pool.zones[0]) as caught:
            call(*arguments)
        assert caught.value.patience_s >= 600


def test_expired_vms_are_found_though_another_zone_is_away(driver):
    expired = new_lease(hours=-0.01)
    booting(driver, expired)
    driver.site.cloud.unreachable_zones.add(driver.pool.zones[1])
    assert driver.provider.held("ours") == [expired]


def test_the_names_of_a_pairs_vms_are_those_of_the_first_release():
    lease = replace(new_lease(), id="rp0123", generation=1)
    names = [labels.host_name(lease, member) for member in lease.members]
    assert names == ["rp-ae0bec9e-rp0123-g1-sender", "rp-ae0bec9e-rp0123-g1-receiver"]


@pytest.mark.full
@pytest.mark.parametrize("kind", SERVICES)
def test_a_worker_is_watched_through_an_outage_in_an_unused_zone(kind, tmp_path):
    with site(kind, tmp_path) as hosts:
        driver = Driver(hosts, tmp_path)
        driver.acquire()
        hosts.cloud.unreachable_zones.add(driver.pool.zones[1])
        assert driver.run("ok")["version"] == "0.0"
        assert driver.provider.release(driver.lease)
