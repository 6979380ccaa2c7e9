"""Each fault ends promptly with its cause, or in a retry; nothing is lost, doubled or left."""

import contextlib
import os
import signal
import subprocess
from datetime import timedelta

import pytest

from raiden_perf.clock import now
from raiden_perf.errors import ExitStatus, RunError
from raiden_perf.pipeline.context import PoolRun
from raiden_perf.providers.base import ServiceUnreachableError
from raiden_perf.providers.local import LocalProvider
from raiden_perf.store import StoreUnreachableError
from tests.support.cli import cli
from tests.support.needs import missing
from tests.support.pipeline import (
    ENDLESS_CASE,
    ENDLESS_NAME,
    QUICK_CASE,
    QUICK_NAME,
    Night,
    configure,
    hasten,
    query,
    running_first,
    statuses,
)
from tests.support.pools import site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full

BOTH_SIDES = ["receiver", "sender"]
DIE_ON_8_KIB_BLOCKS = """
import os, signal
from raiden_perf import _native

verify = _native.verify_pattern

def die_or_verify(cache, *args, **kwargs):
    if cache.block_bytes == 8192:
        os.kill(os.getpid(), signal.SIGKILL)
    return verify(cache, *args, **kwargs)

_native.verify_pattern = die_or_verify
"""


@pytest.fixture
def pool_on(tmp_path, monkeypatch, sqlite_store):
    """Set up hosts and a pool on them; afterwards, nothing may be running or leased."""
    with contextlib.ExitStack() as stack:
        sites = []

        def make(kind, cases=(QUICK_CASE, ENDLESS_CASE), **settings):
            sites.append(stack.enter_context(site(kind, tmp_path)))
            configure(tmp_path, monkeypatch, cases, **sites[0].settings | settings)
            return sites[0]

        yield make
        wait_for(lambda: sites[0].leftovers() == [], "the hosts to be clean", timeout_s=30)
        assert query("SELECT id FROM leases WHERE state != 'released'") == []


def assert_mended(night, outcome, cause):
    first, second = night.attempts()
    assert cause in first.cause
    assert (outcome.status, second.cause) == (ExitStatus.OK, "")
    assert statuses() == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "ok")]
    assert night.logs(attempt=2) == BOTH_SIDES


def assert_failed(night, outcome, cause):
    assert outcome.status == ExitStatus.FAILED
    assert cause in outcome.cause
    assert statuses() == [(QUICK_NAME, "ok"), (ENDLESS_NAME, "missing")]
    assert night.logs() == BOTH_SIDES


def test_a_killed_sender_is_retried_as_a_pair_on_the_cases_left(pool_on):
    hosts = pool_on("local")
    night = Night().start()
    hasten()
    hosts.worker(night.attempts()[0].id, "sender").kill()
    assert_mended(night, night.finish(), "the sender died")
    assert [attempt.failure_kind for attempt in night.attempts()] == ["crashed", None]
    assert [case.name for case in night.attempts()[1].cases] == [ENDLESS_NAME]
    assert night.logs(attempt=1) == BOTH_SIDES


def test_a_case_that_always_kills_its_worker_costs_no_other_case(pool_on, tmp_path):
    deadly = QUICK_CASE | {"block_size": 8192}
    pool_on("local", [deadly, QUICK_CASE], env=running_first(tmp_path, DIE_ON_8_KIB_BLOCKS))
    outcome = Night().finish()
    assert outcome.status == ExitStatus.FAILED
    assert "killed by SIGKILL" in outcome.cause
    assert statuses() == [(QUICK_NAME, "ok"), ("8KiBx4-L1-P1", "missing")]


def test_a_killed_receiver_fails_the_night_when_no_attempt_is_left(pool_on):
    hosts = pool_on("local", attempts=1)
    night = Night().start()
    hosts.worker(night.attempts()[0].id, "receiver").kill()
    assert_failed(night, night.finish(), f"the receiver died during h2h/{ENDLESS_NAME}")
    assert query("SELECT failure_kind FROM assignments") == [("crashed",)]


def test_a_frozen_peer_ends_the_attempt(pool_on):
    hosts = pool_on("local", attempts=1, peer_timeout_s=5)
    night = Night().start()
    os.killpg(os.getpgid(hosts.worker(night.attempts()[0].id, "sender").pid), signal.SIGSTOP)
    outcome = night.finish()
    assert_failed(night, outcome, "the receiver failed")
    assert "sender" in outcome.cause


def test_a_cut_link_ends_the_attempt(pool_on):
    hosts = pool_on("ssh", attempts=1, peer_timeout_s=5)
    night = Night().start()
    hosts.network.cut()
    outcome = night.finish()
    assert_failed(night, outcome, "failed: ")
    assert any(host.addresses[0] in outcome.cause for host in hosts.network.hosts)


