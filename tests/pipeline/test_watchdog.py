from datetime import timedelta

import pytest

from raiden_perf.clock import now
from raiden_perf.errors import RunError
from raiden_perf.pipeline import steps
from raiden_perf.providers import open_provider
from raiden_perf.providers.base import Lease
from raiden_perf.providers.local import LocalProvider
from raiden_perf.store.operations import Deployment, LeaseRecord
from tests.pipeline.webhook import SECRET, titles, webhook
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

pytestmark = pytest.mark.full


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


@pytest.mark.parametrize("kind", ["local", "cloud_tpu"])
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


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


@pytest.fixture
def hosts(tmp_path, monkeypatch, hook):
    """A pool, with an owner's label, a destination and a monitor."""
    notifications = {
        "destinations": {"chat": {"url": hook.url}},
        "heartbeat": {"url": hook.ping_url},
    }
    with site("local", tmp_path) as here:
        configure(tmp_path, monkeypatch, extra={"owner": "team", "notifications": notifications})
        yield here


def expired_night(store):
    night = Night().take("lease", "provision")
    with store.write() as connection:
        night.lease().update(connection, expires_at=now())
    return night


def lease_states():
    return [state for (state,) in query("SELECT state FROM leases ORDER BY created_at")]


def hold(hosts, owner, for_s):
    provider = open_provider(hosts.pool())
    assert provider.acquire(Lease("stray", owner, now() + timedelta(seconds=for_s))).ready
    return provider


def fail_with(error):
    def fail(*_):
        raise error

    return fail


def test_closing_a_run_rewrites_the_dashboard_and_is_told(sqlite_store, hosts, hook, home):
    expired_night(sqlite_store)
    (home / "report.html").write_text("all is well")
    assert cli("watchdog").returncode == 0
    assert (home / "report.html").read_text().lower().startswith("<!doctype html>")
    assert titles(hook) == ["Failed night on test"]


@pytest.mark.parametrize("damage", ['settings = \'{"provider": "gone"}\'', "cases = '[{'"])
def test_an_unreadable_row_keeps_no_host_and_ends_no_pass(damage, sqlite_store, hosts, hook):
    damaged = expired_night(sqlite_store)
    later = Night().take("lease")
    with sqlite_store.write() as connection:
        later.lease().update(connection, expires_at=now())
        connection.exec_driver_sql(
            f"UPDATE assignments SET {damage} WHERE run_id = '{damaged.run_id}'"
        )
    done = cli("watchdog")
    assert (done.returncode, damaged.run_id in done.stderr) == (3, True)
    assert (lease_states(), hosts.leftovers()) == (["released"] * 2, [])
    assert query(f"SELECT exit_status FROM runs WHERE id = '{later.run_id}'") == [(3,)]
    assert "The watchdog has trouble with its work" in titles(hook)
    assert hook.pings == 0


def test_a_crash_while_collecting_keeps_no_host(sqlite_store, hosts, monkeypatch):
    expired_night(sqlite_store)
    monkeypatch.setitem(steps.STEPS, "release", fail_with(KeyError("a bug")))
    done = cli("watchdog")
    assert (done.returncode, "a bug" in done.stderr) == (3, True)
    assert (lease_states(), hosts.leftovers()) == (["released"], [])


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_host_that_cannot_be_deleted_is_told_daily(
    is_recorded, sqlite_store, hosts, hook, monkeypatch
):
    expired_night(sqlite_store) if is_recorded else hold(hosts, "team", -1)
    with monkeypatch.context() as refusing:
        refusing.setattr(LocalProvider, "release", fail_with(RunError("permission denied")))
        for days in (0, 0, 1):
            moment = now().replace(hour=12) + timedelta(days=days)
            refusing.setattr("raiden_perf.notify.messages.now", lambda moment=moment: moment)
            assert cli("watchdog").returncode == 3
    told = [each["message"] for each in hook.messages if "Cannot release" in each["title"]]
    assert ["permission denied" in text for text in told] == [True, True]
    assert (cli("watchdog").returncode, hosts.leftovers()) == (0, [])


@pytest.mark.parametrize(
    ("owner", "for_s", "is_kept"), [("team", -1, False), ("team", 600, True), ("other", -1, True)]
)
def test_without_a_database_it_makes_none_and_sweeps_by_label(
    owner, for_s, is_kept, hosts, hook, home
):
    provider = hold(hosts, owner, for_s)
    for _ in range(2):
        done = cli("watchdog")
        assert (done.returncode, "there is no database" in done.stderr) == (3, True)
    assert bool(provider.held(owner)) == is_kept
    assert list(home.glob("telemetry*")) == []
    assert (titles(hook), hook.pings) == (["The watchdog has trouble with its database"], 0)


def test_it_sweeps_by_label_when_the_database_is_damaged(hosts, home):
    provider = hold(hosts, "team", -1)
    (home / "telemetry.db").write_text("not a database" * 100)
    assert cli("watchdog").returncode == 3
    assert provider.held("team") == []


def test_it_makes_no_tables_in_an_empty_server_database(postgres_url, hosts):
    for _ in range(2):
        assert "there is no database" in cli("watchdog").stderr


def test_hosts_with_the_databases_label_are_found_after_an_owner_is_set(sqlite_store, hosts):
    with sqlite_store.write() as connection:
        earlier = Deployment.ensure(connection).id
    provider = hold(hosts, earlier, -1)
    assert (cli("watchdog").returncode, provider.held(earlier)) == (0, [])


def test_a_mistake_in_the_configuration_is_told_and_loses_no_news(
    sqlite_store, hosts, hook, tmp_path
):
    expired_night(sqlite_store)
    path = tmp_path / "config.toml"
    right = path.read_text()
    path.write_text(f"{right}[shedule]")
    assert [cli("watchdog").returncode for _ in range(2)] == [2, 2]
    assert (titles(hook), hook.pings) == (["The watchdog has trouble with its configuration"], 0)
    path.write_text(right)
    assert cli("watchdog").returncode == 0
    assert (titles(hook)[1:], hook.pings) == (["Failed night on test"], 1)


def test_a_monitor_that_refuses_is_named_without_its_url(sqlite_store, hosts, hook, caplog):
    caplog.set_level("DEBUG")
    hook.status = 404
    done = cli("watchdog")
    assert (done.returncode, "status 404" in done.stderr) == (3, True)
    assert SECRET not in done.stderr + caplog.text
