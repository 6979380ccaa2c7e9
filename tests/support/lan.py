"""More than two hosts, on one switch."""

import contextlib
import os

from tests.support.namespaces import Network, _host, _run
from tests.support.needs import missing


@contextlib.contextmanager
def hosts_on_a_switch(count):
    """They have no route to anywhere else."""
    if os.geteuid() != 0:
        missing("root, to make network namespaces")
    with contextlib.ExitStack() as stack:
        switch = stack.enter_context(_host(0, links=0)).name
        _run("ip", f"-n {switch} link add switch up type bridge")
        hosts = tuple(stack.enter_context(_host(index, links=1)) for index in range(count))
        for index, host in enumerate(hosts):
            pair = f"port{index} type veth peer name data0 netns {host.name}"
            _run("ip", f"-n {switch} link add {pair}")
            _run("ip", f"-n {switch} link set port{index} up master switch")
            _run("ip", f"-n {host.name} address add {host.addresses[0]}/24 dev data0")
            _run("ip", f"-n {host.name} link set data0 up")
            for peer in (peer for peer in hosts if peer is not host):
                route = f"{peer.management_address} via {peer.addresses[0]}"
                _run("ip", f"-n {host.name} route add {route}")
        yield Network(hosts)
