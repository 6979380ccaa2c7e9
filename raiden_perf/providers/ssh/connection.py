"""Running the agent over SSH."""

import contextlib
import logging
import shlex
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

import paramiko

from raiden_perf.errors import UsageError
from raiden_perf.providers.base import UnreachableError
from raiden_perf.providers.host import AGENT_ARGUMENTS, CALL_TIMEOUT_S, Host
from raiden_perf.providers.ssh.login import Login

CONNECT_TIMEOUT_S = 20

# Paramiko logs every connection, and a traceback for each failure that it also raises.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


class LoginRefusedError(UsageError):
    """The host did not accept the credentials."""


class RemoteHost(Host):
    """Each call has a connection of its own, and nothing that lasts depends on one."""

    def __init__(
        self,
        endpoint: tuple[str, int],
        address: str,
        work_dir: str,
        login: Callable[[], Login],
        host_keys: Callable[[], Sequence[paramiko.PKey]],
    ) -> None:
        host, port = endpoint
        super().__init__(host if port == 22 else f"[{host}]:{port}", address, work_dir)
        self._endpoint = endpoint
        self._login = login
        self._host_keys = host_keys

    def run_agent(self, stdin: Iterable[bytes]) -> tuple[int, bytes, bytes]:
        try:
            with self._connect() as transport:
                return _run(transport, shlex.join(["python3", *AGENT_ARGUMENTS]), stdin)
        except paramiko.BadHostKeyException as error:
            raise UsageError(
                f"{self.name} showed the host key {error.key.fingerprint}, which is not the "
                "known one; find out why before you replace it"
            ) from None
        except (paramiko.SSHException, OSError, EOFError) as error:
            cause = str(error) or "it timed out or was closed"
            raise UnreachableError(f"SSH to {self.name} failed: {cause}") from None

    @contextlib.contextmanager
    def _connect(self) -> Iterator[paramiko.Transport]:
        login, keys = self._login(), self._host_keys()
        has_own = bool(login.key or login.password)
        with (
            socket.create_connection(self._endpoint, CONNECT_TIMEOUT_S) as connection,
            paramiko.SSHClient() as client,
        ):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for key in keys:
                client.get_host_keys().add(self.name, key.get_name(), key)
            try:
                client.connect(
                    *self._endpoint,
                    sock=connection,
                    username=login.user,
                    pkey=login.key,
                    password=login.password,
                    allow_agent=not has_own,
                    look_for_keys=not has_own,
                    timeout=CONNECT_TIMEOUT_S,
                    banner_timeout=CONNECT_TIMEOUT_S,
                    auth_timeout=CONNECT_TIMEOUT_S,
                )
            except paramiko.SSHException as error:
                if not _is_refusal(error, client.get_transport()):
                    raise
                raise LoginRefusedError(
                    f"{self.name} refused the login ({error}); check the pool's `user`, and its "
                    "`key_file`, its `connection` or the SSH agent"
                ) from None
            transport = client.get_transport()
            assert transport
            yield transport


def _is_refusal(error: paramiko.SSHException, transport: paramiko.Transport | None) -> bool:
    """Paramiko reports a connection that breaks during the login as a failed login too."""
    if isinstance(error, paramiko.BadHostKeyException) or "timeout" in str(error):
        return False
    return bool(transport and transport.is_active() and transport.initial_kex_done)


def _run(
    transport: paramiko.Transport, command: str, stdin: Iterable[bytes]
) -> tuple[int, bytes, bytes]:
    channel = transport.open_session(timeout=CONNECT_TIMEOUT_S)
    channel.settimeout(CALL_TIMEOUT_S)
    # Paramiko waits without a limit for the answer to this request.
    deadline = threading.Timer(CONNECT_TIMEOUT_S, transport.close)
    deadline.start()
    try:
        channel.exec_command(command)
    finally:
        deadline.cancel()
    try:
        for chunk in stdin:
            channel.sendall(chunk)
        channel.shutdown_write()
    except OSError:
        # An agent that ended before it had read everything has said why.
        if not channel.exit_status_ready():
            raise
    output, errors = channel.makefile("rb").read(), channel.makefile_stderr("rb").read()
    if not channel.status_event.wait(CONNECT_TIMEOUT_S) or channel.exit_status < 0:
        raise EOFError("the connection was lost")
    return channel.exit_status, output, errors
