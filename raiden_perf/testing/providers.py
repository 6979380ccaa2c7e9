"""What the pipeline may expect of every provider, as tests for pytest.

Subclass `ProviderContract` under a name that begins with `Test`, and give it a fixture `site`
that is a `Site` of your hosts.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.members import ROLES
from raiden_perf.providers.agent.tpu_logs import TPU_LOG_DIR
from raiden_perf.providers.base import HostLostError
from raiden_perf.testing.provider_driver import TOKEN, Driver, Site, new_lease

__all__ = ["ProviderContract", "Site"]


class ProviderContract:
    @pytest.fixture
    def driver(self, site: Site, tmp_path: Path) -> Iterator[Driver]:
        driver = Driver(site, tmp_path)
        yield driver
        driver.release()
        assert site.leftovers() == []

    def test_planning_creates_nothing(self, driver: Driver) -> None:
        plan = " ".join(driver.provider.plan(driver.lease))
        assert "sender" in plan
        assert "receiver" in plan
        assert driver.site.leftovers() == []

    def test_the_receiver_reaches_the_sender_at_the_address_given(self, driver: Driver) -> None:
        driver.acquire()
        driver.prepare(Driver.INSTALLED)
        driver.start("meet")
        sender = driver.until(lambda status: status.progress, "meet")
        driver.start("meet", "receiver", sender_address=sender.address)
        for role in ROLES:
            status = driver.exited("meet", role)
            assert status.progress
            assert (status.detail, status.progress.state) == ("exit status 0", "done")
            assert (
                f"probe {role} started" in (driver.fetch("meet", role) / "worker.log").read_text()
            )
        addresses = {driver.report("meet", role)["job"]["address"] for role in ROLES}
        if driver.pool.is_this_machine:
            assert addresses == {"127.0.0.1"}
        else:
            assert len(addresses) == 2

    def test_the_token_arrives_on_stdin_and_nowhere_else(self, driver: Driver) -> None:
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

    def test_every_call_can_be_repeated(self, driver: Driver) -> None:
        assert driver.acquire() == driver.acquire()
        assert driver.status("stay").process == "absent"
        driver.stop("stay")
        assert list(driver.fetch("stay").glob("*")) == []
        driver.measuring("stay")
        processes = driver.site.processes()
        driver.start("stay")
        assert driver.site.processes() == processes
        for _ in range(2):
            driver.stop("stay")
            driver.start("stay")
            assert driver.status("stay").process == "exited"
        assert (driver.fetch("stay") / "worker.log").read_text().count("started") == 1
        driver.release()

    def test_a_failed_worker_leaves_its_status_log_and_results(self, driver: Driver) -> None:
        driver.acquire()
        driver.start("fail")
        assert driver.exited("fail").detail == "exit status 1"
        assert "probe failed on purpose" in (driver.fetch("fail") / "worker.log").read_text()
        assert driver.report("fail")["filler"] == hashlib.shake_128(b"").hexdigest(40_000)

    def test_the_end_of_libtpus_log_is_fetched_once_the_worker_has_ended(
        self, driver: Driver
    ) -> None:
        driver.acquire()
        driver.measuring("stay-libtpu")
        # Fetching it all along would load the link that is being measured.
        assert not (driver.fetch("stay-libtpu") / TPU_LOG_DIR).exists()
        driver.stop("stay-libtpu")
        (log,) = (driver.fetch("stay-libtpu") / TPU_LOG_DIR).iterdir()
        assert log.read_text().endswith("chip 0 is wedged\n")
        assert log.stat().st_size < 1 << 20

    def test_a_killed_worker_is_named_so_and_its_children_end(self, driver: Driver) -> None:
        driver.acquire()
        driver.measuring("stay")
        worker = driver.site.worker("stay", "sender")
        (child,) = worker.children()
        worker.kill()
        status = driver.exited("stay")
        assert status.progress
        assert (status.detail, status.progress.cases_done) == ("killed by SIGKILL", 1)
        assert child not in driver.site.processes()
        assert driver.report("stay")["version"] == "0.0"

    def test_stop_ends_a_frozen_worker_and_keeps_its_files(self, driver: Driver) -> None:
        driver.acquire()
        driver.measuring("stay", "receiver")
        worker = driver.site.worker("stay", "receiver")
        family = {worker, *worker.children()}
        worker.suspend()
        driver.stop("stay", "receiver")
        assert family.isdisjoint(driver.site.processes())
        status = driver.status("stay", "receiver")
        assert (status.process, status.detail) == ("exited", "stopped")
        assert driver.report("stay", "receiver")["version"] == "0.0"

    def test_two_runs_never_hold_one_host_at_once(self, driver: Driver) -> None:
        driver.acquire()
        second = new_lease(owner="theirs")
        for _ in range(4):
            assert not driver.provider.acquire(second).ready
        assert driver.provider.acquire(driver.lease).ready
        driver.release()
        driver.acquire(second)
        driver.release(second)

    def test_held_finds_only_our_own_leases_and_release_takes_only_those(
        self, driver: Driver
    ) -> None:
        assert driver.provider.held("ours") == []
        driver.acquire()
        assert driver.provider.held("ours") == [driver.lease]
        assert driver.provider.held("theirs") == []
        driver.release(replace(driver.lease, owner="theirs"))
        assert driver.provider.held("ours") == [driver.lease]
        driver.release(replace(driver.lease, generation=3))
        assert driver.provider.held("ours") == []

    def test_nothing_starts_on_hosts_that_were_released(self, driver: Driver) -> None:
        driver.acquire()
        driver.release()
        with pytest.raises(HostLostError):
            driver.start("stay")

    def test_a_build_of_the_wrong_kind_is_refused(self, driver: Driver) -> None:
        driver.acquire()
        with pytest.raises(UsageError, match=f"build {driver.site.unsupported_build.id} "):
            driver.prepare(driver.site.unsupported_build)

    def test_a_worker_ends_with_its_lease_though_nobody_stops_it(self, driver: Driver) -> None:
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
