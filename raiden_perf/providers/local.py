"""All the workers on this machine."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from raiden_perf.model.builds import Build
from raiden_perf.model.members import Member
from raiden_perf.providers.agent_provider import StandingProvider
from raiden_perf.providers.base import Lease, Provider, UnreachableError
from raiden_perf.providers.host import AGENT_ARGUMENTS, CALL_TIMEOUT_S, Host
from raiden_perf.providers.install_plan import InstallingPool, plan_install
from raiden_perf.resources import PACKAGE_DIR, home_dir

#: The pipeline's own settings hold passwords, and a build under test has no use for them.
PRIVATE_VARIABLES = ("AIRFLOW", "_AIRFLOW", "RAIDEN_PERF_")


def _cubic_if_allowed() -> str | None:
    """On loopback BBR's pacing holds a push below a read, so that `h2h` would be no ceiling."""
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
    except OSError:
        return None
    return "cubic"


class LocalPool(InstallingPool):
    """A process for each member, on this machine."""

    is_billed = False
    is_this_machine = True

    provider: Literal["local"] = "local"
    congestion_control: str | None = Field(default_factory=_cubic_if_allowed)

    def open(self) -> Provider:
        return LocalProvider(self)


class LocalHost(Host):
    def run_agent(self, stdin: Iterable[bytes]) -> tuple[int, bytes, bytes]:
        env = {k: v for k, v in os.environ.items() if not k.startswith(PRIVATE_VARIABLES)}
        try:
            done = subprocess.run(
                [sys.executable, *AGENT_ARGUMENTS],
                input=b"".join(stdin),
                env=env,
                capture_output=True,
                timeout=CALL_TIMEOUT_S,
                check=False,
                # Ctrl-C is for the pipeline, which still needs its calls to clear up.
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise UnreachableError(f"{self.name} gave no answer in {CALL_TIMEOUT_S} s") from None
        return done.returncode, done.stdout, done.stderr


class LocalProvider(StandingProvider):
    def __init__(self, pool: LocalPool) -> None:
        self._dependencies = pool.build_dependencies
        self._here = LocalHost("this machine", "127.0.0.1", str(home_dir() / "workers"))
        super().__init__(
            dict.fromkeys(pool.members, self._here), pool.env, control_port=0, chips_each=0
        )

    def _host(self, lease: Lease, member: Member) -> Host:
        return self._here

    def _install_plan(self, build: Build) -> dict[str, Any]:
        # A checkout may be importable only as the current folder, which a worker does not share.
        is_checkout = (PACKAGE_DIR.parent / "pyproject.toml").exists()
        checkout = str(PACKAGE_DIR.parent) if is_checkout else ""
        return plan_install(
            build,
            sys.executable,
            install_worker=False,
            checkout=checkout,
            dependencies=self._dependencies,
        )
