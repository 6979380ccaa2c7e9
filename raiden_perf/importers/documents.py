"""The JSON values in a text: one, one a line, or one after another, each with its line."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from raiden_perf.importers.source import BadInputError, excerpt

MAX_DEPTH = 64

M = TypeVar("M", bound=BaseModel)

_DECODER = json.JSONDecoder()
#: Between values: comments, and the messages that iperf3 writes into its own log.
_GAP = re.compile(r"(?:[\s\ufeff]++|(?:#|//|```|iperf3: |warning: )[^\n]*+)*+")
_PUNCTUATION = re.compile(r"[\s,:]*+")
_OPENING = re.compile(r'\{\s*["}]|\[\s*[\[\]{]')
#: A tool's messages may come first when its output was redirected.
_OPENING_AFTER_MESSAGES = re.compile(r'(?:[^\n]*+\n){1,50}?(?=\{\s*")')
#: How C prints them, and so do old versions of Google Benchmark and iperf3.
_C_NON_FINITE = re.compile(r'(?<=":[ \t])-?(?:nan|inf)(?=,?$)', re.MULTILINE)


@dataclass(frozen=True)
class Document:
    data: Any
    line: int
    #: The text that holds it, and where in it.
    text: str
    start: int

    def has(self, *keys: str) -> bool:
        return isinstance(self.data, dict) and all(key in self.data for key in keys)

    def parse(self, model: type[M], data: object = None) -> M:
        """The document, or a mended copy of it, as a model; else the line and key at fault."""
        try:
            return model.model_validate(self.data if data is None else data)
        except ValidationError as error:
            first = error.errors()[0]
            message = first["msg"].removeprefix("Value error, ")
            if isinstance(first["input"], str):
                message += f", not {excerpt(first['input'])}"
            raise self.error(message, *first["loc"]) from None

    def error(self, problem: str, *path: str | int) -> BadInputError:
        where = ".".join(map(str, path))
        line = self.line + self.text.count("\n", self.start, self._position(path))
        return BadInputError(f"{where}: {problem}" if where else problem, line)

    def _position(self, path: Sequence[str | int]) -> int:
        """Where the value at a path is, or else its nearest parent."""
        position = self.start
        for part in path:
            children = _children(self.text, position)
            position = next((start for key, start in children if key == part), position)
        return position


def json_start(text: str) -> int | None:
    """Where the JSON begins, if the text is JSON."""
    start = _skip(_GAP, text, 0)
    if _OPENING.match(text, start) or text.startswith("{", start):
        return start
    later = _OPENING_AFTER_MESSAGES.match(text, start)
    return later.end() if later else None


def documents(text: str, position: int = 0, first_line: int = 1) -> Iterator[Document]:
    """Each value from a position on; the items of a list count as values."""
    text = _C_NON_FINITE.sub("NaN", text) if "nan" in text or "inf" in text else text
    line, counted = first_line, 0
    while (position := _skip(_GAP, text, position)) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        data, end = _decode(text, position, line)
        if isinstance(data, list):
            for item, (_, start) in zip(data, _children(text, position), strict=True):
                line, counted = line + text.count("\n", counted, start), start
                yield Document(item, line, text, start)
        else:
            yield Document(data, line, text, position)
        position = end


def _decode(text: str, start: int, line: int) -> tuple[Any, int]:
    too_deep = BadInputError(f"the JSON is nested more than {MAX_DEPTH} deep", line)
    try:
        data, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        problem = "it is cut short" if not text[error.pos :].strip() else error.msg.lower()
        line += text.count("\n", start, error.pos)
        raise BadInputError(f"not valid JSON: {problem} (column {error.colno})", line) from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise BadInputError("the JSON has a number with too many digits", line) from None
    level = [data]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in _nested(node)]
        if not level:
            return data, end
    raise too_deep


def _nested(node: object) -> list[object]:
    values = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [value for value in values if isinstance(value, dict | list)]


def _children(text: str, start: int) -> Iterator[tuple[str | int, int]]:
    """The key or index, and the position, of each value in the object or list at a position."""
    if text[start] not in "[{":
        return
    index, position = 0, _skip(_PUNCTUATION, text, start + 1)
    while text[position] not in "]}":
        key: str | int = index
        if text[start] == "{":
            key, position = _DECODER.raw_decode(text, position)
            position = _skip(_PUNCTUATION, text, position)
        yield key, position
        index, position = index + 1, _DECODER.raw_decode(text, position)[1]
        position = _skip(_PUNCTUATION, text, position)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
