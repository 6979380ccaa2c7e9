"""The JSON values in a text: one, one a line, or one after another, each with its line."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from raiden_perf.importers.source import BadInputError, excerpt

MAX_DEPTH = 64
#: Parsed, the three bytes `{},` take over 70, so a text's length alone does not bound the memory.
MAX_CONTAINERS = 4_000_000
MAX_VALUES = 16_000_000

M = TypeVar("M", bound=BaseModel)

_DECODER = json.JSONDecoder()
_COLOUR = r"\x1b\[[0-9;]*+[A-Za-z]"
#: Between values: colours, comments, and the messages that iperf3 writes into its own log.
#: A line such as `#0 {"value": 1}` is no comment.
_GAP = re.compile(rf'(?:[\s\ufeff]++|{_COLOUR}|(?:#|//|```|iperf3: )(?!.*"value":)[^\n]*+)*+')
_PUNCTUATION = re.compile(r"[\s,:]*+")
#: An object or a list of them, even if cut short. `[INFO]`, `[12]` and `{'loss': 1}` are not.
_OBJECT = r'(?:\[\s*+)?\{\s*+(?:"(?!")|\Z)'
_OBJECT_OR_LINE_END = re.compile(rf"{_OBJECT}|\n|\Z")
_LINE_WITH_OBJECT = re.compile(rf"^(?:[ \t\ufeff]|{_COLOUR})*+{_OBJECT}", re.MULTILINE)
_ANY_OPENING = re.compile(r"\{|\[\s*[\[\]{]")
#: A piece of JSON with a number, or a figure as Python or JavaScript would print it.
_FIGURE_OUTSIDE_JSON = re.compile(
    r'"\s*+:\s*+-?\d[\d.eE+-]*+\s*+(?:[,}]|$)' r"|(?:^|[{,])\s*+\W?value\W\s*+:|[{,]\s*+value:"
)
#: How C prints them, and so do old versions of Google Benchmark and iperf3.
_C_NON_FINITE = re.compile(r'(?<=":[ \t])-?(?:nan|inf)(?=,?$)', re.MULTILINE)


@dataclass(frozen=True)
class Document:
    data: Any
    line: int
    #: The text that holds it, and where in it.
    text: str
    start: int
    #: Whether a log's words come before it on its line.
    is_in_log_line: bool = False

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

    def require_unique_keys(self) -> None:
        """JSON keeps only the last value of a key that an object repeats."""

        def check(pairs: list[tuple[str, Any]]) -> None:
            for key, count in Counter(key for key, _ in pairs).items():
                if count > 1:
                    raise self.error(f"an object has the key {excerpt(key)} {count} times")

        self.decoded_with(check)

    def decoded_with(self, make_object: Callable[[list[tuple[str, Any]]], Any]) -> Any:
        """Its text read again, by a function that sees each key of an object, repeated or not."""
        return json.JSONDecoder(object_pairs_hook=make_object).raw_decode(self.text, self.start)[0]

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


def is_json(text: str) -> bool:
    """Whether the text begins as JSON does, or has JSON among the lines of a log."""
    if _ANY_OPENING.match(text, _skip(_GAP, text, 0)):
        return True
    return "{" in text and bool(_LINE_WITH_OBJECT.search(text))


def documents(
    text: str, first_line: int = 1, on_log_line: Callable[[int], None] | None = None
) -> Iterator[Document]:
    """Each value; the items of a list count as values.

    With `on_log_line`, other lines may surround the objects, and it is given their numbers.
    """
    _require_few_values(text)
    text = _C_NON_FINITE.sub("NaN", text) if "nan" in text or "inf" in text else text
    # A text with no object at all is broken JSON, and the parser can say how.
    on_log_line = on_log_line if _LINE_WITH_OBJECT.search(text) else None
    position, line, counted = 0, first_line, 0
    while (position := _skip(_GAP, text, position)) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        words = _log_words(text, position, line) if on_log_line else ""
        position += len(words)
        is_in_log_line = bool(words.strip(", \t"))
        if on_log_line and is_in_log_line:
            on_log_line(line)
        if text[position : position + 1] in ("\n", ""):
            continue
        data, end = _decode(text, position, line)
        if isinstance(data, list):
            for item, (_, start) in zip(data, _children(text, position), strict=True):
                line, counted = line + text.count("\n", counted, start), start
                yield Document(item, line, text, start, is_in_log_line)
        else:
            yield Document(data, line, text, position, is_in_log_line)
        position = end


def _require_few_values(text: str) -> None:
    if text.count("{") + text.count("[") > MAX_CONTAINERS or text.count(",") > MAX_VALUES:
        raise BadInputError(
            f"it has more than {MAX_CONTAINERS:,} objects and lists, or {MAX_VALUES:,} values; "
            "split it"
        )


def _log_words(text: str, start: int, line: int) -> str:
    """The text from a position to the next object, or else to the end of the line."""
    end = _OBJECT_OR_LINE_END.search(text, start)
    words = text[start : end.start() if end else None]
    if _FIGURE_OUTSIDE_JSON.search(words):
        raise BadInputError(f"{excerpt(words)} looks like a result, but is not valid JSON", line)
    return words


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
