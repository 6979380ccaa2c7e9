"""OpenSSH's server on a test host."""

import contextlib
import getpass
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.namespaces import system_tool
from tests.support.waiting import wait_for

PASSED_ON = ("JAX_PLATFORMS", "PJRT_DEVICE", "TPU_SKIP_MDS_QUERY", "NO_GCE_CHECK")
#: Joins its standard input and output to a host's port, as `start-iap-tunnel` does.
TUNNEL = """
import os, select, socket, sys
host = socket.create_connection((sys.argv[1], int(sys.argv[2]))).detach()
while True:
    source = select.select([0, host], [], [])[0][0]
    data = os.read(source, 65536) or sys.exit()
    os.write(1 if source else host, data)
"""


def make_key(path, kind="ed25519", passphrase=""):
    """Write a private key, and give its public half as `kind base64`."""
    words = [system_tool("ssh-keygen"), "-q", "-t", kind, "-N", passphrase, "-f", path]
    subprocess.run(words, check=True)
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


class Sshd:
    """The hosts share this machine's files, so each has a home folder of its own."""

    user = getpass.getuser()

    def __init__(self, host, folder, authorized_key):
        self.host = host
        self.address = host.management_address
        self.folder = folder
        self.home = folder / "home"
        self.home.mkdir(parents=True)
        self.authorized_keys = folder / "authorized_keys"
        self.authorized_keys.write_text(f"{authorized_key}\n")
        self.host_key = make_key(folder / "host_key")
        self._server = None
        env = {name: os.environ[name] for name in PASSED_ON}
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        env |= {"HOME": self.home, "PATH": path, "PIP_NO_INDEX": "1"}
        settings = {
            "ListenAddress": self.address,
            "HostKey": folder / "host_key",
            "AuthorizedKeysFile": self.authorized_keys,
            "PidFile": "none",
            "StrictModes": "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "SetEnv": " ".join(f'"{name}={value}"' for name, value in env.items()),
        }
        (folder / "config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))

    def restore(self):
        """Start the server, unless it runs."""
        if self._server:
            return
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        words = [system_tool("sshd"), "-D", "-f", self.folder / "config", "-E", self.folder / "log"]
        self._server = subprocess.Popen(self.host.command(*words))
        wait_for(self._is_listening, "sshd")

    def drop(self):
        """Kill the server and its connections. What they detached goes on."""
        if self._server:
            children = psutil.Process(self._server.pid).children(recursive=True)
            self._server.kill()
            self._server.wait()
            self._server = None
            for child in children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()

    def wipe(self):
        """Make it a new machine, switched off."""
        self.drop()
        self.host.power_off()
        shutil.rmtree(self.home)
        self.home.mkdir()
        (self.folder / "host_key").unlink()
        self.host_key = make_key(self.folder / "host_key")

    def clients(self):
        """The addresses that have logged in."""
        log = self.folder / "log"
        return set(re.findall(r"Accepted \S+ for \S+ from (\S+)", log.read_text()))

    def _is_listening(self):
        assert self._server.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(OSError), socket.create_connection((self.address, 22), 5):
            return True
        return False


@contextlib.contextmanager
def ssh_servers(network, folder):
    """A running server on each host, and the private key that both accept."""
    folder.mkdir(parents=True, exist_ok=True)
    public_key = make_key(folder / "key")
    servers = [Sshd(host, folder / host.name, public_key) for host in network.hosts]
    try:
        for server in servers:
            server.restore()
        yield servers, folder / "key"
    finally:
        for server in servers:
            server.drop()


class Unbooted:
    """A VM that runs, but never gets as far as publishing a host key or starting sshd."""

    address, host_key = "127.0.0.1", ""

    def restore(self):
        pass

    wipe = restore


class Machines:
    """The hosts that a cloud hands out as VMs."""

    def __init__(self, sshds):
        self._all = tuple(sshds)
        self.free = list(sshds)

    def take(self, name):
        """The sender gets the first host if it can, as in the other sites."""
        wanted = self._all[name.endswith("receiver")]
        return self.free.pop(self.free.index(wanted) if wanted in self.free else 0)

    def give_back(self, sshd):
        sshd.wipe()
        self.free.append(sshd)
