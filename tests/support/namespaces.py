"""Two hosts on this machine, each a network namespace with its own addresses."""

import contextlib
import ipaddress
import os
import random
import shutil
import signal
import subprocess
from dataclasses import dataclass

from tests.support.needs import missing
from tests.support.waiting import wait_for

#: Set aside for benchmarks by RFC 2544, so it is no real network's.
MANAGEMENT_RANGE = ipaddress.ip_network("198.18.0.0/15")


def system_tool(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or missing(name)


def _run(tool, line):
    words = [system_tool(tool), *line.split()]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{tool} {line}: {done.stderr}"
    return done.stdout


@dataclass(frozen=True)
class Host:
    name: str
    #: Its end of each link between the two hosts.
    interfaces: tuple[str, ...]
    addresses: tuple[str, ...]
    #: Where the test reaches it, whatever happens to the links. Its peer does too, by link 0.
    management_address: str

    def command(self, *words):
        """The command line that runs these words on the host."""
        return [system_tool("ip"), "netns", "exec", self.name, *map(str, words)]

    def pids(self):
        return [int(pid) for pid in _run("ip", f"netns pids {self.name}").split()]

    def power_off(self):
        """Kill all that runs in the namespace, which only this test has put there."""

        def all_gone():
            pids = self.pids()
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        wait_for(all_gone, f"the processes of {self.name} to end")


@dataclass(frozen=True)
class Network:
    hosts: tuple[Host, ...]

    def shape(self, rate="8gbit", link=0):
        self._queue(link, f"tbf rate {rate} burst 2mb latency 20ms")

    def cut(self, link=0):
        """Drop every packet and tell neither side."""
        self._queue(link, "pfifo limit 0")

    def drop(self, percent, link=0):
        """Lose this share of the large packets that reach the second host, at random."""
        host = self.hosts[1]
        rule = (
            f"iifname {host.interfaces[link]} meta length > 1000 numgen random mod 100 < {percent}"
        )
        chain = f"chain lossy {{ type filter hook input priority 0; {rule} drop; }};"
        subprocess.run(
            host.command(system_tool("nft"), f"table ip lossy {{ {chain} }}"), check=True
        )

    def mend(self, link=0):
        """Undo `cut` or `shape`."""
        for host in self.hosts:
            _run("tc", f"-n {host.name} qdisc del dev {host.interfaces[link]} root")

    def _queue(self, link, discipline):
        for host in self.hosts:
            device = host.interfaces[link]
            _run("tc", f"-n {host.name} qdisc replace dev {device} root {discipline}")


@contextlib.contextmanager
def two_hosts(links=1):
    """Two hosts joined by so many links. They have no route to anywhere else."""
    if os.geteuid() != 0:
        missing("root, to make network namespaces")
    with _host(0, links) as first, _host(1, links) as second:
        for index in range(links):
            _run(
                "ip",
                f"-n {first.name} link add data{index} type veth "
                f"peer name data{index} netns {second.name}",
            )
        for host, peer in ((first, second), (second, first)):
            for interface, address in zip(host.interfaces, host.addresses, strict=True):
                _run("ip", f"-n {host.name} address add {address}/24 dev {interface}")
                _run("ip", f"-n {host.name} link set {interface} up")
            route = f"{peer.management_address} via {peer.addresses[0]}"
            _run("ip", f"-n {host.name} route add {route}")
        yield Network((first, second))


@contextlib.contextmanager
def _host(side, links):
    number = _claim_number()
    name = f"rp{number}"
    outside, inside = (str(MANAGEMENT_RANGE[4 * number + offset]) for offset in (1, 2))
    interfaces = tuple(f"data{index}" for index in range(links))
    addresses = tuple(f"10.77.{index}.{side + 1}" for index in range(links))
    host = Host(name, interfaces, addresses, inside)
    try:
        _run("ip", f"link add {name} type veth peer name manage netns {name}")
        _run("ip", f"address add {outside}/30 dev {name}")
        _run("ip", f"link set {name} up")
        _run("ip", f"-n {name} address add {inside}/30 dev manage")
        _run("ip", f"-n {name} link set manage up")
        _run("ip", f"-n {name} link set lo up")
        yield host
    finally:
        host.power_off()
        subprocess.run([system_tool("ip"), "link", "delete", name], check=False)
        _run("ip", f"netns delete {name}")


def _claim_number():
    """Creating the namespace claims its number, and so its addresses, against parallel tests."""
    while True:
        number = random.SystemRandom().randrange(MANAGEMENT_RANGE.num_addresses // 4)
        words = [system_tool("ip"), "netns", "add", f"rp{number}"]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            return number
        if "File exists" not in done.stderr:
            missing(f"network namespaces ({done.stderr.strip()})")
