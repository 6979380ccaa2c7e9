"""Hosts and ports, as people and gRPC write them."""

import ipaddress
import socket

from raiden_perf.errors import RunError, UsageError


class UnknownHostError(RunError):
    """A name has no address."""


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(text: str, default_port: int) -> tuple[str, int]:
    """Read `host`, `host:port`, `v6`, `[v6]` or `[v6]:port`.

    TPU Sync also takes `v6:port`, which is read so only where the whole is no address.
    """
    host, port = text, str(default_port)
    if text.startswith("[") and text.endswith("]"):
        host = text[1:-1]
    elif ":" in text and not is_ip(text):
        host, _, port = text.rpartition(":")
        host = host.removeprefix("[").removesuffix("]")
    is_host = is_ip(host) or (host and not set(host) & set(":/[] "))
    if not (is_host and port.isdecimal() and 0 < int(port) < 65536):
        raise UsageError(f"'{text}' is not an address; write HOST, HOST:PORT or [IPV6]:PORT")
    return host, int(port)


def is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def is_wildcard(host: str) -> bool:
    return not host or (is_ip(host) and ipaddress.ip_address(host).is_unspecified)


def resolve(host: str) -> str:
    """The address of a name; IPv4 where it has both kinds."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UnknownHostError(f"cannot resolve the host '{host}': {error}") from None
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def address_towards(host: str) -> str:
    """This host's address on its route to another. Nothing is sent."""
    remote = resolve(host)
    with socket.socket(family_of(remote), socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((remote, 9))
        except OSError as error:
            raise RunError(f"there is no route to {host}: {error.strerror}") from None
        return str(probe.getsockname()[0])
