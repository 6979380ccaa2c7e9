"""The base of every model, and the checking of users' data against one."""

from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from raiden_perf.errors import UsageError, suggest
from raiden_perf.model.user_files import read_toml

__all__ = ["Model", "parse", "read_toml"]

T = TypeVar("T")


class Model(BaseModel):
    """Immutable, and strict about keys: a misspelt setting must not pass for its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def parse(kind: type[T] | Any, data: object, source: str) -> T:
    """Validate a user's data, or raise one line that names the source, the key and the cause."""
    adapter: TypeAdapter[T] = TypeAdapter(kind)
    try:
        return adapter.validate_python(data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise UsageError(f"{source}: {_explain(first, adapter, data)}") from None


def _explain(detail: ErrorDetails, adapter: TypeAdapter[Any], data: object) -> str:
    path, parent = _locate(detail, data)
    if detail["type"] == "extra_forbidden":
        known = _keys_beside(adapter, parent)
        return f"unknown key '{path}'; {suggest(str(detail['loc'][-1]), known)}"
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] != "value_error" and isinstance(detail["input"], str | int | float):
        message += f", not {detail['input']!r}"
    return f"{path}: {message}" if path else message


def _locate(detail: ErrorDetails, data: Any) -> tuple[str, Any]:
    """The key as the user wrote it, without the tags of unions, and the table that holds it."""
    parts, parent = [], data
    for part in detail["loc"]:
        in_list = isinstance(data, list | tuple) and isinstance(part, int) and part < len(data)
        if in_list or (isinstance(data, dict) and part in data):
            parent, data = data, data[part]
            parts.append(str(part))
    if detail["type"] == "missing":
        parts.append(str(detail["loc"][-1]))
    return ".".join(parts), parent


def _keys_beside(adapter: TypeAdapter[Any], table: Any) -> set[str]:
    """The keys of the models that share the most keys with a table."""
    models = list(_field_names(adapter.core_schema))
    overlaps = [len(names.intersection(table)) for names in models]
    best = max(overlaps, default=0)
    return set().union(*(names for names, n in zip(models, overlaps, strict=True) if n == best))


def _field_names(schema: Any) -> Iterator[set[str]]:
    if isinstance(schema, dict):
        if schema.get("type") == "model-fields":
            yield set(schema["fields"])
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for child in schema:
            yield from _field_names(child)
