"""What a night will cost, what it did cost, and the cap on that."""

import re
from datetime import timedelta

import pytest

from raiden_perf.errors import ExitStatus
from raiden_perf.pipeline import closing
from raiden_perf.providers.base import Acquisition
from raiden_perf.providers.local import LocalPool, LocalProvider
from raiden_perf.store.operations import LeaseRecord
from tests.support import cloud_tpu
from tests.support.cli import cli
from tests.support.pipeline import (
    ENDLESS_CASE,
    ENDLESS_NAME,
    QUICK_CASE,
    QUICK_NAME,
    Night,
    configure,
    query,
    statuses,
)
from tests.support.pools import site
from tests.support.sites import Site
from tests.support.sshd import Unbooted
from tests.support.waiting import wait_for

#: Two v6e-4 VMs. A dry run must not contact the endpoint, where nothing listens.
CLOUD = {**cloud_tpu.SETTINGS, "endpoint": "127.0.0.1:1"}


def lasting(budget_s):
    return QUICK_CASE | {"sampling": {"budget_s": budget_s}}


def estimate():
    done = cli("nightly", "--dry-run")
    assert done.returncode == 0, done.stderr
    return re.search(r"Estimate: about (.*)", done.stdout)[1]


def pass_time(store, night, minutes):
    """For the bill."""
    lease = night.lease()
    with store.write() as connection:
        lease.update(connection, held_at=lease.held_at - timedelta(minutes=minutes))


@pytest.fixture
def local_chips(monkeypatch):
    """This machine counts as eight chips."""
    acquire = LocalProvider.acquire

    def with_chips(provider, lease):
        got = acquire(provider, lease)
        return Acquisition(got.ready, got.detail, 8)

    monkeypatch.setattr(LocalPool, "chips", 8)
    monkeypatch.setattr(LocalProvider, "acquire", with_chips)


def test_a_first_night_is_estimated_from_its_suite(tmp_path, monkeypatch, home):
    configure(tmp_path, monkeypatch, [lasting(1200)], **CLOUD)
    assert re.match(r"30 min and 4\.0\d chip-hours on 8 chips, roughly", estimate())
    configure(tmp_path, monkeypatch, [lasting(1200)])
    assert re.match(r"20 min, roughly", estimate())
    assert not home.exists()


def test_later_nights_are_estimated_from_those_like_them(sqlite_store, tmp_path, monkeypatch):
    nights = Site(sqlite_store, tmp_path, monkeypatch, cases=[lasting(600)])
    for minutes in (20, 30, 90):
        run_id = nights.night(reported=False)
        with sqlite_store.write() as connection:
            [lease] = LeaseRecord.read(connection, run_id=run_id)
            lease.update(connection, held_at=lease.released_at - timedelta(minutes=minutes))
    nights.measure = lambda *_: None
    nights.night(reported=False)
    assert estimate() == "30 min, from the pool's history (3 nights)"
    for budget_s, start in ((900, "45 min, from the pool's history"), (60, "7")):
        configure(tmp_path, monkeypatch, [lasting(budget_s)], pools={"a": {}})
        assert estimate().startswith(start)
    assert "roughly" in estimate()


def test_a_night_over_its_cap_leases_nothing(sqlite_store, tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, [lasting(1200)], max_chip_hours=4, **CLOUD)
    done = cli("nightly", "--dry-run")
    assert (done.returncode, "may use 4 chip-hours" in done.stderr) == (2, True)
    outcome = Night().finish()
    assert (outcome.status, "may use 4 chip-hours" in outcome.cause) == (ExitStatus.FAILED, True)
    assert query("SELECT id FROM leases") == []


@pytest.mark.parametrize("cap", [0, -1, "1", 1])
def test_a_cap_that_could_not_hold_is_refused(cap, tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch, max_chip_hours=cap)
    done = cli("nightly", "--dry-run")
    assert (done.returncode, "max_chip_hours" in done.stderr) == (2, True)


@pytest.mark.parametrize("stopper", ["step", pytest.param("watchdog", marks=pytest.mark.full)])
@pytest.mark.full
def test_a_night_that_reaches_its_cap_is_stopped(
    stopper, local_chips, sqlite_store, tmp_path, monkeypatch
):
    with site("local", tmp_path) as hosts:
        configure(tmp_path, monkeypatch, [QUICK_CASE, ENDLESS_CASE], max_chip_hours=10**6)
        night = Night().start()
        pass_time(sqlite_store, night, 60 * 10**6 / 8 - 10)
        assert night.poke("await_pair")
        pass_time(sqlite_store, night, 10)
        if stopper == "watchdog":
            assert cli("watchdog").returncode == 0
        outcome = night.finish() if stopper == "step" else closing.gate(night.run_id)
        assert hosts.leftovers() == []
    assert (outcome.status, "at its cap of" in outcome.cause) == (ExitStatus.FAILED, True)
    assert statuses() == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "missing")]


def test_the_first_vm_is_on_the_bill_while_the_second_is_awaited(
    sqlite_store, tmp_path, monkeypatch
):
    with cloud_tpu.cloud_tpu_service([Unbooted() for _ in range(2)]) as cloud:
        zone = cloud_tpu.ZONES[0]
        cloud.patience, cloud.capacity[zone] = 1000, 1
        configure(tmp_path, monkeypatch, **CLOUD | {"endpoint": cloud.endpoint})
        night = Night().take("lease")
        for chips, minutes in ((4, 30), (8, 15)):
            cloud.capacity[zone] = chips // 4
            wait_for(lambda n=chips: night.poke("provision") and night.lease().chips == n, "a VM")
            pass_time(sqlite_store, night, minutes)
        night.take("release")
        assert cloud.leftovers() == []
    assert query("SELECT chip_hours FROM v_runs") == [(pytest.approx(4 * 0.5 + 8 * 0.25, 0.05),)]