def test_the_workers_go_on_while_ssh_is_down(pool_on):
    hosts = pool_on("ssh", [QUICK_CASE])
    night = Night().take(*Night.WORK[:-1])
    hosts.sshds[1].drop()
    assert "trying again" in night.poke("await_pair").detail
    wait_for(lambda: list(hosts.work_dirs[1].rglob("*measure*/results/0*.json")), "a result")
    hosts.sshds[1].restore()
    assert night.finish().status == ExitStatus.OK
    assert (len(night.attempts()), statuses()) == (1, [(QUICK_NAME, "ok")])
    assert night.logs() == BOTH_SIDES


def test_a_host_that_stays_silent_fails_the_night_until_the_watchdog_reaches_it(pool_on):
    hosts = pool_on("ssh", peer_timeout_s=5)
    night = Night().start()
    hosts.sshds[1].drop()
    outcome = night.finish()
    assert outcome.status == ExitStatus.FAILED
    assert hosts.sshds[1].address in outcome.cause
    assert "is not released" in outcome.cause
    hosts.sshds[1].restore()
    assert cli("watchdog").returncode == 0
    assert_failed(night, outcome, "is not released")


@pytest.mark.parametrize(("minutes", "is_over"), [(10, False), (20, True)])
def test_a_control_plane_may_be_away_for_minutes(
    minutes, is_over, sqlite_store, tmp_path, monkeypatch
):
    def away(*_):
        raise ServiceUnreachableError("the control plane did not answer")

    configure(tmp_path, monkeypatch, peer_timeout_s=5)
    monkeypatch.setattr(LocalProvider, "acquire", away)
    night = Night().take("lease")
    assert "trying again" in night.poke("provision").detail
    since = now() - timedelta(minutes=minutes)
    PoolRun.load(sqlite_store, night.run_id, night.pool).note(unreachable_since=since)
    with pytest.raises(RunError, match="did not answer") if is_over else contextlib.nullcontext():
        assert "trying again" in night.poke("provision").detail


def test_no_capacity_is_an_outcome_of_its_own(pool_on):
    hosts = pool_on("cloud_tpu", [QUICK_CASE], capacity_timeout_s=2)
    for zone in hosts.settings["zones"]:
        hosts.cloud.capacity[zone] = 0
    outcome = Night().finish()
    assert outcome.status == ExitStatus.FAILED
    assert "no capacity" in outcome.cause
    assert statuses() == [(QUICK_NAME, "missing")]


def test_preempted_hosts_are_provisioned_anew(pool_on):
    hosts = pool_on("cloud_tpu")
    night = Night().start()
    hasten()
    hosts.cloud.preempt()
    assert_mended(night, night.finish(), "pre-empt")
    assert night.attempts()[0].failure_kind == "preempted"
    lease = night.lease()
    assert (lease.generation, lease.chips) == (1, 8)
    assert lease.chip_hours > 8 * (lease.released_at - lease.held_at).total_seconds() / 3600


def test_a_create_whose_reply_is_lost_leaks_nothing(pool_on):
    hosts = pool_on("cloud_tpu", [QUICK_CASE])
    hosts.cloud.lose_next_create_reply()
    night = Night()
    assert night.finish().status == ExitStatus.OK
    assert (night.lease().generation, statuses()) == (0, [(QUICK_NAME, "ok")])


def test_results_wait_for_a_database_that_is_down(pool_on, postgres_url, postgres_server, home):
    pool_on("local", [QUICK_CASE])
    night = Night().take(*Night.WORK[:-1])
    name = postgres_url.rpartition("/")[2]
    postgres_server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    wait_for(lambda: list(home.rglob("*measure*/results/0*.json")), "a result")
    for step in ("await_pair", "ingest", "release"):
        with pytest.raises(StoreUnreachableError, match=f"cannot use the database .*{name}"):
            night.poke(step)
    postgres_server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert night.finish().status == ExitStatus.OK
    assert (statuses(), night.logs()) == ([(QUICK_NAME, "ok")], BOTH_SIDES)


@pytest.fixture
def small_disk(home):
    folder = home / "workers"
    folder.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]).returncode:
        missing("the right to mount")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_is_named(small_disk, pool_on):
    pool_on("local", attempts=1)
    night = Night().start()
    with contextlib.suppress(OSError), (small_disk / "filler").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    assert_failed(night, night.finish(), "disk")


@pytest.mark.parametrize("kind", ["local", "ssh"])
def test_two_runs_take_turns_on_the_hosts(pool_on, kind):
    pool_on(kind, [QUICK_CASE])
    first, second = Night().take("lease", "provision"), Night().take("lease")
    assert "waiting for hosts" in second.poke("provision").detail
    assert [first.finish().status, second.finish().status] == [ExitStatus.OK] * 2
    assert second.lease().held_at > first.attempts()[-1].ended_at
    assert statuses() == [(QUICK_NAME, "ok")] * 2
