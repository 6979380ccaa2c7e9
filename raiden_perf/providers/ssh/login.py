"""Who logs in to a host, and how the host is recognised."""

import io
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from raiden_perf.errors import UsageError
from raiden_perf.providers.ssh import OverSsh
from raiden_perf.providers.ssh.routes import Route


@dataclass(frozen=True)
class Login:
    """Without a key or a password, the agent and the usual key files are tried."""

    user: str | None = None
    key: paramiko.PKey | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)


def find_login(pool: OverSsh) -> Login:
    """The pool's own settings come before its connection's."""
    user, password, extra = None, None, {}
    if pool.connection:
        connection = _airflow_connection(pool.connection)
        user, password, extra = connection.login, connection.password, connection.extra_dejson
    passphrase = extra.get("private_key_passphrase") or password or None
    key = None
    if path := pool.key_file or extra.get("key_file"):
        key = _parse_key(_read(path, "key file"), passphrase, path)
    elif text := extra.get("private_key"):
        key = _parse_key(text, passphrase, f"the key of connection '{pool.connection}'")
    return Login(pool.user or user or None, key, None if key else password or None)


def known_host_keys(route: Route) -> list[paramiko.PKey]:
    """A host's keys in OpenSSH's `known_hosts` files, less those that they revoke."""
    name, (file, *_) = route.host_key_alias or route.name, route.known_hosts_files
    files = [each for each in route.known_hosts_files if Path(each).expanduser().exists()] or [file]
    trusted, revoked = [], []
    for line in "\n".join(_read(each, "known hosts file") for each in files).splitlines():
        marker, _, rest = " ".join(line.split()).partition(" ")
        if marker == "@revoked" and (entry := _parse_entry(rest)):
            revoked.append(entry.key)
        elif (entry := _parse_entry(line)) and any(_is_named(name, n) for n in entry.hostnames):
            trusted.append(entry.key)
    if keys := [key for key in trusted if key not in revoked]:
        return keys
    raise UsageError(
        f"{file} has no key for {name}; check the output of "
        f"`ssh-keyscan -p {route.port} {route.host}` against the host and add it"
    )


def parse_host_key(kind: str, base64_key: str) -> paramiko.PKey | None:
    entry = _parse_entry(f"host {kind} {base64_key}")
    return entry.key if entry else None


def _parse_entry(line: str) -> HostKeyEntry | None:
    words = line.split()
    if len(words) < 3 or words[0].startswith(("#", "@")):
        return None
    try:
        return HostKeyEntry.from_line(" ".join(words[:3]))
    except (InvalidHostKey, paramiko.SSHException, ValueError):
        return None


def _is_named(name: str, listed: str) -> bool:
    if not listed.startswith("|1|"):
        return listed.lower() == name.lower()
    try:
        return paramiko.HostKeys.hash_host(name, listed) == listed
    except (AssertionError, ValueError):
        return False


def _read(path: str, what: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}") from None


def _parse_key(text: str, passphrase: str | None, source: str) -> paramiko.PKey:
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        try:
            return kind.from_private_key(io.StringIO(text), passphrase)
        except paramiko.PasswordRequiredException:
            raise UsageError(
                f"{source} needs a passphrase; use an SSH agent or an Airflow connection"
            ) from None
        except (paramiko.SSHException, ValueError, IndexError):
            continue
    raise UsageError(f"{source} is not a private key, or its passphrase is wrong")


def _airflow_connection(name: str) -> Any:
    from airflow.sdk import Connection
    from airflow.sdk.exceptions import AirflowNotFoundException

    try:
        return Connection.get(name)
    except AirflowNotFoundException:
        pass
    # Outside a task, as in `raiden-perf watchdog`, the SDK does not look in Airflow's database.
    from airflow.models.connection import Connection as StoredConnection

    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return StoredConnection.get_connection_from_secrets(name)
    except AirflowNotFoundException:
        raise UsageError(
            f"there is no Airflow connection '{name}'; add it, or set AIRFLOW_CONN_{name.upper()}"
        ) from None
