from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from raiden_perf.errors import UsageError
from raiden_perf.providers.base import HostLostError, NoCapacityError, UnreachableError
from tests.support.compute_engine import SETTINGS, ZONES, compute_engine_service
from tests.support.pools import Site, site
from tests.support.probe import Driver
from tests.support.sshd import Unbooted
from tests.support.waiting import wait_for


@pytest.fixture
def api(tmp_path):
    """Its VMs run, but let nobody in."""
    with compute_engine_service([Unbooted() for _ in range(4)]) as cloud:
        driver = Driver(Site({**SETTINGS, "endpoint": cloud.endpoint}, cloud=cloud), tmp_path)
        yield driver
        driver.pool = driver.site.pool()
        driver.release()
        assert driver.site.leftovers() == []


def requested(api, **settings):
    api.pool = api.site.pool(**settings)
    api.provider.acquire(api.lease)
    return api.site.cloud.created[0][1]


def zones_asked(api):
    return [zone for zone, _ in api.site.cloud.created]


def until_running(api):
    wait_for(lambda: "to boot" in api.provider.acquire(api.lease).detail, "the VMs")


@pytest.mark.parametrize(
    ("capacity", "model", "affinity"),
    [
        ("on_demand", "STANDARD", None),
        ("spot", "SPOT", "NO_RESERVATION"),
        ("flex_start", "FLEX_START", "NO_RESERVATION"),
        ("reserved", "STANDARD", "SPECIFIC_RESERVATION"),
        ("reservation_bound", "RESERVATION_BOUND", "SPECIFIC_RESERVATION"),
    ],
)
def test_each_kind_of_capacity_is_asked_for_as_the_api_describes(api, capacity, model, affinity):
    reservation = "ours" if capacity.startswith("reserv") else None
    api.lease = replace(api.lease, id="l" * 24, owner="o" * 24, generation=10)
    body = requested(api, capacity=capacity, reservation=reservation)
    assert body["scheduling"]["provisioningModel"] == model
    assert body.get("reservationAffinity", {}).get("consumeReservationType") == affinity
    assert body.get("reservationAffinity", {}).get("values", [None]) == [reservation]
    until_running(api)
    assert api.provider.held(api.lease.owner) == [api.lease]


@pytest.mark.parametrize(("timeout_s", "wait_s"), [(10, 90), (3600, 1800), (86400, 7200)])
def test_a_flex_start_vm_waits_and_runs_within_the_apis_limits(api, timeout_s, wait_s):
    body = requested(api, capacity="flex_start", capacity_timeout_s=timeout_s)
    assert int(body["params"]["requestValidForDuration"]["seconds"]) == wait_s
    assert 3600 < int(body["scheduling"]["maxRunDuration"]["seconds"]) <= 4200


def test_google_deletes_the_vms_and_their_disks_though_nobody_releases(api):
    ends_at = datetime.fromisoformat(requested(api)["scheduling"]["terminationTime"])
    assert ends_at == api.lease.expires_at + timedelta(minutes=10)
    until_running(api)
    api.site.cloud.pass_time(ends_at)
    assert api.site.leftovers() == []
    with pytest.raises(HostLostError, match="is lost"):
        api.status("any")


def test_nics_gpus_and_the_disk_are_passed_on(api):
    shared = "projects/host/regions/us-central1/subnetworks/data"
    body = requested(
        api,
        machine_type="n1-standard-8",
        gpu_type="nvidia-tesla-t4",
        gpu_count=2,
        disk_type="pd-ssd",
        subnetwork="control",
        extra_nics=[{"subnetwork": shared, "nic_type": "GVNIC"}],
    )
    first, second = body["networkInterfaces"]
    assert first["subnetwork"] == "regions/us-central1/subnetworks/control"
    assert first["accessConfigs"] == [{"type": "ONE_TO_ONE_NAT"}]
    assert second == {"subnetwork": shared, "nicType": "GVNIC"}
    kind = f"zones/{ZONES[0]}/acceleratorTypes/nvidia-tesla-t4"
    assert body["guestAccelerators"] == [{"acceleratorType": kind, "acceleratorCount": 2}]
    assert body["disks"][0]["initializeParams"]["diskType"].endswith("/diskTypes/pd-ssd")
    assert "serviceAccounts" not in body


