"""Hosts that are reached by SSH."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, WrapSerializer, model_validator

from raiden_perf.errors import suggest
from raiden_perf.model.base import Model
from raiden_perf.model.members import ROLES
from raiden_perf.model.providers import Port, Text, like
from raiden_perf.providers.base import Provider
from raiden_perf.providers.install_plan import InstallingPool

DEFAULT_CONFIG_FILE = "~/.ssh/config"
#: Its groups are the user, a host in brackets or one without, and the port.
JUMP_HOST = r"(?:ssh://)?(?:([^,\s]+)@)?(?:\[([\w.:-]+)\]|([\w.-]+))(?::(\d{1,5}))?"
PLACEHOLDER = re.compile(r"\{(\w+)\}")


class OverSsh(InstallingPool):
    """What pools that are reached by SSH share."""

    #: What `proxy_command` may hold in braces.
    placeholders: ClassVar[tuple[str, ...]] = ("host", "port")

    #: What is not set here comes from `ssh_config_file`, and else is OpenSSH's default.
    user: Text | None = None
    port: Port | None = None
    known_hosts_file: Text | None = None
    #: Empty to read none.
    ssh_config_file: str = DEFAULT_CONFIG_FILE
    #: As OpenSSH's `ProxyJump`: `[user@]host[:port]`, or several with commas.
    jump_host: Annotated[str, like(rf"{JUMP_HOST}(,{JUMP_HOST})*", "me@bastion:22")] | None = None
    #: A program and its arguments, whose standard input and output lead to the host's SSH port.
    proxy_command: tuple[Text, ...] = ()
    #: Without this or a connection, the SSH agent and the usual keys in ~/.ssh are tried.
    key_file: Text | None = None
    #: The id of an Airflow connection that holds the user and the key or password.
    connection: Text | None = None
    #: The Python on the hosts that has the pool's frameworks.
    python: Text = "python3"
    #: False where `python` has this package already.
    install_worker: bool = True
    #: A shell script that each host runs once, before anything is installed.
    setup: str = ""
    work_dir: Text = "~/.raiden-perf"
    control_port: Port = 50051

    @property
    def installed_source(self) -> str:
        return "" if self.install_worker else self.python

    @model_validator(mode="after")
    def _check_route(self) -> Self:
        if self.jump_host and self.proxy_command:
            raise ValueError("give `jump_host` or `proxy_command`, not both")
        for name in PLACEHOLDER.findall(" ".join(self.proxy_command)):
            if name not in self.placeholders:
                hint = suggest(name, self.placeholders)
                raise ValueError(f"proxy_command cannot hold {{{name}}}; {hint}")
        return self


class SshHost(Model):
    host: Annotated[str, like(r"[\w.-]+|[0-9a-fA-F:.]*:[0-9a-fA-F.]*:[0-9a-fA-F.]*", "10.0.0.2")]
    #: The pool's, by default.
    port: Port | None = None
    #: The host's own address that its peer connects to, if SSH connects to another.
    address: Text | None = None


def _host_table(value: Any) -> Any:
    if isinstance(value, str) and ("@" in value or value.count(":") == 1):
        raise ValueError(f"give the host alone, not '{value}'; `user` and `port` are settings")
    return {"host": value} if isinstance(value, str) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


_Hosts = Annotated[
    tuple[Annotated[SshHost, BeforeValidator(_host_table)], ...],
    BeforeValidator(_as_list),
    Field(min_length=1),
    # One host is written as a table, as release 0.1.0 read and stored it.
    WrapSerializer(lambda hosts, dump: dump(hosts)[0] if len(hosts) == 1 else dump(hosts)),
]


class SshPool(OverSsh):
    """Standing hosts."""

    is_billed = False
    extra = "ssh"

    provider: Literal["ssh"] = "ssh"
    #: A host, or a list of them in the order of their ranks.
    sender: _Hosts
    receiver: _Hosts
    #: For the record of chip-hours.
    chips_per_host: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _count_the_hosts(cls, data: Any) -> Any:
        for role in ROLES if isinstance(data, dict) else ():
            count = len(_as_list(data.get(role))) or 1
            if data.get(f"{role}s", count) != count:
                raise ValueError(f"leave `{role}s` out, and give `{role}` a list of hosts")
            data = data | {f"{role}s": count}
        return data

    def open(self) -> Provider:
        from raiden_perf.providers.ssh.provider import SshProvider

        return SshProvider(self)
