"""A benchmark's flags, derived from the fields of its case."""

import inspect
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from typer import Option

from raiden_perf.errors import UsageError
from raiden_perf.model.cases import BaseCase

#: Every benchmark has the same flags for these.
_COMMON_FIELDS = ("benchmark", "sampling", "cache_mode", "rotating_buffer_size")
#: These flags take a list, and `bench` then ranks all the combinations.
SWEPT_KEYS = ("parallelism", "num_slots", "page_tokens", "block_size")


@dataclass(frozen=True)
class CaseFlag:
    key: str
    parameter: inspect.Parameter
    #: From what Typer gives to the field's value.
    read: Callable[[Any], Any] = lambda value: value


def case_flags(kind: type[BaseCase]) -> list[CaseFlag]:
    """A flag that is not given is None, and the case's own default holds."""
    flags = [_plain(key, value_type, text) for key, (value_type, text) in kind.shorthands.items()]
    for name, field in kind.model_fields.items():
        has_one_value = get_origin(field.annotation) is Literal and len(_types(field)) == 1
        is_unused = name in ("framework", "engine") and not field.default
        if not (name in _COMMON_FIELDS or has_one_value or is_unused):
            flags.append(_from_field(field.alias or name, field))
    return flags


def _from_field(key: str, field: FieldInfo) -> CaseFlag:
    types, origin, default = _types(field), get_origin(field.annotation), field.default
    text = field.description or ""
    if types == [bool]:
        flag = f"--{key.replace('_', '-')}"
        option = Option(f"{flag}/--no-{flag[2:]}" if default else flag, help=text)
        return CaseFlag(
            key, _parameter(key, bool, option), lambda on: on if default else on or None
        )
    if origin is dict:
        option = Option(metavar="KEY=VALUE", help=f"{text} Repeatable.")
        return CaseFlag(key, _parameter(key, list[str], option), lambda items: _table(key, items))
    if default and not field.is_required():
        shown = ",".join(map(str, default)) if origin is tuple else default
        text = f"{text} Default: {shown}.".strip()
    if origin is tuple:
        read = _sizes if types[0] is int else _words
        return CaseFlag(key, _plain(key, str, text).parameter, lambda value: read(key, value))
    return _plain(key, types[0] if types in ([int], [float]) else str, text)


def _types(field: FieldInfo) -> list[Any]:
    """The plain types or values that a field's annotation is made of, but for None."""

    def leaves(annotation: Any) -> list[Any]:
        parts = get_args(annotation)[:1] if get_origin(annotation) is Annotated else None
        parts = parts or get_args(annotation)
        return [leaf for part in parts for leaf in leaves(part)] if parts else [annotation]

    return [leaf for leaf in leaves(field.annotation) if leaf is not NoneType]


def _plain(key: str, value_type: Any, text: str) -> CaseFlag:
    if key in SWEPT_KEYS and value_type is int:
        option = Option(metavar="N[,N...]", help=f"{text} Several are ranked.")
        return CaseFlag(key, _parameter(key, str, option), lambda value: _counts(key, value))
    return CaseFlag(key, _parameter(key, value_type, Option(help=text)))


def _parameter(key: str, value_type: Any, option: Any) -> inspect.Parameter:
    annotation = Annotated[value_type | None, option]
    return inspect.Parameter(
        key, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=annotation
    )


def _sizes(key: str, text: str) -> tuple[int, ...]:
    sizes = [size for size in re.split(r"[,x\s]", text.strip("()[] ")) if size]
    if len(sizes) < 2 or not all(size.isdecimal() and len(size) < 20 for size in sizes):
        raise UsageError(f"--{key} takes two or more sizes, such as 16,128,8,2,128, not '{text}'")
    return tuple(map(int, sizes))


def _counts(key: str, text: str) -> int | list[int]:
    try:
        counts = list(dict.fromkeys(map(int, text.split(","))))
    except ValueError:
        flag = key.replace("_", "-")
        raise UsageError(
            f"--{flag} takes a number or several, such as 1,2,4, not '{text}'"
        ) from None
    return counts if len(counts) > 1 else counts[0]


def _words(key: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--{key}: {error}") from None


def _table(key: str, items: list[str]) -> dict[str, str]:
    if without_value := [item for item in items if "=" not in item]:
        raise UsageError(f"--{key} takes KEY=VALUE, not '{without_value[0]}'")
    return {item.partition("=")[0]: item.partition("=")[2] for item in items}
