from datetime import timedelta

import pytest

from raiden_perf.clock import now
from raiden_perf.providers import open_provider
from raiden_perf.providers.base import Lease
from raiden_perf.store.operations import Deployment, LeaseRecord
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
from tests.support.telemetry import result, store_night
from tests.support.waiting import wait_for


def test_a_live_run_is_left_alone_and_an_expired_one_is_rescued(
    sqlite_store, tmp_path, monkeypatch
):
    with site("local", tmp_path) as hosts:
        configure(tmp_path, monkeypatch, [QUICK_CASE, ENDLESS_CASE])
        night = Night().start()
        done = cli("watchdog")
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        assert night.lease().state == "held"

        with sqlite_store.write() as connection:
            LeaseRecord.read(connection)[0].update(connection, expires_at=now())
        assert cli("watchdog").returncode == 0
        assert hosts.leftovers() == []
    assert statuses() == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "missing")]
    [run] = query("SELECT exit_status, cause FROM runs")
    assert (run.exit_status, "lease expired" in run.cause) == (3, True)
    assert night.logs() == ["receiver", "sender"]


@pytest.mark.parametrize("kind", ["local", pytest.param("cloud_tpu", marks=pytest.mark.full)])
@pytest.mark.parametrize("is_ours", [True, False], ids=["ours", "another's"])
def test_only_our_own_strays_are_released(kind, is_ours, sqlite_store, tmp_path, monkeypatch):
    with sqlite_store.write() as connection:
        owner = Deployment.ensure(connection).id if is_ours else "other"
    with site(kind, tmp_path) as hosts:
        configure(tmp_path, monkeypatch, **hosts.settings)
        provider = open_provider(hosts.pool())
        provider.acquire(Lease("stray", owner, now() - timedelta(seconds=1)))
        assert provider.held(owner)
        assert cli("watchdog").returncode == 0
        if is_ours:
            wait_for(lambda: cli("watchdog") and not provider.held(owner), "the release")
        assert bool(provider.held(owner)) != is_ours


def test_a_pool_without_fresh_data_is_reported_once(sqlite_store, tmp_path, monkeypatch):
    configure(tmp_path, monkeypatch)
    store_night(sqlite_store, 0, [result()], pool="test")
    for _ in range(2):
        done = cli("watchdog")
        assert done.returncode == 3
        assert "test: no fresh data since 2025-01-01" in done.stderr
    assert len(query("SELECT * FROM events")) == 1


def test_a_broken_configuration_keeps_no_host(sqlite_store, tmp_path, monkeypatch):
    with site("local", tmp_path) as hosts:
        path = configure(tmp_path, monkeypatch)
        night = Night().take("lease", "provision")
        with sqlite_store.write() as connection:
            night.lease().update(connection, expires_at=now())
        path.write_text("[shedule]")
        done = cli("watchdog")
        assert (done.returncode, "shedule" in done.stderr) == (2, True)
        assert (night.lease().state, hosts.leftovers()) == ("released", [])
