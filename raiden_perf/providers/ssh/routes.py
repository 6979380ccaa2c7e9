"""The way to a host: the pool's settings first, and then what OpenSSH's configuration says."""

import re
import shlex
import subprocess
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from raiden_perf.errors import UsageError
from raiden_perf.providers.ssh import DEFAULT_CONFIG_FILE, JUMP_HOST, PLACEHOLDER, OverSsh

MAX_JUMPS = 5
#: A `Match exec` in the configuration may run anything.
CONFIG_TIMEOUT_S = 20


@dataclass(frozen=True)
class Route:
    host: str
    port: int = 22
    user: str | None = None
    #: None stands for the usual keys in ~/.ssh.
    identity_files: tuple[str, ...] | None = None
    known_hosts_files: tuple[str, ...] = ("~/.ssh/known_hosts",)
    #: The name that the host's key is filed under, if not its own.
    host_key_alias: str | None = None
    proxy_command: tuple[str, ...] = ()
    jump: "Route | None" = None

    @property
    def name(self) -> str:
        return self.host if self.port == 22 else f"[{self.host}]:{self.port}"


def find_route(pool: OverSsh, host: str, port: int | None = None, **names: str) -> Route:
    """`names` fill the pool's own placeholders in its `proxy_command`."""
    route, jumps = _configured(pool, host, port or pool.port, pool.user)
    if pool.proxy_command:
        values = {"host": route.host, "port": str(route.port), **names}
        words = (PLACEHOLDER.sub(lambda m: values[m[1]], word) for word in pool.proxy_command)
        return replace(route, proxy_command=tuple(words))
    return _through(pool, route, pool.jump_host or jumps, 0)


def _through(pool: OverSsh, route: Route, jumps: str, depth: int) -> Route:
    if not jumps:
        return route
    if depth == MAX_JUMPS:
        raise UsageError(f"over {MAX_JUMPS} jump hosts, the last {jumps}; do they form a loop?")
    earlier, _, last = jumps.rpartition(",")
    if not (parts := re.fullmatch(JUMP_HOST, last)) or int(parts[4] or 22) not in range(1, 65536):
        raise UsageError(f"cannot read the jump host '{last}'; write it as [user@]host[:port]")
    port = int(parts[4]) if parts[4] else None
    jump, its_own = _configured(pool, parts[2] or parts[3], port, parts[1])
    return replace(
        route, proxy_command=(), jump=_through(pool, jump, earlier or its_own, depth + 1)
    )


def _configured(pool: OverSsh, host: str, port: int | None, user: str | None) -> tuple[Route, str]:
    """A route without its jump hosts, and their names."""
    route, jumps = Route(host, port or 22, user), ""
    file = Path(pool.ssh_config_file).expanduser()
    if pool.ssh_config_file and (pool.ssh_config_file != DEFAULT_CONFIG_FILE or file.exists()):
        options = _ask_openssh(file, host, port, user)
        route, jumps = _from_options(options, host), "".join(options["proxyjump"])
    if pool.known_hosts_file:
        route = replace(route, known_hosts_files=(pool.known_hosts_file,))
    return route, jumps


def _ask_openssh(file: Path, host: str, port: int | None, user: str | None) -> dict[str, list[str]]:
    """Only OpenSSH itself reads all of its language: Paramiko passes over `Include`."""
    words = ["ssh", "-G", "-F", str(file), *(("-p", str(port)) if port else ())]
    words += [*(("-l", user) if user else ()), "--", host]
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=CONFIG_TIMEOUT_S,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        raise UsageError(f"cannot use {file}: {'; '.join(error.stderr.splitlines())}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(
            f"reading {file} takes OpenSSH's client ({error}); "
            'install it, or set `ssh_config_file = ""`'
        ) from None
    options = defaultdict(list)
    for line in done.stdout.splitlines():
        key, _, value = line.partition(" ")
        options[key].append(value)
    return options


def _from_options(options: dict[str, list[str]], alias: str) -> Route:
    (host,), (port,), (user,) = options["hostname"], options["port"], options["user"]
    tokens = {"h": host, "p": port, "r": user, "n": alias, "d": str(Path.home())}

    def expand(text: str, for_shell: bool = False) -> str:
        values = {k: shlex.quote(v) if for_shell else v for k, v in tokens.items()} | {"%": "%"}
        if unknown := set(re.findall("%(.)", text)) - values.keys():
            raise UsageError(
                f"the SSH configuration's '{text}' holds %{min(unknown)}; write it out"
            )
        return re.sub("%(.)", lambda match: values[match[1]], text)

    proxy = "".join(options["proxycommand"])
    known_hosts = [*options["userknownhostsfile"], *options["globalknownhostsfile"]]
    return Route(
        host,
        int(port),
        user,
        identity_files=tuple(map(expand, options["identityfile"])),
        known_hosts_files=tuple(" ".join(known_hosts).split()),
        host_key_alias="".join(options["hostkeyalias"]) or None,
        proxy_command=("sh", "-c", f"exec {expand(proxy, for_shell=True)}") if proxy else (),
    )
