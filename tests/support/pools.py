"""A pool of each kind, on hosts that the test sets up."""

import contextlib
import sys
from dataclasses import dataclass, field

import psutil
import pytest

from raiden_perf.model.builds import Build
from raiden_perf.resources import home_dir
from raiden_perf.testing import provider_driver
from tests.support.lan import hosts_on_a_switch
from tests.support.namespaces import Network, two_hosts
from tests.support.sshd import ssh_servers

KINDS = [
    "local",
    *(
        pytest.param(kind, marks=pytest.mark.full)
        for kind in ("ssh", "cloud_tpu", "compute_engine", "kubernetes")
    ),
]


@dataclass
class Site(provider_driver.Site):
    network: Network | None = None
    sshds: list = field(default_factory=list)
    cloud: object = None
    cluster: object = None

    def processes(self):
        """What runs on the hosts, but for sshd."""
        if not self.network:
            return super().processes()
        pids = [pid for host in self.network.hosts for pid in host.pids()]
        return provider_driver.live_processes(pids, lambda p: not p.name().startswith("sshd"))

    def leftovers(self):
        service = self.cloud or self.cluster
        return super().leftovers() + (service.leftovers() if service else [])


def site(kind, folder, count=2):
    """A context that gives a Site, and kills whatever the test leaves on it."""
    makers = {
        "local": _local,
        "ssh": _ssh,
        "cloud_tpu": _cloud_tpu,
        "compute_engine": _compute_engine,
        "kubernetes": _kubernetes,
    }
    return contextlib.contextmanager(makers[kind])(folder / "site", count)


def _network(count):
    return two_hosts() if count == 2 else hosts_on_a_switch(count)


def _local(*_):
    here = Site({"provider": "local"}, [home_dir() / "workers"])
    try:
        yield here
    finally:
        for process in here.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@contextlib.contextmanager
def _ssh_hosts(folder, count):
    with _network(count) as network, ssh_servers(network, folder) as (sshds, key_file):
        settings = {
            "user": sshds[0].user,
            "key_file": str(key_file),
            "ssh_config_file": "",
            "python": sys.executable,
            "install_worker": False,
        }
        yield Site(settings, [sshd.home / ".raiden-perf" for sshd in sshds], network, sshds)


def _ssh(folder, count):
    with _ssh_hosts(folder, count) as hosts:
        known_hosts = folder / "known_hosts"
        known_hosts.write_text("".join(f"{s.address} {s.host_key}\n" for s in hosts.sshds))
        *senders, receiver = (
            {"host": sshd.address, "address": sshd.host.addresses[0]} for sshd in hosts.sshds
        )
        hosts.settings |= {
            "provider": "ssh",
            "sender": senders if count > 2 else senders[0],
            "receiver": receiver,
            "known_hosts_file": str(known_hosts),
        }
        yield hosts


def _cloud_tpu(folder, count):
    from tests.support.cloud_tpu import SETTINGS, cloud_tpu_service

    with _ssh_hosts(folder, count) as hosts, cloud_tpu_service(hosts.sshds) as hosts.cloud:
        hosts.settings |= {**SETTINGS, "endpoint": hosts.cloud.endpoint, "capacity": "spot"}
        yield hosts


def _compute_engine(folder, count):
    from tests.support.compute_engine import SETTINGS, compute_engine_service

    with _ssh_hosts(folder, count) as hosts, compute_engine_service(hosts.sshds) as hosts.cloud:
        hosts.settings |= {**SETTINGS, "endpoint": hosts.cloud.endpoint, "capacity": "spot"}
        yield hosts


def _kubernetes(folder, count):
    from tests.support.kube import IMAGE, cluster

    with _network(count) as network, cluster(network, folder) as running:
        settings = {
            "provider": "kubernetes",
            "kubeconfig_file": str(running.kubeconfig),
            "image": IMAGE,
            "python": sys.executable,
            "accelerator": "tpu-v6e-slice",
            "topology": "2x2",
        }
        wheel = Build(id="b1", kind="wheel", source="x")
        yield Site(settings, network=network, cluster=running, unsupported_build=wheel)
