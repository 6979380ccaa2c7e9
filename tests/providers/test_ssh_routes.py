"""Jump hosts, proxies and OpenSSH's configuration."""

import sys

import psutil
import pytest

from raiden_perf.errors import UsageError
from raiden_perf.providers.base import UnreachableError
from raiden_perf.providers.ssh import SshPool
from raiden_perf.providers.ssh.routes import find_route
from tests.support.namespaces import system_tool
from tests.support.pools import site
from tests.support.probe import Driver, wheel_build
from tests.support.sshd import TUNNEL, make_key

full = pytest.mark.full


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    """The test's own ~/.ssh/config. Only keys that the test made may be offered."""
    system_tool("ssh")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh/config"


@pytest.fixture
def driver(tmp_path):
    with site("ssh", tmp_path) as hosts:
        yield Driver(hosts, tmp_path)


def route_to(host, **settings):
    return find_route(SshPool(frameworks=("numpy",), sender="a", receiver="b", **settings), host)


def hops(route):
    return [*hops(route.jump), (route.user, route.host, route.port)] if route else []


def test_the_configuration_is_read_as_openssh_reads_it_and_the_pool_comes_first(config, tmp_path):
    (tmp_path / "lab").write_text("Host tpu-*\n HostName %h.lab\n Port 2200\n User perf\n")
    config.write_text(
        f"Include {tmp_path}/lab\n"
        "Match host *.lab\n ProxyJump me@10.0.0.1:23,gate\n IdentityFile ~/keys/%r@%h\n"
        "Host gate\n HostName fd00::1\n User guard\n"
    )
    route = route_to("tpu-a")
    jumps = [("me", "10.0.0.1", 23), ("guard", "fd00::1", 22)]
    assert hops(route) == [*jumps, ("perf", "tpu-a.lab", 2200)]
    assert route.identity_files == ("~/keys/perf@tpu-a.lab",)
    own = route_to("tpu-a", port=22, user="root", jump_host="gate:24")
    assert hops(own) == [("guard", "fd00::1", 24), ("root", "tpu-a.lab", 22)]
    proxied = route_to("tpu-a", proxy_command=("nc", "{host}", "-p{port}"))
    assert (proxied.jump, proxied.proxy_command) == (None, ("nc", "tpu-a.lab", "-p2200"))
    assert hops(route_to("tpu-a", ssh_config_file="")) == [(None, "tpu-a", 22)]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("Prot 22", {}, "cannot use .*config: .*line 1: Bad configuration option: prot"),
        ("Host a\n ProxyJump b\nHost b\n ProxyJump a", {}, "do they form a loop"),
        ("IdentityFile /keys/%C", {}, "holds %C"),
        ("", {"jump_host": "gate:99999"}, "cannot read the jump host 'gate:99999'"),
        ("", {"ssh_config_file": "/no/config"}, "cannot use /no/config"),
    ],
)
def test_a_route_that_cannot_be_used_is_named(config, text, settings, message):
    config.write_text(text)
    with pytest.raises(UsageError, match=message):
        route_to("a", **settings)


def test_openssh_is_needed_only_where_there_is_a_configuration(config, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert route_to("a").name == "a"
    config.touch()
    with pytest.raises(UsageError, match="takes OpenSSH's client"):
        route_to("a")


def behind_the_sender(driver, **settings):
    """A pool of the receiver's host alone. The sender's host is the way to it."""
    gate, hidden = driver.site.sshds
    settings = {"sender": hidden.address, "receiver": hidden.address, **settings}
    driver.pool = driver.site.pool(env=driver.pool.env, **settings)
    return gate, hidden


@full
def test_a_build_is_sent_and_run_through_a_jump_host(driver, tmp_path):
    gate, hidden = behind_the_sender(driver, jump_host=driver.site.sshds[0].address)
    driver.acquire()
    assert driver.run("ok", wheel_build(tmp_path))["version"] == "7.0"
    assert hidden.clients() == {gate.host.addresses[0]}

    hidden.drop()
    with pytest.raises(UnreachableError, match=f"{hidden.address} through {gate.address} failed"):
        driver.status("ok")
    gate.authorized_keys.write_text("")
    with pytest.raises(UsageError, match=f"the jump host {gate.address} refused the login"):
        driver.status("ok")
    (tmp_path / "site/known_hosts").write_text(
        "".join(f"{sshd.address} {hidden.host_key}\n" for sshd in (gate, hidden))
    )
    with pytest.raises(UsageError, match=f"the jump host {gate.address} showed the host key"):
        driver.status("ok")


@full
@pytest.mark.parametrize("way", ["ProxyJump gate", "ProxyCommand ssh -F {config} -W %h:%p gate"])
def test_the_configuration_alone_leads_to_a_host(driver, config, tmp_path, way):
    gate, hidden = driver.site.sshds
    gate.authorized_keys.write_text(make_key(tmp_path / "gate-key"))
    (tmp_path / "known").write_text(f"{gate.address} {gate.host_key}\ntpu {hidden.host_key}\n")
    config.write_text(
        f"UserKnownHostsFile {tmp_path}/known\n"
        f"Host gate\n HostName {gate.address}\n IdentityFile {tmp_path}/gate-key\n"
        f"Host tpu\n HostName {hidden.address}\n HostKeyAlias tpu\n {way.format(config=config)}\n"
        f" IdentityFile {driver.pool.key_file}\n"
    )
    unset = dict.fromkeys(("user", "key_file", "known_hosts_file"))
    behind_the_sender(
        driver, sender="tpu", receiver="tpu", ssh_config_file="~/.ssh/config", **unset
    )
    driver.acquire()
    assert driver.run("ok")["job"]["address"] == hidden.address
    assert hidden.clients() == {gate.host.addresses[0]}


@full
def test_a_proxy_command_carries_the_calls_and_its_complaint_is_shown(driver):
    gate = driver.site.sshds[0]
    tunnel = gate.host.command(sys.executable, "-Sc", TUNNEL, "{host}", "{port}")
    _, hidden = behind_the_sender(driver, proxy_command=tunnel)
    driver.acquire()
    assert driver.run("ok")["version"] == "0.0"
    assert hidden.clients() == {gate.host.addresses[0]}
    children = {child.pid for child in psutil.Process().children(True)}
    running = [each.info for each in psutil.process_iter(["cmdline"]) if each.pid in children]
    assert all(TUNNEL not in (each["cmdline"] or ()) for each in running)

    hidden.drop()
    with pytest.raises(UnreachableError, match=r"its proxy said: .*Connection refused"):
        driver.status("ok")
    behind_the_sender(driver, proxy_command=["no-such-gcloud"])
    with pytest.raises(UsageError, match="cannot run the proxy no-such-gcloud"):
        driver.status("ok")
