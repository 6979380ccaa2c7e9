import sys
from dataclasses import replace
from datetime import timedelta

import pytest
from grpc import StatusCode

from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.members import Member
from raiden_perf.providers import labels
from raiden_perf.providers.base import HostLostError, Lease, NoCapacityError, UnreachableError
from raiden_perf.providers.google_cloud import provider as cloud_tpu
from tests.support.cloud_tpu import PROJECT, SETTINGS, ZONES, State, cloud_tpu_service
from tests.support.pools import Site, site
from tests.support.probe import Driver, new_lease
from tests.support.sshd import TUNNEL, Unbooted
from tests.support.waiting import wait_for


@pytest.fixture
def queue(tmp_path):
    """The API alone, with no VM to give until a zone's capacity is raised."""
    with cloud_tpu_service([Unbooted() for _ in range(4)]) as cloud:
        cloud.patience, cloud.capacity = 1, dict.fromkeys(ZONES, 0)
        settings = {**SETTINGS, "endpoint": cloud.endpoint}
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


def test_a_reservation_without_a_name_is_any_reservation(queue):
    queue.pool = queue.site.pool(capacity="reserved")
    queue.provider.acquire(queue.lease)
    names = {request.reservation_name for request in queue.site.cloud.created}
    assert names == {f"projects/{PROJECT}/locations/{ZONES[0]}/reservations/-"}


@pytest.mark.parametrize("when", ["refusals", "late_refusals"])
@pytest.mark.parametrize(
    ("refusal", "error"),
    [
        ((StatusCode.PERMISSION_DENIED, "no permission to submit to this queue"), NoCapacityError),
        ((StatusCode.INVALID_ARGUMENT, "Queueing is not supported"), UsageError),
    ],
)
def test_a_zone_that_refuses_is_passed_over(queue, when, refusal, error):
    getattr(queue.site.cloud, when)[ZONES[0]] = refusal
    assert f"{ZONES[0]}: {refusal[1]}" in queue.provider.acquire(queue.lease).detail
    assert zones_asked(queue) == [ZONES[1]] * 2
    getattr(queue.site.cloud, when)[ZONES[1]] = refusal
    with pytest.raises(error, match=f"{ZONES[0]}: {refusal[1]}; {ZONES[1]}: {refusal[1]}"):
        queue.provider.acquire(new_lease())


def test_requests_that_come_back_without_labels_are_found_by_name(queue):
    cloud = queue.site.cloud
    cloud.echoes_labels = False
    queue.pool = queue.site.pool(lease_s=7200)
    ours = replace(queue.lease, id="a-g1", generation=2)
    others = [replace(ours, owner="theirs"), replace(ours, id="a-g1-g2")]
    for lease in (ours, *others):
        queue.provider.acquire(lease)
    expires_at = cloud.created[1].create_time + timedelta(hours=2)
    found, _ = sorted(queue.provider.held("ours"), key=lambda lease: lease.id)
    assert found.expires_at == pytest.approx(expires_at, abs=timedelta(minutes=1))
    assert replace(found, expires_at=ours.expires_at) == ours
    queue.release(found)
    kept = {labels.host_name(lease, member) for lease in others for member in lease.members}
    assert {name.rpartition("/")[2] for name in queue.site.leftovers()} == kept


def test_the_boot_limit_counts_from_the_last_vm(queue):
    cloud = queue.site.cloud
    cloud.patience, cloud.capacity[ZONES[0]] = 100, 2
    wait_for(lambda: "to boot" in queue.provider.acquire(queue.lease).detail)
    first, last = (entry.node for entry in cloud.entries.values())
    first.create_time -= timedelta(minutes=30)
    assert "to boot" in queue.provider.acquire(queue.lease).detail
    last.create_time -= timedelta(minutes=16)
    with pytest.raises(RunError, match="let nobody in"):
        queue.provider.acquire(queue.lease)


@pytest.mark.full
def test_a_proxy_is_told_the_vms_name_in_compute_engine(driver):
    record = driver.folder / "told"
    code = f"import sys; open({str(record)!r}, 'w').write(sys.argv[3])\n{TUNNEL}"
    words = [sys.executable, "-Sc", code, "{host}", "{port}", "{project}/{zone}/{instance}"]
    driver.pool = driver.site.pool(proxy_command=words)
    driver.acquire()
    assert record.read_text() == f"{PROJECT}/{ZONES[0]}/t1v-n-0-w-0"


@pytest.mark.full
def test_the_next_zone_serves_when_one_has_room_for_only_half_a_pair(driver):
    driver.site.cloud.capacity[ZONES[0]] = 1
    acquisition = driver.acquire()
    assert (acquisition.detail, acquisition.chips) == (f"2 spot v6e-4 VMs in {ZONES[1]}", 8)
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
