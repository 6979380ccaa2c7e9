"""The classes of hardware and link that are part of a series' name, from plain facts."""

import re


def class_name(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))


def cpu_class(model: str, cpu_count: int) -> str:
    """Such as `cpu-amd-epyc-7b13-112`."""
    words = re.sub(r"\((R|TM)\)|\b(CPU|Processor|\d+-Core)\b|@.*", "", model)
    return f"cpu-{class_name(words)}-{cpu_count}"


def pair_class(sender: str, receiver: str) -> str:
    return sender if sender == receiver else f"{sender}+{receiver}"


def tpu_devices(hardware: str) -> int:
    """8 for `tpu-v5e-8`; 1 for a class that is not one host's TPU."""
    found = re.fullmatch(r"tpu-\w+-([1-9]\d{0,3})", hardware)
    return int(found[1]) if found else 1


def link_class(network: str, count: int, *, is_loopback: bool) -> str:
    """Two NICs are another link than one, and so is loopback."""
    name = "loopback" if is_loopback else network
    return name if count == 1 else f"{name}-x{count}"
