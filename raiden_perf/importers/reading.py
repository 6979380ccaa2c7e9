"""Recognising a file by its content, and handing it to its reader."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TextIO

from raiden_perf.errors import UsageError
from raiden_perf.importers import (
    export,
    google_benchmark,
    h2h_runner,
    iperf3,
    nvbandwidth,
    pytest_benchmark,
    result_document,
    tpu_gating,
    tpu_telemetry,
)
from raiden_perf.importers.csv import history
from raiden_perf.importers.documents import Document, documents, json_start
from raiden_perf.importers.source import BadInputError, Source
from raiden_perf.importers.text import MAX_TEXT_CHARS, checked, open_text
from raiden_perf.model.imports import EXPORT_VERSION_KEY, ImportedValue

#: Each has a `FORMAT`, `recognises(document)` and `read(source, document)`. The first that
#: recognises a document reads it.
_JSON_READERS = (
    h2h_runner,
    result_document,
    tpu_telemetry,
    tpu_gating,
    pytest_benchmark,
    google_benchmark,
    iperf3,
    nvbandwidth,
)


def read_records(source: Source) -> Iterator[ImportedValue]:
    """A file's measurements. A fault may follow some of them, so store them in a transaction."""
    is_empty = True
    try:
        with open_text(source.path, source.options.encoding) as file:
            for record in _read(source, file):
                is_empty = False
                yield record
        if is_empty:
            raise BadInputError("it holds no results")
    except BadInputError as error:
        raise UsageError(f"{source.path}: {error}") from None


def _read(source: Source, file: TextIO) -> Iterator[ImportedValue]:
    first_line = checked(file.readline(MAX_TEXT_CHARS + 1))
    if first_line.startswith("{") and f'"{EXPORT_VERSION_KEY}"' in first_line:
        source.format = export.FORMAT
        return export.read(source, _line_by_line(first_line, file))
    text = checked(first_line + file.read(MAX_TEXT_CHARS + 1 - len(first_line)))
    if not text or text.isspace():
        raise BadInputError("it is empty")
    start = json_start(text)
    if start is None:
        return history.read(source, text)
    return _read_json(source, iperf3.with_streams_joined(documents(text, start)))


def _line_by_line(first_line: str, file: TextIO) -> Iterator[Document]:
    """An export can be larger than memory."""
    others = iter(lambda: file.readline(MAX_TEXT_CHARS + 1), "")
    for number, line in enumerate(itertools.chain([first_line], others), start=1):
        yield from documents(checked(line.rstrip("\n"), number), first_line=number)


def _read_json(source: Source, found: Iterable[Document]) -> Iterator[ImportedValue]:
    for document in found:
        reader = next((each for each in _JSON_READERS if each.recognises(document)), None)
        if reader is None:
            formats = ", ".join(each.FORMAT for each in _JSON_READERS)
            raise BadInputError(f"this JSON is none of the formats {formats}", document.line)
        source.format = reader.FORMAT
        try:
            yield from reader.read(source, document)
        except OverflowError:
            raise BadInputError("a time or a number is out of range", document.line) from None
        except BadInputError as error:
            raise BadInputError(error.problem, error.line or document.line) from None
