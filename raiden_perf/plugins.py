"""Finding benchmarks, engines and providers, ours and others', through entry points."""

import functools
from importlib import metadata
from typing import Literal, TypeVar

from raiden_perf.errors import UsageError, suggest

T = TypeVar("T")
Kind = Literal["benchmark", "engine", "provider"]


def names(kind: Kind) -> list[str]:
    return sorted(_entry_points(kind))


def load(kind: Kind, name: str, base: type[T]) -> type[T]:
    """The class of this name. Only its own module is imported."""
    entries = _entry_points(kind).get(name)
    if not entries:
        raise UsageError(f"there is no {kind} '{name}'; {suggest(name, names(kind))}")
    if len(targets := sorted({entry.value for entry in entries})) > 1:
        raise UsageError(f"the {kind} '{name}' is both {' and '.join(targets)}; uninstall one")
    try:
        found = entries[0].load()
    except Exception as error:
        raise UsageError(f"the {kind} '{name}' ({targets[0]}) does not load: {error!r}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(f"the {kind} '{name}' ({targets[0]}) is not a subclass of {base.__name__}")
    return found


@functools.cache
def _entry_points(kind: Kind) -> dict[str, list[metadata.EntryPoint]]:
    found: dict[str, list[metadata.EntryPoint]] = {}
    for entry in metadata.entry_points(group=f"raiden_perf.{kind}s"):
        found.setdefault(entry.name, []).append(entry)
    return found
