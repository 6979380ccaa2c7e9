"""What the pipeline may expect of every provider."""

import contextlib
import hashlib
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.builds import Build
from raiden_perf.model.members import RECEIVER, SENDER
from raiden_perf.providers.base import HostLostError
from tests.support.pools import KINDS, site
from tests.support.probe import TOKEN, Driver, new_lease


@pytest.fixture(scope="module", params=KINDS)
def hosts(request, tmp_path_factory):
    """Hosts are slow to set up, so tests share them. Local ones belong to a state folder."""
    if request.param == "local":
        yield None
    else:
        with site(request.param, tmp_path_factory.mktemp(request.param)) as shared:
            yield shared


@pytest.fixture
def driver(hosts, tmp_path):
    with contextlib.nullcontext(hosts) if hosts else site("local", tmp_path) as here:
        driver = Driver(here, tmp_path)
        yield driver
        driver.release()
        assert here.leftovers() == []


def test_planning_creates_nothing(driver):
    plan = " ".join(driver.provider.plan(driver.lease))
    assert "sender" in plan
    assert "receiver" in plan
    assert driver.site.leftovers() == []


def test_the_receiver_reaches_the_sender_at_the_address_given(driver):
    driver.acquire()
    driver.prepare(Driver.INSTALLED)
    driver.start("meet")
    sender = driver.until(lambda status: status.progress, "meet")
    driver.start("meet", "receiver", sender_address=sender.address)
    for role in ("sender", "receiver"):
        status = driver.exited("meet", role)
        assert (status.detail, status.progress.state) == ("exit status 0", "done")
        assert f"probe {role} started" in (driver.fetch("meet", role) / "worker.log").read_text()
    addresses = {driver.report("meet", role)["job"]["address"] for role in ("sender", "receiver")}
    if driver.pool.provider == "local":
        assert addresses == {"127.0.0.1"}
    else:
        assert len(addresses) == 2


def test_the_token_arrives_on_stdin_and_nowhere_else(driver):
    driver.acquire()
    driver.measuring("stay")
    report = driver.report("stay")
    assert report["token_sha256"] == hashlib.sha256(TOKEN.encode()).hexdigest()
    assert report["variables"] == {"PROBE_TEXT": driver.pool.env["PROBE_TEXT"]}
    assert all(TOKEN not in " ".join(process.cmdline()) for process in driver.site.processes())
    folders = [driver.fetch("stay"), *driver.site.work_dirs]
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert all(TOKEN.encode() not in path.read_bytes() for path in files)
    assert json.loads((driver.fetch("stay") / "build.json").read_text())["build"] == "installed"


def test_every_call_can_be_repeated(driver):
    assert driver.acquire() == driver.acquire()
    assert driver.status("stay").process == "absent"
    driver.provider.stop(driver.lease, "stay", SENDER)
    assert list(driver.fetch("stay").glob("*")) == []
    driver.measuring("stay")
    processes = driver.site.processes()
    driver.start("stay")
    assert driver.site.processes() == processes
    for _ in range(2):
        driver.provider.stop(driver.lease, "stay", SENDER)
        driver.start("stay")
        assert driver.status("stay").process == "exited"
    assert (driver.fetch("stay") / "worker.log").read_text().count("started") == 1
    driver.release()


def test_a_failed_worker_leaves_its_status_log_and_results(driver):
    driver.acquire()
    driver.start("fail")
    assert driver.exited("fail").detail == "exit status 1"
    assert "probe failed on purpose" in (driver.fetch("fail") / "worker.log").read_text()
    assert driver.report("fail")["filler"] == hashlib.shake_128(b"").hexdigest(40_000)


def test_a_killed_worker_is_named_so_and_its_children_end(driver):
    driver.acquire()
    driver.measuring("stay")
    worker = driver.site.worker("stay", "sender")
    (child,) = worker.children()
    worker.kill()
    status = driver.exited("stay")
    assert (status.detail, status.progress.cases_done) == ("killed by SIGKILL", 1)
    assert child not in driver.site.processes()
    assert driver.report("stay")["version"] == "0.0"


def test_stop_ends_a_frozen_worker_and_keeps_its_files(driver):
    driver.acquire()
    driver.measuring("stay", "receiver")
    worker = driver.site.worker("stay", "receiver")
    family = {worker, *worker.children()}
    worker.suspend()
    driver.provider.stop(driver.lease, "stay", RECEIVER)
    assert family.isdisjoint(driver.site.processes())
    status = driver.status("stay", "receiver")
    assert (status.process, status.detail) == ("exited", "stopped")
    assert driver.report("stay", "receiver")["version"] == "0.0"


def test_two_runs_never_hold_one_host_at_once(driver):
    driver.acquire()
    second = new_lease(owner="theirs")
    for _ in range(4):
        assert not driver.provider.acquire(second).ready
    assert driver.provider.acquire(driver.lease).ready
    driver.release()
    driver.acquire(second)
    driver.release(second)


def test_held_finds_only_our_own_leases_and_release_takes_only_those(driver):
    assert driver.provider.held("ours") == []
    driver.acquire()
    assert driver.provider.held("ours") == [driver.lease]
    assert driver.provider.held("theirs") == []
    driver.release(replace(driver.lease, owner="theirs"))
    assert driver.provider.held("ours") == [driver.lease]
    driver.release(replace(driver.lease, generation=3))
    assert driver.provider.held("ours") == []


def test_nothing_starts_on_hosts_that_were_released(driver):
    driver.acquire()
    driver.release()
    with pytest.raises(HostLostError):
        driver.start("stay")


def test_a_build_of_the_wrong_kind_is_refused(driver):
    driver.acquire()
    kind = "wheel" if driver.pool.provider == "kubernetes" else "image"
    with pytest.raises(UsageError, match=r"build b1 .*image"):
        driver.prepare(Build(id="b1", kind=kind, source="x"))


@pytest.mark.full
def test_a_worker_ends_with_its_lease_though_nobody_stops_it(driver):
    driver.acquire()
    # A loaded machine needs longer to start it before the lease ends.
    for seconds in (3, 12, 48):
        expires_at = datetime.now(UTC) + timedelta(seconds=seconds)
        driver.lease = replace(driver.lease, expires_at=expires_at)
        driver.acquire()
        with contextlib.suppress(RunError):
            driver.start("stay")
            break
    assert driver.exited("stay").detail == "its lease expired"
    assert all("raiden_perf.bench.worker" not in p.cmdline() for p in driver.site.processes())