@pytest.mark.parametrize(
    ("machine_type", "chips"),
    [
        ("ct6e-standard-8t", 8),
        ("a3-highgpu-8g", 8),
        ("ct6e-standard-4t-tpu", 4),
        ("c4-highcpu-8", 0),
    ],
)
def test_chips_are_counted_from_the_machine_type(api, machine_type, chips):
    requested(api, machine_type=machine_type)
    until_running(api)
    assert api.provider.acquire(api.lease).chips == 2 * chips


@pytest.mark.parametrize("limit", ["capacity", "quota"])
def test_a_zone_with_room_for_one_vm_is_left_for_the_next(api, limit):
    api.pool = api.site.pool(capacity_timeout_s=2 if limit == "capacity" else 3600)
    getattr(api.site.cloud, limit)[ZONES[0]] = 1
    until_running(api)
    assert zones_asked(api) == sorted(zones_asked(api))
    with pytest.raises(UnreachableError, match="no host key"):
        api.status("any")
    assert {zone for zone, _ in api.site.cloud.entries} == {ZONES[1]}


def test_a_zone_without_the_machine_type_is_passed_over(api):
    api.site.cloud.zones_without_the_type.add(ZONES[0])
    assert "does not exist in zone" in api.provider.acquire(api.lease).detail
    assert zones_asked(api) == [ZONES[1]] * 2


@pytest.mark.parametrize("capacity", ["spot", "flex_start"])
def test_no_capacity_in_any_zone_is_its_own_outcome(api, capacity):
    api.pool = api.site.pool(capacity=capacity, capacity_timeout_s=2)
    api.site.cloud.capacity = dict.fromkeys(ZONES, 0)
    with pytest.raises(NoCapacityError, match="ZONE_RESOURCE_POOL_EXHAUSTED"):
        api.acquire()
    assert zones_asked(api) == sorted(zones_asked(api))
    assert set(zones_asked(api)) == set(ZONES)


def test_a_zone_that_is_out_of_stock_is_asked_again_for_its_share_of_the_wait(api):
    api.site.cloud.capacity[ZONES[0]] = 1
    wait_for(lambda: "EXHAUSTED" in api.provider.acquire(api.lease).detail)
    api.site.cloud.capacity[ZONES[0]] = 2
    until_running(api)
    assert zones_asked(api) == [ZONES[0]] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"project": "other"}, "Permission denied"),
        ({"zones": [*ZONES, "us-centrall-a"]}, "us-centrall-a"),
        ({"image": "global/images/absent"}, "image was not found"),
    ],
)
def test_bad_settings_are_usage_errors(api, settings, message):
    api.pool = api.site.pool(**settings)
    with pytest.raises(UsageError, match=message):
        api.acquire()
    assert api.site.cloud.entries == {}


def test_a_create_whose_reply_is_lost_is_neither_doubled_nor_leaked(api):
    api.site.cloud.lose_next_create_reply()
    with pytest.raises(UnreachableError):
        api.provider.acquire(api.lease)
    assert api.provider.held("ours") == [api.lease]
    until_running(api)
    assert zones_asked(api) == [ZONES[0]] * 2


def test_a_rate_limit_is_no_refusal(api):
    api.site.cloud.fail_next("POST", 403, "rateLimitExceeded")
    with pytest.raises(UnreachableError, match="just now"):
        api.provider.acquire(api.lease)
    api.site.cloud.fail_next("POST", 403, "quotaExceeded")
    api.provider.acquire(api.lease)
    assert zones_asked(api) == [ZONES[1]] * 2


@pytest.mark.full
def test_after_preemption_the_survivor_is_read_and_new_vms_serve(tmp_path):
    with site("compute_engine", tmp_path) as hosts:
        driver = Driver(hosts, tmp_path)
        driver.acquire()
        driver.measuring("stay", "receiver")
        hosts.cloud.preempt("sender")
        for call in (lambda: driver.status("stay"), driver.acquire):
            with pytest.raises(HostLostError, match="was pre-empted"):
                call()
        driver.stop("stay")
        assert driver.report("stay", "receiver")["version"] == "0.0"
        driver.release()
        driver.lease = replace(driver.lease, generation=1)
        driver.acquire()
        assert driver.run("ok")["version"] == "0.0"
