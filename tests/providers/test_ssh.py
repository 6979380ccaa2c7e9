import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from raiden_perf import __version__
from raiden_perf.errors import RunError, UsageError
from raiden_perf.providers import open_provider
from raiden_perf.providers.base import UnreachableError
from tests.support.pools import site
from tests.support.probe import Driver, new_lease, wheel_build
from tests.support.sshd import make_key
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full


@pytest.fixture
def driver(tmp_path, monkeypatch):
    # Only keys that the test made may be offered.
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with site("ssh", tmp_path) as hosts:
        yield Driver(hosts, tmp_path)


def test_a_worker_goes_on_while_ssh_is_down(driver):
    driver.acquire()
    driver.measuring("stay")
    worker = driver.site.worker("stay", "sender")
    sshd = driver.site.sshds[0]
    sshd.drop()
    with pytest.raises(UnreachableError, match=f"SSH to {sshd.address} failed"):
        driver.status("stay")
    sshd.restore()
    assert driver.status("stay").process == "running"
    assert driver.site.worker("stay", "sender") == worker


def test_an_install_goes_on_while_ssh_is_down(driver, tmp_path):
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    driver.pool = driver.site.pool(setup=f"cat {gate}", work_dir="~/it's a $folder")
    driver.acquire()
    driver.start("ok", build=wheel_build(tmp_path))
    assert driver.status("ok").process == "starting"
    sshd = driver.site.sshds[0]
    sshd.drop()
    gate.write_text("go")
    wait_for(lambda: list((sshd.home / "it's a $folder").glob("leases/*/*/results/*.json")))
    sshd.restore()
    assert driver.report("ok")["version"] == "7.0"


def test_one_silent_host_does_not_keep_the_other(driver):
    driver.acquire()
    for silent, other in (driver.site.sshds, driver.site.sshds[::-1]):
        driver.acquire()
        silent.drop()
        with pytest.raises(UnreachableError):
            driver.provider.release(driver.lease)
        assert list(other.home.glob(".raiden-perf/leases/*")) == []
        silent.restore()


def test_a_run_that_waits_for_one_host_does_not_keep_the_other(driver):
    for side, index in (("sender", 0), ("receiver", 1)):
        one = driver.site.settings[side]
        other_pool, lease = open_provider(driver.site.pool(sender=one, receiver=one)), new_lease()
        assert other_pool.acquire(lease).ready
        waiting = driver.provider.acquire(driver.lease)
        assert not waiting.ready
        assert f"{driver.site.sshds[index].address} is held by lease {lease.id}" in waiting.detail
        assert driver.provider.held("ours") == [lease]
        other_pool.release(lease)


def test_the_real_worker_is_installed_on_first_use_and_measures(driver):
    driver.pool = driver.site.pool(install_worker=True, setup="echo ran >> ~/setups")
    driver.acquire()
    driver.prepare(Driver.INSTALLED)
    driver.start("check", preflight=True)
    driver.start("check", "receiver", preflight=True, sender_address=driver.status("check").address)
    for role, sshd in zip(("sender", "receiver"), driver.site.sshds, strict=True):
        status = driver.exited("check", role)
        assert (status.progress.state, status.progress.error) == ("done", "")
        record = json.loads((driver.fetch("check", role) / "build.json").read_text())
        assert record["packages"] == {"raiden_perf": __version__}
        assert Path(record["python"]).is_relative_to(sshd.home)
        assert (sshd.home / "setups").read_text() == "ran\n"


def test_a_failed_setup_says_why_and_is_tried_again(driver):
    driver.pool = driver.site.pool(setup="test -e ~/fixed || { echo no compiler >&2; exit 4; }")
    driver.acquire()
    with pytest.raises(RunError, match="the pool's setup failed: no compiler"):
        driver.prepare(Driver.INSTALLED)
    for sshd in driver.site.sshds:
        (sshd.home / "fixed").touch()
    driver.prepare(Driver.INSTALLED)


def test_an_unknown_or_changed_host_key_is_refused_before_any_login(driver, tmp_path):
    known_hosts = Path(driver.pool.known_hosts_file)
    known_hosts.write_text("")
    with pytest.raises(UsageError, match=r"has no key for .*ssh-keyscan"):
        driver.acquire()
    for kind in ("ed25519", "ecdsa"):
        other = make_key(tmp_path / kind, kind)
        known_hosts.write_text("".join(f"{s.address} {other}\n" for s in driver.site.sshds))
        with pytest.raises(UsageError, match="not the known one"):
            driver.acquire()
    assert all("Accepted" not in (s.folder / "log").read_text() for s in driver.site.sshds)


def test_refused_or_absent_credentials_are_not_taken_for_an_outage(driver, tmp_path):
    make_key(tmp_path / "other")
    for key_file in (str(tmp_path / "other"), None):
        with pytest.raises(UsageError, match="refused the login"):
            open_provider(driver.site.pool(key_file=key_file)).acquire(driver.lease)


def test_the_key_may_be_in_an_agent(driver, monkeypatch):
    address = driver.folder / "agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
            subprocess.run(["ssh-add", "-q", driver.pool.key_file], check=True)
            assert open_provider(driver.site.pool(key_file=None)).acquire(driver.lease).ready
        finally:
            agent.kill()


def test_the_key_may_be_in_airflows_database_even_outside_a_task(driver, tmp_path):
    public_key = make_key(tmp_path / "locked", "rsa", passphrase="open sesame")
    for sshd in driver.site.sshds:
        sshd.authorized_keys.write_text(public_key)
    extra = {
        "private_key": (tmp_path / "locked").read_text(),
        "private_key_passphrase": "open sesame",
    }
    code = """if True:
        import sys
        from airflow import settings
        from airflow.models import Connection
        from airflow.models.team import Team
        from raiden_perf.providers.ssh import SshPool
        from raiden_perf.providers import open_provider

        pool = SshPool.model_validate_json(sys.argv[1])
        for model in (Team, Connection):
            model.__table__.create(settings.engine)
        with settings.Session() as session:
            session.add(Connection("hosts", "ssh", login=sys.argv[2], extra=sys.stdin.read()))
            session.commit()
        print(open_provider(pool).held("ours"))
        open_provider(pool.model_copy(update={"connection": "absent"})).held("ours")
    """
    pool = driver.site.pool(user=None, key_file=None, connection="hosts")
    done = subprocess.run(
        [sys.executable, "-c", code, pool.model_dump_json(), driver.pool.user],
        env={**os.environ, "AIRFLOW_HOME": str(tmp_path / "airflow")},
        input=json.dumps(extra),
        capture_output=True,
        text=True,
        check=False,
    )
    assert "[]" in done.stdout.splitlines(), done.stderr
    assert "UsageError: there is no Airflow connection 'absent'" in done.stderr
