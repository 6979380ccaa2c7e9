from dataclasses import replace
from datetime import timedelta

import pytest
from grpc import StatusCode

from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.members import Member
from raiden_perf.providers import labels
from raiden_perf.providers.base import HostLostError, Lease, NoCapacityError, UnreachableError
from raiden_perf.providers.cloud_tpu import provider as cloud_tpu
from tests.support.cloud_tpu import PROJECT, ZONES, State, cloud_tpu_service
from tests.support.pools import Site, site
from tests.support.probe import Driver, new_lease
from tests.support.waiting import wait_for


@pytest.fixture
def queue(tmp_path):
    """The API alone, with no VM to give."""
    with cloud_tpu_service() as cloud:
        cloud.patience = 1
        settings = {
            "provider": "cloud_tpu",
            "endpoint": cloud.endpoint,
            "project": PROJECT,
            "zones": ZONES,
            "accelerator_type": "v6e-4",
            "runtime_version": "v2-alpha-tpuv6e",
        }
        yield Driver(Site(settings, [tmp_path / "no-hosts"], cloud=cloud), tmp_path)


@pytest.fixture
def driver(tmp_path):
    with site("cloud_tpu", tmp_path) as hosts:
        yield Driver(hosts, tmp_path)


def zones_asked(driver):
    return [request.name.split("/")[3] for request in driver.site.cloud.created]


@pytest.mark.parametrize("capacity", ["on_demand", "spot", "reserved"])
def test_a_request_carries_its_tier_its_wait_and_its_labels(queue, capacity):
    reservation = "ours" if capacity == "reserved" else None
    queue.pool = queue.site.pool(
        capacity=capacity, reservation=reservation, capacity_timeout_s=600, labels={"team": "kv"}
    )
    lease = Lease("l" * 24, "o" * 24, queue.lease.expires_at, generation=10)
    queue.provider.acquire(lease)
    assert len(queue.site.cloud.created) == 2
    for request in queue.site.cloud.created:
        assert ("spot" in request, "guaranteed" in request) == (
            capacity == "spot",
            bool(reservation),
        )
        expected = f"projects/{PROJECT}/locations/{ZONES[0]}/reservations/ours"
        assert request.reservation_name == (expected if reservation else "")
        assert request.queueing_policy.valid_until_duration == timedelta(seconds=300)
        assert request.tpu.node_spec[0].node.labels["team"] == "kv"
    assert queue.provider.held(lease.owner) == [lease]


def test_no_capacity_in_any_zone_is_its_own_outcome(queue):
    with pytest.raises(NoCapacityError, match=r"us-east5-a, us-east5-b .*valid_until has passed"):
        queue.acquire()
    assert zones_asked(queue) == [ZONES[0]] * 2 + [ZONES[1]] * 2
    queue.release()
    assert queue.site.leftovers() == []


def test_a_zone_with_quota_for_one_vm_is_left_at_once(queue):
    queue.site.cloud.quota[ZONES[0]] = 1
    assert "Quota limit" in queue.provider.acquire(queue.lease).detail
    assert zones_asked(queue) == [ZONES[0], ZONES[1], ZONES[1]]
    queue.provider.acquire(queue.lease)
    assert queue.site.cloud.created[0].state.state == State.DELETING


def test_a_create_whose_reply_is_lost_is_neither_doubled_nor_leaked(queue):
    queue.site.cloud.lose_next_create_reply()
    with pytest.raises(UnreachableError):
        queue.provider.acquire(queue.lease)
    assert queue.provider.held("ours") == [queue.lease]
    queue.provider.acquire(queue.lease)
    assert zones_asked(queue) == [ZONES[0]] * 2
    queue.release()
    assert queue.site.leftovers() == []


def test_release_outlasts_the_limit_on_deletes_and_spares_strangers(queue):
    cloud = queue.site.cloud
    theirs = labels.lease_labels(replace(queue.lease, owner="theirs"))
    broken = labels.lease_labels(new_lease()) | {labels.EXPIRES: "soon"}
    strangers = [cloud.add_strangers(each) for each in ({}, theirs, broken)]
    queue.provider.acquire(queue.lease)
    cloud.fail_next("DeleteQueuedResource", StatusCode.RESOURCE_EXHAUSTED, times=3)
    queue.release()
    assert queue.site.leftovers() == strangers
    assert queue.provider.held("ours") == []


def test_a_zone_that_cannot_be_listed_is_not_taken_for_empty(queue):
    queue.site.cloud.quota[ZONES[0]] = 0
    queue.provider.acquire(queue.lease)
    queue.site.cloud.unreachable_zones.add(ZONES[0])
    with pytest.raises(UnreachableError, match=ZONES[0]):
        queue.provider.release(queue.lease)
    assert {entry.state for entry in queue.site.cloud.entries.values()} == {State.DELETING}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"project": "other"}, "Permission denied"),
        ({"runtime_version": "nonsense"}, "invalid runtime_version"),
        ({"key_file": "/no/key"}, "cannot read the key file"),
    ],
)
def test_bad_settings_are_usage_errors_and_create_nothing(queue, settings, message):
    queue.pool = queue.site.pool(**settings)
    with pytest.raises(UsageError, match=message):
        queue.acquire()
    assert queue.site.cloud.created == []


@pytest.mark.full
def test_the_next_zone_serves_when_one_has_room_for_only_half_a_pair(driver):
    driver.site.cloud.capacity[ZONES[0]] = 1
    acquisition = driver.acquire()
    assert (acquisition.detail, acquisition.chips) == (f"two v6e-4 VMs in {ZONES[1]}", 8)
    assert all(ZONES[1] in name for name in driver.site.cloud.entries)


@pytest.mark.full
def test_after_preemption_the_survivor_is_read_and_new_vms_serve(driver):
    driver.acquire()
    for role in ("sender", "receiver"):
        driver.measuring("stay", role)
    driver.site.cloud.preempt("sender")
    for call in (lambda: driver.status("stay"), driver.acquire):
        with pytest.raises(HostLostError, match="was pre-empted"):
            call()
    for role in ("sender", "receiver"):
        driver.provider.stop(driver.lease, "stay", Member(role))
    assert driver.report("stay", "receiver")["version"] == "0.0"
    driver.release()
    driver.lease = replace(driver.lease, generation=1)
    driver.acquire()
    assert driver.run("ok")["version"] == "0.0"


@pytest.mark.full
def test_a_vm_that_the_api_does_not_vouch_for_is_never_logged_in_to(driver, monkeypatch):
    driver.site.cloud.publishes_host_keys = False
    wait_for(lambda: "no host key" in driver.provider.acquire(driver.lease).detail)
    monkeypatch.setattr(cloud_tpu, "BOOT_TIMEOUT", timedelta(0))
    with pytest.raises(RunError, match="let nobody in"):
        driver.acquire()
    assert all("Accepted" not in (s.folder / "log").read_text() for s in driver.site.sshds)
