"""Hosts that are reached by SSH."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeInt

from raiden_perf.model.base import Model
from raiden_perf.model.providers import PoolSettings, Port, Text, like
from raiden_perf.providers.base import Provider


class OverSsh(PoolSettings):
    """What pools that are reached by SSH share."""

    user: Text | None = None
    port: Port = 22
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


class SshHost(Model):
    host: Annotated[str, like(r"[\w.-]+|[0-9a-fA-F:.]*:[0-9a-fA-F.]*:[0-9a-fA-F.]*", "10.0.0.2")]
    #: The pool's, by default.
    port: Port | None = None
    #: The host's own address that its peer connects to, if that is not `host`.
    address: Text | None = None


def _host_table(value: Any) -> Any:
    if isinstance(value, str) and ("@" in value or value.count(":") == 1):
        raise ValueError(f"give the host alone, not '{value}'; `user` and `port` are settings")
    return {"host": value} if isinstance(value, str) else value


class SshPool(OverSsh):
    """Two standing hosts."""

    is_billed = False
    extra = "ssh"

    provider: Literal["ssh"] = "ssh"
    sender: Annotated[SshHost, BeforeValidator(_host_table)]
    receiver: Annotated[SshHost, BeforeValidator(_host_table)]
    known_hosts_file: Text = "~/.ssh/known_hosts"
    #: For the record of chip-hours.
    chips_per_host: NonNegativeInt = 0

    def open(self) -> Provider:
        from raiden_perf.providers.ssh.provider import SshProvider

        return SshProvider(self)
