"""Standing hosts, which leases take in turn."""

import functools
from typing import Any

from raiden_perf.model.builds import Build
from raiden_perf.model.members import Member
from raiden_perf.providers.agent_provider import StandingProvider
from raiden_perf.providers.host import Host
from raiden_perf.providers.install_plan import plan_install
from raiden_perf.providers.ssh import OverSsh, SshPool
from raiden_perf.providers.ssh.connection import RemoteHost
from raiden_perf.providers.ssh.login import find_login
from raiden_perf.providers.ssh.routes import find_route


def plan_remote_install(pool: OverSsh, build: Build) -> dict[str, Any]:
    return plan_install(
        build,
        pool.python,
        install_worker=pool.install_worker,
        setup=pool.setup,
        dependencies=pool.build_dependencies,
        interpreters=pool.interpreters.values(),
    )


class SshProvider(StandingProvider):
    def __init__(self, pool: SshPool) -> None:
        login = functools.cache(functools.partial(find_login, pool))
        hosts: dict[Member, Host] = {}
        for member, side in zip(pool.members, (*pool.sender, *pool.receiver), strict=True):
            route = find_route(pool, side.host, side.port)
            hosts[member] = RemoteHost(route, side.address or route.host, pool.work_dir, login)
        super().__init__(hosts, pool.env, pool.control_port, pool.chips_per_host)
        self._pool = pool

    def _install_plan(self, build: Build) -> dict[str, Any]:
        return plan_remote_install(self._pool, build)
