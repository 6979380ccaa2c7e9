"""A pool of each kind, on hosts that the test sets up."""

import contextlib
import sys
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest

from raiden_perf.model.base import parse
from raiden_perf.model.providers import Pool
from raiden_perf.resources import home_dir
from tests.support.namespaces import Network, two_hosts
from tests.support.sshd import ssh_servers
from tests.support.waiting import wait_for

KINDS = [
    "local",
    *(pytest.param(kind, marks=pytest.mark.full) for kind in ("ssh", "cloud_tpu", "kubernetes")),
]


@dataclass
class Site:
    #: A `[pools.NAME]` table, but for its frameworks.
    settings: dict
    #: The agent's folder on each host.
    work_dirs: list[Path] = field(default_factory=list)
    network: Network | None = None
    sshds: list = field(default_factory=list)
    cloud: object = None
    cluster: object = None

    def pool(self, **settings):
        return parse(Pool, {"frameworks": ["numpy"], **self.settings, **settings}, "the test pool")

    def processes(self):
        """What runs on the hosts, but for sshd."""
        if self.network:
            pids = [pid for host in self.network.hosts for pid in host.pids()]
            return _those(pids, lambda process: not process.name().startswith("sshd"))
        return _those(psutil.pids(), lambda p: Path(p.cwd()).is_relative_to(self.work_dirs[0]))

    def worker(self, attempt_id, role):
        """A job's worker, once it has started."""

        def is_it(process):
            words = process.cmdline()
            return "raiden_perf.bench.worker" in words and words[-1].endswith(
                f"{attempt_id}.{role}"
            )

        def find():
            found = _those([process.pid for process in self.processes()], is_it)
            return min(found, key=lambda process: len(process.parents()), default=None)

        return wait_for(find, f"the {role} of {attempt_id}")

    def leftovers(self):
        """All that leases still hold: processes, folders and resources."""
        found = [f"process {process.pid}" for process in self.processes()]
        found += [str(path) for folder in self.work_dirs for path in folder.glob("leases/*")]
        service = self.cloud or self.cluster
        return found + (service.leftovers() if service else [])


def _those(pids, test):
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE and test(process):
                found.append(process)
    return found


def site(kind, folder):
    """A context that gives a Site, and kills whatever the test leaves on it."""
    makers = {"local": _local, "ssh": _ssh, "cloud_tpu": _cloud_tpu, "kubernetes": _kubernetes}
    return contextlib.contextmanager(makers[kind])(folder / "site")


def _local(_):
    here = Site({"provider": "local"}, [home_dir() / "workers"])
    try:
        yield here
    finally:
        for process in here.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@contextlib.contextmanager
def _ssh_hosts(folder):
    with two_hosts() as network, ssh_servers(network, folder) as (sshds, key_file):
        settings = {
            "user": sshds[0].user,
            "key_file": str(key_file),
            "python": sys.executable,
            "install_worker": False,
        }
        yield Site(settings, [sshd.home / ".raiden-perf" for sshd in sshds], network, sshds)


def _ssh(folder):
    with _ssh_hosts(folder) as hosts:
        known_hosts = folder / "known_hosts"
        known_hosts.write_text("".join(f"{s.address} {s.host_key}\n" for s in hosts.sshds))
        sender, receiver = (
            {"host": sshd.address, "address": sshd.host.addresses[0]} for sshd in hosts.sshds
        )
        hosts.settings |= {
            "provider": "ssh",
            "sender": sender,
            "receiver": receiver,
            "known_hosts_file": str(known_hosts),
        }
        yield hosts


def _cloud_tpu(folder):
    from tests.support.cloud_tpu import PROJECT, ZONES, cloud_tpu_service

    with _ssh_hosts(folder) as hosts, cloud_tpu_service(hosts.sshds) as hosts.cloud:
        hosts.settings |= {
            "provider": "cloud_tpu",
            "endpoint": hosts.cloud.endpoint,
            "project": PROJECT,
            "zones": list(ZONES),
            "accelerator_type": "v6e-4",
            "runtime_version": "v2-alpha-tpuv6e",
            "capacity": "spot",
        }
        yield hosts


def _kubernetes(folder):
    from tests.support.kube import IMAGE, cluster

    with two_hosts() as network, cluster(network, folder) as running:
        settings = {
            "provider": "kubernetes",
            "kubeconfig_file": str(running.kubeconfig),
            "image": IMAGE,
            "python": sys.executable,
            "accelerator": "tpu-v6e-slice",
            "topology": "2x2",
        }
        yield Site(settings, network=network, cluster=running)
