"""Running the agent over SSH."""

import contextlib
import logging
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import paramiko

from raiden_perf.errors import UsageError
from raiden_perf.providers.base import UnreachableError
from raiden_perf.providers.host import AGENT_ARGUMENTS, CALL_TIMEOUT_S, Host
from raiden_perf.providers.ssh.login import Login, known_host_keys
from raiden_perf.providers.ssh.routes import Route

CONNECT_TIMEOUT_S = 20
#: How much of a failed proxy's last words are shown.
PROXY_CHARACTERS = 400

# Paramiko logs every connection, and a traceback for each failure that it also raises.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


class LoginRefusedError(UsageError):
    """The host did not accept the credentials."""


class RemoteHost(Host):
    """Each call has a connection of its own, and nothing that lasts depends on one."""

    def __init__(
        self,
        route: Route,
        address: str,
        work_dir: str,
        login: Callable[[], Login],
        host_keys: Sequence[paramiko.PKey] = (),
    ) -> None:
        """Without `host_keys`, the route's `known_hosts` files must have one."""
        super().__init__(route.name, address, work_dir)
        self._route = route
        self._login = login
        self._host_keys = host_keys

    def run_agent(self, stdin: Iterable[bytes]) -> tuple[int, bytes, bytes]:
        keys = self._host_keys or known_host_keys(self._route)
        with _connect(self._route, self._login(), keys, is_jump=False) as transport:
            return _run(transport, shlex.join(["python3", *AGENT_ARGUMENTS]), stdin)


@contextlib.contextmanager
def _connect(
    route: Route, login: Login, keys: Sequence[paramiko.PKey], is_jump: bool
) -> Iterator[paramiko.Transport]:
    name = f"the jump host {route.name}" if is_jump else route.name
    # A jump host may have a user and keys of its own, and is not told the password.
    own = Login(key=login.key) if is_jump else login
    tries_others = is_jump or not (own.key or own.password)
    files = [Path(file).expanduser() for file in route.identity_files or () if tries_others]
    with _stream(route, login) as stream, _translated(name), paramiko.SSHClient() as client:
        for key in keys:
            client.get_host_keys().add(route.name, key.get_name(), key)
        try:
            client.connect(
                route.host,
                route.port,
                sock=stream,
                username=own.user or route.user,
                pkey=own.key,
                password=own.password,
                key_filename=[str(file) for file in files if file.is_file()],  # type: ignore[arg-type]
                allow_agent=tries_others,
                look_for_keys=tries_others and route.identity_files is None,
                timeout=CONNECT_TIMEOUT_S,
                banner_timeout=CONNECT_TIMEOUT_S,
                auth_timeout=CONNECT_TIMEOUT_S,
            )
        except paramiko.SSHException as error:
            if not _is_refusal(error, client.get_transport()):
                raise
            user = "the user before its `@`" if is_jump else "the pool's `user`"
            raise LoginRefusedError(
                f"{name} refused the login ({error}); check {user}, and the pool's "
                "`key_file`, its `connection` or the SSH agent"
            ) from None
        transport = client.get_transport()
        assert transport
        yield transport


@contextlib.contextmanager
def _stream(route: Route, login: Login) -> Iterator[socket.socket | paramiko.Channel]:
    """Bytes to and from the host's SSH port."""
    endpoint = (route.host, route.port)
    if jump := route.jump:
        with _connect(jump, login, known_host_keys(jump), is_jump=True) as transport:
            with _translated(f"{route.name} through {jump.name}"):
                channel = transport.open_channel(
                    "direct-tcpip", endpoint, ("127.0.0.1", 0), timeout=CONNECT_TIMEOUT_S
                )
            yield channel
    elif route.proxy_command:
        with _proxy(route.proxy_command) as stream:
            yield stream
    else:
        with _translated(route.name):
            connection = socket.create_connection(endpoint, CONNECT_TIMEOUT_S)
        with connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield connection


@contextlib.contextmanager
def _proxy(command: Sequence[str]) -> Iterator[socket.socket]:
    """Paramiko's own proxy neither notices its program's end nor gives its complaint."""
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryFile() as errors:
        try:
            with theirs:
                end = theirs.fileno()
                process = subprocess.Popen(
                    command, stdin=end, stdout=end, stderr=errors, start_new_session=True
                )
        except OSError as error:
            raise UsageError(f"cannot run the proxy {command[0]}: {error.strerror}") from None
        try:
            yield ours
        except UnreachableError as error:
            errors.seek(0)
            said = " ".join(errors.read().decode(errors="replace").split())[-PROXY_CHARACTERS:]
            raise UnreachableError(f"{error}; its proxy said: {said or 'nothing'}") from None
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextlib.contextmanager
def _translated(name: str) -> Iterator[None]:
    try:
        yield
    except paramiko.BadHostKeyException as error:
        raise UsageError(
            f"{name} showed the host key {error.key.fingerprint}, which is not the "
            "known one; find out why before you replace it"
        ) from None
    except (paramiko.SSHException, OSError, EOFError) as error:
        cause = str(error) or "it timed out or was closed"
        raise UnreachableError(f"SSH to {name} failed: {cause}") from None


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
